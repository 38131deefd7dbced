"""A whole update of PPO against the same, written out plainly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.envs.base import spec_of

STEPS, ENVS, RATE, CLIP, NORM = 6, 4, 0.5, 0.02, 0.3


def rollout_of(agent, state, spec, clock):
    """Made-up observations and rewards, with both kinds of ending, and the agent's own actions."""
    generator, memory, steps = np.random.default_rng(0), agent.init_memory(spec), []
    obs = generator.normal(size=(ENVS, 4)).astype(np.float32)
    act = jax.jit(agent.act)
    for step in range(STEPS):
        view = oc.View(obs, None, np.zeros(ENVS, bool))
        noise = agent.draw(jax.random.key(step), spec)
        action, memory, extras = act(state, memory, noise, view, clock)
        reached, fresh = generator.normal(size=(2, ENVS, 4)).astype(np.float32)
        ends = (np.arange(ENVS) == 0) & (step == 2), (np.arange(ENVS) == 1) & (step == 3)
        reward = 3 * generator.random(ENVS, np.float32)
        steps.append(oc.Transition(obs, None, action, reward, reached, None, *ends, extras))
        obs = np.where((ends[0] | ends[1])[:, None], fresh, reached)
    return jax.tree.map(lambda *x: jnp.stack(x), *steps)


def descended(loss, params, epochs):
    """Plain gradient descent, in which one network's whole gradient is cut to a norm."""
    gradient_of = jax.jit(jax.grad(loss))
    for _ in range(epochs):
        gradient = jax.device_get(gradient_of(params))
        norm = np.sqrt(sum(np.sum(x**2) for x in jax.tree.leaves(gradient)))
        step = RATE * min(1, NORM / norm)
        params = jax.tree.map(lambda x, g, step=step: x - step * g, params, gradient)
    return params


@pytest.mark.parametrize("normalization", ["minibatch", "off"])
def test_an_update_is_the_papers(normalization):
    agent = oc.PPO(
        num_envs=ENVS,
        rollout_steps=STEPS,
        hidden=(8,),
        epochs=3,
        minibatches=1,
        optimizer="sgd",
        learning_rate=RATE,
        max_grad_norm=NORM,
        critic_max_grad_norm=NORM,
        clip=CLIP,
        entropy_bonus=0.1,
        advantage_normalization=normalization,
    )
    spec, clock = spec_of(oc.make_env("CartPole-v1")), oc.Clock(jnp.int32(0), jnp.int32(1))
    state = jax.jit(agent.init)(jax.random.key(0), spec)
    policy, rollout = state.policy, rollout_of(agent, state, spec, clock)

    value, next_value = policy.value(rollout.obs), policy.value(rollout.next_obs)
    advantage, later = np.zeros((STEPS, ENVS)), 0
    for t in reversed(range(STEPS)):
        error = rollout.reward[t] + 0.99 * next_value[t] * ~rollout.terminated[t] - value[t]
        advantage[t] = later = error + 0.99 * 0.95 * later * ~rollout.done[t]
    obs, target, advantage = (
        rollout.obs.reshape(-1, 4),
        (advantage + value).ravel(),
        advantage.ravel(),
    )
    if normalization == "minibatch":
        advantage = (advantage - advantage.mean()) / advantage.std()

    def logs(actor):
        return jax.nn.log_softmax(policy.replace(actor=actor).run_actor(obs, None)[1].main)

    def ratio(actor):
        return jnp.exp(logs(actor) - logs(policy.actor))[
            np.arange(len(obs)), rollout.action.ravel()
        ]

    def actor_loss(actor):
        gain = jnp.minimum(
            ratio(actor) * advantage, ratio(actor).clip(1 - CLIP, 1 + CLIP) * advantage
        )
        return -gain.mean() + 0.1 * (jnp.exp(logs(actor)) * logs(actor)).sum(1).mean()

    def critic_loss(critic):
        return 0.5 * ((policy.replace(critic=critic).value(obs) - target) ** 2).mean()

    expected = descended(actor_loss, policy.actor, 3), descended(critic_loss, policy.critic, 3)
    learned = jax.jit(agent.update)(state, jax.random.key(1), rollout, clock)[0].policy
    assert np.abs(ratio(descended(actor_loss, policy.actor, 1)) - 1).max() > CLIP
    for ours, plain in zip(
        *map(jax.tree.leaves, ((learned.actor, learned.critic), expected)), strict=True
    ):
        np.testing.assert_allclose(ours, plain, atol=1e-5)
