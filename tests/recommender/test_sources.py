"""Ratings in a catalogue's tables, other forms of files, and what `prepare` may overwrite."""

import datetime as dt
import gzip
import json
import random
import shutil
from pathlib import Path

import openpyxl
import pytest
from test_ratings import FILMS, RATINGS, prepared
from test_ratings import write as write_ratings

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.cli.main import main
from openclaw_jax.io import guard
from openclaw_jax.recommender.data import preparation
from openclaw_jax.recommender.data.reading import read_catalogue, readings

SAMPLES = Path(__file__).parent.parent / "samples"
PAIRS = [(f"user {u}", f"pie {n}") for u in range(3) for n in range(20)]
KINDS = [("item", "attribute"), *((f"pie {n}", f"kind {n % 3}") for n in range(20))]
EVEN = {pair for pair in PAIRS if int(pair[1][4:]) % 2 == 0}

pytestmark = pytest.mark.filterwarnings("ignore:(Kept|Left out|Ignored)")


def write(folder, between=",", **tables):
    folder.mkdir(exist_ok=True)
    for name, rows in ({"item_attributes": KINDS} | tables).items():
        text = "".join(between.join(map(str, row)) + "\n" for row in rows)
        (folder / f"{name}.csv").write_text(text, "utf-8")
    return folder


def rated(heading="rating", good=5, bad=1):
    return [("user", "item", heading), *((*x, good if x in EVEN else bad) for x in PAIRS)]


def named(catalogue, rows):
    return {(catalogue.users[user], catalogue.items[item]) for user, item, *_ in rows.tolist()}


def same(one, other):
    facts = (
        (x.fingerprint, x.item_names, x.attribute_names, x.dislikes.tolist()) for x in (one, other)
    )
    return next(facts) == next(facts)


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    return prepared(write_ratings(tmp_path_factory.mktemp("films") / "a"))


@pytest.mark.parametrize(
    "scale", [("rating", 5, 1), ("My Stars", 4.5, 3), ("score", 80, 60), ("liked", "yes", "no")]
)
def test_ratings_among_the_interactions_obey_the_threshold(scale, tmp_path):
    with pytest.warns(UserWarning, match="Kept 30 of the 60 rows"):
        c = read_catalogue(write(tmp_path, interactions=rated(*scale)))
    assert (named(c, c.interactions), named(c, c.dislikes)) == (EVEN, set(PAIRS) - EVEN)
    assert same(prepared(tmp_path), c)


def test_the_threshold_can_be_chosen_and_suits_a_table_of_fours_and_fives(tmp_path):
    assert (
        len(prepared(write(tmp_path / "a", interactions=rated()), min_rating=1).interactions) == 60
    )
    assert len(prepared(write(tmp_path / "b", interactions=rated(bad=4))).interactions) == 60


def test_a_column_that_may_hold_ratings_is_settled_by_an_option(tmp_path):
    with pytest.raises(oc.InputError, match=r"may hold ratings.* --rating-column Note`"):
        read_catalogue(write(tmp_path / "a", interactions=rated("Note")))
    assert len(prepared(tmp_path / "a", rating_column="Note").interactions) == 30
    assert (
        len(
            prepared(
                write(tmp_path / "b", interactions=rated("Note")), rating_column="none"
            ).interactions
        )
        == 60
    )
    assert len(prepared(write(tmp_path / "c", interactions=rated("quantity"))).interactions) == 60


def test_ratings_in_the_other_tables(tmp_path):
    c = prepared(
        write(
            tmp_path,
            interactions=[("user", "item"), *PAIRS],
            user_attributes=[
                ("user", "attribute", "rating"),
                ("user 0", "kind 0", 1),
                ("user 0", "kind 1", 5),
            ],
            friends=[
                ("user", "friend", "rating"),
                ("user 0", "user 1", 1),
                ("user 0", "user 2", 5),
            ],
            # An item's own rating says nothing about its attributes.
            item_attributes=[
                (*KINDS[0], "rating"),
                *((*x, n % 5) for n, x in enumerate(KINDS[1:])),
            ],
        )
    )
    assert (c.user_attributes.tolist(), c.friends.tolist()) == ([[0, 1]], [[0, 2], [2, 0]])
    assert len(c.item_attributes) == 20


def test_rated_interactions_are_read_as_a_table_of_ratings_is(films, tmp_path):
    rows = [row for row in RATINGS if row[1] not in (30, 99)]
    kinds = [KINDS[0], *((n, x) for n, _, genres in FILMS[1:-1] for x in genres.lower().split("|"))]
    c = prepared(write(tmp_path, interactions=rows, item_attributes=kinds))
    assert c.fingerprint == films.fingerprint


def test_splits_names_and_types_are_found_under_any_heading(tmp_path):
    parts = [(*x, ("train", "train", "val", "test")[n % 4]) for n, x in enumerate(PAIRS)]
    c = prepared(
        write(
            tmp_path,
            interactions=[("user", "item", "part"), *parts],
            items=[("item", "dish"), *((item, item.upper()) for item, _ in KINDS[1:])],
            attribute_types=[("attribute", "group"), *((f"kind {n}", "kinds") for n in range(3))],
        )
    )
    assert (c.item_names[0], c.type_names) == ("PIE 0", ["kinds"])
    assert named(c, c.interactions[c.interactions[:, 2] == 2]) == set(PAIRS[3::4])


@pytest.mark.parametrize("option", [{"min_rating": 4}, {"rating_column": "x"}, {"separator": ","}])
def test_an_option_without_effect_is_refused(option, tmp_path):
    with pytest.raises(oc.InputError, match=f"{next(iter(option))}\\) has no effect"):
        prepared(write(tmp_path, interactions=[("user", "item"), *PAIRS]), **option)


@pytest.mark.parametrize("seed", range(5))
def test_other_spellings_and_a_total_give_the_same_catalogue(seed, tmp_path):
    draw = random.Random(seed)
    unseen = [
        lambda x: x.replace(" ", "\u00a0"),
        lambda x: f"\u200b{x}",
        lambda x: x.replace(" ", "  "),
    ]

    def untidy(rows, *changes):
        rows = [list(row) for row in rows]
        for row in draw.sample(rows[1:], 3):
            row[:2] = (draw.choice(own)(x) for own, x in zip(changes, row[:2], strict=True))
        return rows

    typed = [*unseen, str.upper, lambda x: x.replace("i", "ｉ")]
    tables = {"items": [("item", "name"), *((x, x) for x, _ in KINDS[1:])], "interactions": rated()}
    clean = prepared(write(tmp_path / "a", **tables))
    tables["interactions"] = [*untidy(rated(), unseen, typed), ("Total", "", 180)]
    write(tmp_path / "b", **tables, item_attributes=untidy(KINDS, typed, [*typed, "{}.".format]))
    notes = recommender.prepare(tmp_path / "b", tmp_path / "c")["notes"]
    assert same(read_catalogue(tmp_path / "c"), clean)
    assert any("Left out row 62" in note for note in notes)


def test_ids_that_have_passed_through_floats(films, tmp_path):
    rows = [
        RATINGS[0],
        ("-", "", "(stars)", "s"),
        *((u, f"{n:.18e}", *x) for u, n, *x in RATINGS[1:]),
    ]
    items = [FILMS[0], *((float(n), *x) for n, *x in FILMS[1:])]
    assert same(prepared(write_ratings(tmp_path / "a", rows, items)), films)
    with pytest.raises(oc.InputError, match=r"row 97: item is 9.78031E\+12, .* lost digits"):
        prepared(write_ratings(tmp_path / "b", [*RATINGS, (1, "9.78031E+12", 5, 1)]))


def test_ids_that_are_listed_apart_stay_apart(tmp_path):
    kinds = [*KINDS, ("PIE 0", "kind 0")]
    write(
        tmp_path / "a",
        interactions=[("user", "item"), *PAIRS, ("USER 0", "PIE 0")],
        item_attributes=kinds,
    )
    facts = recommender.prepare(tmp_path / "a", tmp_path / "b")
    assert (facts["users"], facts["items"]) == (4, 21)
    assert "'USER 0' and 'user 0' count as two" in facts["notes"][0]


def test_one_workbook_with_ratings_dates_a_total_and_items(films, tmp_path, capsys):
    book = openpyxl.Workbook()
    dated = [
        (int(u), n, x, dt.datetime(2020, 1, 1) + dt.timedelta(hours=t))
        for u, n, x, t in RATINGS[1:]
    ]
    rows = [["Our ratings"], [], RATINGS[0], *dated, ["Total", None, 380]]
    for name, content in {"2020": rows, "Films": FILMS, "Older": rows[:9]}.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    words = ["recommend", "prepare", str(tmp_path / "book.xlsx"), "--out", str(tmp_path / "out")]
    assert main(words) == 2
    assert "--sheet 2020" in capsys.readouterr().err
    assert main([*words, "--sheet", "2020"]) == 0
    assert "Left out row 99" in capsys.readouterr().out
    assert same(read_catalogue(tmp_path / "out"), films)


def test_movielens_100k_by_its_file_names_or_by_options(films, tmp_path):
    def flags(genres):
        places = {"Comedy": 5, "Drama": 8, "Sci-Fi": 15, "(no genres listed)": 0}
        return "|".join(str(int(n in map(places.get, genres.split("|")))) for n in range(19))

    items = "".join(
        f"{n}|{x} é|01-Jan-1995||http://a.example/?b,c|{flags(g)}\n" for n, x, g in FILMS[1:]
    )
    for name in ("u", "other"):
        (tmp_path / f"{name}.item").write_text(items, "latin-1")
        (tmp_path / f"{name}.data").write_text(
            "\n".join("\t".join(map(str, x)) for x in RATINGS[1:])
        )
    known = prepared(tmp_path)
    assert (known.fingerprint, known.item_names[1]) == (films.fingerprint, "Film 1 é")

    def other(**options):
        ratings = recommender.Ratings(items=tmp_path / "other.item", **options)
        recommender.prepare(tmp_path / "other.data", tmp_path / "b", ratings=ratings)
        return read_catalogue(tmp_path / "b")

    columns = f"item,name{',' * 9}Comedy,,,Drama{',' * 7}Sci-Fi"
    with pytest.raises(oc.InputError, match="--items-header item,attributes"):
        other()
    with pytest.raises(oc.InputError, match="--header user,item,rating"):
        other(items_header=columns)
    assert same(other(items_header=columns, header="user,item,rating,time"), known)


@pytest.mark.parametrize(
    ("form", "order"),
    [
        ("%d/%m/%Y %H:%M", None),
        ("%m/%d/%Y %I:%M %p", None),
        ("%d.%m.%Y", None),
        ("%d %b %Y", None),
        ("%d/%m/%y", "dmy"),
    ],
)
def test_dates_as_people_write_them(form, order, films, tmp_path):
    def day(time):  # with an order, no day is beyond the 12th
        months, days = divmod(time // 60, 12 if order else 28)
        return dt.datetime(2019 + months // 12, 1 + months % 12, 1 + days).strftime(form)

    folder = write_ratings(
        tmp_path / "a", [RATINGS[0], *((*x[:3], day(x[3])) for x in RATINGS[1:])]
    )
    if order:
        with pytest.raises(oc.InputError, match="--date-order dmy"):
            prepared(folder)
    assert same(prepared(folder, date_order=order), films)


def test_control_characters_reach_no_table(tmp_path):
    items = [FILMS[0], (0, '"\x1b[1mFilm 0\x07\nII"', "Drama|Comedy\x01"), *FILMS[2:]]
    c = prepared(write_ratings(tmp_path / "a", films=items))
    assert (c.item_names[0], c.attribute_names[0]) == ("Film 0 II", "Comedy")
    for path in (tmp_path / "a/out").glob("*.gz"):
        assert gzip.decompress(path.read_bytes()).decode().replace("\n", "").isprintable()


def test_stored_ids_are_read_as_they_were_written(tmp_path):
    shutil.copytree(SAMPLES / "catalogue-v1", folder := tmp_path / "a")
    path = folder / "interactions.csv.gz"
    rows = "a b,7,train\na\u00a0b,7,train\na\x1bb,7,train\nTotal,7,train\n"
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()) + rows.encode()))
    assert {"a b", "a\u00a0b", "a\x1bb", "Total"} < set(read_catalogue(folder, "cp1251").users)
    assert recommender.prepare(folder, tmp_path / "b")["users"] == 6


def test_a_released_run_finds_the_catalogue_that_it_was_trained_on(tmp_path):
    """The fingerprint is what version 0.2.0 gave these tables, in which it ignored the ratings."""
    write(tmp_path, interactions=[*rated(), ("user\u00a00", "pie 1", 5)])
    assert "5cfcde7c8f7225d1" in [c.fingerprint for c in readings(tmp_path, None)]


def test_the_version_2_sample_opens():
    c = read_catalogue(SAMPLES / "catalogue-v2")
    assert (named(c, c.interactions), named(c, c.dislikes)) == (EVEN, set(PAIRS) - EVEN)


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("name", ["items.csv.gz", "interactions.csv.gz", "catalogue.json"])
def test_an_unfinished_catalogue_is_finished_but_no_other_file_replaced(
    name, released, tmp_path, monkeypatch
):
    source, out = write(tmp_path / "a", interactions=rated()), tmp_path / "out"
    write_file = guard.write_file

    def killed(path, content):
        if path.name == "items.csv.gz":
            raise KeyboardInterrupt
        write_file(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(guard, "write_file", killed)
        with pytest.raises(KeyboardInterrupt):
            recommender.prepare(source, out)
    if released:
        (out / guard.LIST).unlink()
    (out / name).write_bytes(gzip.compress(b"user,item,split\nmine\n", mtime=1))
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr(preparation, "_write", None)
        with pytest.raises(oc.InputError, match=f"{name}.*not replaced"):
            recommender.prepare(source, out)
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before
    (out / name).unlink()
    recommender.prepare(source, out)
    assert same(read_catalogue(out), read_catalogue(source))


@pytest.mark.parametrize("unfinished", [False, True])
@pytest.mark.parametrize("name", ["learning_curve.png", "metrics.csv", "run.json"])
def test_training_refuses_a_users_file_before_it_pretrains(name, unfinished, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    if unfinished:
        (tmp_path / "unfinished.json").write_text(
            json.dumps({"format_version": 1, "kind": "training"})
        )
    assert main(["recommend", "train", "--out", str(tmp_path)]) == 2
    printed = capsys.readouterr().err
    assert (name in printed, "pretraining" in printed) == (True, False)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("form", ["{}/5", "{} stars", '="{}"'])
def test_ratings_may_name_their_scale(form, films, tmp_path):
    rows = [(u, n, rating and form.format(rating), time) for u, n, rating, time in RATINGS[1:]]
    assert same(prepared(write_ratings(tmp_path / "a", [RATINGS[0], *rows])), films)


@pytest.mark.parametrize("mark", [-1, -99, "-"])
def test_a_mark_for_no_rating_is_no_part_of_the_scale(mark, films, tmp_path):
    rows = [*RATINGS, ("1", 20, mark, 10_000)]
    assert same(prepared(write_ratings(tmp_path / "a", rows)), films)


def test_ids_that_have_lost_their_leading_zeros_are_still_found(tmp_path):
    padded = [FILMS[0], *((f"{n:02}", *rest) for n, *rest in FILMS[1:])]
    c = prepared(write_ratings(tmp_path / "a", films=padded), min_rating=2)
    assert len(c.interactions) == 90
    assert "07" in c.items
