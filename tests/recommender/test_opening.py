"""Openings in ordinary words, and titles as people type them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import openclaw_jax as oc
from openclaw_jax.io.embeddings import SentenceEncoder
from openclaw_jax.recommender.chat import vocabulary
from openclaw_jax.recommender.chat.opening import Reader
from openclaw_jax.recommender.chat.titles import Titles
from openclaw_jax.recommender.chat.vocabulary import EMBEDDINGS, Vocabulary

GENRES = ["Comedy", "Horror", "Sci-Fi", "Romance", "Drama", "War", "Children", "Thriller"]
GENRES += ["colour: red", "brand: Red", "colour: navy blue", "喜剧"]
FILMS = [  # the most popular first
    "Godfather, The (1972)",
    "Godfather: Part II, The (1974)",
    "Matrix, The (1999)",
    "Titanic (1997)",
    "Titanic (1953)",
    "Amelie (Fabuleux destin d'Amélie Poulain, Le) (2001)",
    "Star Wars: Episode IV - A New Hope (1977)",
    "Harry Potter and the Chamber of Secrets (2002)",
    "Beauty and the Beast (1991)",
    "Blade Runner (1982)",
    "Blade Runner 2049 (2017)",
    "War (2007)",
    "Avventura, L' (1960)",
    "Help! (1965)",
]
TITLES = Titles(FILMS, -np.arange(len(FILMS)))


def read(text, embeddings=None):
    """As "+wanted -refused ~liked ?unknown"."""
    wishes = Reader(Vocabulary(dict(enumerate(GENRES)), embeddings), TITLES).wishes(text)
    signs = {"wanted": "+", "refused": "-", "liked": "~", "unknown": "?"}
    names = [[(FILMS if x.kind == "liked" else GENRES)[n] for n in x.numbers] for x in wishes]
    return " ".join(
        signs[x.kind] + ("|".join(own) or x.words) for x, own in zip(wishes, names, strict=True)
    )


@pytest.mark.parametrize(
    ("typed", "index"),
    [
        ("The Godfather", 0),
        ("godfather", 0),
        ("the godfather 2", 1),
        ("The Godfather Part II", 1),
        ("the matirx", 2),
        ("Matrix (1999)", 2),
        ("Titanic", 3),
        ("titanic 1953", 4),
        ("AMÉLIE", 5),
        ("Le fabuleux destin d’Amelie Poulain", 5),
        ("Star Wars", 6),
        ("harry potter", 7),
        ("Beauty & the Beast", 8),
        ("Blade Runner", 9),
        ("Blade Runner 2049", 10),
        ("L'Avventura", 12),
    ],
)
def test_a_title_is_found_as_typed(typed, index):
    assert TITLES.find(typed, mistyped=True)[0] == index


@pytest.mark.parametrize("typed", ["The Godfather 3", "Titanic (1980)", "The", "", "Alien"])
def test_another_film_is_not_taken_for_a_listed_one(typed):
    assert TITLES.find(typed, mistyped=True) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I'd like a comedy, please", "+Comedy"),
        ("romantic comedies", "+Romance +Comedy"),
        ("scifi thriler", "+Sci-Fi +Thriller"),
        ("comedy or drama, but no war or horror", "+Comedy|Drama -War -Horror"),
        ("anything but horror", "-Horror"),
        ("a drama but nothing with war", "+Drama -War"),
        ("no horror but sci fi", "-Horror +Sci-Fi"),
        ("I don't want war", "-War"),
        ("navy blue", "+colour: navy blue"),
        ("red", "+colour: red|brand: Red"),
        ("brand: red and drama", "+brand: Red +Drama"),
        ("喜剧，war", "+喜剧 +War"),
        ("war", "+War"),
        ("The Matrix", "~Matrix, The (1999)"),
        ("a comedy like The Matrix, but no horror", "~Matrix, The (1999) +Comedy -Horror"),
        ("like Beauty and the Beast and romance", "~Beauty and the Beast (1991) +Romance"),
        ("“War” or drama", "~War (2007) +Drama"),
        ("a drama, not like Titanic", "?Titanic +Drama"),
        ("Something funny", "?funny"),
        ("just show me", ""),
        ("I hate horror and love comedy", "-Horror +Comedy"),
        ("no war and horror", "-War -Horror"),
        ("no war, horror or drama", "-War -Horror -Drama"),
        ("war, horror, or drama", "+War|Horror|Drama"),
        ("navy blue, war or drama", "+colour: navy blue +War|Drama"),
        ("no navy blue comedies", "-colour: navy blue +Comedy"),
        ("no romantic comedies", "-Romance ?comedies"),
        ("not too long comedy", "?long +Comedy"),
        ("no bright red", "?bright ?red"),
        ("war-free drama", "-War +Drama"),
        ("drama, horror is not my thing", "+Drama -Horror"),
        ("horror no thanks", "-Horror"),
        ("I don't mind horror but no war", "-War"),
        ("I don't know maybe drama", "+Drama"),
        ("no idea", ""),
        ("help", ""),
        ("Titanic and the matrix", "~Titanic (1997) ~Matrix, The (1999)"),
    ],
)
def test_an_opening_is_understood_by_spelling(text, expected):
    assert read(text) == expected


@given(
    st.lists(st.sampled_from(["like", "not", "but", "or", '"', ",", "War", "Titanic", "\ud800"]))
)
def test_any_opening_is_read(words):
    assert set(read(" ".join(words)).split(" ")[0][:1]) <= set("+-~?")


def test_without_the_extra_or_the_model_spelling_is_used(monkeypatch, tmp_path):
    with pytest.raises(oc.InputError, match="cannot be loaded"):
        read("funny", str(tmp_path))
    monkeypatch.setattr(vocabulary, "_encoder", lambda _: SentenceEncoder(str(tmp_path)))
    with pytest.warns(UserWarning, match="spelling alone"):
        assert read("funny war", EMBEDDINGS) == "?funny +War"
    monkeypatch.setattr(vocabulary, "has_embeddings", lambda: False)
    assert read("funny war", EMBEDDINGS) == "?funny +War"


@pytest.mark.slow  # it downloads the model
def test_the_encoder_gives_the_published_similarities():
    """Those in the documentation of Sentence Transformers."""
    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = SentenceEncoder(EMBEDDINGS)(texts)
    found = (vectors @ vectors.T)[[0, 0, 1], [1, 2, 2]]
    np.testing.assert_allclose(found, [0.6660, 0.1046, 0.1411], atol=3e-4)


@pytest.mark.slow
def test_an_opening_is_understood_by_meaning():
    text = "Something funny for the kids, not scary, science fiction, tuesday"
    assert read(text, EMBEDDINGS) == "+Comedy +Children -Horror +Sci-Fi ?tuesday"


@pytest.mark.slow
def test_another_colour_is_not_taken_for_a_listed_one():
    names = [f"colour: {x}" for x in ("red", "blue", "green", "black")]
    names += [f"kind: {x}" for x in ("shoes", "jacket", "hat")]
    found = Vocabulary(dict(enumerate(names)), EMBEDDINGS).meant(["purple", "sneakers"])
    assert [x for _, x in found] == [[], [4]]
