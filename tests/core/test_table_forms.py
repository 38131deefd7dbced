"""Workbooks, tables without a header, totals, invisible characters and pasted TOML."""

import datetime as dt
import re
import sys
import tomllib
import unicodedata
import zipfile

import openpyxl
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

import openclaw_jax as oc
from openclaw_jax.io.documents import read_toml
from openclaw_jax.io.files import from_spreadsheet_text, spreadsheet_text
from openclaw_jax.io.tables import Headerless, read_table
from openclaw_jax.io.text import name_key, visible

COLUMNS = {"item": ["item"], "value": ["value"]}


def read(path, columns=COLUMNS, **options):
    return read_table(path, columns, limit_mb=1, **options)


@pytest.fixture
def text(tmp_path):
    def write(content):
        (path := tmp_path / "table.csv").write_text(content, "utf-8")
        return path

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(change=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        change(book)
        book.save(path := tmp_path / "book.xlsx")
        return path

    return write


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([12.0, 7, 0.1 + 0.2, 1.5e12], ["12", "7", "0.3", "1500000000000"]),
        ([dt.date(2024, 3, 5)], ["2024-03-05"]),
        (
            [dt.datetime(2024, 3, 5), dt.datetime(2024, 3, 5, 23, 59, 59, 998_000)],
            ["2024-03-05 00:00:00", "2024-03-06 00:00:00"],
        ),
        (
            [dt.time(), dt.time(7, 4, 59, 998_000), dt.timedelta(1)],
            ["00:00:00", "07:05:00", "24:00:00"],
        ),
        ([True, "#N/A", " Elm\u00a0St "], ["TRUE", "#N/A", "Elm St"]),
    ],
)
def test_a_workbooks_cells_read_as_they_are_shown(values, expected, workbook):
    rows = [[None, value, n] for n, value in enumerate(values)]
    table = read(workbook(a=[["A title"], [], [None, "Value", "Item"], *rows]))
    assert (table.cells["value"], table.rows[0]) == (expected, 4)


def test_stored_numbers_are_never_ambiguous(workbook):
    path = workbook(a=[["item", "value"], [1, 1.234], [2, 950], [3, "2,5"]])
    assert read(path).numbers("value") == [1.234, 950, 2.5]
    assert read(path, decimal=",").numbers("value") == [1.234, 950, 2.5]


def test_a_merged_cell_counts_in_each_of_its_rows_and_a_remark_in_none(workbook):
    rows = [["item", "value"], ["a", 1], [None, 2], [None, None, None, "checked"]]
    path = workbook(lambda book: book["a"].merge_cells("A2:A3"), a=rows)
    assert read(path).cells == {"item": ["a", "a"], "value": ["1", "2"]}


def test_the_sheet_is_found_by_its_columns_or_else_named(workbook, text):
    may, june = ([["item", "value"], ["a", n]] for n in (5, 6))
    assert read(workbook(notes=[["Hello"]], blank=may[:1], May=may)).cells["value"] == ["5"]
    hiding = workbook(
        lambda book: setattr(book["May"], "sheet_state", "hidden"), June=june, May=may
    )
    assert read(hiding).cells["value"] == ["6"]
    path = workbook(May=may, June=june)
    with pytest.raises(oc.InputError, match=r"'May', 'June'. Name one, as in --sheet May"):
        read(path)
    assert "sheet 'June', row 2" in str(read(path, sheet="june").error(0, ""))
    with pytest.raises(oc.InputError, match=r"Unknown sheet 'Juni'. Did you mean 'June'"):
        read(path, sheet="Juni")
    with pytest.raises(oc.InputError, match="is no workbook"):
        read(text("item,value\na,1"), sheet="May")


def test_an_open_document_spreadsheet(tmp_path):
    def row(*cells):
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    def cell(kind, attribute, value):
        return f'<table:table-cell office:value-type="{kind}" office:{attribute}="{value}"/>'

    rows = row(*(cell("string", "string-value", name) for name in COLUMNS))
    rows += row(cell("date", "date-value", "2024-03-05T07:30:00"), cell("float", "value", "12"))
    rows += row(cell("time", "time-value", "PT07H30M00S"), cell("float", "value", "1.234"))
    spaces = " ".join(
        f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in ("office", "table")
    )
    with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="a">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read(path).cells == {
        "item": ["2024-03-05 07:30:00", "07:30:00"],
        "value": ["12", "1.234"],
    }


def test_workbooks_that_cannot_be_read_are_refused_by_cause(workbook, monkeypatch):
    rows = [["item", "value"], ["a", 1]]
    path = workbook(lambda book: book["a"].cell(60_000, 20, "stray"), a=rows)
    with pytest.raises(oc.InputError, match=r"limit of 1 MB.* row 60,000 and column 20"):
        read(path)
    with zipfile.ZipFile(workbook(a=rows), "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/more.xml", " " * 2**21)
    with pytest.raises(oc.InputError, match="unpacks to more than the limit of 1 MB"):
        read(path)
    for content in (workbook(a=rows).read_bytes()[:-300], b"\xd0\xcf\x11\xe0" + bytes(600)):
        path.write_bytes(content)
        with pytest.raises(oc.InputError, match="cannot be read as a workbook"):
            read(path)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("table.csv", "item,value\na,1")
    with pytest.raises(oc.InputError, match=r"zip archive. Unpack it"):
        read(path)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(oc.InputError, match=r"\[spreadsheets\]"):
        read(workbook(a=rows))


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", "::", " "])
@pytest.mark.parametrize("above", ["", "Export\n", "Item,Id,Value\n"])
def test_an_option_names_the_columns_of_a_table_without_a_header(delimiter, above, text):
    path = text(f"{above}1,x,5,more\n2,y,6,more\n3,z,7,more\n".replace(",", delimiter))
    if "Item" not in above:
        with pytest.raises(oc.InputError, match=r"no header.*--header item,value"):
            read(path)
    assert read(path, header="item,,value").cells == {"item": [*"123"], "value": [*"567"]}


def test_a_workbook_without_a_header(workbook):
    path, expected = workbook(a=[["Title"], [1, "x", 5]]), {"item": ["1"], "value": ["5"]}
    assert read(path, header=["item", "", "value"]).cells == expected
    layout = Headerless(re.compile(r"^\d(?P<delimiter>,)x", re.M), "item,,value")
    assert read(path, headerless=layout).cells == expected


def test_options_settle_numbers_and_repeated_headings(text):
    path = text("item;value;value\na;1.250;7\n")
    with pytest.raises(oc.InputError, match="'value #1' or 'value #2'"):
        read(path)
    first, second = ({"item": ["item"], "value": [f"value #{n}"]} for n in (1, 2))
    assert read(path, second).numbers("value") == [7]
    with pytest.raises(oc.InputError, match=r"row 2: .* ambiguous.*--decimal \."):
        read(path, first).numbers("value")
    assert [read(path, first, decimal=x).numbers("value") for x in ".,"] == [[1.25], [1250]]


@pytest.mark.parametrize(
    "content",
    [
        '"Item","Value\n(kg)"\na,1\n',
        "```csv\nitem,value\na,1\n```\n",
        "| item | value |\n|---|---:|\n| a | 1 |\n",
        "item,value（kg）\n\u200ba\u00ad,\u00a01\u200e\n\x1a",
    ],
)
def test_wrapped_and_pasted_tables(content, text):
    assert read(text(content + "\n" * 200)).cells == {"item": ["a"], "value": ["1"]}


def test_a_spreadsheets_error_starts_no_comment(text):
    assert read(text("item,value\n# a remark,1\n#REF!,2\n")).cells["item"] == ["#REF!"]


@pytest.mark.parametrize(
    ("last", "is_total"),
    [
        *((row, True) for row in ("Total,,9", "Grand Total:,,", "ann Total,,9", ",Summe,9", ",,9")),
        *((row, True) for row in ("Total,6,9", "Average,,3.00", "Source: us")),
        *((row, False) for row in ("Total,2,5", "mean,1,3", "Total Recall,2,", "cy,,4")),
    ],
)
def test_totals_are_told_from_records(last, is_total, text):
    path = text(f"user,item,value\nann,1,2\nann,2,3\nbo,3,4\n{last}\n")
    table = read(path, {"user": ["user"], **COLUMNS}).without_totals(["user", "item"])
    assert table.rows == [2, 3, 4, 5][: 4 - is_total]
    assert ["Left out row 5" in note for note in table.notes] == [True] * is_total


@given(st.data(), st.text("abé Åñ-1", min_size=1))
def test_invisible_differences_never_split_a_name(data, name):
    letters = unicodedata.normalize(data.draw(st.sampled_from(["NFC", "NFD"])), name)
    hidden = st.sampled_from(["", "\u200b", "\u200c", "\u200d", "\u2060", "\ufeff", "\u00ad"])
    space = st.sampled_from(" \u00a0\u202f\u2009")
    other = "".join(data.draw(hidden) + (data.draw(space) if x == " " else x) for x in letters)
    assert (visible(other), name_key(other.upper())) == (name, name_key(name))


@pytest.mark.parametrize("name", ["👩\u200d🚀", "❤\ufe0f", "می\u200cروم", "Lego™", "x²"])
def test_what_belongs_to_a_name_stays(name):
    assert visible(name) == from_spreadsheet_text(spreadsheet_text(name)) == name


@given(st.text(st.sampled_from("\x00\x07\x1b[31m\t\r\n\x7f\x85\x9b=+a")))
def test_no_control_character_or_formula_reaches_a_csv_cell(label):
    cell = spreadsheet_text(label)
    assert cell.isprintable()
    assert not cell.startswith(("=", "+"))
    assert cell.count("a") <= label.count("a") <= cell.count("a") + label.count("\x1b[")


def test_toml_as_it_is_pasted(text):
    path = text("```toml\nname\u00a0=\u00a0“a b”\u200b # it’s\nlow = −1\nkept = '“\u00a0”'\n```\n")
    assert read_toml(path) == {"name": "a b", "low": -1, "kept": "“\u00a0”"}


@given(st.dictionaries(*[st.text("a\"'\\#\n“”‘’\u00a0`")] * 2), st.booleans())
def test_valid_toml_is_read_as_it_is(tmp_path_factory, table, multiline):
    content = tomli_w.dumps(table, multiline_strings=multiline)
    (path := tmp_path_factory.mktemp("toml") / "a.toml").write_text(content, "utf-8-sig")
    assert read_toml(path) == tomllib.loads(content)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("rate = 0,9", "decimal point"),
        (r'data = "C:\Users"', "single quotes"),
        ("on = True", "true"),
    ],
)
def test_a_mistake_in_toml_is_shown_with_its_line(line, advice, text):
    with pytest.raises(oc.InputError, match=f"{re.escape(line)}.*{advice}"):
        read_toml(text(f"a = 1\n{line}\nb = 2\n"))
