"""A small generated catalogue of made-up dishes and simulated diners."""

import numpy as np

from openclaw_jax.io.tables import Table

_TYPES = {
    "dish": "soup stew salad curry pie noodles bake skewers",
    "main": "lentil chicken salmon tofu mushroom lamb prawn aubergine chickpea beef squash egg",
    "flavour": "smoky spicy lemony garlicky herby creamy sweet peppery",
    "side": "rice bread potatoes couscous greens beans pickles yoghurt",
    "occasion": "quick festive picnic breakfast comforting light",
}
_ITEMS, _USERS, _CIRCLES, _LIKED = 1200, 200, 10, 30


def demo_tables() -> dict[str, Table]:
    """The tables, the same every time."""
    generator = np.random.default_rng(0)
    words = {kind: text.split() for kind, text in _TYPES.items()}
    attributes = [word for group in words.values() for word in group]
    dishes = [[str(generator.choice(group)) for group in words.values()] for _ in range(_ITEMS)]
    extras = [[str(generator.choice(words[k])) for k in ("flavour", "occasion")] for _ in dishes]
    held = [dish + extra for dish, extra in zip(dishes, extras, strict=True)]
    features = np.array([[word in own for word in attributes] for own in held], float)

    circle = np.arange(_USERS) % _CIRCLES
    tastes = generator.normal(0, 0.5, (_CIRCLES, len(attributes)))[circle]
    tastes += generator.normal(0, 0.4, tastes.shape)
    appeal = tastes @ features.T + generator.normal(0, 0.5, _ITEMS)
    liked = np.argsort(-appeal - generator.gumbel(size=appeal.shape))[:, :_LIKED]

    def table(columns: str, rows: list[tuple[object, ...]]) -> Table:
        cells = {name: [str(row[i]) for row in rows] for i, name in enumerate(columns.split())}
        return Table("the built-in catalogue", ",", list(range(len(rows))), cells)

    names = [f"{f} {m} {d} with {s}".capitalize() for d, m, f, s, _ in dishes]
    return {
        "interactions": table("user item", [(u, v) for u, own in enumerate(liked) for v in own]),
        "item_attributes": table(
            "item attribute", [(v, w) for v in range(_ITEMS) for w in held[v]]
        ),
        "items": table("item name", list(enumerate(names))),
        "attribute_types": table("attribute type", [(w, k) for k in words for w in words[k]]),
        "friends": table("user friend", [(u, (u + _CIRCLES) % _USERS) for u in range(_USERS)]),
    }
