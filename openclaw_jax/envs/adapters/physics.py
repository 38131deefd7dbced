"""What Brax and MuJoCo Playground share, since both are trained through Brax's wrappers."""

from typing import Any

import jax
import jax.numpy as jnp

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import Action, Key
from openclaw_jax.core.spaces import Box
from openclaw_jax.envs.adapters.info import numbers_in
from openclaw_jax.envs.adapters.suite import Step, Suite, typed_like

_LARGEST = 1e10  # beyond which MuJoCo calls a simulation unstable


class Physics(Suite):
    """A simulation whose state holds `obs`, `reward`, `done`, `metrics` and `info`.

    A step in which the physics breaks down, with NaN or enormous numbers, terminates its episode.
    It gives no reward, repeats the last observation, and sets the metric `physics_nan`.

    A subclass gives `_simulate`, `_repeats` and `_coordinates`.
    """

    costly_reset = costly_step = True
    bootstrap_on_timeout = False  # whether `done` truncates where `info["time_out"]` is set

    def _keep_timeout_rule(self, bootstrap: Any) -> None:
        if not isinstance(bootstrap, bool):
            raise InputError(f"bootstrap_on_timeout is True or False, got {bootstrap!r}.")
        if bootstrap:
            self.bootstrap_on_timeout = True

    def _simulate(self, state: Any, action: Action) -> Any:
        """The state after one step of the library's environment."""
        raise NotImplementedError

    @property
    def _repeats(self) -> int:
        """How many such steps an action lasts."""
        raise NotImplementedError

    def _coordinates(self, state: Any) -> Any:
        """The positions and velocities of the joints."""
        raise NotImplementedError

    @property
    def action_space(self) -> Box:
        return Box(-1.0, 1.0, (self._inner.action_size,))

    def _advance(self, key: Key, state: Any, action: Action) -> Step:
        def once(before: Any, _: None) -> tuple[Any, jax.Array]:
            after = typed_like(self._simulate(jax.tree.map(lambda x: x, before), action), before)
            return after, after.reward

        if self._repeats == 1:
            after = self._simulate(state, action)
        else:
            after, rewards = jax.lax.scan(once, state, length=self._repeats)
            after = after.replace(reward=rewards.sum())
        broken = self._has_broken(after)
        obs = jax.tree.map(lambda old, new: jnp.where(broken, old, new), state.obs, after.obs)
        info = numbers_in(after.info | after.metrics)
        info = {name: jnp.where(broken, 0, x) for name, x in info.items()}
        terminated = (jnp.asarray(after.done) > 0) & jnp.logical_not(self._cut_short(after))
        return Step(after, obs, jnp.where(broken, 0, after.reward), terminated | broken, info)

    def _has_broken(self, state: Any) -> jax.Array:
        numbers = jax.tree.leaves((state.obs, state.reward, self._coordinates(state)))
        return ~jnp.stack([jnp.all(jnp.abs(x) <= _LARGEST) for x in numbers]).all()

    def _cut_short(self, state: Any) -> Any:
        if not self.bootstrap_on_timeout:
            return False
        if "time_out" not in state.info:
            raise InputError(
                'bootstrap_on_timeout needs info["time_out"], which this task lacks. Leave it out.'
            )
        return (state.done > 0) & (state.info["time_out"] > 0)

    def _measure(self, state: Any) -> dict[str, Any]:
        return {"physics_nan": self._has_broken(state)}
