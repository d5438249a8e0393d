import h5py
import numpy as np
import pytest

from photonest.inspection.report import inspect_file
from photonest.readers import photon_hdf5
from photonest.support.errors import PhotonestError
from ptu_files import draw_random_tags
from read_files import open_bytes, read_input, read_until_error
from tag_files import encode_photon_hdf5 as pack_photon_hdf5

SPOT_TAGS = {
    0: draw_random_tags(0, 300),
    1: draw_random_tags(1, 50, mean_ticks=10**6),
    12: draw_random_tags(2, 500),
}


@pytest.fixture(params=[21, 2**17])
def spots_path(tmp_path, monkeypatch, request):
    """Each spot has the detectors 0 and 1, which alternate."""
    monkeypatch.setattr(photon_hdf5, "BATCH_VALUES", request.param)
    with h5py.File(tmp_path / "spots.h5", "w") as file:
        for spot, tags in SPOT_TAGS.items():
            file[f"photon_data{spot}/timestamps"] = tags
            file[f"photon_data{spot}/detectors"] = np.arange(len(tags), dtype="u2") % 2
            file[f"photon_data{spot}/timestamps_specs/timestamps_unit"] = 1e-8
    return tmp_path / "spots.h5"


def test_spots_are_selected_as_channels(spots_path):
    assert read_input(spots_path, channel=1001)[1] == SPOT_TAGS[1][1::2].tolist()
    assert read_input(spots_path, channel="12000,12001")[1] == SPOT_TAGS[12].tolist()
    assert read_input(spots_path, channel="0,1000")[1] == sorted([*SPOT_TAGS[0][::2], *SPOT_TAGS[1][::2]])


@pytest.mark.parametrize("channel", [None, 5000])
def test_spots_are_never_merged_by_default(spots_path, channel):
    with pytest.raises(PhotonestError, match=r"channel 1000 \(25 photons\).*channel 12001 \(250 photons\)"):
        read_input(spots_path, channel=channel)


def test_inspect_lists_every_spot(spots_path):
    inspection = inspect_file(spots_path)
    counts = {number: channel.photons for number, channel in inspection.channels.items()}
    assert counts == {0: 150, 1: 150, 1000: 25, 1001: 25, 12000: 250, 12001: 250}
    assert inspection.out_of_order == 0


def test_interleaving_does_not_hide_a_backward_step(spots_path):
    with h5py.File(spots_path, "r+") as file:
        file["photon_data0/timestamps"][100] = 1
    with pytest.raises(PhotonestError, match=r"backwards.*channel 0"):
        read_input(spots_path, channel="0,1000")


def test_spots_with_different_units_are_read_only_separately(spots_path):
    with h5py.File(spots_path, "r+") as file:
        file["photon_data1/timestamps_specs/timestamps_unit"][()] = 2e-8
    assert read_input(spots_path, channel=1000)[0].unit_s == 2e-8
    with pytest.raises(PhotonestError, match="different time units"):
        read_input(spots_path, channel="0,1000")


def test_arrays_of_different_length_keep_their_common_records():
    data = pack_photon_hdf5([1, 2, 3], detectors=[0, 0])
    assert read_until_error(open_bytes(data), "at record 2 .*differ in length") == [1, 2]


def test_corrupt_chunk_keeps_the_earlier_chunks(tmp_path):
    with h5py.File(tmp_path / "run.h5", "w") as file:
        tags = file.create_dataset("photon_data/timestamps", data=SPOT_TAGS[0], chunks=(100,), compression=4)
        tags.id.write_direct_chunk((200,), b"not a deflate stream")
        file["photon_data/timestamps_specs/timestamps_unit"] = 1e-8
    assert read_until_error(tmp_path / "run.h5", "record 200 .*unreadable") == SPOT_TAGS[0][:200].tolist()
