"""JaxMARL's states as pictures. Each family of tasks has a viewer of its own."""

import functools
from typing import Any

import numpy as np

from openclaw_jax.core.extras import require
from openclaw_jax.envs.adapters import pictures


def picture_of(env: Any, state: Any) -> Any:
    """An image, or None for a task that has no viewer."""
    families = {part for kind in type(env).__mro__ for part in kind.__module__.split(".")[2:3]}
    with pictures.unshown_figures() as pyplot:
        if "mpe" in families:
            viewer = require("jaxmarl.environments.mpe.mpe_visualizer", "jaxmarl").MPEVisualizer
            return pictures.of_figure(viewer(env, [state]).fig)
        if "smax" in families:
            env, state = getattr(env, "_env", env), getattr(state, "state", state)
            figure, axes = pyplot.subplots(figsize=(5, 5))
            env.init_render(axes, (None, state, dict.fromkeys(env.agents, 0)), 0, int(state.step))
            return pictures.of_figure(figure)
        if "overcooked_v2" in families:
            return np.asarray(_second_kitchen()._render_state(state), np.uint8)
        if "overcooked" in families:
            viewer = require("jaxmarl.viz.overcooked_visualizer", "jaxmarl").OvercookedVisualizer
            edge = env.agent_view_size - 2
            agents = {"agent_dir_idx": state.agent_dir_idx, "agent_inv": state.agent_inv}
            return viewer._render_grid(np.asarray(state.maze_map[edge:-edge, edge:-edge]), **agents)
    return None


@functools.cache
def _second_kitchen() -> Any:
    """One viewer for all frames, since each compiles its own program."""
    return require("jaxmarl.viz.overcooked_v2_visualizer", "jaxmarl").OvercookedV2Visualizer()
