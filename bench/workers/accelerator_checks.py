"""What bench/accelerator.py asks of our own worker, beside timings."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import openclaw_jax as oc
from openclaw_jax.core.preset_tables import GENERAL, presets_of
from openclaw_jax.execution import xla_options

sys.path.append(str(Path(__file__).parents[1]))
from workloads import ACCELERATOR_OPTIONS


def _for_xla(option: str) -> dict[str, Any]:
    return {k: x for k, x in ACCELERATOR_OPTIONS[option].items() if not k.startswith("jax_")}


def use(option: str) -> None:
    """Compile all later programs with one candidate."""
    xla_options.ACCELERATOR.update(_for_xla(option))
    for name in ACCELERATOR_OPTIONS[option].keys() - _for_xla(option).keys():
        jax.config.update(name, ACCELERATOR_OPTIONS[option][name])


def survey() -> dict[str, Any]:
    """The device, and the candidates that this JAX knows. The library would drop the others."""
    known, device = [], jax.devices()[0]
    for option in ACCELERATOR_OPTIONS:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda x: x + 1).lower(1.0).compile(_for_xla(option))
            known.append(option)
    names = {"platform": device.platform, "device": device.device_kind, "jax": jax.__version__}
    return names | {"options": known}


def exactness(agent: oc.Agent, env: oc.Env, steps: int) -> str:
    """In words, how far a repeated run and a resumed one end from the first."""
    first = oc.train(agent, env, steps)
    with tempfile.TemporaryDirectory() as folder:
        oc.train(agent, env, steps, stop_at=steps // 2, out=folder)
        others = {"repeats": oc.train(agent, env, steps), "resumes": oc.load(folder).resume()}

    def gap(run: oc.Run) -> str:
        pairs = zip(jax.tree.leaves(first.policy), jax.tree.leaves(run.policy), strict=True)
        largest = max(np.abs(np.float64(a) - b).max(initial=0) for a, b in pairs)
        return f"to within {largest:.1g}" if largest else "exactly"

    return ", ".join(f"{name} {gap(run)}" for name, run in others.items())


def preset(job: dict[str, Any]) -> Callable[[int], dict[str, float]]:
    """Work for `serve`: a preset's whole budget, and its score. The seed 0 only compiles."""
    env, name = oc.make_env(job["env"]), job["settings"].get("preset")
    if name:
        agent, steps = oc.preset(job["agent"], name)
    else:
        steps, settings, *_ = presets_of(job["agent"])[GENERAL].fit(env)
        agent = getattr(oc, job["agent"].upper())(**settings)

    def work(seed: int) -> dict[str, float]:
        began = time.perf_counter()
        run = oc.train(agent, env, steps, seed=seed, stop_at=job["steps"] if seed else 1)
        seconds = time.perf_counter() - began
        return {"steps": run.steps, "seconds": seconds, "score": float(run.evaluate(128).mean())}

    return work
