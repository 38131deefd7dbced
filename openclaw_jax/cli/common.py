"""What commands share: starting JAX, choosing a folder, and printing results."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from openclaw_jax.core.config import configure, core_count
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.formatting import printable, to_json
from openclaw_jax.io import folders
from openclaw_jax.io.files import numbered, safe_name


def seeds_option(words: Sequence[int]) -> int | list[int]:
    """What follows --seeds: one number is a count, and several are the seeds."""
    return words[0] if len(words) == 1 else list(words)


def start_jax(runs: int = 1, shards: int = 1) -> None:
    """Turn the compilation cache on, and give a sweep a CPU device for each core or shard."""
    configure(compilation_cache=True)
    chosen = "JAX_NUM_CPU_DEVICES" in os.environ or "device_count" in os.environ.get(
        "XLA_FLAGS", ""
    )
    if runs * shards > 1 and not chosen:
        with contextlib.suppress(InputError):  # called from a program that has started JAX
            configure(cpu_devices=max(min(runs, core_count() // shards), 1) * shards)


def on_device(device: str) -> contextlib.AbstractContextManager[Any]:
    """Start JAX, and return a context in which it computes on this device."""
    start_jax()
    import jax

    from openclaw_jax.execution.compiler import find_devices

    return jax.default_device(find_devices(device)[0])


@contextlib.contextmanager
def output_folder(chosen: Path | None, name: str) -> Iterator[Path]:
    """Lock the folder `chosen`, or a new one in runs/, which is created at once to claim it."""
    if chosen is not None:
        with folders.hold(chosen):
            yield chosen
        return
    for folder in numbered(Path("runs", safe_name(name))):
        with contextlib.suppress(FileExistsError):
            os.makedirs(folder)
            break
    try:
        with folders.hold(folder):
            yield folder
    finally:
        with contextlib.suppress(OSError):
            os.removedirs(folder)  # only if nothing was written


def open_run(folder: Path, env_name: str | None = None) -> Any:
    """The run in a folder. `env_name` names the user's own environment, bare or wrapped."""
    from openclaw_jax.core.registry import make_env
    from openclaw_jax.experiments.resuming import load_like
    from openclaw_jax.training.run import load

    env = make_env(env_name) if env_name else None
    try:
        return load_like(folder, env)
    except InputError:
        if env is None or env is env.unwrapped:
            raise
    return load(folder, env=env)  # its wrappers hold code, so the stored ones could not be made


def scored_run(folder: Path) -> Any:
    """The checkpoint of a run that was scored: the best one if it had a monitor. It says which."""
    from openclaw_jax.training.standing import chosen, whole_run

    folder, checkpoint = whole_run(folder, "best")
    run, standing = chosen(open_run(folder), checkpoint)
    if standing.note:
        print(printable(f"{folder}: {standing.note}"), file=sys.stderr)
    return run


def print_data_notes(env: Any, *, as_json: bool) -> None:
    """Print an environment's notes on the data files that it has read."""
    for note in env.unwrapped.data_notes:
        print(printable(note), file=sys.stderr if as_json else sys.stdout)


def report(result: dict[str, Any], text: str, *, as_json: bool) -> None:
    """Print `text`; or `result` as one JSON object, with `text` on standard error."""
    print(printable(text), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(to_json(result))
