"""Recommend-v0: a simulated user who wants one of two items."""

import functools
import os
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core import draws
from openclaw_jax.core.errors import MAX_SEED, InputError
from openclaw_jax.core.pytree import Record
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spaces import Box
from openclaw_jax.envs.base import Env
from openclaw_jax.io.files import PathLike
from openclaw_jax.recommender import rules, shortlists
from openclaw_jax.recommender.catalogue import Catalogue
from openclaw_jax.recommender.reading import read_catalogue
from openclaw_jax.recommender.rules import TURNS, Dialogue, Move
from openclaw_jax.recommender.shortlists import Outlook, Ranking
from openclaw_jax.recommender.world import SHORTLIST, World, build_world

ACCEPTED, REFUSED, HIT, MISS, TIMEOUT = 0.01, -0.1, 1.0, -0.1, -0.6
Observation = dict[str, jax.Array]


_ENCODING_HELP = "That of the tables, such as cp1251, unless it is UTF-8, UTF-16 or Windows-1252."


class Visit(Record):
    """A conversation, with what only the simulated user knows."""

    dialogue: Dialogue
    outlook: Outlook
    targets: jax.Array  # [2] slots
    rank: jax.Array  # of the target that was shown, from 1; 0 until then


class Recommend(Env, Settings):
    """Ask about attributes, or show ten items, until one of the user's two targets is shown.

    An action is 21 numbers. The first, if above 0, recommends. The others sort the attribute
    and the item shortlist, highest first; zeros leave them in order.

    Making the environment reads the catalogue and pretrains on it. A saved run holds the result.
    """

    data: str | Path | None = setting(None, "A catalogue's folder; else the built-in catalogue.")
    questions: int = setting(2, "K: attributes in one question.", high=SHORTLIST)
    ranking: Ranking = setting("informed", "How the two shortlists are chosen.")
    caution: float = setting(1.0, "How far informed shortlists shun questions that may mislead.")
    pretraining_seed: int = setting(0, "Decides the TransE vectors.", low=0, high=MAX_SEED)
    trust_user_attributes: bool = setting(
        False, "Keep a user's attribute even if none of their training items has it."
    )
    encoding: str | None = setting(None, _ENCODING_HELP)
    # Derived from `data`, and stored so that a run opens without it.
    fingerprint: Any = None
    world: Any = None  # a World

    max_steps = TURNS
    action_space = Box(-1.0, 1.0, (1 + 2 * SHORTLIST,))
    score = "success"
    costly_reset = True

    def validate(self) -> None:
        if not isinstance(self.data, str | os.PathLike | None):
            raise InputError(f"data must be a folder, got {self.data!r}. Try data='lastfm'.")
        if self.world is not None:
            vars(self)["world"] = World(*self.world)
            return
        seed, trust = self.pretraining_seed, self.trust_user_attributes
        found = (
            _built_in(seed, trust)
            if self.data is None
            else _pretrained(self.data, self.encoding, seed, trust)
        )
        data = self.data if self.data is None else os.path.abspath(self.data)
        vars(self).update(fingerprint=found[0], world=found[1], data=data)

    def replace(self, **changes: Any) -> Self:
        if {"data", "encoding", "pretraining_seed", "trust_user_attributes"} & set(changes):
            changes["world"] = None
        return super().replace(**changes)

    def catalogue(self, data: PathLike | None = None) -> Catalogue:
        """Read the catalogue again, from where it was or from `data`. Another one is refused."""
        data = self.data if data is None else data
        if isinstance(data, str) and data == self.data and not os.path.isdir(data):
            raise InputError(f"The run's catalogue is no longer in {data}. Name it with --data.")
        catalogue = read_catalogue(data, self.encoding)
        if catalogue.fingerprint != self.fingerprint:
            raise InputError(
                f"{data} is not the catalogue that this run was trained on "
                f"({self.data or 'the built-in one'}, as it was then). Use that one, or train anew."
            )
        return catalogue

    @property
    def observation_space(self) -> dict[str, Box]:
        def whole(*shape: int) -> Box:
            return Box(-1, np.iinfo(np.int32).max - 1, shape, np.int32)

        asked = TURNS * self.questions
        return {
            "accepted": whole(1 + asked),
            "refused": whole(asked),
            "rejected": whole(TURNS * SHORTLIST),
            "local": Box(
                -np.inf, np.inf, (1 + asked, self.world.item_vectors.shape[1]), np.float16
            ),
            "shortlists": whole(2, SHORTLIST),  # attributes, then items
            "counts": whole(3),  # askable attributes, candidates, turns taken
            "summary": Box(-np.inf, np.inf, (shortlists.SUMMARY,)),
            "details": Box(-np.inf, np.inf, (2, SHORTLIST, shortlists.DETAILS)),
        }

    @property
    def arrays(self) -> World:
        """`world`, which traced values can index."""
        return jax.tree.map(jnp.asarray, self.world)

    def reset(self, key: jax.Array) -> tuple[Visit, Observation]:
        world, (who, which, how) = self.arrays, draws.uniform(key, (3,))
        user = draws.below(who, len(world.pair_starts) - 1)
        first, end = world.pair_starts[user], world.pair_starts[user + 1]
        pair = world.valid_pairs[first + draws.below(which, end - first)]
        return self.look(self.arrive(pair, self.opening(pair, how)))

    def step(
        self, key: jax.Array, state: Visit, action: jax.Array
    ) -> tuple[Visit, Observation, jax.Array, jax.Array]:
        state, reward, ended = self.respond(state, self.move(state.outlook, action))
        return *self.look(state), reward, ended

    def metrics(self, state: Visit) -> dict[str, jax.Array]:
        found, turn = state.rank > 0, state.dialogue.turn
        late, early = 1 / jnp.log2(turn + 2.0), 1 / jnp.log2(jnp.maximum(turn, 1) + 1.0)
        gain = late + (early - late) / jnp.log2(jnp.maximum(state.rank, 1) + 1.0)
        return {"success": found, "turns": jnp.where(found, turn, TURNS + 1), "hdcg": gain * found}

    def opening(self, pair: jax.Array, share: jax.Array) -> jax.Array:
        """One of the attributes that both targets have, for a uniform `share`."""
        world = self.arrays

        def held(item: jax.Array) -> jax.Array:
            rows = world.row_starts[item] + world.row_slots
            own = (rows < world.row_starts[item + 1])[:, None]
            return jnp.where(own, world.rows.at[rows].get(mode="clip"), len(world.types)).ravel()

        first = held(pair[1])
        common = jnp.isin(first, held(pair[2])) & (first < len(world.types))
        return first[(jnp.cumsum(common) > draws.below(share, common.sum())).argmax()]

    def arrive(self, pair: jax.Array, opening: jax.Array) -> Visit:
        """A user with two targets names an attribute. The outlook is empty until `look`."""
        dialogue = rules.begin(self.arrays, pair[0], opening, self.questions)
        targets = jax.lax.argmax(dialogue.items == pair[1:, None], 1, jnp.int32)
        nothing = jnp.full(SHORTLIST, -1, jnp.int32)
        outlook = Outlook(nothing, nothing, jnp.zeros(len(self.world.types), jnp.float32))
        return Visit(dialogue, outlook, targets, jnp.int32(0))

    def look(self, state: Visit) -> tuple[Visit, Observation]:
        """Draw up the shortlists for the next turn."""
        outlook, obs = shortlists.look(
            self.arrays, state.dialogue, state.outlook, self.ranking, self.caution
        )
        return state.replace(outlook=outlook), obs

    def move(self, outlook: Outlook, action: jax.Array) -> Move:
        """What an action asks or shows."""
        return rules.choose_move(
            self.arrays, outlook.attributes, outlook.slots, action, self.questions
        )

    def respond(self, state: Visit, move: Move) -> tuple[Visit, jax.Array, jax.Array]:
        """The simulated user's answer: `(state, reward, ended)`."""
        affinity = rules.affinities(self.arrays, state.dialogue, move.asked)
        yes, hits = (affinity[:, state.targets] > 0).any(1), jnp.isin(move.shown, state.targets)
        dialogue, found = rules.advance(state.dialogue, move, affinity, yes), hits.any()
        late = (dialogue.turn >= TURNS) & ~found
        reward = (jnp.where(yes, ACCEPTED, REFUSED) * (move.asked >= 0)).sum() + TIMEOUT * late
        reward += jnp.where(found, HIT, MISS * (move.shown[0] >= 0))
        rank = (jax.lax.argmax(hits, 0, jnp.int32) + 1) * found
        return state.replace(dialogue=dialogue, rank=rank), reward, found | late


def _pretrained(
    data: PathLike | None, encoding: str | None, seed: int, trust: bool
) -> tuple[str, World]:
    catalogue = read_catalogue(data, encoding)
    return catalogue.fingerprint, build_world(catalogue, seed=seed, trust_user_attributes=trust)


_built_in = functools.lru_cache(4)(functools.partial(_pretrained, None, None))
