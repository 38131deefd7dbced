"""Pgx games, inside the compiled program."""

import inspect
import re
from typing import Any, Self

import jax
import jax.numpy as jnp

from openclaw_jax.core import draws
from openclaw_jax.core.construction import is_stored
from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.pytree import Action, Key, Memory, Obs, PyTree
from openclaw_jax.core.record import Record
from openclaw_jax.core.spaces import Discrete
from openclaw_jax.envs.adapters import pictures
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.adapters.suite import Step, Suite, raw_key, typed_like
from openclaw_jax.envs.self_play import SelfPlay

_OPPONENTS = ("self", "random")
_FOR_TWO = ("opponents", "pool_size", "pool_interval")


class Duel(Record):
    """A game of two, in which it is the learner's turn unless it is over."""

    game: PyTree  # Pgx's state
    opponent: jax.Array  # [] int32: which of `opponents` plays
    memory: Memory  # of a recurrent rival
    total: jax.Array  # [] float32: the learner's rewards so far
    paid: jax.Array  # [] float32: how much of `total` earlier steps have returned


class Pgx(Suite, SelfPlay):
    """A Pgx game for one player, or for two who take turns.

    With two players, the learner is player 0, who starts half of the games. A step is the
    learner's move and the opponent's reply. A run's score is its win rate against random moves.

    Args:
        source: A name, or a `pgx.Env`.
        opponents: Each game draws one: "self" is an earlier policy, and "random" moves at random.
        pool_size: How many earlier policies are kept.
        pool_interval: Iterations between additions to that pool.
        max_steps: A time limit, in the learner's moves.
        last_info: Public numbers in Pgx's state to log at an episode's end.
        summed_info: Such numbers to sum over an episode.
        options: For the game's class, as `sticky_action_prob` for MinAtar.
    """

    library = "pgx"
    scored_as_made = True
    _needed_method = "init"

    def __init__(
        self,
        source: Any,
        *,
        opponents: Names = ("self",),
        pool_size: int = 8,
        pool_interval: int = 20,
        max_steps: int | None = None,
        last_info: Names = (),
        summed_info: Names = (),
        **options: Any,
    ) -> None:
        words = re.findall(r"\w+", str(opponents).lower())
        for word in set(words or [""]) - set(_OPPONENTS):
            raise unknown("opponent", word, _OPPONENTS)
        self.opponents = tuple(words)
        self.pool_size = whole_number("pool_size", pool_size, high=256, example=8)
        self.pool_interval = whole_number("pool_interval", pool_interval, example=20)
        super().__init__(
            source, max_steps=max_steps, last_info=last_info, summed_info=summed_info, **options
        )

    @classmethod
    def tasks(cls) -> list[str]:
        return list(require("pgx", "pgx").available_envs())

    def _make(self, name: str, **options: Any) -> Any:
        game = require("pgx", "pgx").make(name)
        if not options:
            return game
        # `pgx.make` takes no arguments. Those that it chose, as Go's size, are attributes.
        taken = inspect.signature(type(game)).parameters
        chosen = {name: x for name, x in vars(game).items() if name in taken}
        if "size" in taken:
            chosen["size"] = game.observation_shape[0]
        return type(game)(**chosen | options)

    def _check(self, inner: Any) -> None:
        if inner.num_players > 2:
            raise InputError(
                f"{inner.id} has {inner.num_players} players, and only games for one or two are "
                "supported. Try pgx:connect_four."
            )
        for name in () if self._is_duel or is_stored() else _FOR_TWO:
            if getattr(self, name) != inspect.signature(Pgx).parameters[name].default:
                raise InputError(f"{inner.id} has one player, so it has no {name}. Leave it out.")

    @property
    def _is_duel(self) -> bool:
        return bool(self._inner.num_players == 2)

    @property
    def score(self) -> str:  # type: ignore[override]
        return "win" if self._is_duel else "return"

    @property
    def action_space(self) -> Discrete:
        return Discrete(self._game(self._first_types[0]).legal_action_mask.size)

    def _game(self, state: Any) -> Any:
        return state.game if isinstance(state, Duel) else state

    def _begin(self, key: Key) -> tuple[PyTree, Obs]:
        game = self._inner.init(raw_key(key))
        if not self._is_duel:
            return game, game.observation
        seat_key, answer_key = draws.split(key, 2)
        opponent = draws.below(draws.uniform(seat_key, ()), len(self.opponents))
        duel = Duel(game, opponent, self.rival_memory(), jnp.float32(0), jnp.float32(0))
        duel = self._answered(answer_key, duel)
        return duel, duel.game.observation

    def _advance(self, key: Key, state: Any, action: Action) -> Step:
        game = self._inner.step(self._game(state), action, raw_key(key))
        if self._is_duel:
            duel = self._answered(
                key, state.replace(game=game, total=state.total + game.rewards[0])
            )
            # If the opponent's first move ended the game, the first step returns that reward.
            after, game, reward = duel.replace(paid=duel.total), duel.game, duel.total - duel.paid
        else:
            after, reward = game, game.rewards[0]
        info = {name: x for name, x in vars(game).items() if not name.startswith("_")}
        obs = game.observation
        if self._is_duel and self._is_users:
            # Pgx shows the player to move, who may be the opponent when a game is truncated.
            obs = jnp.where(game.truncated, self._inner._observe(game, jnp.int32(0)), obs)
        return Step(after, obs, reward, game.terminated, info)

    def _answered(self, key: Key, duel: Duel) -> Duel:
        """The game after the opponent's reply, which in some games is several moves in a row."""

        def is_their_turn(carry: tuple[Duel, Key]) -> jax.Array:
            game = carry[0].game
            return (game.current_player != 0) & ~game.terminated & ~game.truncated

        def move(carry: tuple[Duel, Key]) -> tuple[Duel, Key]:
            (duel, _), (key, action_key, step_key) = carry, draws.split(carry[1], 3)
            action, memory = self._opponent_action(action_key, duel)
            game = typed_like(self._inner.step(duel.game, action, raw_key(step_key)), duel.game)
            return duel.replace(game=game, memory=memory, total=duel.total + game.rewards[0]), key

        return jax.lax.while_loop(is_their_turn, move, (duel, draws.split(key, 1)[0]))[0]

    def _opponent_action(self, key: Key, duel: Duel) -> tuple[jax.Array, Memory]:
        legal = duel.game.legal_action_mask
        random = jnp.argmax(jnp.where(legal, draws.uniform(key, legal.shape), -1))
        if self.rival is None:
            return random, duel.memory
        action, memory = self.rival_action(key, duel.memory, duel.game.observation, legal)
        is_rival = jnp.array([name == "self" for name in self.opponents])[duel.opponent]
        return jnp.where(is_rival, action, random), memory

    def _cut_short(self, state: Any) -> jax.Array:
        return self._game(state).truncated

    def _legal(self, state: Any) -> jax.Array:
        return self._game(state).legal_action_mask

    def _picture(self, state: Any) -> Any:
        game = jax.tree.map(jnp.asarray, self._game(state))
        if game.env_id.startswith("minatar"):
            return pictures.of_planes(game.observation)
        return None if self._is_users else pictures.of_svg(game.to_svg())

    def _measure(self, state: Any) -> dict[str, Any]:
        return {"win": state.total > 0, "loss": state.total < 0} if self._is_duel else {}

    def between_iterations(self, key: Key, iteration: jax.Array, policy: Policy) -> Self:
        if not self._is_duel or "self" not in self.opponents:
            return self
        return self.replace(**self.next_rival(key, iteration, policy))
