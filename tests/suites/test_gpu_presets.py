"""The presets for a GPU fit their tasks. Nothing is compiled."""

import pytest

import openclaw_jax as oc
from openclaw_jax.agents.gpu_presets import PRESETS
from openclaw_jax.agents.unused import check_new_runs
from openclaw_jax.execution.state_types import state_types

# Go1 downloads its robot, so another task stands in for it.
TASKS = {"brax": "brax:inverted_pendulum", "minatar": "gymnax:Breakout-MinAtar"}
TASKS["playground:Go1JoystickFlatTerrain"] = TASKS["playground:CheetahRun"] = (
    "playground:CartpoleBalance"
)


@pytest.mark.parametrize(("name", "preset"), [(k, x) for k in PRESETS for x in PRESETS[k]])
def test_it_fits_its_task(name, preset):
    task = preset.removesuffix("/gpu")
    (agent, steps), env = (
        oc.preset(name, preset),
        oc.preset_env(name, TASKS.get(task, task), preset=preset),
    )
    check_new_runs([agent], oc.Spec(env.observation_space, env.action_space))
    assert state_types(agent, env).clock.iteration.shape == ()
    assert steps >= 7 * agent.steps_per_iteration
