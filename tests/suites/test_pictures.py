"""Each suite's own renderer draws its episodes."""

import subprocess
import sys

import numpy as np
import pytest

import openclaw_jax as oc
from openclaw_jax.envs.base import spec_of
from openclaw_jax.envs.check import RandomPolicy


@pytest.mark.parametrize(
    "name",
    [
        "envpool:Hopper-v4",
        "gymnasium:ALE/Pong-v5",
        "pgx:tic_tac_toe",
        "jumanji:Snake-v1",
        "xminigrid:MiniGrid-Empty-5x5",
        "jaxmarl:MPE_simple_spread_v3",
        "jaxmarl:HeuristicEnemySMAX",
        "jaxmarl:overcooked",
    ],
)
def test_there_is_a_picture_of_each_step(name):
    env = oc.make_env(name, max_steps=2)
    policy = RandomPolicy(spec_of(env))
    frames = oc.replay(policy, env=env).frames
    assert len(frames) == 1 + oc.evaluate(policy, env, 1)["length"][0]
    assert min(np.array(frame)[50:].std() for frame in frames) > 5


@pytest.mark.parametrize("first", ["made", "drawn"])
def test_envpool_and_mujoco_draw_in_one_process(first):
    make = "env = oc.make_env('envpool:Hopper-v4', max_steps=1)"
    draw = "assert pictures.of_physics(ball, []).std() > 5"
    lines = [
        "import mujoco, numpy as np, openclaw_jax as oc",
        "from openclaw_jax.envs.adapters import pictures",
        'xml = \'<mujoco><worldbody><light pos="0 0 3"/><geom size="1"/></worldbody></mujoco>\'',
        "ball = mujoco.MjModel.from_xml_string(xml)",
        *([make, draw] if first == "made" else [draw, make]),
        "assert env.for_rendering().open(1, 0).render().std() > 5",
        draw,
    ]
    done = subprocess.run([sys.executable, "-c", "\n".join(lines)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_envpool_staggers_its_first_episodes():
    agent = oc.A2C(num_envs=4, rollout_steps=2, hidden=(4,), stagger=True)
    metrics = oc.train(agent, oc.make_env("envpool:Pendulum-v1", max_steps=8), 64).metrics
    assert metrics["episodes"].tolist() == [0, 0, 0, 1, 1, 1, 1, 1]
    assert (metrics["length"][3:] == 8).all()
