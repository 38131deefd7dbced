"""A catalogue from ratings and genres."""

import datetime as dt
import json
import random

import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.cli.main import main
from openclaw_jax.recommender.data.reading import read_catalogue

GENRES = ["Drama|Comedy", "Drama", "Comedy|Sci-Fi"]
FILMS = [("movieId", "title", "genres"), *((n, f"Film {n}", GENRES[n % 3]) for n in range(30))]
FILMS += [(30, "Unknown", "(no genres listed)")]
# Each of three users rates all films, the highest id first. They dislike ten, and like twenty.
RATINGS = [("userId", "movieId", "rating", "timestamp")]
RATINGS += [(u, n, 2.5 if n < 10 else 4 + n % 2, 9000 - 60 * n) for u in "123" for n in range(30)]
RATINGS += [("1", 30, 5, 1), ("1", 99, 5, 1), ("1", 0, 5, 1), ("4", 3, 0.5, 1), ("4", 4, "", 1)]


def write(folder, ratings=RATINGS, films=FILMS, between=","):
    folder.mkdir()
    for name, rows in (("ratings", ratings), ("movies", films)):
        (folder / f"{name}.csv").write_text("\n".join(between.join(map(str, x)) for x in rows))
    return folder


def prepared(folder, **options):
    recommender.prepare(folder, folder / "out", ratings=recommender.Ratings(**options))
    return read_catalogue(folder / "out")


def test_the_command_accounts_for_every_row_and_holds_out_the_latest(tmp_path, capsys):
    words = ["recommend", "prepare", str(write(tmp_path / "a")), "--out", str(tmp_path / "b")]
    assert main([*words, "--json"]) == 0
    printed = capsys.readouterr()
    account = json.loads(printed.out)["ratings"]
    assert (account["read"], account["kept"], account["users_dropped"]) == (95, 60, 1)
    assert account["dropped"] == {
        "blank": 1,
        "replaced by the same user's later rating": 1,
        "below 4": 31,
        "of items that are not listed": 1,
        "of items without attributes": 1,
    }
    assert "from 0.5 to 5. Those of 4 or more count as liking" in printed.err
    catalogue = read_catalogue(tmp_path / "b")
    assert (catalogue.attribute_names, catalogue.item_names[7]) == (
        ["Comedy", "Drama", "Sci-Fi"],
        "Film 7",
    )
    expected = [[item, split] for item, split in enumerate([2] * 3 + [1] * 3 + [0] * 14, 10)]
    assert catalogue.interactions[:, 1:].tolist() == expected * 3


def test_other_headings_separators_dates_and_order_give_the_same_catalogue(tmp_path):
    def german(user, film, rating, time):
        return (
            dt.datetime(2020, 1, 1) + dt.timedelta(seconds=time),
            str(rating).replace(".", ","),
            film,
            user,
        )

    rows = [german(*row) for row in RATINGS[1:]]
    random.Random(0).shuffle(rows)
    films = [
        ("Art", "ID", "Titel"),
        *((g.upper().replace("|", ", "), n, t) for n, t, g in FILMS[1:]),
    ]
    other = prepared(
        write(tmp_path / "a", [("Wann", "Note", "Film", "Wer"), *rows], films, ";"),
        user_column="wer",
        item_column="Film",
        rating_column="Note",
        time_column="Wann",
        name_column="Titel",
        attributes_column="Art",
        separator=",",
    )
    clean = prepared(write(tmp_path / "b"))
    assert (other.fingerprint, other.item_names) == (clean.fingerprint, clean.item_names)


def test_tables_as_pandas_writes_them(tmp_path):
    films = [(n, t, g.split("|") if n < 30 else "NaN") for n, t, g in FILMS[1:]]
    folder = write(
        tmp_path / "a", [*RATINGS, (1, 5, "NA", 1)], [("id", "movie", "genres"), *films], ";"
    )
    facts = recommender.prepare(
        folder, tmp_path / "out", ratings=recommender.Ratings(separator=",")
    )
    assert facts["ratings"]["ignored_columns"] == ["movie"]
    assert (
        read_catalogue(tmp_path / "out").fingerprint == prepared(write(tmp_path / "b")).fingerprint
    )


def test_the_threshold_and_the_split_can_be_chosen(tmp_path):
    catalogue = prepared(write(tmp_path / "a"), min_rating=2.5, split="random")
    assert len(catalogue.interactions) == 90
    assert (np.diff(catalogue.interactions[:30, 2]) > 0).any()


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ({}, {"min_rating": 7}, r"run from 0.5 to 5. Try 4"),
        ({}, {"time_column": "when"}, r"needs a column headed time"),
        ({"ratings": [*RATINGS, (1, 2, 45, 3)]}, {}, r"hardly any reach 45. .* --min-rating 4"),
        ({}, {"split": "user"}, r"Unknown split"),
        ({"ratings": [row[:2] for row in RATINGS]}, {}, r"needs a column headed rating"),
        ({"ratings": [row[:3] for row in RATINGS]}, {"split": "time"}, r"no timestamp to split by"),
        ({"ratings": [*RATINGS, (1, 2, "good", 3)]}, {}, r"row 97: rating is 'good'"),
        ({"ratings": [*RATINGS, ("", 2, 3, 3)]}, {}, r"row 97: user is empty"),
        ({"ratings": [RATINGS[0], (1, 2, 3, "1/2/2017")]}, {}, r"row 2: time is .* --split random"),
        ({"films": [FILMS[0], ("x", "X", "Drama")]}, {}, r"Check that both use the same ids"),
        ({"films": [FILMS[0], (1, "X", '"Drama, Comedy"')]}, {}, r"row 2: .* --separator ','"),
    ],
)
def test_mistakes_are_named(tmp_path, tables, options, message):
    with pytest.raises(oc.InputError, match=message):
        prepared(write(tmp_path / "a", **tables), **options)


THINGS = [("item", "name", "Colour", "brand", "in_stock", "price", "note")]
THINGS += [
    (
        n,
        f"Thing {n}",
        ("red", "Red", "blue|green")[n % 3],
        ("Acme", "red", "")[n % 5 % 3],
        "tf"[n % 2],
        5 + n % 2,
        f"x{n}",
    )
    for n in range(30)
]


def attributes_of(catalogue, item):
    own = catalogue.features[[catalogue.items.index(item)]].indices
    return {
        (catalogue.type_names[catalogue.types[a]], catalogue.attribute_names[a].lower())
        for a in own
    }


def test_columns_of_repeated_words_are_attributes_that_keep_their_columns_name(tmp_path):
    catalogue = prepared(write(tmp_path / "a", films=THINGS))
    assert attributes_of(catalogue, "1") == {("Colour", "colour: red"), ("brand", "brand: red")}
    assert attributes_of(catalogue, "2") == {
        ("Colour", "colour: blue"),
        ("Colour", "colour: green"),
    }
    assert len(catalogue.attributes) == 5


def test_named_columns_may_hold_numbers_and_flags(tmp_path):
    folder = write(tmp_path / "a", films=THINGS)
    with pytest.raises(oc.InputError, match=r"color.*Colour"):
        prepared(folder, attributes_column="color, price")
    catalogue = prepared(folder, attributes_column="price, In stock")
    assert attributes_of(catalogue, "0") == {("price", "price: 5"), ("", "in_stock")}
    assert attributes_of(catalogue, "1") == {("price", "price: 6")}
