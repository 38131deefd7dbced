"""`openclaw-jax export`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import openclaw_jax as oc
from openclaw_jax.cli.arguments import File, OwnEnv, RunFolder
from openclaw_jax.cli.common import mention_best, report, start_jax
from openclaw_jax.cli.parser import parse


@dataclasses.dataclass
class Arguments:
    """Write a run's policy, with normalisation, masks and action scaling inside."""

    run: RunFolder
    """A folder that `train` wrote."""
    out: File = None
    """The file to write. Its ending chooses the format: .onnx, .jaxexport, or .safetensors for
    load_policy. By default, RUN/policy.onnx."""
    bits: Literal[8, 16, 32] = 32
    """With 8 or 16, quantise the weights, and measure the change in the score."""
    episodes: int = 100
    """How many episodes measure the change in the score; 0 skips the measurement."""
    env: OwnEnv = None
    """The environment for that measurement, if the run's is your own."""
    json: bool = False
    """Print the result as one JSON object."""


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "export")
    start_jax()
    from openclaw_jax.envs.python_env import External
    from openclaw_jax.experiments.resuming import load_like
    from openclaw_jax.serving.export import check_path

    check_path(out := arguments.out or arguments.run / "policy.onnx")
    mention_best(arguments.run)
    predictor, lines = oc.load_policy(arguments.run), []
    result: dict[str, Any] = {"file": out, "bits": arguments.bits}
    if arguments.bits < 32:
        env = oc.make_env(arguments.env) if arguments.env else None
        env = load_like(arguments.run, env).scoring_env if arguments.episodes else None
        env = None if isinstance(env, External) else env  # a simulator that we cannot step
        rounded = predictor.quantize(arguments.bits, env=env, episodes=arguments.episodes)
        predictor, lines = rounded.predictor, [f"As a policy file: {rounded}."]
        result |= {name: value for name, value in vars(rounded).items() if name != "predictor"}
    predictor.save(out)
    result["bytes"] = out.stat().st_size
    report(
        result,
        "\n".join([*lines, f"Wrote {out}, {result['bytes']:,} bytes."]),
        as_json=arguments.json,
    )
