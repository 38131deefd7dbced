"""Seeded random stacks of wrappers, and what the bare environment gets when they are stepped."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import openclaw_jax as oc
from openclaw_jax import wrappers
from openclaw_jax.core.conversion import Conversion
from openclaw_jax.core.pytree import zeros_like
from openclaw_jax.execution.state_types import state_types
from openclaw_jax.training.snapshot import new_run

KEY, STEPS = jax.random.key(0), 9
BOUNDED = oc.Box([-2.0, 1.0], [4.0, 2.0])


@dataclasses.dataclass
class Recorder(oc.Env):
    """Nothing in it is random, each action matters, and its state lists the actions taken."""

    action_space: object = BOUNDED
    in_parts: bool = False
    drift: float = 0.3

    max_steps = STEPS

    @property
    def observation_space(self):
        place = oc.Box(-1.0, 1.0, (2,))
        parts = {"place": place, "phase": oc.Discrete(3), "lamp": oc.Box(0, 255, (1,), np.uint8)}
        return parts if self.in_parts else place

    def observe(self, state):
        time = jnp.broadcast_to(state["time"], self.agent_shape)
        parts = {"place": state["place"], "phase": time % 3, "lamp": jnp.uint8(time[..., None] * 9)}
        return parts if self.in_parts else state["place"]

    def reset(self, key):
        place = jnp.cos(jnp.arange(1, 1 + 2 * np.prod(self.agent_shape, dtype=int)))
        actions = jnp.zeros((STEPS, *self.agent_shape, *self.action_space.shape))
        state = {"place": place.reshape(*self.agent_shape, 2), "time": 0, "actions": actions}
        return state, self.observe(state)

    def step(self, key, state, action):
        push = jnp.float32(action).reshape(*self.agent_shape, -1)
        place = jnp.sin(0.7 * state["place"][..., ::-1] + 0.3 * push + self.drift * state["time"])
        actions = state["actions"].at[state["time"]].set(action)
        state = {"place": place, "time": state["time"] + 1, "actions": actions}
        reward = 2 * place.sum(-1) + 0.1 * push.sum(-1)
        return state, self.observe(state), reward, jnp.zeros(self.agent_shape, bool)


class TeamRecorder(Recorder, oc.MultiAgentEnv):
    num_agents = 3


class Smooth(Conversion):
    share: float

    def initial_memory(self):
        return np.zeros(self.spec.action_space.shape, np.float32)

    def act(self, memory, action):
        action = self.share * memory + (1 - self.share) * action
        return action, action


class SmoothActions(wrappers.StatefulWrapper):
    """A user's wrapper that says what it does."""

    def __init__(self, env, share=0.5):
        super().__init__(env)
        self.share = share

    def reset(self, key):
        inner, obs = self.env.reset(key)
        return wrappers.State(inner, jnp.zeros(self.agent_shape + self.action_space.shape)), obs

    def step(self, key, state, action):
        action = self.share * state.own + (1 - self.share) * action
        inner, *outcome = self.env.step(key, state.inner, action)
        return wrappers.State(inner, action), *outcome

    def policy_conversions(self):
        return [Smooth(self.share)]


def mirrored(obs):
    return jax.tree.map(lambda x: -jnp.tanh(x) if x.dtype == jnp.float32 else x, obs)


def choices_for(env):
    """Each wrapper that can go around `env`."""
    space, keys = env.action_space, env.observation_space
    keys = keys if isinstance(keys, dict) else {}
    yield lambda n: wrappers.FrameStack(env, n)
    yield lambda n: wrappers.ActionRepeat(env, n)
    yield lambda n: wrappers.FlattenObservation(env)
    yield lambda n: wrappers.TransformObservation(env, mirrored)
    yield lambda n: wrappers.ScaleReward(env, 0.3 * n)
    yield lambda n: wrappers.ClipReward(env, 0.5 * n)
    yield lambda n: wrappers.TransformReward(env, jnp.cos)
    yield lambda n: wrappers.TimeLimit(env, env.max_steps)
    if "previous_action" not in keys:
        yield from [lambda n: wrappers.PreviousActionAndReward(env)] * 3
    if env.agent_shape and "agent" not in keys:
        yield from [lambda n: wrappers.AgentId(env)] * 3
    if isinstance(space, oc.Box):
        table = jnp.linspace(space.low, space.high, 4)
        yield lambda n: wrappers.RescaleAction(env)
        yield lambda n: SmoothActions(env, 0.2 * n)
        yield lambda n: wrappers.TransformAction(env, lambda i: table[i], oc.Discrete(4))
    else:
        yield lambda n: wrappers.TransformAction(env, lambda i: (i + n) % space.n)


def random_stack(seed):
    """An agent, and an environment in two to six wrappers."""
    generator = np.random.default_rng(seed)
    several, discrete, in_parts, recurrent = (bool(x) for x in generator.random(4) < 0.35)
    env = (TeamRecorder if several else Recorder)(oc.Discrete(4) if discrete else BOUNDED, in_parts)
    for _ in range(generator.integers(2, 7)):
        choices = list(choices_for(env))
        env = choices[generator.integers(len(choices))](int(generator.choice([1, 2, 2, 3, 3])))
    return small(oc.MAPPO if several else oc.PPO, recurrent="gru" if recurrent else None), env


def small(kind=oc.PPO, **settings):
    settings = {name: value for name, value in settings.items() if value is not None}
    return kind(num_envs=2, rollout_steps=4, minibatches=1, hidden=(8,), **settings)


def untrained_run(agent, env, seed=0):
    """With random weights, so that every input matters. It costs no compilation."""
    generator, state = np.random.default_rng(seed), zeros_like(state_types(agent, env))

    def random(path, x):
        values = generator.normal(0, 0.5, x.shape).astype(x.dtype)
        return np.abs(values) + 0.1 if str(path[-1]) in (".variance", ".count") else values

    policy = jax.tree.map_with_path(random, state.agent.policy)
    clock = state.clock.replace(iteration=np.int32(1), horizon=np.int32(1))
    state = state.replace(agent=state.agent.replace(policy=policy), clock=clock)
    return new_run(oc.Run, agent, env, 0, state, jax.devices()[0])


def trained_actions(policy, env):
    """What the bare environment gets when `policy` plays an episode in the wrapped one."""

    def step(carry, _):
        state, obs, memory = carry
        action, memory = policy.step(memory, obs)
        return (*env.step(KEY, state, action)[:2], memory), None

    def play():
        memory = jax.tree.map(
            lambda x: jnp.broadcast_to(x, env.agent_shape + x.shape), policy.initial_memory()
        )
        return jax.lax.scan(step, (*env.reset(KEY), memory), length=env.max_steps)[0][0]

    state = jax.jit(play)()
    while isinstance(state, wrappers.State):
        state = state.inner
    return np.asarray(state["actions"])


@jax.jit
def bare_episode(bare, actions):
    """The observation before each of these actions, the reward that led to it, and the return."""

    def step(carry, action):
        state, obs, reward = carry
        return bare.step(KEY, state, action)[:3], (obs, reward)

    start = *bare.reset(KEY), jnp.zeros(bare.agent_shape)
    (_, _, last), (obs, rewards) = jax.lax.scan(step, start, actions)
    return obs, rewards, (rewards.sum(0) + last).mean()


def assert_acts_as_trained(step, memory, bare, actions):
    """`step(memory, obs, reward=)` takes these actions in the bare environment."""
    observations, rewards, _ = jax.device_get(bare_episode(bare, actions))
    for time, wanted in enumerate(actions):
        obs = jax.tree.map(lambda x, time=time: x[time], observations)
        action, memory = step(memory, obs, reward=rewards[time])
        np.testing.assert_allclose(action, wanted, atol=2e-4, err_msg=f"step {time}")
