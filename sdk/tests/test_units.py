import pytest
from hypothesis import given
from hypothesis import strategies as st

from rushlight.schema.tests.support import quick
from rushlight.sdk import units


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("12MB", 12_000_000),
        ("12 MiB", 12 * 2**20),
        (" 12mb ", 12_000_000),
        ("12\N{NO-BREAK SPACE}MB", 12_000_000),
        ("1.5G", 1_500_000_000),
        ("4.35 kB", 4350),
        (".5KiB", 512),
        ("1e6", 1_000_000),
        ("300 bytes", 300),
        ("0", 0),
    ],
)
def test_sizes(text, size):
    assert units.parse_bytes(text) == size


@pytest.mark.parametrize(
    ("text", "time"),
    [("5ms", 5), ("0.25 s", 250), ("250us", 0.25), ("250 µs", 0.25), ("250μs", 0.25), ("100ns", 1e-4), ("2min", 12e4)],
)
def test_times(text, time):
    assert units.parse_milliseconds(text) == time


def test_ratios_and_axes():
    assert [units.parse_ratio(text) for text in ("1e-4", "0.5%", "1E-3", "0")] == [1e-4, 0.005, 1e-3, 0]
    assert units.parse_axes("0=8, 1 = 128") == {0: 8, 1: 128}


def test_largest_sizes_by_axis_input_and_method():
    assert units.parse_max_sizes("0=8, ids.-1=128,from_data=9") == {0: 8, "ids": {-1: 128}, "from_data": 9}
    assert units.parse_max_sizes("decode.ids.1=4,decode.0=2") == {"decode": {"ids": {1: 4}, 0: 2}}


@pytest.mark.parametrize(
    "parse", [units.parse_bytes, units.parse_milliseconds, units.parse_ratio, units.parse_axes, units.parse_max_sizes]
)
@pytest.mark.parametrize("text", ["", "MB", "-1", "nan", "inf", "1,5MB", "12 parsecs", "1e999999", "5 ms ms", "ids=3"])
def test_other_text_is_refused_with_an_example(parse, text):
    with pytest.raises(ValueError, match="such as"):
        parse(text)


def test_a_time_needs_its_unit():
    with pytest.raises(ValueError, match="with its unit"):
        units.parse_milliseconds("5")


def test_formats():
    sizes = [0, 999, 1000, 999_600, 12_340_000, -2500]
    assert [*map(units.format_bytes, sizes)] == ["0 B", "999 B", "1.00 kB", "1.00 MB", "12.3 MB", "-2.50 kB"]
    assert [*map(units.format_milliseconds, [0.00005, 0.25, 9.996, 1500])] == ["50 ns", "250 µs", "10.0 ms", "1.50 s"]


@quick
@given(st.integers(1, 10**14))
def test_what_is_printed_can_be_given_back(number):
    assert units.parse_bytes(units.format_bytes(number)) == pytest.approx(number, rel=0.006)
    assert units.parse_milliseconds(units.format_milliseconds(number / 1e6)) == pytest.approx(number / 1e6, rel=0.006)
