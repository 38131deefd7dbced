"""What the baselines' tasks give without learning: random actions, and the best simple rule."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import tyro
from published import ACROBOT, ARM, CAR, CARTPOLE, FAMILIES, LANDER, PENDULUM
from speed import header, row

import openclaw_jax as oc
from openclaw_jax.core.formatting import format_number
from openclaw_jax.core.record import static_field
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy
from openclaw_jax.training.evaluation import mean_score


class Rule(oc.Policy):
    """A function from one observation to an action."""

    choose: Callable[[jax.Array], Any] = static_field()

    def act_batch(self, obs: jax.Array, action_mask: Any) -> jax.Array:
        return jax.vmap(self.choose)(obs)


class Constant(oc.Policy):
    """Always the same action."""

    action: jax.Array

    def act_batch(self, obs: jax.Array, action_mask: Any) -> jax.Array:
        return jax.vmap(lambda _: self.action)(obs)


def swing_up(obs: jax.Array) -> jax.Array:
    """Add or remove energy until it is that of standing upright; near the top, hold it there."""
    cosine, sine, speed = obs
    missing = 15 * (1 - cosine) - speed**2 / 2
    holding = -10 * jnp.arctan2(sine, cosine) - 2 * speed
    return jnp.where(cosine > 0.9, holding, jnp.sign(speed + 1e-6) * missing).clip(-2, 2)[None]


def follow_the_ball(obs: jax.Array) -> jax.Array:
    """Move the paddle under the column that the ball enters next. Actions: stay, left, right."""
    paddle, ball, trail = (obs[..., plane].sum(0).argmax() for plane in range(3))
    ahead = jnp.clip(2 * ball - trail, 0, 9)
    return jnp.select([ahead < paddle, ahead > paddle], [1, 2], 0)


def reach(obs: dict[str, jax.Array]) -> jax.Array:
    """Turn each joint towards the angle that the arm's geometry gives for the goal."""
    x, y, up = obs["desired_goal"]
    out = jnp.sign(x) * jnp.hypot(x, y)
    elbow = -2 * jnp.arccos(jnp.minimum(jnp.hypot(out, up), 1))
    wanted = jnp.stack([jnp.arctan(y / x), jnp.arctan2(up, out) - elbow / 2, elbow])
    return ((wanted - obs["observation"]) / 0.15).clip(-1, 1)


RULES = {
    ARM: reach,
    CARTPOLE: lambda obs: (obs @ jnp.array([0.05, 0.1, 1, 0.5]) > 0).astype(int),
    ACROBOT: lambda obs: jnp.where(obs[5] - obs[4] > 0, 2, 0),
    PENDULUM: swing_up,
    CAR: lambda obs: jnp.where(obs[1:] > 0, 0.5, -0.5),
    "gymnax:Breakout-MinAtar": follow_the_ball,
}


def gymnasiums_heuristic(episodes: int) -> float:
    """The lander's controller that comes with Gymnasium."""
    from gymnasium.envs.box2d.lunar_lander import LunarLander, heuristic

    lander, total = LunarLander(continuous=True), 0.0
    for seed in range(episodes):
        obs = lander.reset(seed=seed)[0]
        for _ in range(1000):
            obs, reward, landed, *_ = lander.step(heuristic(lander, obs))
            total += reward
            if landed:
                break
    return total / episodes


def main(families: tyro.conf.Positional[tuple[str, ...]] = tuple(FAMILIES)) -> None:
    """The constant action is the best one, or for continuous actions, 0."""
    header("Task", "Random", "Constant action", "Rule")
    for family in map(FAMILIES.get, families):
        for task in dict.fromkeys(task for _, task, *_ in family.rows):
            env = oc.make_env(task, **family.env_settings)
            spec, space = spec_of(env), env.action_space
            is_box = isinstance(space, oc.Box)
            actions = [jnp.zeros(space.shape)] if is_box else jnp.arange(space.n)
            scores = [
                mean_score(RandomPolicy(spec), env, family.episodes, greedy=False),
                max(mean_score(Constant(spec, action), env, family.episodes) for action in actions),
            ]
            if task in RULES:
                scores.append(mean_score(Rule(spec, RULES[task]), env, family.episodes))
            elif task == LANDER:
                scores.append(gymnasiums_heuristic(family.episodes))
            row(task, *map(format_number, scores))


if __name__ == "__main__":
    tyro.cli(main)
