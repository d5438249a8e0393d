"""Every back end refuses ticks that a cast to uint32 would change."""

import numpy as np
import pytest

from edge_case_models import make_edge_case_network
from photonest.board.interface import Register
from photonest.engine.software import Engine
from photonest.firmware.csim import CSimulation
from photonest.model.reference import Reference
from photonest.support.errors import PhotonestError

pytestmark = pytest.mark.slow


def test_back_ends_reject_invalid_ticks_and_saturate_alike(build):
    network = make_edge_case_network()
    window, simulation = network.longest_window, CSimulation(str(build / "firmware"))
    long_ticks = np.full(2 * window, 2**31 + 5, np.uint32)
    expected = Reference(network).run(long_ticks, window, window)
    for backend in (Reference(network), Engine(network), simulation):
        for value in (-1, 2**32, 1.5, np.nan):
            with pytest.raises(PhotonestError, match="ticks must be"):
                backend.run(np.full(window, value), window, window)
        assert np.array_equal(backend.run(long_ticks, window, window), expected)


@pytest.mark.parametrize("value", [-1, 2**32, 1.5])
def test_ports_reject_invalid_words_and_stay_usable(build, value):
    simulation = CSimulation(build / "firmware")
    with pytest.raises(PhotonestError, match="must be integers"):
        simulation.write(Register.WINDOW, value)
    with pytest.raises(PhotonestError, match="must be integers"):
        simulation.exchange(np.array([value]))
    simulation.exchange(np.array([1], np.uint32))
    assert simulation.read(Register.DESIGN_ID) == make_edge_case_network().design_id
