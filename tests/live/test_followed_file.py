from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from live_runs import run_in_background, wait_until
from photonest.live.forward import forward
from photonest.live.tcp import TcpListener
from photonest.support.errors import PhotonestError
from ptu_files import draw_random_tags, encode_t2, write_ptu
from random_models import make_random_bundle

BUNDLE = make_random_bundle(lifetime_s=26e-9)
TAGS = draw_random_tags(0, 1 + 50 * 48)
EVENTS_DROPPED = 0x80


@pytest.fixture
def encode_ptu(tmp_path):
    def encode_ptu(tags, **header):
        header = {"TTResult_MDescWarningFlags": 0, "TTResult_NumberOfRecords": 0} | header
        padding = {f"Padding{index}": 0 for index in range(10)}  # Real headers are several kilobytes.
        return write_ptu(tmp_path / "encoded.ptu", encode_t2(tags), **header, **padding).read_bytes()

    return encode_ptu


def overwrite_in_place(path, data):
    with path.open("r+b", buffering=0) as file:
        file.write(data)


@pytest.mark.parametrize("extra_count", [0, 500])
@pytest.mark.parametrize("file_format", ["ptu", "int64", "csv"])
def test_rewrite_in_place_ends_the_run(tmp_path, encode_ptu, file_format, extra_count):
    encode = {
        "ptu": encode_ptu,
        "int64": np.ndarray.tobytes,
        "csv": lambda tags: ("timestamp_ps\n" + "".join(f"{tag}\n" for tag in tags)).encode(),
    }[file_format]
    (path := tmp_path / "run").write_bytes(encode(TAGS))
    with run_in_background(BUNDLE, path, input_format=file_format, unit="ps") as (run, _, future):
        wait_until(lambda: run.counts.sum() == 50)
        overwrite_in_place(path, encode(draw_random_tags(0, len(TAGS) + extra_count) + 1))
        with pytest.raises(PhotonestError, match="rewritten"):
            future.result(10)
    assert run.counts.sum() == 50


def test_header_with_another_tick_is_a_rewrite(tmp_path, encode_ptu):
    (path := tmp_path / "run.ptu").write_bytes(encode_ptu(TAGS))
    with run_in_background(BUNDLE, path) as (run, _, future):
        wait_until(lambda: run.counts.sum() == 50)
        overwrite_in_place(path, encode_ptu(TAGS, MeasDesc_GlobalResolution=4e-12))
        with pytest.raises(PhotonestError, match="rewritten"):
            future.result(10)


def test_header_update_is_not_a_rewrite(tmp_path, encode_ptu):
    (path := tmp_path / "run.ptu").write_bytes(encode_ptu(TAGS[:97]))
    with run_in_background(BUNDLE, path) as (run, _, future):
        wait_until(lambda: run.counts.sum() == 2)
        overwrite_in_place(path, encode_ptu(TAGS, TTResult_NumberOfRecords=len(encode_t2(TAGS))))
        wait_until(lambda: run.counts.sum() == 50 or future.done())
    assert (future.result().windows, future.result().warnings) == (50, ())


@pytest.mark.parametrize("is_forwarded", [False, True])
def test_loss_flag_written_at_the_end_is_reported_after_a_stop(tmp_path, encode_ptu, is_forwarded):
    (path := tmp_path / "run.ptu").write_bytes(encode_ptu(TAGS))
    source, stop_sender = TcpListener(0) if is_forwarded else path, Event()
    with ThreadPoolExecutor(1) as pool, run_in_background(BUNDLE, source) as (run, _, future):
        if is_forwarded:
            pool.submit(forward, path, str(source.port), follow=True, stop=stop_sender)
        try:
            wait_until(lambda: run.counts.sum() == 50)
            overwrite_in_place(path, encode_ptu(TAGS, TTResult_MDescWarningFlags=EVENTS_DROPPED))
        finally:
            (stop_sender.set if is_forwarded else run.stop)()
        summary = future.result(30).format_summary()
    assert "Data lost at an unknown position" in summary
    assert "after 50 windows had been estimated. Any of those earlier rows may span the loss" in summary
