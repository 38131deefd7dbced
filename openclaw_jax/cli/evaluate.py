"""`openclaw-jax evaluate`."""

import dataclasses
from collections.abc import Sequence

from openclaw_jax.cli.arguments import Checkpoint, Device, Json, OwnEnv, RunFolder
from openclaw_jax.cli.common import open_run, report, start_jax
from openclaw_jax.cli.parser import parse


@dataclasses.dataclass
class Arguments:
    """Play whole episodes with a trained run, or with each seed of a sweep."""

    folder: RunFolder
    """A folder that `train` wrote."""
    env: OwnEnv = None
    checkpoint: Checkpoint = "best"
    episodes: int = 100
    """How many episodes each run plays."""
    seed: int = 0
    """The seed of the episodes."""
    sample: bool = False
    """Draw actions from the policy instead of taking the likeliest."""
    device: Device = "auto"
    json: Json = False


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "evaluate")
    start_jax()
    from openclaw_jax.io.folders import warn_if_unfinished
    from openclaw_jax.reporting.run_scores import score_runs
    from openclaw_jax.storage.run_folder import run_folders
    from openclaw_jax.training.standing import whole_run

    folder, checkpoint = whole_run(arguments.folder, arguments.checkpoint)
    warn_if_unfinished(folder)
    runs = [open_run(place, arguments.env) for place in run_folders(folder)]
    result, text = score_runs(
        runs,
        arguments.episodes,
        seed=arguments.seed,
        greedy=not arguments.sample,
        device=arguments.device,
        checkpoint=checkpoint,
        folder=folder,
    )
    report({"folder": arguments.folder, **result}, text, as_json=arguments.json)
