"""A tagger writes its loss flags into the header of a followed file when the acquisition ends."""

import pytest

from live_runs import run_in_background, wait_until
from ptu_files import draw_random_tags, encode_t2, write_ptu
from random_models import make_random_bundle

BUNDLE = make_random_bundle(lifetime_s=26e-9)
TAGS = draw_random_tags(0, 1 + 10 * 48)


@pytest.mark.parametrize("appends_records", [False, True])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [({"TTResult_StopReason": -2}, "FIFO_OVERRUN"), ({"TTResult_MDescWarningFlags": 0x80}, "EVENTS_DROPPED")],
)
def test_final_header_flags_are_reported(tmp_path, flags, expected, appends_records):
    initial_flags = {"TTResult_StopReason": 0, "TTResult_MDescWarningFlags": 0}
    records = encode_t2(TAGS[:97])
    path = write_ptu(tmp_path / "run.ptu", records, TTResult_NumberOfRecords=0, **initial_flags)
    final_path = write_ptu(
        tmp_path / "final.ptu", encode_t2(TAGS) if appends_records else records, **initial_flags | flags
    )
    with run_in_background(BUNDLE, path) as (run, _, future):
        wait_until(lambda: run.counts.sum() == 2)
        with path.open("r+b", buffering=0) as file:
            file.write(final_path.read_bytes())
        wait_until(lambda: run.counts.sum() == (10 if appends_records else 2) or future.done())
    result = future.result()
    assert result.format_summary().count(expected) == 1
    assert result.windows_by_status["gap"] == (8 if appends_records else 0)
