"""The layout of a result row equals the documented hardware interface."""

from photonest.model.word_format import FLAGS_INDEX, ResultLayout


def test_fields_have_the_documented_order_and_widths():
    layout = ResultLayout(2)
    names = layout.get_word_names(["delta", "omega"])
    assert len(names) == layout.word_count == 6
    assert names[layout.means] == names[:2] == ["mean word of delta", "mean word of omega"]
    assert names[layout.variances] == names[2:4] == ["variance word of delta", "variance word of omega"]
    assert (layout.drift, names[layout.drift]) == (4, "drift word")
    assert names[FLAGS_INDEX] == names[layout.offsets["flags"]] == "flags word"
    assert layout.order_fields(flags=3, direct=2, variance=1, mean=0) == [0, 1, 2, 3]
