import pytest

from photonest.platforms.catalog import Resources
from photonest.platforms.reports import Timing, read_timing, read_utilization
from photonest.support.errors import PhotonestError
from vendor_mocks import make_timing_report, make_utilization_report


@pytest.mark.parametrize(
    ("slacks", "met"),
    [
        ((0.4, 0.03, 3.75), True),
        ((0, 0, 0), True),
        ((-0.001, 1, 1), False),
        ((-0.0001, 1, 1), False),
        ((1, -0.2, 1), False),
        ((1, 1, -1), False),
    ],
)
def test_any_negative_slack_is_a_violation(tmp_path, slacks, met):
    (tmp_path / "report").write_text(make_timing_report(*(f"{slack:.3f}" for slack in slacks)))
    timing = read_timing(tmp_path / "report")
    assert (timing, timing.met) == (Timing(*(round(slack, 3) for slack in slacks)), met)


@pytest.mark.parametrize("text", ["", make_timing_report("NA", "NA", "NA"), make_timing_report("inf")])
def test_a_design_with_no_timed_path_does_not_pass(tmp_path, text):
    (tmp_path / "report").write_text(text)
    with pytest.raises(PhotonestError, match="no timing summary"):
        read_timing(tmp_path / "report")


@pytest.mark.parametrize("luts", ["Slice LUTs", "CLB LUTs", "CLB LUTs*"])
def test_both_families_utilization_is_read(tmp_path, luts):
    (tmp_path / "report").write_text(make_utilization_report(luts))
    assert read_utilization(tmp_path / "report") == Resources(26600, 11, 42.5)
