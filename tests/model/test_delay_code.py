import numpy as np
import pytest

from photonest.model.delay_code import MAX_TICKS, DelayCode, to_ticks, validate_ticks
from photonest.support.errors import PhotonestError

CODES = [
    DelayCode(5, 7, 4),
    DelayCode(0, 0, 0),
    DelayCode(0, 0, 30),
    DelayCode(0, 3, 27),
    DelayCode(28, 2, 0),
]


def test_a_small_code_matches_explicit_values():
    code = DelayCode(shift=1, mantissa_bits=1, octaves=2)
    assert code.compute_first_ticks().tolist() == [0, 2, 4, 6, 8, 12, 16, 24]
    assert code.encode(np.array([0, 1, 2, 7, 8, 11, 12, 23, 24, 32])).tolist() == [
        0,
        0,
        1,
        3,
        4,
        4,
        5,
        6,
        7,
        7,
    ]


@pytest.mark.parametrize("code", CODES)
def test_codes_double_in_width_each_octave(code):
    per_octave = 2**code.mantissa_bits
    steps = [1] * per_octave + [2**octave for octave in range(code.octaves + 1) for _ in range(per_octave)]
    assert len(steps) == code.size
    assert np.diff(code.compute_first_ticks()).tolist() == [step * 2**code.shift for step in steps[:-1]]


@pytest.mark.parametrize("code", CODES)
def test_each_code_runs_from_its_first_tick_to_the_next(code):
    first_ticks = code.compute_first_ticks()
    for boundary in (first_ticks, np.append(first_ticks[1:] - 1, MAX_TICKS)):
        assert code.encode(boundary.astype(np.uint32)).tolist() == list(range(code.size))


MARKED_CODE = DelayCode(shift=1, mantissa_bits=1, octaves=2, mark_bits=2, tracked_count=1)


def test_a_word_holds_ticks_mark_value_and_std_from_its_lowest_bit():
    words = MARKED_CODE.pack([5, 2**19, 0], [2, 0, 3], ([65, 0, 127], [3, 0, 7]))
    assert words.dtype == np.uint32
    assert words.tolist() == [0b011_1000001_10_0000000000000000101, 2**19 - 1, 2**31 - 2**19]
    ticks, marks, inputs = MARKED_CODE.unpack(words)
    assert np.array_equal([ticks, marks, *inputs], [[5, 2**19 - 1, 0], [2, 0, 3], [65, 0, 127], [3, 0, 7]])
    assert MARKED_CODE.encode(words).tolist() == [2 * 8 + 2, 7, 3 * 8]


def test_a_word_with_the_gap_flag_saturates_every_field():
    ticks, marks, inputs = MARKED_CODE.unpack(np.array([2**31], np.uint32))
    assert np.ravel([ticks, marks, *inputs]).tolist() == [2**19 - 1, 3, 127, 7]


@pytest.mark.parametrize(("mark_bits", "tracked_count"), [(0, 0), (1, 0), (0, 1), (2, 1)])
def test_pack_inverts_unpack_and_boundary_words_cover_every_row(mark_bits, tracked_count):
    code, rng = DelayCode(1, 1, 2, mark_bits, tracked_count), np.random.default_rng(0)
    words = rng.integers(2**31, size=1000).astype(np.uint32)
    np.testing.assert_array_equal(code.pack(*code.unpack(words)), words, strict=True)
    row_count = 8 << mark_bits
    assert code.encode(code.compute_last_words()).tolist() == list(range(row_count))
    assert np.bincount(code.encode(code.draw_boundary_words(rng))).tolist() == [2] * row_count


def test_marks_and_inputs_reduce_the_valid_range_of_a_code():
    assert DelayCode(8, 7, 3, mark_bits=2, tracked_count=1).is_valid
    assert not DelayCode(9, 7, 3, mark_bits=2, tracked_count=1).is_valid


def test_delays_round_to_the_nearest_tick_and_saturate():
    delays = np.array([0, 0.1, 0.2, 1, 1e30, np.inf])
    assert to_ticks(delays, 4).tolist() == [0, 0, 1, 4, MAX_TICKS, MAX_TICKS]
    assert delays[3] == 1


def test_narrow_and_wide_types_convert_exactly():
    assert to_ticks(np.array([200], np.uint8), 1000).tolist() == [200_000]
    assert to_ticks(np.array([2**24 - 1], np.float32), 3).tolist() == [3 * (2**24 - 1)]
    assert to_ticks(np.array([2**63], np.uint64), 4).tolist() == [MAX_TICKS]


@pytest.mark.parametrize("delay", [-1, -1e-9, np.nan, -np.inf])
def test_to_ticks_rejects_negative_and_nan_delays(delay):
    with pytest.raises(PhotonestError, match=rf"got {delay} at index \[1, 0\]"):
        to_ticks(np.array([[1, 2], [delay, 3]]), 100)


@pytest.mark.parametrize("ticks_per_unit", [0, -1.0, np.nan, np.inf])
def test_to_ticks_rejects_invalid_scale(ticks_per_unit):
    with pytest.raises(PhotonestError, match="ticks_per_unit"):
        to_ticks(np.ones(3), ticks_per_unit)


@pytest.mark.parametrize("ticks", [[5, -1], [5, 2**32], [0.5, 1.5], [np.nan], ["5"]])
def test_validate_ticks_rejects_values_that_a_cast_would_change(ticks):
    with pytest.raises(PhotonestError, match="ticks must be"):
        validate_ticks(ticks)


def test_validate_ticks_converts_integers_and_does_not_copy_uint32():
    ticks = validate_ticks([0, MAX_TICKS])
    assert (ticks.dtype, ticks.tolist()) == (np.uint32, [0, MAX_TICKS])
    assert validate_ticks(ticks) is ticks
