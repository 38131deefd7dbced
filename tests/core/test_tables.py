"""Tables read rightly, or get a message with the row or the option that settles it."""

import csv
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import openclaw_jax as oc
from openclaw_jax import traffic
from openclaw_jax.io.tables import read_table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


def names(path, **options):
    return read_table(path, {"item": ["item"], "name": ["name"]}, limit_mb=1, **options).cells[
        "name"
    ]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["Война и мир", "Идиот", "Мёртвые души", "Отцы и дети"]),
        ("shift_jis", ["秋", "食", "国", "書"]),
        ("gb18030", ["霸王别姬", "英雄", "活着"]),
        ("utf-16-be", ["Café"]),
    ],
)
def test_russian_japanese_and_chinese_tables_need_no_named_encoding(encoding, words, path):
    path.write_text("item,name\n" + "".join(f"{i},{x}\n" for i, x in enumerate(words)), encoding)
    assert names(path) == words


def test_any_other_encoding_can_be_named(path):
    path.write_text("item,name\n1,Łódź\n", "cp1250")
    assert names(path, encoding="cp1250") == ["Łódź"]
    with pytest.raises(oc.InputError, match=r"not a text file in utf-8.*--encoding"):
        names(path, encoding="utf-8")
    with pytest.raises(oc.InputError, match="Unknown encoding 'polish'"):
        names(path, encoding="polish")


@pytest.mark.parametrize(
    ("encoding", "word"), [("utf-8", "Cars🚗"), ("utf-8", "Lego™"), ("cp1252", "Misérables")]
)
@pytest.mark.parametrize("before", [3, 20_000])
def test_one_odd_character_is_read_wherever_it_stands(encoding, word, before, path):
    path.write_text("item,name\n" + "1,A film (1995)\n" * before + f"2,{word}\n", encoding)
    assert names(path)[-1] == word


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("words", [["Café", "Björk"], ["a", "b"], ["é"], ["Motörhead", "€ 5", "½"]])
def test_the_usual_encodings_need_no_name(encoding, words, path):
    path.write_text("item,name\n" + "".join(f"{i},{x}\n" for i, x in enumerate(words)), encoding)
    assert names(path) == words


@given(st.lists(st.text(st.characters(categories=["L", "N", "S"]), min_size=1), min_size=1))
def test_any_utf_8_is_read_as_it_is(tmp_path_factory, words):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    text = "item\tname\n" + "".join(f"{i}\t{word}\n" for i, word in enumerate(words))
    path.write_text(text, "utf-8")
    assert names(path) == [unicodedata.normalize("NFC", word) for word in words]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_quoted_line_breaks_and_delimiters_stay_in_their_cell(delimiter, path):
    words, text = ["two\nlines", f"a{delimiter}b", '12" single', "plain"], io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("item", "name"), *enumerate(words)])
    path.write_bytes(text.getvalue().encode())
    assert names(path) == words


def test_a_file_with_tabs_may_leave_quotation_marks_as_they_are(path):
    path.write_text('item\tname\n1\t"Weird" Al\n2\t"open\n3\tlast\n')
    assert names(path) == ['"Weird" Al', '"open', "last"]


@pytest.mark.parametrize("rows", ['1,"a\n2,b\n3,c\n4,d"\n', '"1,a\n2,b\n3",c\n', '1,"a\n2,b"c\n'])
def test_two_stray_quotes_get_a_message_with_the_row(rows, path):
    path.write_text(f"item,name\n0,z\n{rows}5,e\n")
    with pytest.raises(oc.InputError, match=r"row 3: .*stray quotation mark"):
        names(path)


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (";", ["80", "83,333"], None),
        ("\t", ["80", "83.333"], None),
        (",", ["80", '"83,333"'], None),
        (";", ["80,5", "83,333"], [80.5, 83.333]),
        (";", ["950", "1.250"], [950, 1250]),
    ],
)
def test_three_digits_after_a_mark(delimiter, cells, expected, path):
    path.write_text(f"item{delimiter}count\n" + "".join(f"1{delimiter}{cell}\n" for cell in cells))
    table = read_table(path, {"item": ["item"], "count": ["count"]}, limit_mb=1)
    if expected is None:
        with pytest.raises(oc.InputError, match=r"row 3: .* is ambiguous"):
            table.numbers("count")
    else:
        assert table.numbers("count") == expected


def counts(path, heading="volume", holidays=("",) * 4):
    """A count of 600 in each quarter of an hour, from a Monday to a Thursday."""
    rows = [
        f"2017-06-{12 + day} {quarter // 4:02}:{quarter % 4 * 15:02};600;{mark}"
        for day, mark in enumerate(holidays)
        for quarter in range(96)
    ]
    path.write_text("\n".join([f"date_time;{heading};holiday", *rows]), "utf-8")
    return traffic.read_counts(path, scale=1, ramp_share=0)


@pytest.mark.parametrize(
    ("unit", "flow"),
    [
        *((unit, 600) for unit in ("veh per hr", "veh/h", "VPH", "Kfz/Std", "veh h-1", "hourly")),
        *((unit, 2400) for unit in ("veh", "vehicles per interval", "veh/15min", "#")),
        ("veh/min", 36_000),
    ],
)
def test_units(unit, flow, path):
    assert counts(path, f"volume ({unit})").flows[0, 0, 0] == flow


@pytest.mark.parametrize("unit", ["veh/day", "veh/h/lane", "thousands", "%", "km/h", "1000 veh"])
def test_an_unknown_unit_is_refused(unit, path):
    with pytest.raises(oc.InputError, match="unit is not known"):
        counts(path, f"volume [{unit}]")


@pytest.mark.parametrize("no", ["FALSCH", "Nein", "--", "–", "0,000", "Faux"])
def test_cells_that_say_no_holiday_keep_their_day(no, path):
    assert [day.day for day in counts(path, holidays=(no, "", "Whit Monday", no)).dates] == [
        12,
        13,
        15,
    ]


def test_an_unknown_word_on_most_days_is_no_holidays_name(path):
    with pytest.raises(oc.InputError, match=r"row 2: holiday is 'ei' .* all_days"):
        counts(path, holidays=("ei", "ei", "kyllä", "ei"))


def test_headings_that_count_as_the_same_are_both_named(tmp_path):
    (path := tmp_path / "counts.csv").write_text("time,Elm (on),Elm (off)\n6:00,1,2\n")
    with pytest.raises(oc.InputError, match=r"'Elm \(on\)' and 'Elm \(off\)'.*rename one"):
        read_table(path, {"time": ("time",), "ramp": ("Elm (on)",)}, limit_mb=1)
