import contextlib
import json
import sys

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from probes import SEEDS, slow

import openclaw_jax as oc
from openclaw_jax.cli.main import main
from openclaw_jax.core.registry import ENVS
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy
from openclaw_jax.experiments.variants import remade


class Count(gym.Env):
    """Counts from 5. Action −1 terminates, 0 is illegal at odd counts, and 8 is the time limit."""

    observation_space = gym.spaces.Dict(
        count=gym.spaces.Discrete(4, start=5), last=gym.spaces.Box(-1, 1, (1,))
    )
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.last = 5, np.zeros(1, np.float32)
        return self._seen()

    def step(self, action):
        assert self.action_space.contains(action)
        assert self._seen()[1]["action_mask"][action + 1]
        self.count += 1
        self.last[0] = action  # in place, as some simulators do
        obs, info = self._seen()
        return obs, float(action), action == -1, self.count == 8, info

    def _seen(self):
        return {"count": self.count, "last": self.last}, {
            "action_mask": np.int8([1, self.count % 2 == 0, 1])
        }


class Recorder(oc.PPO):
    """Reports how far its rollouts are from what `Count` does."""

    def update(self, state, key, r, clock):
        true = (r.next_obs["count"] == r.obs["count"] + 1) & (
            r.next_obs["last"][..., 0] == r.action
        )
        true &= (r.reward == r.action) & (r.terminated == (r.action == -1))
        true &= r.truncated == ((r.next_obs["count"] == 8) & ~r.terminated)
        true &= r.next_action_mask[..., 1] == (r.next_obs["count"] % 2 == 0)
        follows = r.obs["count"][1:] == jnp.where(r.done, 5, r.next_obs["count"])[:-1]
        return state, {"false": (~true).sum() + (~follows).sum(), "truncated": r.truncated.sum()}


@pytest.mark.parametrize("mode", [None, *gym.vector.AutoresetMode])
def test_every_reset_mode_gives_true_transitions(mode):
    source = Count if mode is None else gym.vector.SyncVectorEnv([Count] * 3, autoreset_mode=mode)
    agent = Recorder(num_envs=3, rollout_steps=32, hidden=())
    metrics = oc.train(agent, oc.Gymnasium(source), 192).metrics
    assert metrics["false"].tolist() == [0, 0]
    assert metrics["truncated"].min() > 0


@pytest.mark.parametrize(
    "agent",
    [
        oc.PPO(num_envs=4, rollout_steps=16, hidden=(8,), learning_rate=0.02),
        slow(
            oc.DQN(
                num_envs=4,
                hidden=(8,),
                learning_rate=0.02,
                warmup_steps=50,
                target_period=10,
                replay_capacity=512,
            )
        ),
    ],
    ids=["ppo", "dqn"],
)
def test_agents_learn_with_shifted_spaces_and_masks(agent, tmp_path):
    runs = oc.sweep(agent, oc.Gymnasium(Count()), 1280, seeds=SEEDS)
    for run in runs:
        assert run.evaluate(5).tolist() == [3.0] * 5
    runs[0].save(tmp_path)
    policy, obs = oc.load_policy(tmp_path), {"count": 5, "last": [0.0]}
    assert (policy.act(obs), policy.act(obs, [True, False, False])) == (1, -1)


def test_the_command_trains_resumes_and_evaluates_by_name(tmp_path, capsys):
    words = [
        "gymnasium:Pendulum-v1",
        "--env.g",
        "5.5",
        "--env.max-steps=9",
        "--preset=none",
        "--hidden=4",
        "--warmup-steps=4",
    ]
    assert (
        main(["train", "td3", *words, "--steps=20", "--replay-capacity=64", "--out", str(tmp_path)])
        == 0
    )
    assert main(["train", "--resume", str(tmp_path), "--steps=40", "--json"]) == 0
    result = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert (result["env"], result["steps"], result["runs"][0]["means"]["length"]) == (
        "gymnasium:Pendulum-v1",
        40,
        9,
    )
    assert oc.load(tmp_path).env.g == 5.5


def test_a_users_class_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_pay.py").write_text(
        "import jax.numpy as jnp, openclaw_jax as oc\n"
        "class Pay(oc.Env):\n"
        "    observation_space, action_space, max_steps = oc.Box(0, 1, (1,)), oc.Discrete(2), 3\n"
        "    def __init__(self, wage=1.0): self.wage = wage\n"
        "    def reset(self, key): return 0, jnp.zeros(1)\n"
        "    def step(self, key, state, action): return 0, jnp.zeros(1), self.wage, False\n"
    )
    assert (
        main(
            ["train", "a2c", "my_pay:Pay", "--env.wage=2.5", "--hidden=2", "--steps=9", "--out=run"]
        )
        == 0
    )
    assert main(["train", "a2c", "my_pay:Pay", "--resume=run", "--steps=200"]) == 0
    assert main(["evaluate", "run", "--env", "my_pay:Pay", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"] == 7.5
    assert main(["evaluate", "run"]) == main(["train", "a2c", "my_pay:Pey"]) == 2
    assert "--env module:Pay" in capsys.readouterr().err


@pytest.mark.parametrize("seed", SEEDS)
def test_a_simulator_that_owns_the_loop(seed, tmp_path):
    agent = oc.PPO(num_envs=1, rollout_steps=32, hidden=(8,), learning_rate=0.02, gamma=0.0)
    trainer = oc.Trainer(agent, oc.Box(-1, 1, (1,)), oc.Discrete(2), 640, seed=seed)
    generator = np.random.default_rng(seed)

    def drive(trainer):
        for obs in generator.choice([-1.0, 1.0], (320, 1)):
            row = trainer.record(float(trainer.act(obs) == (obs[0] > 0)), obs, True)
        return row

    assert drive(trainer)["steps"] == 320
    trainer.run.save(tmp_path)
    trainer = oc.Trainer.resume(oc.load(tmp_path))
    assert drive(trainer)["return"] > 0.9
    assert trainer.run.policy.act([[-1.0], [1.0]]).tolist() == [0, 1]
    for mistake, message in (
        (lambda: trainer.record(0.0, [0.0], False), "Call act first"),
        (lambda: trainer.act([np.nan]), "NaN"),
        (lambda: trainer.act([0.0, 0.0]), r"expected \(1,\)"),
        (lambda: trainer.act([[0.0], [0.0]]), "num_envs=2"),
        (
            lambda: (trainer.act([0.0]), trainer.record(np.inf, [0.0], False)),
            "reward must be finite",
        ),
        (lambda: trainer.run.evaluate(), "your own simulator"),
    ):
        with pytest.raises(oc.InputError, match=message):
            mistake()


@pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
@pytest.mark.parametrize("name", ENVS)
def test_our_environments_pass_gymnasiums_checker(name):
    env = oc.to_gymnasium(name)
    check_env(env, skip_render_check=True)
    obs, info = env.reset(seed=0)
    assert env.observation_space.contains(obs)
    assert ("action_mask" in info) == name.startswith("Territory")


def test_our_cartpole_steps_like_gymnasiums_and_is_truncated():
    ours, theirs = (
        oc.to_gymnasium(oc.make_env("CartPole-v1", max_steps=4)),
        gym.make("CartPole-v1").unwrapped,
    )
    theirs.reset()
    theirs.state = ours.reset(seed=1)[0].astype(float)
    for action in (0, 1, 1, 0):
        mine = ours.step(action)
        np.testing.assert_allclose(mine[0], theirs.step(action)[0], atol=1e-6)
    assert mine[1:] == (1.0, False, True, {"return": 4.0, "length": 4.0})


def test_options_time_limits_and_mask_methods_are_passed_on():
    class Choosy(Count):
        def _seen(self):
            return super()._seen()[0], {}

        def action_masks(self):
            return [True, False, True]

    with contextlib.closing(oc.Gymnasium(gym.vector.SyncVectorEnv([Choosy])).open(1, 0)) as opened:
        assert opened.look()[1].tolist() == [[True, False, True]]
    long = remade(oc.make_env("gymnasium:Pendulum-v1", max_steps=210), {"g": 0.0})
    assert oc.evaluate(RandomPolicy(spec_of(long)), long, 1)["length"].tolist() == [210]
    assert oc.make_env("gymnasium:FrozenLake-v1", desc=["SF", "FG"]).observation_space.n == 4


def test_a_trainer_that_reaches_nan_goes_back_to_a_good_state():
    trainer = oc.Trainer(
        oc.A2C(num_envs=1, rollout_steps=1, hidden=()), oc.Box(-1, 1, (1,)), oc.Discrete(2), 9
    )
    trainer.act([0.5])
    with pytest.raises(oc.DivergedError):
        trainer.record(3e38, [0.5], True)
    assert np.isfinite(trainer.run.policy.value([0.5]))


def test_clear_errors(monkeypatch):
    odd = Count()
    odd.observation_space = gym.spaces.Text(5)
    with pytest.raises(oc.InputError, match=r"observation space Text.* is not supported"):
        oc.Gymnasium(odd)
    with pytest.raises(oc.InputError, match="Did you mean: `CartPole`"):
        oc.make_env("gymnasium:CartPol-v1")
    with pytest.raises(oc.InputError, match="cannot be part of a compiled function"):
        oc.advance(
            agent := oc.A2C(),
            env := oc.Gymnasium(Count),
            oc.init(agent, env, jax.random.key(0), steps=1),
            1,
        )
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(oc.InputError, match=r"pip install '.\[gymnasium\]'"):
        oc.make_env("gymnasium:Acrobot-v1")
