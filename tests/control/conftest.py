"""A bright dithered emitter, its likelihood tables and its plant, shared by the tests of the lock."""

import numpy as np
import pytest

from photonest import Controller
from servo_models import PERIOD_S, create_plant, make_lock_bundle, tabulate_lock_hazards


@pytest.fixture(scope="session")
def lock_bundle():
    return make_lock_bundle()


class Loop:
    """A controller on the plant. The true gain is 1, so the error is the offset plus the output."""

    def __init__(self, bundle, table, delay=0.0, **options):
        self.plant = create_plant(table, delay_periods=delay)
        self.offsets, self.couplings = self.plant.state.offsets, self.plant.state.couplings
        self.commands, self.states = [], []
        defaults = {
            "gain": 1.0,
            "limits": (-20, 20),
            "initial": 0.0,
            "safe": -0.125,
            "delay": delay * PERIOD_S,
        }
        self.controller = Controller(bundle, self.write_output, unit="ps", **defaults | options)

    def write_output(self, output):
        self.commands.append(output)
        self.plant.set_output(output)

    def advance(self, count, *, offset=None, coupling=None):
        """Set the disturbances from now on, and return the errors and outputs of `count` intervals."""
        start, outputs = self.plant.index, []
        if offset is not None:
            self.offsets[start:] = offset
        if coupling is not None:
            self.couplings[start:] = coupling
        for _ in range(count):
            self.controller.feed_tags(*self.plant.advance())
            outputs.append(self.controller.output)
            self.states.append(self.controller.state.label)
        return self.plant.values[start:], np.array(outputs)


@pytest.fixture(scope="session")
def create_loop(lock_bundle):
    table = tabulate_lock_hazards()
    return lambda **options: Loop(lock_bundle, table, **options)
