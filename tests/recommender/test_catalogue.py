"""Reading, preparing and splitting catalogues."""

import dataclasses
import gzip
import random
from pathlib import Path

import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax import recommender
from openclaw_jax.recommender.data import transe
from openclaw_jax.recommender.data.catalogue import TEST, TRAIN, VALID
from openclaw_jax.recommender.data.reading import read_catalogue
from openclaw_jax.recommender.data.world import build_world

ITEMS = ["#1", "007", "7", "-3", "Björk", "a b", *(f"v{n}" for n in range(14))]
TABLES = {
    "interactions": [
        ("user", "item"),
        *((u, v) for u in ("ann", "bo", "9") for v in ITEMS[1:] if u + v != "bo7"),
    ],
    "item_attributes": [
        ("item", "attribute"),
        *((v, f"t{n % k}") for n, v in enumerate(ITEMS) for k in (2, 5)),
    ],
    "items": [("item", "name"), *zip(ITEMS, ["=1+1", 'Lisa "Left Eye"', *ITEMS[2:]], strict=True)],
}


def write(
    folder, tables=TABLES, form=lambda rows: "\n".join(map(",".join, rows)).encode(), ending=".csv"
):
    folder.mkdir(exist_ok=True)
    for name, rows in tables.items():
        (folder / (name + ending)).write_bytes(form(rows))
    return folder


def untidy(rows):
    body = [*rows[1:], *rows[1:4], ("", "")]
    body = [[x.replace("ö", "o\u0308") for x in row] for row in body]
    random.Random(0).shuffle(body)
    lines = [[x.upper() for x in rows[0]], *body]
    return ("My export\r\n" + "\r\n".join(";".join(row[::-1]) for row in lines)).encode("utf-8-sig")


@pytest.mark.parametrize(
    ("form", "ending"),
    [
        (untidy, ".CSV"),
        (lambda rows: gzip.compress("\n".join(map("\t".join, rows)).encode("cp1252")), ".tsv.gz"),
    ],
)
def test_files_as_people_save_them_give_the_same_catalogue(tmp_path, form, ending):
    clean, other = (
        read_catalogue(write(tmp_path / "a")),
        read_catalogue(write(tmp_path / "b", TABLES, form, ending)),
    )
    assert sorted(clean.items) == sorted(ITEMS)
    assert (other.fingerprint, other.item_names) == (clean.fingerprint, clean.item_names)


def test_prepared_tables_read_back_the_same_and_hold_no_formula(tmp_path):
    original = read_catalogue(write(tmp_path / "a"))
    assert recommender.prepare(tmp_path / "a", tmp_path / "b")["items"] == 20
    again = read_catalogue(tmp_path / "b")
    assert (again.fingerprint, again.item_names) == (original.fingerprint, original.item_names)
    assert b"#1,'=1+1" in gzip.decompress((tmp_path / "b/items.csv.gz").read_bytes())
    with pytest.raises(oc.InputError, match="not empty"):
        recommender.prepare(None, tmp_path / "b")


def test_the_version_1_sample_opens():
    catalogue = read_catalogue(Path(__file__).parent.parent / "samples/catalogue-v1")
    assert (len(catalogue.users), len(catalogue.items), len(catalogue.interactions)) == (3, 20, 56)
    assert "=1+1" in catalogue.item_names


def test_derived_splits_and_pairs():
    c = read_catalogue(None)
    np.testing.assert_allclose(
        np.bincount(c.interactions[:, 2]) / len(c.interactions), [0.7, 0.15, 0.15], atol=0.01
    )
    owned = set(map(tuple, c.interactions.tolist()))
    assert all({(u, a, s), (u, b, s)} <= owned for u, a, b, s in c.pairs.tolist())
    assert set(c.pairs[:, 3]) == {VALID, TEST}
    assert c.features[c.pairs[:, 1]].multiply(c.features[c.pairs[:, 2]]).sum(1).min() >= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"interactions": [("user", "item"), ("ann", "7"), ("bo", "nil")]},
            r"interactions.csv, row 3: the item 'nil'",
        ),
        (
            {"interactions": [("user", "when"), ("ann", "7")]},
            r"interactions.csv, row 1, needs a column headed item",
        ),
        ({"interactions": [("user", "item"), ("", "7")]}, r"row 2: user is empty"),
        (
            {"interactions": [("user", "item", "split"), ("a", "7", "dev")]},
            r"row 2: split is 'dev'",
        ),
        (
            {"interactions": [("user", "item", "split"), ("a", "7", "Train")]},
            r"nothing for the (valid|test) split",
        ),
        ({"items": [*TABLES["items"], ("7", "Seven")]}, r"items.csv, row 22: its name is 'Seven'"),
    ],
)
def test_mistakes_name_the_file_and_the_row(tmp_path, change, message):
    with pytest.raises(oc.InputError, match=message):
        read_catalogue(write(tmp_path, TABLES | change))


def test_the_hetrec_download_with_its_mixed_encodings(tmp_path):
    artists = range(1, 13)
    files = {
        "artists.dat": "id\tname\turl\r\n" + "".join(f'{n}\t"Å{n}\tx\r\n' for n in [*artists, 99]),
        "user_artists.dat": "userID\tartistID\tweight\r\n"
        + "".join(f"2\t{n}\t5\r\n" for n in [*artists, 99]),
        "user_taggedartists.dat": "userID\tartistID\ttagID\r\n"
        + "".join(f"2\t{n}\t1\r\n" for n in [*artists, 50]),
        "user_friends.dat": "userID\tfriendID\r\n2\t3\r\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "tags.dat").write_bytes("tagID\ttagValue\r\n1\tespañol\r\n".encode("latin-1"))
    facts = recommender.prepare(tmp_path, tmp_path / "out")
    catalogue = read_catalogue(tmp_path / "out")
    assert facts["left_out"] == {"items": 1, "interactions": 1}
    assert "non-commercial" in facts["credit"]
    assert (catalogue.item_names[0], catalogue.attribute_names) == ('"Å1', ["español"])


def test_nothing_held_out_reaches_the_pretraining_or_the_prior(monkeypatch):
    given = []
    monkeypatch.setattr(
        transe, "pretrain", lambda t, s, _: given.append(t) or np.ones((s.max(), 2), np.float32)
    )
    c = read_catalogue(None)
    kept = c.interactions[:, 2] != TEST
    known = (c.history @ c.features).toarray() > 0
    leaky = dataclasses.replace(
        c, user_attributes=np.argwhere(np.ones_like(known)).astype(np.int32)
    )
    blind = dataclasses.replace(
        c,
        interactions=c.interactions[kept],
        pairs=c.pairs[c.pairs[:, 3] == VALID],
        user_attributes=np.argwhere(known),
    )
    worlds = [build_world(x, seed=0, trust_user_attributes=False) for x in (leaky, blind)]
    assert not known.all()
    np.testing.assert_array_equal(*given)
    np.testing.assert_array_equal(worlds[0].boosts, worlds[1].boosts)
    assert (given[0][:, 2] == 0).sum() == (c.interactions[:, 2] == TRAIN).sum()


def test_an_item_in_two_splits_is_refused_and_a_missing_validation_split_is_derived(tmp_path):
    rows = [
        ("user", "item", "Set"),
        *(("a", v, "test" if n < 5 else "train") for n, v in enumerate(ITEMS)),
    ]
    catalogue = read_catalogue(write(tmp_path, TABLES | {"interactions": rows}))
    assert np.bincount(catalogue.interactions[:, 2]).tolist() == [12, 3, 5]
    with pytest.raises(oc.InputError, match="row 22: row 2 puts this user and item in another"):
        read_catalogue(write(tmp_path, {"interactions": [*rows, ("a", "#1", "train")]}))
