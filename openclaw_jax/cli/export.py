"""`openclaw-jax export`."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import openclaw_jax as oc
from openclaw_jax.cli.arguments import Checkpoint, File, Json, OwnEnv, RunFolder
from openclaw_jax.cli.common import open_run, report, start_jax
from openclaw_jax.cli.parser import parse


@dataclasses.dataclass
class Arguments:
    """Write a run's policy, with its wrappers, normalisation and masks inside."""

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
    checkpoint: Checkpoint = "best"
    no_wrappers: bool = False
    """Export the policy of the wrapped environment, and not of the bare one."""
    json: Json = False


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "export")
    start_jax()
    from openclaw_jax.envs.python_env import External
    from openclaw_jax.serving.export import check_path
    from openclaw_jax.storage.run_folder import CHECKPOINT
    from openclaw_jax.training.standing import chosen, whole_run

    home = arguments.run.parent if arguments.run.is_file() else arguments.run
    check_path(out := arguments.out or home / "policy.onnx")
    if arguments.run.is_file() and arguments.run.name != CHECKPOINT:  # a policy file
        env = oc.make_env(arguments.env) if arguments.env else None
        source, checkpoint = arguments.run, "last"
    else:
        source, checkpoint = whole_run(arguments.run, arguments.checkpoint)
        env = None
        if arguments.env or (arguments.bits < 32 and arguments.episodes):
            env = chosen(open_run(source, arguments.env), checkpoint)[0].scoring_env
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The run diverged")  # the result says so
        warnings.filterwarnings("ignore", "The env differs")  # opening the run has said so
        wraps = not arguments.no_wrappers
        predictor = oc.load_policy(source, env=env, checkpoint=checkpoint, with_wrappers=wraps)
    result: dict[str, Any] = {"file": out, "bits": arguments.bits}
    lines = []
    if (standing := predictor.standing) is not None:
        result |= standing._asdict() | {"diverged": standing.state == "diverged"}
        lines += [standing.note] if standing.note else []
    if arguments.bits < 32:
        if isinstance(env, External) or not arguments.episodes:  # External cannot be stepped
            env = None
        rounded = predictor.quantize(arguments.bits, env=env, episodes=arguments.episodes)
        predictor = rounded.predictor
        lines.append(f"As a policy file: {rounded}.")
        result |= {name: value for name, value in vars(rounded).items() if name != "predictor"}
    predictor.save(out)
    result["bytes"] = out.stat().st_size
    report(
        result,
        "\n".join([*lines, f"Wrote {out}, {result['bytes']:,} bytes."]),
        as_json=arguments.json,
    )
