"""MuJoCo Playground environments, inside the compiled program."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import jax

from openclaw_jax.core import draws
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree
from openclaw_jax.envs.adapters import pictures, warp
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.adapters.physics import Physics
from openclaw_jax.envs.adapters.suite import raw_key

_DRAWN = "randomized_model"  # the key in a state's `info` of what the randomiser has drawn


class Playground(Physics):
    """A MuJoCo Playground task. Every episode has a starting state of its own.

    Only the critic sees "privileged_state", unless the agent's `actor_obs` names it. A NaN in the
    physics ends the episode, and sets the metric `physics_nan`.

    Args:
        source: A registered name, or an environment without wrappers.
        randomize: Whether each episode draws its physics from the task's domain randomiser; or
            such a function, from a model and keys to a batch of models and its `in_axes`.
        bootstrap_on_timeout: Whether `done` truncates where `info["time_out"]` is set.
        max_steps: The time limit, in actions.
        last_info: Keys of the state's `metrics` or `info` to log at an episode's end.
        summed_info: Such keys to sum over an episode.
        options: Entries of the task's configuration, such as `impl="jax"` for its physics. Give a
            nested one in a dict, or by a name with dots.
    """

    library = "playground"
    privileged_keys = ("privileged_state",)
    if_not_stored: ClassVar[dict[str, Any]] = {"impl": "jax"}
    randomize: Any = False

    def __init__(
        self,
        source: Any,
        *,
        randomize: bool | Callable[..., Any] = False,
        bootstrap_on_timeout: bool = False,
        max_steps: int | None = None,
        last_info: Names = (),
        summed_info: Names = (),
        **options: Any,
    ) -> None:
        if randomize is not False:
            self.randomize = randomize
        self._keep_timeout_rule(bootstrap_on_timeout)
        options = _dotted(options)
        if isinstance(source, str):
            config = _registry().get_default_config(self.find_task(source))
            if "impl" in config:
                options.setdefault("impl", config.impl)  # so that it is stored with a run
        super().__init__(
            source, max_steps=max_steps, last_info=last_info, summed_info=summed_info, **options
        )

    @classmethod
    def tasks(cls) -> list[str]:
        return list(_registry().ALL_ENVS)

    def _make(self, name: str, **options: Any) -> Any:
        config = _registry().get_default_config(name)
        known = _dotted(config.to_dict())
        for option, value in options.items():
            if option not in known:
                raise unknown(f"setting of {name}:", option, known)
            if isinstance(known[option], list | tuple) and isinstance(value, list | tuple):
                options[option] = type(known[option])(value)  # a configuration keeps its types
        _check_vision(options)
        if options.get("impl") == "warp":
            warp.quiet_logs()
        return _registry().load(name, config, options)

    def _check(self, inner: Any) -> None:
        if not hasattr(inner, "unwrapped") or inner.unwrapped is not inner:
            raise InputError("Pass a Playground environment without wrappers, or its name.")
        _check_vision(inner._config)
        if self._randomizer is None and self.randomize is not False:
            raise InputError(
                f"Playground has no domain randomiser for randomize={self.randomize!r} in this "
                "task. Pass a function (model, keys) -> (models, in_axes), or try "
                "playground:Go1JoystickFlatTerrain."
            )
        self._own_limit()  # which refuses lengths that are no whole numbers

    @property
    def _randomizer(self) -> Callable[..., Any] | None:
        if self.randomize is True and isinstance(self.source, str):
            with contextlib.redirect_stdout(sys.stderr):
                return _registry().get_domain_randomizer(self.source)
        return self.randomize if callable(self.randomize) else None

    @property
    def _repeats(self) -> int:
        config = self._inner._config  # Playground has no public field
        return whole_number("action_repeat", config.get("action_repeat", 1))

    def _own_limit(self) -> int:
        length = self._inner._config.get("episode_length", 1000)
        return ceil_div(whole_number("episode_length", length, example=1000), self._repeats)

    def _draw(self, key: Key) -> dict[str, jax.Array]:
        """The arrays of the model that the randomiser changes, by their paths."""
        if (randomizer := self._randomizer) is None:
            return {}
        models, axes = randomizer(self._inner.mjx_model, raw_key(draws.split(key, 1)))
        batched = dict(jax.tree.leaves_with_path(axes))
        return {
            _name(path): x.take(0, batched[path])
            for path, x in jax.tree.leaves_with_path(models)
            if path in batched
        }

    @contextlib.contextmanager
    def _simulator(self, drawn: Mapping[str, jax.Array]) -> Iterator[Any]:
        """The environment with an episode's model. Playground's own wrapper swaps it this way."""
        inner = self._inner
        if not drawn and not warp.is_warp(inner.mjx_model):
            yield inner
            return
        usual = inner.mjx_model
        model = jax.tree.map_with_path(lambda path, x: drawn.get(_name(path), x), usual)
        inner._mjx_model = warp.quiet_model(model)
        try:
            if drawn and inner.mjx_model is usual:
                raise InputError(
                    f"To randomize it, {type(inner).__name__} must keep its model in _mjx_model."
                )
            yield inner
        finally:
            inner._mjx_model = usual

    def _begin(self, key: Key) -> tuple[PyTree, Obs]:
        drawn = self._draw(key)
        with self._simulator(drawn) as inner:
            state = inner.reset(raw_key(key))
        return _kept(state, drawn), state.obs

    def _simulate(self, state: Any, action: Action) -> Any:
        info = dict(state.info)
        drawn = info.pop(_DRAWN, {})
        with self._simulator(drawn) as inner:
            data = warp.with_pool(state.data, inner.mj_model)
            return _kept(inner.step(state.replace(data=data, info=info), action), drawn)

    def _coordinates(self, state: Any) -> Any:
        return state.data.qpos, state.data.qvel

    def _picture(self, state: Any) -> Any:
        targets = {name: getattr(state.data, name) for name in ("mocap_pos", "mocap_quat")}
        return pictures.of_physics(self._inner.mj_model, state.data.qpos, **targets)

    def _measure(self, state: Any) -> dict[str, Any]:
        return super()._measure(state) | warp.overflow_metrics(state.data)


def _registry() -> Any:
    return require("mujoco_playground", "playground").registry


def _kept(state: Any, drawn: Mapping[str, jax.Array]) -> Any:
    """Playground's state as an episode keeps it."""
    info = state.info | ({_DRAWN: drawn} if drawn else {})
    return state.replace(data=warp.without_pool(state.data), info=info)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by names such as `reward_config.scales.torques`."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        is_nested = hasattr(value, "items")
        flat |= _dotted(value, f"{prefix}{name}.") if is_nested else {prefix + name: value}
    return flat


def _check_vision(config: Any) -> None:
    if config.get("vision"):
        raise InputError(
            "vision=True is not supported: Playground's renderer draws a fixed number of "
            "environments, and training, resets and evaluation each step another number. "
            "Try vision=False."
        )
