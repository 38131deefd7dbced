"""Finding the conversions that an environment's wrappers amount to."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax

from openclaw_jax.core import fingerprint
from openclaw_jax.core.conversion import Conversion, Undeclared, UndeclaredReward, in_effect
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.node import with_attributes
from openclaw_jax.core.pytree import Action, Key, Obs, PyTree, strongly_typed, structure_of
from openclaw_jax.core.spaces import zeros_in
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.gymnasium import Gymnasium
from openclaw_jax.envs.base import Env, spec_of
from openclaw_jax.wrappers.base import Wrapper, layers
from openclaw_jax.wrappers.from_gymnasium import gymnasium_conversions
from openclaw_jax.wrappers.randomization import Randomize

HOOK = "policy_conversions"
# A subclass that overrides one of these may do something else than its base class declares.
_METHODS = {"reset", "step", "action_mask", "_map", "_add"}


def conversions_of(env: Env, *, all_rewards: bool = False) -> tuple[Conversion, ...]:
    """All that stands between the bare environment and a policy, from the innermost.

    Changed rewards count only where a policy observes them, unless `all_rewards`.
    """
    found: list[Conversion] = []
    for layer in (env.unwrapped, *layers(env)):
        own = [one.replace(origin=one.origin or type(layer).__name__) for one in _listed_by(layer)]
        if own:
            inside = layer.env if isinstance(layer, Wrapper) else layer
            specs = [one.spec or _spec(inside) for one in own] + [_spec(layer)]
            pairs = zip(own, itertools.pairwise(specs), strict=True)
            found += [one.replace(spec=a, outer_spec=b) for one, (a, b) in pairs]
    return tuple(found) if all_rewards else in_effect(found)


def _spec(env: Env) -> Spec:
    return fingerprint.remembered(("spec", structure_of(env)), lambda: spec_of(env))


def _listed_by(layer: Any) -> Sequence[Conversion]:
    if isinstance(layer, Gymnasium) and not hasattr(layer, HOOK):
        return gymnasium_conversions(layer)
    for kind in type(layer).__mro__:
        if HOOK in vars(kind):
            listed = getattr(layer, HOOK)()
            if isinstance(listed, list | tuple) and all(isinstance(x, Conversion) for x in listed):
                return listed
            raise InputError(
                f"{type(layer).__name__}.{HOOK} must return a list of Conversion, got {listed!r}."
            )
        if kind in (Wrapper, Randomize):
            break
        if isinstance(layer, Wrapper) and _METHODS & vars(kind).keys():
            key = "undeclared", structure_of(layer)
            return fingerprint.remembered(key, lambda: _undeclared(layer))
    return ()


def _undeclared(layer: Wrapper) -> Sequence[Conversion]:
    """What stands for a wrapper that declares nothing: nothing, if it passes everything on."""
    calls = _Calls()
    watched = with_attributes(layer, {"env": _Watched(layer.env, calls)})
    found: list[Conversion] = []

    def play(key: Key, action: Action) -> None:
        state, first = watched.reset(key)
        mask = watched.action_mask(state)
        _, obs, reward, _ = watched.step(key, state, action)
        if not calls.passed_on(first=first, mask=mask, action=action, obs=obs):
            found.append(Undeclared())
        elif not calls.passed_on(reward=reward):
            found.append(UndeclaredReward())

    try:
        action = jax.eval_shape(lambda: zeros_in(layer.action_space, *layer.agent_shape))
        jax.eval_shape(play, jax.eval_shape(lambda: jax.random.key(0)), action)
    except Exception:  # it cannot be watched, so it may do anything
        return [Undeclared()]
    return found


class _Calls:
    """The very arrays that went into and out of an environment, in each call."""

    def __init__(self) -> None:
        self._seen: dict[str, list[Any]] = {}

    def note(self, **trees: PyTree) -> None:
        for name, tree in trees.items():
            self._seen.setdefault(name, []).append(jax.tree.flatten(tree))

    def passed_on(self, **trees: PyTree) -> bool:
        """Whether each tree is one that was noted, and the environment took exactly one step."""

        def was_noted(name: str, tree: PyTree) -> bool:
            leaves, structure = jax.tree.flatten(tree)
            return any(
                structure == theirs and all(a is b for a, b in zip(leaves, arrays, strict=True))
                for arrays, theirs in self._seen.get(name, ())
            )

        return len(self._seen.get("action", ())) == 1 and all(map(was_noted, trees, trees.values()))


class _Watched(Wrapper):
    def __init__(self, env: Env, calls: _Calls) -> None:
        super().__init__(env)
        self.calls = calls

    def reset(self, key: Key) -> tuple[PyTree, Obs]:
        state, obs = self.env.reset(key)
        self.calls.note(first=(obs := strongly_typed(obs)))
        return state, obs

    def step(self, key: Key, state: Any, action: Action) -> tuple[PyTree, Obs, Any, Any]:
        state, obs, reward, terminated = self.env.step(key, state, action)
        obs, reward = strongly_typed((obs, reward))
        self.calls.note(action=action, obs=obs, reward=reward)
        return state, obs, reward, terminated

    def action_mask(self, state: Any) -> Any:
        self.calls.note(mask=(mask := self.env.action_mask(state)))
        return mask
