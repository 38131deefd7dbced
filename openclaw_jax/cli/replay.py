"""`openclaw-jax replay`."""

import dataclasses
from collections.abc import Sequence

import openclaw_jax as oc
from openclaw_jax.cli.arguments import Checkpoint, File, Json, OwnEnv, RunFolder
from openclaw_jax.cli.common import open_run, report, start_jax
from openclaw_jax.cli.parser import parse


@dataclasses.dataclass
class Arguments:
    """Animate one greedy episode of a run whose environment can draw itself."""

    run: RunFolder
    """A folder that `train` wrote."""
    out: File = None
    """The .gif or .mp4 file to write. By default, replay.gif in the run's folder."""
    seed: int = 0
    """The seed of the episode."""
    env: OwnEnv = None
    checkpoint: Checkpoint = "best"
    json: Json = False


def run(argv: Sequence[str]) -> None:
    arguments = parse(Arguments, argv, "replay")
    start_jax()
    from openclaw_jax.reporting.animation import Animation
    from openclaw_jax.training.standing import chosen, whole_run

    home = arguments.run.parent if arguments.run.is_file() else arguments.run
    Animation.check_path(out := arguments.out or home / "replay.gif")
    folder, checkpoint = whole_run(arguments.run, arguments.checkpoint)
    whole = open_run(folder, arguments.env)
    shown = oc.replay(whole, out, seed=arguments.seed, checkpoint=checkpoint)
    standing = chosen(whole, checkpoint)[1]
    result = {"animation": out, "frames": len(shown.frames), **standing._asdict()}
    report(result, f"{standing.note}\nSee {out}".lstrip(), as_json=arguments.json)
