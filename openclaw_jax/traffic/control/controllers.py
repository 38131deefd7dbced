"""The controllers that an agent must beat. They see the same observations as an agent."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.spec import Spec
from openclaw_jax.serving.predictor import load_policy
from openclaw_jax.traffic.control.feedback import Feedback
from openclaw_jax.traffic.control.tuned import tuned
from openclaw_jax.traffic.model.corridor import Corridor
from openclaw_jax.traffic.model.env import Traffic
from openclaw_jax.training.run import Run

# A corridor's baselines, and the rules that each follows.
_RULES = {
    "no_control": (),
    "feedback": ("feedback",),
    "alinea": ("alinea",),
    "alinea_feedback": ("alinea", "feedback"),
}


class Constant(Policy):
    """Always requests the same limits."""

    levels: jax.Array  # [signs]

    def act_batch(self, obs: jax.Array, action_mask: jax.Array | None) -> jax.Array:
        return jnp.broadcast_to(self.levels, (len(obs), len(self.levels)))


def no_control(env: Traffic | Corridor) -> Constant:
    """The highest limit everywhere, and meters that stay green."""
    highest = np.array(env.action_space.nvec, np.int32) - 1
    return Constant(Spec(env.observation_space, env.action_space), jnp.asarray(highest))


def last_zone_at_40(env: Traffic) -> Constant:
    """The limit nearest to 40 km/h in the last zone, and the highest limit in the others."""
    free, level = no_control(env), jnp.abs(env.limit(jnp.arange(env.levels)) - 40).argmin()
    return free.replace(levels=free.levels.at[-1].set(level.astype(jnp.int32)))


def baselines(env: Traffic | Corridor) -> dict[str, Policy]:
    """The policies `no_control` and `feedback`, which posts limits.

    Traffic-v0 also has `constant`: 40 km/h in the last zone. A corridor with meters also has
    `alinea`, and `alinea_feedback`, which does both. On a corridor, this call tunes each on the
    environment's demand, which takes about half a minute for each.
    """
    if isinstance(env, Corridor):
        return corridor_controllers(env, [])
    rule = Feedback(Spec(env.observation_space, env.action_space), env.replace(demand="nominal"))
    return {"no_control": no_control(env), "constant": last_zone_at_40(env), "feedback": rule}


def agent_label(run: Run, *, with_seed: bool) -> str:
    """What tables and pictures call a run."""
    return "agent" + f", seed {run.seed}" * with_seed + " (diverged)" * bool(run.diverged)


def agent_policy(run: Run) -> Policy:
    """The policy of the checkpoint that was scored, as it acts on the road without wrappers."""
    return load_policy(run).policy


def corridor_controllers(
    env: Corridor, runs: Sequence[Run], names: Sequence[str] = ()
) -> dict[str, Policy]:
    """The baselines and "agent", or only the named ones, in that order.

    "agent" stands for the policy of every run. The baselines are tuned on `env`.
    """
    needs = {
        "feedback": "" if env.layout.signs else "a corridor with signs",
        "alinea": "" if env.layout.meters else "a corridor with a meter",
    }
    lacks = {name: [needs[x] for x in rules if needs[x]] for name, rules in _RULES.items()}
    lacks["agent"] = [] if runs else ["a run"]
    offered = [name for name, lacking in lacks.items() if not lacking]
    for name in (name for name in names if lacks[name]):
        others = ", ".join(offered)
        raise InputError(f"The controller {name} needs {lacks[name][0]}. Choose from {others}.")
    policies: dict[str, Policy] = {}
    for name in names or offered:
        if name == "agent":
            policies |= {agent_label(x, with_seed=len(runs) > 1): agent_policy(x) for x in runs}
        else:
            policies[name] = tuned(env, _RULES[name]) if _RULES[name] else no_control(env)
    return policies
