"""gymnax environments, inside the compiled program."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.extras import require
from openclaw_jax.core.identity import value_key
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree, zeros_like
from openclaw_jax.core.spaces import Box, Discrete, zeros_in
from openclaw_jax.envs import scenes
from openclaw_jax.envs.adapters import pictures
from openclaw_jax.envs.adapters.gymnax_parameters import derived, is_read, is_traced, sources_of
from openclaw_jax.envs.adapters.info import Names
from openclaw_jax.envs.adapters.suite import Step, SuiteWithParameters, remembered
from openclaw_jax.envs.base import NO_LIMIT

_LIMIT = "max_steps_in_episode"


def space_of(space: Any) -> PyTree:
    """Our form of a space of gymnax, or of a suite that follows it."""
    if hasattr(space, "n"):
        return Discrete(space.n)
    if hasattr(space, "low"):
        shape = (space.shape,) if isinstance(space.shape, int) else space.shape
        return Box(np.asarray(space.low), np.asarray(space.high), shape)
    if isinstance(getattr(space, "spaces", None), dict):
        return {name: space_of(inner) for name, inner in space.spaces.items()}
    if hasattr(space, "spaces"):
        return tuple(map(space_of, space.spaces))
    raise InputError(f"The space {space!r} is not supported. Use Box, Discrete, Dict or Tuple.")


_CLASSIC: dict[str, Any] = {  # each task's scene, and the parts of its state that it shows
    "CartPole-v1": (scenes.cartpole, "x", "x_dot", "theta"),
    "Pendulum-v1": (scenes.pendulum, "theta"),
    "Acrobot-v1": (scenes.acrobot, "joint_angle1", "joint_angle2"),
    "MountainCar-v0": (lambda state: scenes.mountain_car(state, 0.5), "position"),
    "MountainCarContinuous-v0": (lambda state: scenes.mountain_car(state, 0.45), "position"),
}


class Gymnax(SuiteWithParameters):
    """A gymnax environment, with either the five-value or the six-value `step`.

    Args:
        source: A registered name, or an environment without wrappers.
        params: Its parameters, if not the defaults.
        max_steps: The time limit, which gymnax calls `max_steps_in_episode`.
        derive: Whether what depends on a changed parameter follows it: the bounds of the spaces,
            and CartPole's `total_mass` and `polemass_length`. If so, a parameter that the task
            never reads is refused.
        last_info: Keys of `info` to log at an episode's end.
        summed_info: Keys of `info` to sum over an episode.
        changes: Single parameters, and arguments for the constructor as in `gymnax.make`. Floats
            among the parameters can be swept.
    """

    library = "gymnax"
    if_not_stored: ClassVar[dict[str, Any]] = {"derive": False}
    derive = True  # an instance has its own only where that makes a difference
    _needed_method = "step_env"

    def __init__(
        self,
        source: Any,
        *,
        params: Any = None,
        max_steps: int | None = None,
        derive: bool = True,
        last_info: Names = (),
        summed_info: Names = (),
        **changes: Any,
    ) -> None:
        if not isinstance(derive, bool):
            raise InputError(f"derive is True or False, got {derive!r}.")
        if max_steps is not None or _LIMIT in changes:
            name, steps = (
                (_LIMIT, changes[_LIMIT]) if max_steps is None else ("max_steps", max_steps)
            )
            changes[_LIMIT] = whole_number(name, steps, example=1000)
        given: dict[str, Any] = {}
        unusual: list[str] = []
        if params is not None:
            given, unusual = Gymnax(source, derive=False, **changes)._others_in(params, derive)
        super().__init__(source, last_info=last_info, summed_info=summed_info, **given | changes)
        changed = [name for name in (*changes, *unusual) if name in self.default_parameters]
        unread = [name for name in changed if self._is_unread(name)]
        feeds = sources_of(derived(self.default_parameters))
        if unread or any(name in feeds or self._shapes_spaces(name) for name in changed):
            self.derive = derive
        for name in filter(self._shapes_spaces, changed if derive else ()):
            if not is_traced(value := vars(self)[name]) and not isinstance(value, int):
                vars(self)[name] = float(value)
        if derive and unread:
            raise self._without_effect(unread[0])

    @classmethod
    def stored_arguments(cls, source: str, settings: dict[str, Any]) -> dict[str, Any]:
        arguments = super().stored_arguments(source, settings)
        return arguments if "derive" in vars(cls(source, **arguments)) else settings

    @classmethod
    def tasks(cls) -> list[str]:
        return list(require("gymnax", "gymnax").registered_envs)

    def _make(self, name: str, **options: Any) -> Any:
        try:
            return require("gymnax", "gymnax").make(name, **options)[0]
        except TypeError as error:
            parameters, arguments = _declared(name)
            for option in options.keys() - arguments:
                if repr(option) in str(error):
                    raise unknown("gymnax parameter", option, parameters | arguments) from None
            raise

    @property
    def _constructor_names(self) -> set[str]:
        if not isinstance(self.source, str):
            return set()
        parameters, arguments = _declared(self.source)
        return {*arguments, *self._options.keys() - parameters - {_LIMIT}}

    def _others_in(self, params: Any, derive: bool) -> tuple[dict[str, Any], list[str]]:
        """Those of gymnax's `params` that no argument gives, and which differ from the defaults."""
        defaults = self.default_parameters
        given = {name: getattr(params, name) for name in defaults if name not in vars(self)}
        if given.get(_LIMIT) == defaults[_LIMIT] == 1:
            del given[_LIMIT]  # the base class's default, which may be unused
        elif _LIMIT in given:
            given[_LIMIT] = whole_number(_LIMIT, given[_LIMIT], example=1000)
        for name, rule in derived(defaults).items() if derive else ():
            if rule.holds(getattr(params, name), vars(params)):
                given.pop(name, None)  # so that it goes on following its sources
        return given, [k for k, x in given.items() if value_key(x) != value_key(defaults[k])]

    @property
    def default_parameters(self) -> dict[str, Any]:
        """gymnax's parameters by name."""
        defaults = super().default_parameters
        return defaults | {_LIMIT: int(defaults[_LIMIT])}  # which one task declares as a float

    @property
    def _params(self) -> Any:
        params, own = super()._params, vars(self)
        rules = derived(self.default_parameters) if self.derive else {}
        due = [k for k, rule in rules.items() if k not in own and own.keys() & rule.sources]
        return params.replace(**{name: rules[name].value(vars(params)) for name in due})

    def _is_read_by(self, use: Callable[[Any, Any], Any], name: str) -> bool:
        inner = self._inner
        # The entry holds the environment, so that its id is not used again.
        key = use, id(inner), name
        return remembered(key, lambda: (inner, is_read(use, inner, name)))[1]

    def _shapes_spaces(self, name: str) -> bool:
        is_float = isinstance(self.default_parameters.get(name), float)
        return is_float and self._is_read_by(_spaces_of, name)

    def _is_unread(self, name: str) -> bool:
        """Whether a parameter has no effect, neither itself nor through one that follows it."""
        own = vars(self)
        if name == _LIMIT or is_traced(own[name]) or self.default_parameters[name] is None:
            return False
        for target, rule in derived(self.default_parameters).items():
            values = self.default_parameters | own
            if name in rule.sources and (target not in own or rule.holds(own[target], values)):
                return False
        return not self._is_read_by(_spaces_of, name) and not self._is_read_by(_play, name)

    def _without_effect(self, name: str) -> InputError:
        for target, rule in derived(self.default_parameters).items():
            if name in rule.sources:
                value = rule.value(self.default_parameters | vars(self))
                return InputError(
                    f"{name} acts only through {target}, which is given as {vars(self)[target]}. "
                    f"Leave {target} out, or try {target}={value:g}."
                )
        return InputError(
            f"gymnax's {type(self._inner).__name__} never reads {name}, so it would change "
            "nothing. Leave it out."
        )

    @property
    def _bounds(self) -> dict[str, Any]:
        """The float parameters that the spaces follow. Spaces are static, so these are too."""
        options = self._options if vars(self).get("derive") else {}
        numbers = {name: x for name, x in options.items() if isinstance(x, int | float)}
        return {name: x for name, x in numbers.items() if self._shapes_spaces(name)}

    @property
    def _always_static(self) -> frozenset[str]:  # type: ignore[override]
        return super()._always_static.union(self._bounds)

    @property
    def _fixed_params(self) -> Any:
        """The parameters, with each float that may be traced at its default."""
        floats = {k: x for k, x in self.default_parameters.items() if isinstance(x, float)}
        return super()._params.replace(**floats | self._bounds)

    @property
    def _spaces(self) -> tuple[PyTree, Any]:
        return _spaces_of(self._inner, self._fixed_params)

    @property
    def observation_space(self) -> Any:
        return self._spaces[0]

    @property
    def action_space(self) -> Any:
        return self._spaces[1]

    def _own_limit(self) -> int:
        if self._ignores_its_limit:
            return int(getattr(self._inner, _LIMIT, NO_LIMIT))
        limit = int(vars(self).get(_LIMIT, self.default_parameters[_LIMIT]))
        if _LIMIT in vars(self) or not self._has_own_rule:
            return limit
        return limit if self._once("limit", lambda: self._truncates_at(limit)) else NO_LIMIT

    def _truncates_at(self, time: int) -> bool:
        """Whether a task's own `is_truncated` keeps the time limit, or lets episodes go on."""
        with jax.ensure_compile_time_eval():
            state = zeros_like(self._first_types[0])
            if not hasattr(state, "time"):
                return False
            params = self._inner.default_params
            return bool(self._inner.is_truncated(state.replace(time=jnp.int32(time)), params))

    @property
    def _has_own_rule(self) -> bool:
        """Whether the task overrides `is_truncated`."""
        base = require("gymnax.environments.environment", "gymnax").Environment
        rule = getattr(type(self._inner), "is_truncated", None)
        return rule is not None and rule is not getattr(base, "is_truncated", None)

    @property
    def _ignores_its_limit(self) -> bool:
        """Whether the limit in the parameters is just the default of gymnax's base class, 1.

        An environment that enforces a time limit of its own may leave that default unused.
        """
        params, inner = self._defaults, self._inner
        if params.max_steps_in_episode != 1 or _LIMIT in vars(self):
            return False
        used = _LIMIT in inspect.get_annotations(type(params)) and hasattr(inner, "is_truncated")
        return hasattr(inner, _LIMIT) or not used

    def _begin(self, key: Key) -> tuple[PyTree, Obs]:
        obs, state = self._inner.reset_env(key, self._params)
        return state, obs

    def _advance(self, key: Key, state: Any, action: Action) -> Step:
        inner, params = self._inner, self._params
        obs, after, reward, done, info = inner.step_env(key, state, action, params)
        done = jnp.asarray(done, bool).reshape(())
        if hasattr(inner, _LIMIT) and "truncated" in info:
            cut_short = jnp.asarray(info["truncated"], bool).reshape(())
            done &= ~cut_short  # its own limit is in `done`
            if hasattr(after, "time"):  # the state has no flag for it, so its time runs out
                after = after.replace(time=jnp.where(cut_short, self.max_steps, after.time))
        elif hasattr(after, "time") and not hasattr(inner, "is_truncated"):
            # The five-value step counts the time limit as done. Ask again without a limit.
            unlimited = params.replace(max_steps_in_episode=2**31 - 1)
            done &= (after.time < self.max_steps) | inner.is_terminal(after, unlimited)
        return Step(after, obs, jnp.reshape(reward, ()), done, info)

    def _picture(self, state: Any) -> Any:
        inner, name = self._inner, self.source if isinstance(self.source, str) else ""
        state = jax.tree.map(jnp.asarray, state)
        if ".minatar." in type(inner).__module__:
            return pictures.of_planes(inner.get_obs(state))
        if name in _CLASSIC:  # which gymnax draws with the old gym
            scene, *fields = _CLASSIC[name]
            return scene([float(getattr(state, field)) for field in fields])
        if not hasattr(inner, "render"):
            return None
        with pictures.unshown_figures():
            return pictures.of_figure(inner.render(state, self._params)[0])

    def _cut_short(self, state: Any) -> Any:
        if not self._is_users:
            return False  # gymnax's own tasks truncate only at `max_steps`
        timed_out = hasattr(state, "time") and state.time >= self.max_steps
        if not self._has_own_rule:
            return jnp.reshape(timed_out, ())
        params = self._params
        if self._ignores_its_limit:
            params = params.replace(max_steps_in_episode=self.max_steps)
        own = jnp.asarray(self._inner.is_truncated(state, params), bool)
        return jnp.reshape(own | timed_out if hasattr(self._inner, _LIMIT) else own, ())


def _declared(name: str) -> tuple[set[str], set[str]]:
    """The names of a registered task's parameters, and of its constructor's arguments."""

    def find() -> tuple[set[str], set[str]]:
        try:
            with jax.ensure_compile_time_eval():
                env, params = require("gymnax", "gymnax").make(name)
        except TypeError:  # its constructor needs arguments
            return set(), set()
        return set(vars(params)), set(inspect.signature(type(env)).parameters)

    return remembered((_declared, name), find)


def _spaces_of(inner: Any, params: Any) -> tuple[PyTree, Any]:
    with jax.ensure_compile_time_eval():
        return space_of(inner.observation_space(params)), space_of(inner.action_space(params))


def _play(inner: Any, params: Any) -> None:
    """Trace all that an episode calls."""

    def episode(key: Key) -> None:
        action = zeros_in(_spaces_of(inner, params)[1])
        state = inner.step_env(key, inner.reset_env(key, params)[1], action, params)[1]
        if hasattr(inner, "is_truncated"):
            inner.is_truncated(state, params)

    jax.eval_shape(episode, jax.random.key(0))
