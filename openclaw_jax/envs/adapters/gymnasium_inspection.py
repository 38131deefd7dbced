"""What one of Gymnasium's environments says about itself."""

from typing import Any

from openclaw_jax.core.errors import InputError
from openclaw_jax.envs.adapters.gymnasium_harness import method_of, time_limits
from openclaw_jax.envs.adapters.gymnasium_layers import SubEnvs, layers


def declarations_of(env: Any) -> dict[str, Any]:
    """Its `score` and `score_direction`, and under "hooks" its methods that need a JAX `Env`."""
    found: dict[str, Any] = {
        name: value
        for layer in layers(env)
        for name in ("score", "score_direction")
        if isinstance(value := getattr(type(layer), name, None), str)
    }
    hooks = ("between_iterations", "after_episodes", "after_rollout")
    return found | {"hooks": [name for name in hooks if method_of(env, name)]}


def own_limit(env: Any, sub_envs: SubEnvs, otherwise: int) -> int:
    """The time limit of a single or vector environment.

    A `TimeLimit` that no spec records counts only if it is above `otherwise`. Below that it ends
    episodes by itself.
    """
    stated = getattr(env.spec, "max_episode_steps", None)
    limits = sub_envs.each(_shortest_limit) or [vars(env.unwrapped).get("max_episode_steps")]
    applied = max((x for x in limits if isinstance(x, int)), default=0)
    return (applied or stated) if stated else max(min(applied, 2**31 - 1), otherwise)


def _shortest_limit(env: Any) -> int | None:
    return min((layer._max_episode_steps for layer in time_limits(env)), default=None)


def check_whole_games(env: Any) -> None:
    """Refuse a vector of Atari games that may clip or split scores where no wrapper can see."""
    base = layers(env)[0]
    if type(base).__name__ == "AtariVectorEnv":
        options = {"reward_clipping": True} | getattr(base.spec, "kwargs", {})
        better = "Gymnasium('ALE/Pong-v5')"
    elif type(base).__name__.endswith("EnvPool"):
        options, better = base.config, "EnvPool('Pong-v5')"
    else:
        return
    for name in ("reward_clipping", "reward_clip", "episodic_life", "life_loss_info"):
        if options.get(name):
            raise InputError(
                f"With {name}, {type(base).__name__} does not tell the scores of whole games. Pass "
                f"the game's id and options, as in {better}, which learns by the same rules."
            )
