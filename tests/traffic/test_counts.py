import datetime as dt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import openclaw_jax as oc
from openclaw_jax.io.tables import Table
from openclaw_jax.traffic import read_counts

# Made-up counts from Friday 9 June to Tuesday 13 June; Monday is a holiday.
TIMES = [dt.datetime(2017, 6, 9) + dt.timedelta(hours=h) for h in range(120)]
COUNTS = [400 + 300 * t.hour + t.day for t in TIMES]


def table(
    date="%Y-%m-%d %H:%M", number=str, separator=",", header="date_time,holiday,volume", times=TIMES
):
    rows = [header.split(",")] + [
        [t.strftime(date), str(int(t.day == 12)), number(c)]
        for t, c in zip(times, COUNTS, strict=False)
    ]
    return [separator.join(row) for row in rows]


@pytest.fixture
def read(tmp_path):
    def read(lines, encoding="utf-8", newline="\n", **options):
        (tmp_path / "counts.csv").write_bytes(newline.join([*lines, ""]).encode(encoding))
        return read_counts(tmp_path / "counts.csv", **options)

    return read


def test_counts_become_flows_by_the_minute(read):
    days = read(table())
    assert days.dates == (dt.date(2017, 6, 9), dt.date(2017, 6, 13))
    assert days.flows.shape == (2, 360, 2)
    # The count of 05:00 lies at 05:30, and the first minute's middle is 29.5 minutes earlier.
    np.testing.assert_allclose(
        days.flows[0, 0], (1909 - 29.5 * 5) * np.array([0.8, 0.2]), rtol=1e-6
    )
    other = read(table(), start="7", end="8:30 am", all_days=True, scale=1, ramp_share=0)
    assert other.flows.shape == (5, 90, 2)
    np.testing.assert_allclose(other.flows[1, 30], [2510 + 2.5, 0])


def test_finer_counts_become_hourly_rates(read):
    quarters = [dt.datetime(2017, 6, 9) + dt.timedelta(minutes=15 * i) for i in range(96)]
    flows = read(table(number=lambda _: "1000", times=quarters), scale=1, ramp_share=0.25).flows
    np.testing.assert_allclose(flows, np.full((1, 360, 2), [3000, 1000]))
    rates = table(
        number=lambda _: "4000", times=quarters, header="date_time,holiday,volume (veh/h)"
    )
    np.testing.assert_array_equal(read(rates, scale=1, ramp_share=0.25).flows, flows)


SPELLINGS = {
    "semicolons and decimal commas": table(number="{},0".format, separator=";"),
    "tabs": table(separator="\t"),
    "bars and spaces": table(separator=" | "),
    "quoted decimal commas": table(number='"{},00"'.format),
    "grouped thousands": table(number='"{:,}"'.format),
    "german": table("%d.%m.%Y %H:%M", lambda c: f"{c:,}".replace(",", "."), ";"),
    "spaced thousands": table(number=lambda c: f"{c:_}".replace("_", "\N{NO-BREAK SPACE}")),
    "three decimals": table(number="{:.3f}".format),
    "iso with a zone": table("%Y-%m-%dT%H:%M:%S.000-05:00"),
    "day first": table("%d/%m/%Y %H:%M"),
    "month first": table("%m/%d/%y %I:%M %p"),
    "month names": table('"%A, %B %d, %Y %I %p"'),
    "short month names": table("%d-%b-%Y %H:%M:%S"),
    "bare midnight": [line.replace(" 00:00", "") for line in table()],
    "date and hour apart": table("%Y/%m/%d,%H", header="Date,Hour,Holiday,Count"),
    "other headings": table(header="Time Stamp, HOLIDAY ,Traffic Volume (veh/h)"),
    "title and empty rows": ["Station 7, westbound", "", *table()[:9], ",,", "", *table()[9:], " "],
    "unsorted and repeated": [table()[0], *table()[:0:-1], *table()[:30]],
    "units and totals": [table()[0], ",,veh/h", *table()[1:], "Total,24,463320", "Made up."],
    "trailing separators": [f"{line}," for line in table()],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_other_spellings_read_the_same(read, spelling):
    clean, other = read(table()), read(SPELLINGS[spelling])
    assert other.dates == clean.dates
    np.testing.assert_array_equal(other.flows, clean.flows)


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_other_encodings_read_the_same(read, encoding, end):
    np.testing.assert_array_equal(
        read(["Zählstelle", *table()], encoding, end).flows, read(table()).flows
    )


def with_row(row, *lines):
    return [*table()[: row - 1], *lines, *table()[row:]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (with_row(8), "row 8: there is a gap.*2017-06-09 06:00 is missing"),
        (["Title", "", *with_row(8, "2017-06-09 06:00,0,-3")], "row 10: the count -3 is negative"),
        (with_row(8, "2017-06-09 06:00,0,"), "row 8: volume is empty"),
        (with_row(8, "2017-06-09 06:00,0,NaN"), "row 8: volume is 'NaN'"),
        (with_row(8, "2017-06-09 06:00,0,1e12"), "row 8: .* the limit is"),
        (with_row(8, "2017-06-09 06:00,0,22,5"), "row 8: it has 4 cells"),
        (with_row(8, '2017-06-09 06:00,0,"22'), "row 8: .*quot"),
        (with_row(8, "2017-06-31 06:00,0,5"), "row 8: .* is not a date"),
        (with_row(8, "2017-06-09 25:00,0,5"), "row 8: .* not a time of day"),
        (with_row(8, "2017-06-09 05:00,0,5"), "row 8: .* but row 7 gives 1909"),
        (with_row(8, "2017-06-09 05:20,0,5"), "row 8: .* other counts are 60 minutes apart"),
        (table("%d/%m/%Y %H:%M")[:90], "row 2: .* ambiguous: 09 June or 06 September"),
        ([*table("%d/%m/%Y %H:%M"), "06/14/2017 00:00,0,5"], "row 122: .* not in the order dmy"),
        (
            table(header="when,holiday,speed"),
            "needs a column headed volume .* when, holiday, speed",
        ),
        (table(header="date_time,volume,Volume"), "two columns"),
        (
            table(number=lambda c: f"1.{c % 1000:03}", separator=";"),
            "row 2: volume '1.409' is ambiguous",
        ),
        (table()[:1], "no rows"),
        (table()[:6], "no working day"),
        ([], "empty"),
        (["\0\1"], "not a text file"),
        (["x" * (21 * 2**20)], "limit of 20 MB"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_faults_are_named_with_their_row(read, lines, message):
    with pytest.raises(oc.InputError, match=message):
        read(lines)


def test_the_offered_ways_out_work(read):
    assert read(table("%d/%m/%Y %H:%M")[:90], date_order="dmy").dates == (dt.date(2017, 6, 9),)
    assert read(with_row(8), skip_gaps=True).dates == (dt.date(2017, 6, 13),)
    np.testing.assert_array_equal(read(with_row(3), skip_gaps=True).flows, read(table()).flows)


@given(
    st.lists(st.integers(0, 10**9), min_size=1, max_size=8),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from([1, 2, 4]),
)
def test_numbers_survive_any_locale(hundredths, marks, places):
    texts = [f"{n / 100:,.{places}f}" for n in hundredths]
    cells = {"x": [text.translate(str.maketrans(",.", marks)) for text in texts]}
    assert Table("f", ";", list(range(8)), cells).numbers("x") == [
        float(text.replace(",", "")) for text in texts
    ]
