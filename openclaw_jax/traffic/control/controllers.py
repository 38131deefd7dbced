"""The controllers that an agent must beat. They see the same observations as an agent."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.policy import Policy
from openclaw_jax.core.spec import Spec
from openclaw_jax.serving.predictor import load_policy
from openclaw_jax.traffic.control.feedback import Feedback, has_bottleneck_to_meter, tuned_metering
from openclaw_jax.traffic.model.corridor import Corridor
from openclaw_jax.traffic.model.env import Traffic
from openclaw_jax.training.run import Run


class Constant(Policy):
    """Always requests the same limits."""

    levels: jax.Array  # [signs]

    def act_batch(self, obs: jax.Array, action_mask: jax.Array | None) -> jax.Array:
        return jnp.broadcast_to(self.levels, (len(obs), len(self.levels)))


def no_control(env: Traffic | Corridor) -> Constant:
    """The highest limit everywhere."""
    highest = np.array(env.action_space.nvec, np.int32) - 1
    return Constant(Spec(env.observation_space, env.action_space), jnp.asarray(highest))


def last_zone_at_40(env: Traffic) -> Constant:
    """The limit nearest to 40 km/h in the last zone, and the highest limit in the others."""
    free, level = no_control(env), jnp.abs(env.limit(jnp.arange(env.levels)) - 40).argmin()
    return free.replace(levels=free.levels.at[-1].set(level.astype(jnp.int32)))


def feedback(env: Traffic | Corridor) -> Policy:
    """A controller that holds traffic back before each bottleneck. A corridor's is tuned now."""
    spec = Spec(env.observation_space, env.action_space)
    if not isinstance(env, Corridor):
        return Feedback(spec, env.replace(demand="nominal"))
    return tuned_metering(spec, env) if has_bottleneck_to_meter(env) else no_control(env)


def baselines(env: Traffic | Corridor) -> dict[str, Policy]:
    """The policies `no_control` and `feedback`.

    On a corridor, this call tunes `feedback` on the environment's demand, which takes some seconds.
    Traffic-v0 also has `constant`: 40 km/h in the last zone.
    """
    constant = {} if isinstance(env, Corridor) else {"constant": last_zone_at_40(env)}
    return {"no_control": no_control(env), **constant, "feedback": feedback(env)}


def agent_label(run: Run, *, with_seed: bool) -> str:
    """What tables and pictures call a run."""
    return "agent" + f", seed {run.seed}" * with_seed + " (diverged)" * bool(run.diverged)


def agent_policy(run: Run) -> Policy:
    """The policy of the checkpoint that was scored, as it acts on the road without wrappers."""
    return load_policy(run).policy


def corridor_controllers(
    env: Corridor, runs: Sequence[Run], names: Sequence[str] = ()
) -> dict[str, Policy]:
    """The policies "no_control", "feedback" and "agent", or only the named ones, in that order.

    "agent" stands for the policy of every run. The feedback controller is tuned on `env`.
    """
    agents = {agent_label(run, with_seed=len(runs) > 1): agent_policy(run) for run in runs}
    makers: dict[str, Callable[[], dict[str, Policy]]] = {
        "no_control": lambda: {"no_control": no_control(env)},
        "feedback": lambda: {"feedback": feedback(env)},
        "agent": lambda: agents,
    }
    return {label: policy for name in names or makers for label, policy in makers[name]().items()}
