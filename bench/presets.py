"""Every shipped preset, briefly, through the installed command and under a time limit."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro

import openclaw_jax as oc
from openclaw_jax.core import preset_tables, registry

COMMAND = str(Path(sys.executable).with_name("openclaw-jax"))
# A task for each preset that is not named after one.
TASKS = {
    "textbook": "Pendulum-v1",
    "minatar": "gymnax:Breakout-MinAtar",
    "brax": "brax:hopper",
    "mujoco": "envpool:Hopper-v4",
    **dict.fromkeys(("cpu", "gpu", "paper"), "Pendulum-v1"),
    "general": "CartPole-v1",
    "territory-accelerator": "Territory-OpenDuel-v0",
}


def outcome(agent_name: str, preset: str, limit: int) -> str:
    """Train for two iterations after any warm-up. All else is as the command's defaults have it."""
    agent, _ = oc.preset(agent_name, preset)
    steps = (agent.idle_iterations + 2) * agent.steps_per_iteration
    task = TASKS.get(name := preset.partition("/")[0], name)
    task = "Pendulum-v1" if (agent_name, preset) == ("td3", "general") else task
    words = [
        COMMAND,
        "train",
        agent_name,
        task,
        "--preset",
        preset,
        "--steps",
        str(steps),
        "--json",
    ]
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=limit)
        except subprocess.TimeoutExpired:
            return f"FAILED: not done after {limit} s"
    if done.returncode == 0:
        return f"trained {json.loads(done.stdout)['steps']:,} steps"
    message = done.stderr.strip().splitlines()[-1]
    return f"skipped: {message}" if "pip install" in message else f"FAILED: {message}"


def main(only: tyro.conf.Positional[tuple[str, ...]] = (), limit: int = 900) -> None:
    """Print a line for each preset, and fail if one does not end well.

    The suites' presets for a GPU run only if `only` names them.
    A preset whose suite is not installed is skipped. Run this with `.envs/suites/bin/python` too.

    Args:
        only: Take the presets whose line, such as "ppo brax", holds one of these texts.
        limit: The seconds that one command may take. The preset for accelerators is slow on a CPU.
    """
    failed = False
    for agent in registry.AGENTS:
        for preset in preset_tables.presets_of(agent):
            if preset.endswith("/gpu") and not only:
                continue
            if not only or any(text in f"{agent} {preset}" for text in only):
                began, result = time.perf_counter(), outcome(agent, preset, limit)
                print(
                    f"{agent} {preset}: {result} ({time.perf_counter() - began:.0f} s)", flush=True
                )
                failed |= result.startswith("FAILED")
    sys.exit(failed)


if __name__ == "__main__":
    tyro.cli(main)
