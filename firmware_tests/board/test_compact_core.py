"""The driver loads the compact core, and loads it again after a fault."""

import shutil

import numpy as np
import pytest
from injected import inject_flipped_output_bit, inject_until_reload

from photonest.board.compact.format import ModelRegister
from photonest.board.driver import Board, open_board
from photonest.board.faults import WrongDesignError
from photonest.model.reference import Reference
from photonest.model.serialization import BUNDLE_NAME, load_bundle


@pytest.fixture
def core():
    return "compact"


def test_a_reload_after_a_fault_loads_the_model_again(zynq, directory, reference, ticks):
    with Board(directory) as board:
        inject_until_reload(zynq, inject_flipped_output_bit)
        assert np.array_equal(board.run(ticks, 30, 7), reference.run(ticks, 30, 7))
    assert (zynq.downloads, len(board.faults)) == (2, 1)


def test_a_model_that_another_program_unloads_is_loaded_again(zynq, directory, reference, ticks):
    with Board(directory) as board:
        zynq.core.write(ModelRegister.DATA, 0)
        assert np.array_equal(board.run(ticks, 48, 48), reference.run(ticks, 48, 48))
    assert len(board.faults) == 1


def test_an_image_that_is_always_corrupted_is_refused(zynq, directory):
    def corrupt_data_writes():
        write = zynq.core.write
        zynq.core.write = lambda offset, value: write(offset, value ^ (offset == ModelRegister.DATA))

    zynq.on_download = corrupt_data_writes
    with pytest.raises(WrongDesignError, match=r"altered in transit.*Reloading did not help"):
        Board(directory)


def test_another_model_beside_the_bitstream_runs_on_it(zynq, directory, other_directory, ticks):
    path = directory / "recalibrated.photonest"
    shutil.copyfile(other_directory / BUNDLE_NAME, path)
    bundle = load_bundle(path)
    with open_board(bundle, path) as board:
        inject_until_reload(zynq, inject_flipped_output_bit)
        assert np.array_equal(board.run(ticks, 40, 9), Reference(bundle.network).run(ticks, 40, 9))
    assert len(board.faults) == 1
