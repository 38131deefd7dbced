"""Brax environments, inside the compiled program."""

from typing import Any

import jax

from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.envs.adapters import pictures
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.adapters.physics import Physics
from openclaw_jax.envs.adapters.suite import remembered

_REFUSED_WRAPPERS = ("EpisodeWrapper", "AutoResetWrapper", "VmapWrapper")


class _Unsaid(int):
    """A default that can be told from the same number given on purpose."""


_UNSAID = _Unsaid(1000)


class Brax(Physics):
    """A Brax environment. Its `done` is termination, and `max_steps` truncates.

    A NaN in the physics ends the episode, and sets the metric `physics_nan`.

    Args:
        source: A registered name, or an environment from `brax.envs.get_environment`.
        backend: Brax's physics for a name, such as "spring"; by default, the task's own.
        max_steps: The time limit, in actions.
        episode_length: The time limit as Brax gives it, in steps of the task; by default 1,000.
        action_repeat: How many steps of the task an action lasts.
        bootstrap_on_timeout: Whether `done` truncates where `info["time_out"]` is set.
        last_info: Keys of the state's `metrics` or `info` to log at an episode's end.
        summed_info: Such keys to sum over an episode.
        options: For the task's constructor.
    """

    library = "brax"
    episode_length = 1000
    action_repeat = 1

    def __init__(
        self,
        source: Any,
        *,
        backend: str | None = None,
        max_steps: int = _UNSAID,
        episode_length: int | None = None,
        action_repeat: int | None = None,
        bootstrap_on_timeout: bool = False,
        last_info: Names = (),
        summed_info: Names = (),
        **options: Any,
    ) -> None:
        self.backend = backend
        self._keep_timeout_rule(bootstrap_on_timeout)
        if episode_length is not None:
            self.episode_length = whole_number("episode_length", episode_length, example=1000)
        if action_repeat is not None:
            self.action_repeat = whole_number("action_repeat", action_repeat, example=2)
        follows = max_steps is _UNSAID and (episode_length, action_repeat) != (None, None)
        limit = None if follows else max_steps
        super().__init__(
            source, max_steps=limit, last_info=last_info, summed_info=summed_info, **options
        )

    @classmethod
    def stored_arguments(cls, source: str, settings: dict[str, Any]) -> dict[str, Any]:
        is_usual = settings.keys().isdisjoint({"episode_length", "action_repeat"})
        if is_usual and settings.get("max_steps") == _UNSAID:
            return settings | {"max_steps": _UNSAID}
        return settings

    @classmethod
    def tasks(cls) -> list[str]:
        return list(require("brax.envs", "brax")._envs)  # Brax has no public list

    @property
    def _construction(self) -> dict[str, Any]:
        is_used = self.backend is not None and isinstance(self.source, str)
        return self._options | ({"backend": self.backend} if is_used else {})

    def _make(self, name: str, **options: Any) -> Any:
        try:
            return require("brax.envs", "brax").get_environment(name, **options)
        except ValueError as error:
            raise InputError(
                f"Brax cannot make {name}: {error} Try backend='generalized'."
            ) from None

    def _check(self, inner: Any) -> None:
        if self.backend not in (None, getattr(inner, "backend", self.backend)):
            raise InputError(
                f"backend={self.backend!r} cannot change an environment whose backend is "
                f"{inner.backend!r}. Pass its name, or leave backend out."
            )
        while inner is not None:
            kind = type(inner).__name__
            if kind in _REFUSED_WRAPPERS or not hasattr(inner, "action_size"):
                raise InputError(
                    f"A {kind} is no single Brax environment that runs without a time limit. "
                    "Make one with brax.envs.get_environment."
                )
            inner = vars(inner).get("env")

    @property
    def _repeats(self) -> int:
        return self.action_repeat

    def _own_limit(self) -> int:
        return ceil_div(self.episode_length, self.action_repeat)

    def _begin(self, key: Key) -> tuple[PyTree, Obs]:
        state = self._method("reset")(key)
        return state, state.obs

    def _simulate(self, state: Any, action: Action) -> Any:
        return self._method("step")(state, action)

    def _method(self, name: str) -> Any:
        """One of the task's methods. Brax's own cannot be edited, so each is traced only once."""
        inner = self._inner
        if not isinstance(self.source, str) or self._is_users:
            return getattr(inner, name)
        # The entry holds the environment, so that its id is not used again.
        return remembered((name, id(inner)), lambda: (inner, jax.jit(getattr(inner, name))))[1]

    def _picture(self, state: Any) -> Any:
        model = getattr(getattr(self._inner, "sys", None), "mj_model", None)
        return model and pictures.of_physics(model, state.pipeline_state.q)

    def _coordinates(self, state: Any) -> Any:
        return [getattr(state.pipeline_state, name, None) for name in ("q", "qd")]
