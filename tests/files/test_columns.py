"""Each column gets the type, the missing cells and the order that its author meant."""

import io
import math

import pandas as pd
import pytest

from sfumato import read_table
from sfumato.files.reading import reading_of


def values(series):
    return [None if pd.isna(value) else value for value in series]


def notes(series):
    return " ".join(reading_of(series).all_notes())


@pytest.mark.parametrize(
    "cells",
    [
        ("None", "Some", "None"),
        ("None", "1", "2", "1"),
        ("EU", "NA", "AS"),
        ("007", "012", "007", "100"),
        ("AA", "Aa", "aa"),
        ("AaBb", "AABB", "aabb"),
        ("A", "a", "B", "b"),
        ("+", "-", "+"),
        ("K", "Na", "Ca"),
        ("1,2", "1,2,4", "3", "2,3"),
        ("1001", "1002", "A17", "1004"),
        ("12345678901234567890", "12345678901234567891"),
        ("+4915112345678", "+4915112345679"),
        ("5 kg", "500 g"),
        ("$5", "€5", "£7"),
        ("=1+1", "<script>", "$10_$20"),
        ("1.2.3", "1.10.0", "2.0.1"),
    ],
)
def test_kept_as_typed(column, cells):
    assert values(column(*cells)) == list(cells)


@pytest.mark.parametrize("mark", ["", " ", "?", "NA", "n/a", "#DIV/0!"])
@pytest.mark.parametrize(
    "cells", [("red", "blue"), ("YES", "NO"), ("AA", "AG"), (1.5, 2), (0, 1), ("183/185", "1/2")]
)
def test_missing_marks(column, cells, mark):
    series = column(*map(str, cells), mark)
    assert values(series) == [*cells, None]
    assert not mark.strip() or repr(mark) in notes(series)


def test_padded_digits_are_numbers_when_many_and_ids_when_all_differ(column):
    padded = [f"{n:05}" for n in range(300)]
    assert values(column(*padded[:30] * 3)) == list(range(30)) * 3
    assert values(column(*padded)) == padded


def test_spellings_of_one_level(column):
    series = column("Yes", "yes", " YES ", "Yes.", "Yes", "no", "No", "No")
    assert values(series) == ["Yes"] * 5 + ["No"] * 3
    assert "'yes', 'YES', 'Yes.' read as 'Yes'" in notes(series)
    assert values(column("Y", "y", "Y", "N")) == ["Y", "Y", "Y", "N"]


def test_mostly_distinct_text_is_untouched(column):
    cells = [f"{word}  {n}" for n in range(150) for word in ("id", "ID")]
    series = column(*cells)
    assert not isinstance(series.dtype, pd.CategoricalDtype)
    assert values(series) == cells


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (("1,234.5", "12", "1,000"), [1234.5, 12, 1000]),
        (("1.234,5", "12", "1.000"), [1234.5, 12, 1000]),
        (("1\u00a0234,5", "0,25"), [1234.5, 0.25]),
        (("1'234.5", "2"), [1234.5, 2]),
        (("12,34,567", "100"), [1234567, 100]),
        (("$1,200.50", "$3", "-$4"), [1200.5, 3, -4]),
        (("12,5 €", "3 €"), [12.5, 3]),
        (("60 kg", "81.5 kg"), [60, 81.5]),
        (("12%", "7.5%"), [12, 7.5]),
        (("(3.5)", "2-", "\u22121", "+4"), [-3.5, -2, -1, 4]),
        (("\uff11\uff12", "3"), [12, 3]),
        (("1e3", "2.5E-1", ".5"), [1000, 0.25, 0.5]),
        (("1.5", "inf"), [1.5, math.inf]),
        (("1.5", "-", "2"), [1.5, None, 2]),
    ],
)
def test_numbers_as_people_write_them(column, cells, numbers):
    assert values(column(*cells, separator=";")) == numbers


@pytest.mark.parametrize("mark", ".,")
def test_three_digits_after_a_mark(column, read, mark):
    cells = (f"1{mark}234", f"5{mark}678")
    with pytest.raises(ValueError, match=rf"Column 'x': '1{mark}234'.*--decimal"):
        column(*cells, separator=";")
    other = "," if mark == "." else "."
    assert values(column(*cells, separator=";", decimal=mark)) == [1.234, 5.678]
    assert values(column(*cells, separator=";", decimal=other)) == [1234, 5678]
    assert values(read(f"x;y\n{cells[0]};0{other}5\n{cells[1]};2\n")["x"]) == [1234, 5678]
    assert values(column(*cells)) == ([1.234, 5.678] if mark == "." else [1234, 5678])


def test_remarks_among_measurements_are_reported(column):
    series = column(*map(str, range(20, 40)), "90+", "about 50")
    assert values(series)[-3:] == [39, 90, None]
    assert "'about 50'" in notes(series)
    assert "'90+'" in notes(series)


def test_a_word_among_few_numbers_is_a_level(column):
    assert values(column("1", "2", "1", "3", "many"))[-2:] == ["3", "many"]
    assert values(column(*["0.5", "2.5", "placebo"] * 5))[:3] == ["0.5", "2.5", "placebo"]


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-01-31", "2024-02-03"),
        ("2024/01/31", "2024/2/3"),
        ("31/01/2024", "03/02/2024"),
        ("1/31/2024", "2/3/2024"),
        ("1/31/24", "2/3/24"),
        ("31.01.2024", "03.02.2024"),
        ("31 Jan 2024", "3 Feb 2024"),
        ("January 31, 2024", "February 3, 2024"),
        ("1/31/2024 12:00:00 AM", "2/3/2024 12:00:00 AM"),
        ("2024/01/31 12:00:00 AM EST", "2024/02/03 12:00:00 AM EST"),
        ("2024-01-31T01:00+01:00", "2024-02-03T00:00Z"),
    ],
)
def test_dates(column, cells):
    expected = [pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 2, 3), None]
    assert values(column(*cells, "n/a")) == expected


def test_spreadsheet_serial_dates(read, column):
    table = read("start_date,salary\n45306,45000\n45325.5,52000\n")
    assert table.iloc[1].tolist() == [pd.Timestamp(2024, 2, 3, 12), 52000]
    assert "salary: read as numbers, though 45000" in notes(table)
    assert column("45306", like=column("2024-01-01"))[0] == pd.Timestamp(2024, 1, 15)


def test_day_or_month_first(column, read):
    with pytest.raises(ValueError, match=r"Column 'x': '01/02/2024'.*--date-order"):
        column("01/02/2024", "03/04/2024")
    assert column("01/02/2024", "03/04/2024", date_order="dmy")[0].month == 2
    assert read("a,b\n01/02/2024,12/25/2024\n03/04/2024,1/1/2024\n")["a"][0].month == 1
    stamps = column("03/04/2024 10:00", "03/09/2024 11:30")
    assert stamps[1] == pd.Timestamp(2024, 3, 9, 11, 30)
    assert "month first" in notes(stamps)


@pytest.mark.parametrize(
    "levels",
    [
        ("Under 18", "18-29", "30 - 44", "45\u201360", "> 60"),
        ("$0 - $24,999", "$25,000 - $49,999", "$100,000 - $149,999", "$150,000+"),
        ("Less than $9k", "$9k to $20k", "20-100k", "$100k or more"),
        ("unter 1.000 €", "1.000 bis 2.500 €", "über 2.500 €"),
        ("None", "1", "2", "3-5", "10+"),
        ("1 year", "2-5 years", "10 years or more"),
        ("(-5, 0]", "(0, 5]", "(5, 10]"),
        ("0.5-1.5", "1.5-2.5", "2.5-10"),
        ("Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"),
        ("Not at all likely", "Not very likely", "Somewhat likely", "Very likely"),
        ("Very dissatisfied", "Somewhat dissatisfied", "Neutral", "Satisfied"),
        ("Never", "Rarely", "Sometimes", "Often", "Always"),
        ("low", "medium", "high"),
        ("1 - Poor", "2", "9", "10 - Superb"),
        ("3 = Never", "2 = Sometimes", "1 = Always"),
    ],
)
def test_bands_and_scales_are_ordered(column, levels):
    series = column(*sorted(levels))
    assert series.cat.ordered
    assert tuple(series.cat.categories) == levels


@pytest.mark.parametrize(
    "levels",
    [
        ("1-5", "3-8", "9-12"),
        ("3-1", "2-0", "1-1"),
        ("1-2 days", "3-4 weeks", "5-6 hours"),
        ("18-29", "30-44", "retired"),
        ("Agree", "Disagree", "Unfamiliar"),
        ("Very happy", "Very tired", "Somewhat hungry"),
        ("01", "02", "03"),
        ("1 - North", "2 - South", "3 - East"),
    ],
)
def test_no_order_is_made_up(column, levels):
    assert not column(*levels).cat.ordered


def test_a_refusal_has_no_place_among_bands(column):
    series = column("18-29", "30-44", "45+", "Prefer not to say")
    assert series.cat.ordered
    assert values(series)[-1] is None
    assert "'Prefer not to say'" in notes(series)
    assert values(column("prefer not to say", "45+", like=series)) == [None, "45+"]


def test_tick_boxes_and_constant_columns_with_gaps(read):
    table = read("id,Q3_1,Q3_2,news,site,snp\n1,1,,x,Oslo,1\n2,,1,,Oslo,\n3,1,1,,,1\n")
    assert [c.kind for c in reading_of(table).columns.values()][1:] == [
        *["tick"] * 3,
        "category",
        "number",
    ]
    assert values(table["Q3_2"]) == ["not ticked", "ticked", "ticked"]
    assert values(table["site"]) == ["Oslo", "Oslo", None]


def test_options_overrule_the_types(column):
    assert values(column("1", "2", categorical="x")) == ["1", "2"]
    assert values(column("1", "2", categorical="all")) == ["1", "2"]
    assert not column("low", "high", "medium", categorical=["X"]).cat.ordered
    assert values(column("007", "012", numeric="x")) == [7, 12]
    assert values(column("NA", "Yes", "yes", "1.10", as_typed="x")) == ["NA", "Yes", "yes", "1.10"]
    assert values(column("1", "-99", "-99.0", missing=-99)) == [1, None, None]
    assert values(column("EU", "NA", "AS", missing={"x": "NA"})) == ["EU", None, "AS"]
    sizes = column("m", "S", "XL", ordinal={"x": ["S", "m", "L", "xl"]})
    assert sizes.cat.codes.tolist() == [1, 0, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical": "idd"}, "'idd'.*Did you mean 'id'"),
        ({"ordinal": {"x": ["S"]}}, "'x' holds 'M', which its order lacks"),
        ({"decimal": ";"}, "decimal is ';'"),
        ({"encoding": "klingon"}, "encoding is 'klingon'"),
        ({"header_rows": -1}, "header_rows is -1"),
        ({"like": "model.npz"}, "like is a str"),
    ],
)
def test_bad_options(column, options, message):
    with pytest.raises(ValueError, match=message):
        column("S", "M", **options)


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (("007", "120", "007"), ("120",), ["120"]),
        (("1", "2", "many", "1"), ("2", "1.0"), ["2", "1"]),
        (("EU", "NA", "AS"), ("NA",), ["NA"]),
        (("Yes", "No"), ("YES", "maybe"), ["Yes", "maybe"]),
        (("AA", "Aa", "aa"), ("aa", "Aa"), ["aa", "Aa"]),
        (("1,5", "2,25"), ("1,234",), [1.234]),
        (("1", "2"), ("007", "oops"), [7, None]),
        (("31/01/2024", "01/02/2024"), ("03/04/2024",), [pd.Timestamp(2024, 4, 3)]),
    ],
)
def test_later_cells_are_read_like_the_first(column, first, later, expected):
    like = column(*first, separator=";")
    assert values(column(*later, separator=";", like=like)) == expected


def test_a_column_of_numbers_that_turned_into_text(column):
    with pytest.raises(ValueError, match=r"'x': numbers are expected.*'18-29'"):
        column(*["18-29"] * 10, like=column("20", "25"))


def test_declared_marks_carry_over(column):
    assert values(column("9", "2", like=column("1", "2", missing=9))) == [None, 2]


@pytest.mark.parametrize("word", ["<LOD", "< LOQ", "<BLQ", "ND", "n.d.", "未检出"])
def test_values_too_low_to_detect_are_zero(column, word):
    series = column(*[word] * 6, "0.52", "1.7", "3.25")
    assert values(series) == [0] * 6 + [0.52, 1.7, 3.25]
    assert f"{word!r} read as 0" in notes(series)
    assert values(column(word, like=series)) == [0]
    assert values(column(word, "0.52", "1.7", missing=word)) == [None, 0.52, 1.7]


def test_nd_is_no_low_value_among_signed_numbers_or_labels(column):
    series = column("ND", "-0.52", "1.7", "3.25")
    assert values(series)[0] is None and values(column("ND", "2.5", like=series)) == [None, 2.5]
    assert values(column("ND", "SD", "NY")) == ["ND", "SD", "NY"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (("4:57", "1:02:33", "59:01", "-"), [297, 3753, 3541, None]),
        (("1:02.5", "58.25", "1:11.0"), [62.5, 58.25, 71]),
        (("07:06", "09:30", "13:45"), [7.1, 9.5, 13.75]),
        (("7:06 AM", "12:30 PM", "1:45 pm"), [7.1, 12.5, 13.75]),
        (("22:36", "23:45", "00:30", "01:15"), [10.6, 11.75, 12.5, 13.25]),
        (("7:33", "8", "6:47"), ["7:33", "8", "6:47"]),
        (("1:10", "1:20", "1:40"), ["1:10", "1:20", "1:40"]),
        (("08:00", "12:30", "18:00"), ["08:00", "12:30", "18:00"]),
        (("1:12", "1:128", "16:9"), ["1:12", "1:128", "16:9"]),
    ],
)
def test_durations_and_times_of_day(column, cells, numbers):
    series = column(*cells)
    assert values(series) == pytest.approx(numbers)
    assert values(column(cells[1], like=series)) == pytest.approx(numbers[1:2])


def test_a_reading_has_the_facts_of_its_file():
    reading = reading_of(read_table(io.BytesIO(b"age;spend\n30;1,5\n18;2,25\n")))
    assert (reading.format, reading.separator, reading.decimal) == ("csv", ";", ",")
    assert (reading.header_rows, reading.notes) == (1, [])
