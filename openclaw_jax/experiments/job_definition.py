"""What a job is asked to do, and whether its folder holds that very work."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from openclaw_jax.core.construction import as_stored, is_ours
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.paths import file_checksum, looks_like_a_path
from openclaw_jax.core.renamed import SUCCESSORS
from openclaw_jax.envs.base import Env
from openclaw_jax.experiments.recipe import Recipe
from openclaw_jax.experiments.resuming import runs_in
from openclaw_jax.experiments.settings_file import Overrides
from openclaw_jax.io import folders
from openclaw_jax.storage import manifest, run_folder

Definition = dict[str, Any]  # the content of job.json


def recipe_of(definition: Definition, *, has_begun: bool) -> Recipe:
    """What a job trains. One that has begun keeps settings that a new one would be refused."""
    given = Overrides(**definition["given"]).with_files(definition["places"])
    with as_stored() if has_begun else contextlib.nullcontext():
        recipe = Recipe(definition["agent"], definition["env"], given)
        recipe.check()
    return recipe


def completed(definition: Definition, stored: Definition | None, folder: Path) -> Definition:
    """A job's definition with checksums of its data, once all of it has been checked.

    Args:
        stored: The definition of the work that the folder holds, if any has begun.
    """
    recipe = recipe_of(definition, has_begun=stored is not None)
    envs = {run.place: run.env for run in recipe.runs}
    described = {id(env): manifest.describe(env, "env", {}) for env in envs.values()}
    files = {*definition["places"].values(), *(x for env in envs.values() for x in _read_by(env))}
    data = _data([described[id(env)] for env in envs.values()], recipe.env, bool(files))
    definition = definition | {"data": data, "files": {x: file_checksum(x) for x in sorted(files)}}
    if stored is None:
        return definition
    if _request(stored) != _request(definition):
        if changed := recipe.departures(folder):
            raise _changed(folder, f"with other settings: {'; '.join(changed.values())}")
        return definition
    if "data" in stored:
        names = _differing(stored["data"], data)
        if names and recipe.departures(folder):
            raise _changed(folder, f"as it was before its data changed ({', '.join(names)})")
        return definition
    # Version 1 kept no checksums, and the same file may be read in another way today.
    first = run_folder.run_folders(folder)[0] / run_folder.CHECKPOINT
    if not first.exists() or (records := runs_in(folder)).keys() != {folder / x for x in envs}:
        return definition
    held = _data([records[folder / x]["env"] for x in envs], recipe.env, bool(files))
    names = _differing(held, data)
    if not names or not any(os.path.getmtime(x) > first.stat().st_mtime for x in files):
        return definition
    if (folder / folders.UNFINISHED).exists():  # which is finished first
        return definition | {"data": held}
    raise _changed(folder, f"as it was before its data changed ({', '.join(names)})")


def _request(definition: Definition) -> Any:
    env, given = definition["env"], json.loads(json.dumps(definition["given"], default=str))
    if now := SUCCESSORS.get(env):
        env, given["env"] = now.name, (now.settings if env != now.name else {}) | given["env"]
    return definition["agent"], env, given


def _read_by(env: Env) -> list[str]:
    """The file that an environment says it has read, which another file may have named."""
    path = getattr(getattr(env.unwrapped, "source", None), "path", None)
    return [os.path.abspath(path)] if isinstance(path, os.PathLike) else []


def _data(described: Iterable[dict[str, Any]], env: Env, has_files: bool) -> dict[str, int]:
    """A checksum of each setting that holds data or names a file, over all of a job's runs."""
    bare = env.unwrapped
    found: dict[str, int] = {}
    derives_any = has_files and not is_ours(type(bare))
    for record in described:
        settings = {k: x for k, x in record["settings"].items() if k not in manifest.notes_of(bare)}
        if "fingerprint" in settings:  # what it computes from its data may round otherwise
            return {"fingerprint": checksum(settings["fingerprint"])}
        for name, value in settings.items():
            if looks_like_a_path(value) and os.path.exists(value):
                value = file_checksum(value) if os.path.isfile(value) else None
            elif not (derives_any or manifest.holds_data(value)):
                continue
            value = value.get("crc32", value) if isinstance(value, dict) else value
            found[name] = zlib.crc32(json.dumps(value).encode(), found.get(name, 0))
    return found


def _differing(stored: dict[str, int], now: dict[str, int]) -> list[str]:
    return [name for name in stored if now.get(name, stored[name]) != stored[name]]


def _changed(folder: Path, how: str) -> InputError:
    return InputError(
        f"{folder} holds this job {how}. Give the changed job a new name, which keeps both "
        "results, or move that folder away."
    )
