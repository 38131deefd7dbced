"""Fitting the classifier of plain corrections, and measuring it.

All messages are model-written and model-labelled. The set has two halves: the library's
`phrases.tsv`, on which the method was tuned, and `messages/held_out.tsv`, which was written apart
from it. `messages/training.tsv` has further ones to fit on. A label `a|b` accepts either.
"""

from pathlib import Path

import numpy as np
import safetensors.numpy
import tyro
from speed import header, row

from openclaw_jax.alignment.words import understanding as words
from openclaw_jax.io.embeddings import SentenceEncoder
from openclaw_jax.io.text import name_key

FOLDER = Path(__file__).with_name("messages")
AXES, RIDGE, WORDS_WEIGHT = 160, 0.1, 0.3
OPPOSITES = [{"go_ahead", "ask_first"}, {"brief", "detailed"}, {"on_its_own", "small_steps"}]
OPPOSITES += [{"rejected", "praised"}]


def read(path: Path) -> list[tuple[str, str]]:
    return [tuple(line.split("\t")) for line in path.read_text("utf-8").splitlines()]


def fit(with_phrases: bool = True) -> None:
    """Write the library's classifier. Without the phrases, it can be tuned on them."""
    rows = read(FOLDER / "training.tsv") + read(words.PHRASES) * with_phrases
    texts = [name_key(text) for _, text in rows]
    vectors, marks = SentenceEncoder(words.EMBEDDINGS)(texts), words.word_marks(texts)
    rarity = np.log(len(rows) / (1 + marks.sum(0))).astype(np.float16)
    marks = marks * rarity / np.linalg.norm(marks * rarity, axis=1, keepdims=True)
    mean, spread = vectors.mean(0), vectors.std(0)
    axes = np.linalg.svd((vectors - mean) / spread, full_matrices=False)[2][:AXES].T
    arrays = {"mean": mean, "axes": (axes / spread[:, None]).astype(np.float16)}
    examples = words.standardised(vectors, arrays)
    stored = np.round(127 * examples / np.abs(examples).max(1, keepdims=True)).astype(np.int8)
    examples = stored / np.linalg.norm(stored.astype(float), axis=1, keepdims=True)
    targets = np.array([[label == x for x in (*words.LABELS, "none")] for label, _ in rows], float)
    alike = words.kernel(examples, examples) + WORDS_WEIGHT * marks @ marks.T
    weights = np.linalg.solve(alike + RIDGE * np.eye(len(rows)), targets)
    arrays |= {"rarity": rarity, "word_weights": np.float16(WORDS_WEIGHT * marks.T @ weights)}
    arrays |= {"examples": stored, "weights": weights.astype(np.float32)}
    safetensors.numpy.save_file(
        {k: np.ascontiguousarray(x) for k, x in arrays.items()}, words.CLASSIFIER
    )


def score(path: Path = FOLDER / "held_out.tsv") -> None:
    """How many messages are understood, with the model and with set phrases alone."""
    rows = read(path)
    seen = {
        words.phrase_key(x)
        for file in (FOLDER / "training.tsv", words.PHRASES)
        for _, x in read(file)
    }
    header(
        "", "Feedback understood", "Misread", "As its opposite", "Other messages that move anything"
    )
    for name, embeddings in (("The model", None), ("Set phrases", "none")):
        meanings = map(words.Listener(embeddings, download=True).meaning, (x for _, x in rows))
        found = [
            (set(label.split("|")), text, x and x.labels[0])
            for (label, text), x in zip(rows, meanings, strict=True)
        ]
        groups = {"": found, ", English": [x for x in found if x[1].isascii()]}
        groups[", Chinese"] = [x for x in found if not x[1].isascii()]
        groups[", unlike any fitted"] = [x for x in found if words.phrase_key(x[1]) not in seen]
        for group, own in list(groups.items())[: 1 if embeddings else None]:
            feedback = [(right, taken) for right, _, taken in own if right != {"none"}]
            others = [taken is not None for right, _, taken in own if right == {"none"}]
            understood = sum(taken in right for right, taken in feedback)
            row(
                name + group,
                f"{understood} of {len(feedback)}, {understood / len(feedback):.1%}",
                sum(taken not in (None, *right) for right, taken in feedback),
                sum(any({x, taken} in OPPOSITES for x in right) for right, taken in feedback),
                f"{sum(others)} of {len(others)}, {np.mean(others):.1%}",
            )


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"fit": fit, "score": score})
