"""Recurrent policies: what they remember, when they forget, and that every path carries it."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from probes import SEEDS, Counter, Probe, slow

import openclaw_jax as oc
from openclaw_jax.execution import loop

pytestmark = pytest.mark.second_core
KEY = jax.random.key(0)


@dataclasses.dataclass
class Cue(oc.Env):
    """A lamp shows the right answer in the first of three steps. The third action is forbidden."""

    observation_space = {"lamp": oc.Box(0, 255, (3, 3, 1), np.uint8), "time": oc.Discrete(4)}
    action_space = oc.Discrete(3)
    max_steps = 5

    def observe(self, time, answer):
        lit = (time == 0) & (jnp.arange(9) % 2 == answer)
        return {"lamp": (255 * lit).astype(jnp.uint8).reshape(3, 3, 1), "time": time}

    def reset(self, key):
        state = jnp.int32(0), jax.random.randint(key, (), 0, 2)
        return state, self.observe(*state)

    def step(self, key, state, action):
        time, answer = state
        reward = 1.0 * ((time == 2) & (action == answer)) + 9.0 * (action == 2)
        return (time + 1, answer), self.observe(time + 1, answer), reward, time == 2

    def action_mask(self, state):
        return jnp.array([True, True, False])


class Torso(nn.Module):
    @nn.compact
    def __call__(self, obs):
        joined = jnp.concatenate([obs["lamp"].reshape(-1, 9), obs["time"]], 1)
        return nn.tanh(nn.Dense(16)(joined))


SMALL = {"num_envs": 16, "rollout_steps": 8, "hidden": (16,), "memory_size": 16}
AGENTS = {
    # The entropy bonus keeps this one from losing the task once it has learned it.
    "ppo-gru-conv": oc.PPO(
        **SMALL, recurrent="gru", channels=(4,), learning_rate=5e-3, entropy_bonus=0.05
    ),
    "ppo-lstm-shared": oc.PPO(**SMALL, recurrent="lstm", shared_torso=True, learning_rate=5e-3),
    "ppo-mingru": oc.PPO(**SMALL, recurrent="mingru", learning_rate=5e-3, entropy_bonus=0.05),
    "ppo-transformer": oc.PPO(
        **SMALL | {"memory_size": 64},
        recurrent=oc.learning.GatedTransformer(16, window=4),
        learning_rate=5e-3,
    ),
    "ppo-flax-cell": oc.PPO(
        **SMALL | {"memory_size": 64}, recurrent=nn.OptimizedLSTMCell(16), learning_rate=5e-3
    ),
    "pqn-lstm": oc.PQN(**SMALL, recurrent="lstm", learning_rate=5e-3),
    "a2c-own": oc.A2C(**SMALL, recurrent="gru", network=Torso(), learning_rate=1e-2),
    "trpo-gru": oc.TRPO(**SMALL, recurrent="gru", epochs=2),
}


@pytest.fixture(scope="module", params=[x if x == "ppo-lstm-shared" else slow(x) for x in AGENTS])
def runs(request):
    return oc.sweep(AGENTS[request.param], Cue(), 20_000, seeds=SEEDS)


@pytest.fixture
def run(runs):
    return max(runs, key=lambda run: run.evaluate(64).mean())


def answers(step, initial):
    """What a policy does in the last step after each cue, both in one batch."""
    memory, mask = initial, np.array([[True, True, False]] * 2)
    for time in range(3):
        obs = jax.vmap(Cue().observe)(jnp.full(2, time), jnp.arange(2))
        action, memory = step(memory, jax.tree.map(np.asarray, obs), mask)
    return np.asarray(action).tolist()


def test_it_remembers_a_cue(runs):
    # A policy that cannot remember scores 0.5. So does about one seed in thirty that could.
    perfect = [run for run in runs if run.evaluate(64).mean() == 1]
    assert len(perfect) >= len(runs) - 1
    for run in perfect:
        assert answers(run.policy.step, run.policy.initial_memory()) == [0, 1]


@pytest.mark.slow
def test_without_memory_it_can_only_guess():
    for run in oc.sweep(oc.PPO(**SMALL, learning_rate=5e-3), Cue(), 20_000, seeds=SEEDS):
        assert run.evaluate(400).mean() == pytest.approx(0.5, abs=0.1)
        assert run.policy.initial_memory() == ()
        assert len(set(answers(run.policy.step, ()))) == 1


def test_act_says_what_to_call(run):
    for policy in (run.policy, oc.load_policy(run)):
        with pytest.raises(oc.InputError, match=r"initial_memory\(\).*step\(memory, obs\)"):
            policy.act(Cue().reset(KEY)[1], [True, True, False])


def test_every_exported_form_remembers(run, tmp_path):
    predictor = oc.load_policy(run)
    for ending in ("safetensors", "jaxexport", "onnx"):
        predictor.save(tmp_path / f"policy.{ending}")
    stored = oc.load_policy(tmp_path / "policy.safetensors", agent=run.agent)
    assert answers(stored.step, stored.initial_memory()) == [0, 1]
    zeros = np.tile(run.policy.initial_memory(), (2, 1))
    exported = jax.export.deserialize(bytearray((tmp_path / "policy.jaxexport").read_bytes()))
    assert answers(exported.call, zeros) == [0, 1]
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")

    def step(memory, obs, mask):
        inputs = {"memory": memory, "obs.lamp": obs["lamp"], "obs.time": obs["time"]}
        return session.run(["action", "next_memory"], inputs | {"action_mask": mask})

    assert answers(step, zeros) == [0, 1]


@pytest.mark.slow
def test_it_learns_and_is_evaluated_through_gymnasium():
    env = oc.Gymnasium(lambda: oc.to_gymnasium(Cue()))
    # Runs in Python are not batched, so each further seed costs as much as the first.
    for run in oc.sweep(AGENTS["ppo-lstm-shared"], env, 10_000, seeds=2):
        assert run.evaluate(48).mean() == 1


class Checked(oc.PPO):
    """Reports how far the log probabilities in its loss are from those of acting."""

    def actor_loss(self, prediction, batch):
        loss, metrics = super().actor_loss(prediction, batch)
        error = jnp.abs(prediction.distribution.log_prob(batch.action) - batch.log_prob)
        return loss, metrics | {"largest_error": error.max()}


@pytest.mark.parametrize("cell", ["gru", slow("lstm")])
@pytest.mark.parametrize("ends_at", [slow(3.0), 99.0], ids=["terminated", "truncated"])
def test_the_first_pass_recomputes_the_log_probabilities_across_resets(cell, ends_at):
    settings = {"num_envs": 4, "rollout_steps": 7, "epochs": 1, "minibatches": 1, "hidden": (8,)}
    agent = Checked(**settings, recurrent=cell, learning_rate=0.05, normalize_obs=True)
    env = Probe(masked=True, stakes=1.0, forbids=1.0, clock=1.0, ends_at=ends_at)
    runs = [oc.train(agent, env, 28 * 20, seed=seed) for seed in SEEDS]  # each on two cores
    assert max(run.metrics["largest_error"].max() for run in runs) < 1e-4
    assert np.median([run.metrics["entropy"][0] - run.metrics["entropy"][-1] for run in runs]) > 0.1


def test_a_time_limit_is_valued_with_the_memory_of_its_own_episode():
    agent = oc.PPO(
        num_envs=1, rollout_steps=5, minibatches=1, recurrent="gru", gamma=1.0, gae_lambda=0.0
    )
    env, state = Counter(), jax.jit(lambda: oc.init(agent, Counter(), KEY, steps=5))()

    @jax.jit
    def targets():
        keys = loop._Keys.create(loop.iteration_key(state), 5, 1)
        return agent.prepare(state.agent, loop._collect(agent, env, state, keys, False)[1])[
            1
        ].target

    memory, values = jnp.zeros((1, 64)), []
    for count in range(4):  # one whole episode, with its final observation
        outputs = state.agent.policy.run_critic(
            jnp.full((1, 1), float(count)), oc.learning.Sequences.of_one_step(memory)
        )
        memory, values = outputs.memory, [*values, outputs.main[0, 0]]
    np.testing.assert_allclose(targets(), np.array(values)[[1, 2, 3, 1, 2]], atol=1e-5)
    assert abs(values[3] - state.agent.policy.value([3.0])) > 1e-3


def test_minibatches_must_hold_whole_sequences():
    with pytest.raises(oc.InputError, match=r"num_envs=6 sequences.* Try minibatches=3"):
        oc.PPO(recurrent="gru", num_envs=6, minibatches=4)
