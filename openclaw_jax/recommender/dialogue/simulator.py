"""The base of both environments: a catalogue, and a simulated user who wants one of two items."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from openclaw_jax.core import draws
from openclaw_jax.core.errors import MAX_SEED, InputError
from openclaw_jax.core.record import Record, marked_field
from openclaw_jax.core.settings import Settings, setting
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.base import Env
from openclaw_jax.io.files import PathLike
from openclaw_jax.recommender.data.catalogue import Catalogue
from openclaw_jax.recommender.data.reading import read_catalogue, readings
from openclaw_jax.recommender.data.world import SHORTLIST, World, build_world, has_attributes
from openclaw_jax.recommender.dialogue.rules import NO, TURNS, UNSURE, YES, Move

Observation = dict[str, jax.Array]

_SOURCES = ("data", "encoding", "pretraining_seed", "trust_user_attributes")  # of a `World`


class _Fingerprint(str):
    """A catalogue's fingerprint, with the settings that its `World` was made from."""

    sources: tuple[Any, ...]


class Visit(Record):
    """The state of an episode: a conversation, and what only the simulated user knows."""

    dialogue: Any  # what has been said, as the protocol keeps it
    outlook: Any  # the shortlists of this turn
    targets: jax.Array  # [2]: the slots of the items that the user wants
    rank: jax.Array  # the shown target's position in the list, from 1; else 0
    # The share of the wanted attributes that this user does not need, if users differ in that.
    unneeded: jax.Array | None = marked_field(zero_if_not_stored=True)
    fallibility: jax.Array | None = None  # multiplies this user's error rates, if users differ


class Person(NamedTuple):
    """What is known of a real person before the first turn."""

    user: Any  # their number; that after the last user's, if they are not in the catalogue
    is_new: Any  # whether nothing is known of their taste
    opening: Any  # an attribute that all allowed items have, or −1
    allowed: Any  # the items that may be shown, in rising order, padded with −1
    odds: Any  # [items] log odds; in the published protocol, None stands for the run's own


class Simulator(Env, Settings):
    """Ask about attributes, or show ten items, until one of the user's two targets is shown.

    A protocol implements `arrive`, `meet`, `look`, `move`, `hear`, `refused` and `reward`.
    """

    data: str | Path | None = setting(None, "A catalogue's folder; else the built-in catalogue.")
    questions: int = setting(2, "K: the most attributes in one question.", high=SHORTLIST)
    wrong_rate: float = setting(0.0, "Share of the answers that are wrong.", high=0.5)
    unsure_rate: float = setting(0.0, 'Share of the answers that are "not sure".', high=0.5)
    wrong_nos: int = setting(0, "Wrongly say no to the first this many wanted attributes.", low=0)
    need_rate: float = setting(
        1.0, "Share of a target's attributes that the user needs. The others get a no.", high=1
    )
    pretraining_seed: int = setting(0, "The seed of the TransE vectors.", low=0, high=MAX_SEED)
    trust_user_attributes: bool = setting(
        False, "Keep a user's attribute even if none of their training items has it."
    )
    encoding: str | None = setting(
        None, "The tables' encoding, such as cp1250, if it is not recognised."
    )
    # Derived from `data`, and stored so that a run opens without it.
    fingerprint: Any = None
    world: Any = None  # a World

    max_steps = TURNS
    score = "success"
    costly_reset = True

    def validate(self) -> None:
        if not isinstance(self.data, str | os.PathLike | None):
            raise InputError(f"data must be a folder, got {self.data!r}. Try data='lastfm'.")
        own = vars(self)
        sources = tuple(own[name] for name in _SOURCES)
        # A stored run has a plain fingerprint, and its world belongs to its settings.
        if self.world is None or getattr(self.fingerprint, "sources", sources) != sources:
            own["data"] = None if self.data is None else os.path.abspath(self.data)
            sources = tuple(own[name] for name in _SOURCES)
            make = _built_in if self.data is None else _pretrained
            own["fingerprint"], own["world"] = make(*sources)
        own.update(fingerprint=_Fingerprint(self.fingerprint), world=World(*self.world))
        self.fingerprint.sources = sources

    def replace(self, **changes: Any) -> Self:
        if "data" in changes:  # its tables may have changed
            changes.setdefault("world", None)
        return super().replace(**changes)

    def folder(self, data: PathLike | None = None) -> str | None:
        """The absolute path of a catalogue: by default, the one that this was made from."""
        if data is None and self.data is not None and not os.path.isdir(self.data):
            raise InputError(
                f"The run's catalogue is no longer in {self.data}. Name it with --data."
            )
        data = self.data if data is None else data
        return None if data is None else os.path.abspath(data)

    def catalogue(self, data: PathLike | None = None) -> Catalogue:
        """Read the catalogue again, perhaps from a new folder. Refuse it if it has changed."""
        folder = self.folder(data)
        for catalogue in readings(folder, self.encoding):
            if catalogue.fingerprint == self.fingerprint:
                return catalogue
        raise InputError(
            f"{folder} is not the catalogue that this run was trained on "
            f"({self.data or 'the built-in one'}, as it was then), which the published protocol "
            "needs. Use that one, or train anew, or keep a belief with --protocol belief."
        )

    @property
    def arrays(self) -> World:
        """`world` as JAX arrays, so that traced values can index it."""
        return jax.tree.map(jnp.asarray, self.world)

    @property
    def spec(self) -> Spec:
        """The spaces, from which a policy is made."""
        return Spec(self.observation_space, self.action_space)

    def arrive(self, pair: jax.Array, opening: jax.Array) -> Visit:
        """The first state, for a `pair` (user, item, item). `look` fills in its shortlists."""
        raise NotImplementedError

    def meet(self, person: Person) -> Visit:
        """The same for a real person, whose targets mean nothing."""
        raise NotImplementedError

    def look(self, state: Visit) -> tuple[Visit, Observation]:
        """Draw up the shortlists for the next turn."""
        raise NotImplementedError

    def move(self, outlook: Any, action: jax.Array) -> Move:
        """What an action asks or shows."""
        raise NotImplementedError

    def hear(self, dialogue: Any, move: Move, answers: jax.Array) -> Any:
        """The dialogue after the answers `[K]` to a question, or after items were turned down."""
        raise NotImplementedError

    def refused(self, dialogue: Any) -> jax.Array:
        """The attributes that were answered with no, among negative padding."""
        raise NotImplementedError

    def reward(
        self, move: Move, answers: jax.Array, found: jax.Array, late: jax.Array
    ) -> jax.Array:
        """One turn's reward. `late` says that the last turn has passed without a success."""
        raise NotImplementedError

    def draw_user(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """For training: a user with one of their validation pairs, and their opening attribute."""
        world, (who, which, how) = self.arrays, draws.uniform(key, (3,))
        user = draws.below(who, len(world.pair_starts) - 1)
        first, end = world.pair_starts[user], world.pair_starts[user + 1]
        pair = world.valid_pairs[first + draws.below(which, end - first)]
        return pair, self.opening(pair, how)

    def reset(self, key: jax.Array) -> tuple[Visit, Observation]:
        return self.look(self.arrive(*self.draw_user(key)))

    def step(
        self, key: jax.Array, state: Visit, action: jax.Array
    ) -> tuple[Visit, Observation, jax.Array, jax.Array]:
        state, reward, ended = self.respond(state, self.move(state.outlook, action), key)
        return *self.look(state), reward, ended

    def metrics(self, state: Visit) -> dict[str, jax.Array]:
        found, turn = state.rank > 0, state.dialogue.turn
        late, early = 1 / jnp.log2(turn + 2.0), 1 / jnp.log2(jnp.maximum(turn, 1) + 1.0)
        gain = late + (early - late) / jnp.log2(jnp.maximum(state.rank, 1) + 1.0)
        return {"success": found, "turns": jnp.where(found, turn, TURNS + 1), "hdcg": gain * found}

    def opening(self, pair: jax.Array, share: jax.Array) -> jax.Array:
        """One of the attributes that both targets have, picked by a uniform draw `share`."""
        world = self.arrays

        def held(item: jax.Array) -> jax.Array:
            rows = world.row_starts[item] + world.row_slots
            own = (rows < world.row_starts[item + 1])[:, None]
            return jnp.where(own, world.rows.at[rows].get(mode="clip"), len(world.types)).ravel()

        first = held(pair[1])
        common = jnp.isin(first, held(pair[2])) & (first < len(world.types))
        return first[(jnp.cumsum(common) > draws.below(share, common.sum())).argmax()]

    def answers(self, state: Visit, asked: jax.Array, key: jax.Array) -> jax.Array:
        """`[K]`: what the simulated user says. The truth is yes if either target has the attribute.

        With one key, an attribute gets the same mistake in every turn and under every policy,
        which lowers the variance of comparisons between policies.
        """
        world, targets = self.arrays, state.dialogue.items[state.targets]
        truth = has_attributes(world, targets, asked).any(1)
        numbers = jnp.maximum(asked, 0) + len(world.types) * jnp.arange(2, dtype=jnp.int32)[:, None]
        luck, need = jnp.vectorize(lambda n: draws.uniform(draws.split_at(key, n), ()))(numbers)
        is_needed = need < self.need_rate * (1 if state.unneeded is None else 1 - state.unneeded)
        factor = 1 if state.fallibility is None else state.fallibility
        wrong, unsure = luck < factor * self.wrong_rate, 1 - luck <= factor * self.unsure_rate
        if self.wrong_nos:
            denied = has_attributes(world, targets, self.refused(state.dialogue)).any(1).sum()
            wrong |= truth & (denied + jnp.cumsum(truth) <= self.wrong_nos)
        return jnp.select([unsure & ~wrong, (truth != wrong) & is_needed], [UNSURE, YES], NO)

    def respond(
        self, state: Visit, move: Move, key: jax.Array
    ) -> tuple[Visit, jax.Array, jax.Array]:
        """The simulated user's turn: `(state, reward, ended)`."""
        answers, hits = self.answers(state, move.asked, key), jnp.isin(move.shown, state.targets)
        dialogue, found = self.hear(state.dialogue, move, answers), hits.any()
        late = (dialogue.turn >= TURNS) & ~found
        rank = (jax.lax.argmax(hits, 0, jnp.int32) + 1) * found
        reward = self.reward(move, answers, found, late)
        return state.replace(dialogue=dialogue, rank=rank), reward, found | late


def _pretrained(
    data: PathLike | None, encoding: str | None, seed: int, trust: bool
) -> tuple[str, World]:
    catalogue = read_catalogue(data, encoding)
    return catalogue.fingerprint, build_world(catalogue, seed=seed, trust_user_attributes=trust)


_built_in = functools.lru_cache(4)(_pretrained)
