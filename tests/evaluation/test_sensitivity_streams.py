"""The streams on which the report times the alarm."""

from dataclasses import replace

import numpy as np
import pytest

from photonest.evaluation.sensitivity import _open_stream
from photonest.model.bundle import AlarmSettings
from photonest.model.marking import Marking, Modulation
from photonest.streaming.status import WRONG_PHASE_CAUSE
from random_models import draw_random_ticks, make_random_bundle

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("phase_error", "expected_causes"), [(0.0, {""}), (0.1, {"", WRONG_PHASE_CAUSE})])
def test_a_modulated_stream_goes_through_the_phase_check(phase_error, expected_causes):
    bundle = make_random_bundle(marking=Marking(Modulation("delta", 0.5, 100.0)))
    bundle = replace(bundle, alarm=AlarmSettings(0.0, 1.0, 1.0, 1e-6, 1e9))
    code, rng = bundle.network.code, np.random.default_rng(0)
    quantiles = [
        code.pack(draw_random_ticks(0, 5000, mean), phase) for phase, mean in enumerate((2000, 6000))
    ]
    estimate = _open_stream(bundle, 48, quantiles, phase_error, rng)
    parts = [estimate(4800) for _ in range(4)]
    assert sum(map(len, parts)) == 399  # Each phase's first photon gives no delay.
    assert {cause for part in parts for cause in part.cause} == expected_causes
