"""One player for all modes. docs/formats.md describes its folder."""

import json
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError, whole_number
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.registry import label_of
from openclaw_jax.io import folders
from openclaw_jax.io.documents import damaged, read_versioned
from openclaw_jax.io.files import PathLike, safe_name, write_atomically
from openclaw_jax.serving.predictor import load_policy
from openclaw_jax.storage import run_folder
from openclaw_jax.territory.game.env import Territory, spec_for
from openclaw_jax.territory.game.grid import MAX_SIZE, pillars
from openclaw_jax.territory.game.sight import PLANES, Sight
from openclaw_jax.training.run import Run, load

FORMAT_VERSION = 1
INDEX = "player.json"
_RUN_NAME = re.compile(r"(open|maze)-\d+-[0-9a-f]{8}")


def mode_of(env: Any) -> str:
    """The name of an environment's mode, such as "maze-9"."""
    if not isinstance(env, Territory):
        raise InputError(f"{label_of(env)} is not the territory game. Try Territory-OpenDuel-v0.")
    return f"{env.layout}-{env.size}"


class Player:
    """An immutable set of runs, one for each mode, with their networks and optimiser states.

    Args:
        runs: Runs on territory environments. If two have the same mode, the later one is kept.
            A run that had a monitor plays with its best checkpoint.

    Attributes:
        runs: The runs by mode, which is a layout and a size, such as "open-10" or "maze-19".
    """

    def __init__(self, runs: Iterable[Run]) -> None:
        runs = [runs] if isinstance(runs, Run) else list(runs)
        if not runs or not all(isinstance(run, Run) for run in runs):
            raise InputError(f"A player is made of runs, got {runs!r}. Try Player([oc.load(...)]).")
        self.runs: Mapping[str, Run] = MappingProxyType(
            {mode_of(run.env.unwrapped): run for run in runs}
        )
        self._policies = {mode: jax.device_put(_policy_of(x)) for mode, x in self.runs.items()}

    def __repr__(self) -> str:
        return f"Player({', '.join(self.runs)})"

    def policy(self, mode: str) -> Policy:
        """The policy for a mode. Without a run of its size, the layout's nearest size is used."""
        if mode not in self._policies:
            layout, _, size = str(mode).partition("-")
            runs: list[Any] = [
                run for name, run in self.runs.items() if name.startswith(f"{layout}-")
            ]
            if not runs or not size.isdecimal():
                raise InputError(
                    f"This board is of the mode {mode}, and the player knows "
                    f"{', '.join(self.runs)}. Train on that layout too; start_from= can reuse "
                    "another's weights."
                )
            nearest = min(runs, key=lambda run: abs(run.env.size - int(size)))
            self._policies[mode] = _resized(nearest, int(size))
        return self._policies[mode]

    def act(self, obs: Any, *, key: jax.Array | None = None) -> int:
        """A legal action for one observation `[N, N, 12]`: drawn with `key`, else the likeliest."""
        planes = np.asarray(obs, np.float32)
        size = len(planes) if planes.ndim else 0
        if planes.shape != (size, size, PLANES) or not np.isfinite(planes).all():
            raise InputError(
                f"An observation is finite and of shape (N, N, {PLANES}), got {planes.shape}."
            )
        blocked = (planes[..., 5] + planes[..., 10] > 0)[pillars(size)]
        layout = "maze" if size % 2 and blocked.all() else "open"
        return int(_choose(self.policy(f"{layout}-{size}"), planes, key))

    def warm_up(self) -> None:
        """Compile for every mode, so that the first move is as quick as later ones."""
        for policy in self._policies.values():
            planes = np.zeros(policy.spec.observation_space.shape, np.float32)
            for key in (None, jax.random.key(0), jax.random.PRNGKey(0)):
                _choose(policy, planes, key).block_until_ready()

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Store all modes at once. A folder that holds a player is refused, unless `overwrite`."""
        folder = Path(folder)
        # Folders are named after the weights, so a call that is repeated after a kill reuses them.
        marks = {mode: checksum(jax.tree.leaves(run.policy)) for mode, run in self.runs.items()}
        names = {mode: f"{mode}-{mark:08x}" for mode, mark in marks.items()}

        def check_free() -> None:
            run_folder.check_free(folder)
            if (folder / INDEX).exists() and not overwrite:
                raise InputError(
                    f"{folder} already holds a player. Choose another folder, or pass "
                    "overwrite=True."
                )

        with folders.hold(folder):
            earlier = _earlier_runs(folder)
            if overwrite:
                check_free()
            for name in set(names.values()) - set(earlier):
                run_folder.check_free(folder / name)
            for name in names.values():
                run_folder.check_files(folder / name, run_folder.COPIES)
            plan = {"kind": "player", "modes": names}
            plan |= {"replaces": old} if (old := sorted({*earlier} - {*names.values()})) else {}
            folders.begin(folder, plan, None if overwrite else check_free)
            for mode, name in names.items():
                self.runs[mode].save(folder / name, overwrite=True)
            index = {"format_version": FORMAT_VERSION, "modes": names}
            write_atomically(folder / INDEX, json.dumps(index, indent=2).encode())
            for name in old:
                _remove_run(folder / name)

    @classmethod
    def load(cls, folder: PathLike) -> "Player":
        """Open a saved player, or one run as a player of its mode."""
        return cls(map(load, run_folders_of(Path(folder))))


def run_folders_of(folder: Path) -> list[Path]:
    """The folders of a saved player's runs; else the folder itself."""
    return _read_index(folder) if (folder / INDEX).exists() else [folder]


def _earlier_runs(folder: Path) -> list[str]:
    """The folders that earlier saves have written here, also those that a kill cut short."""
    names = [place.name for place in _read_index(folder)] if (folder / INDEX).exists() else []
    if (plan := folders.unfinished_plan(folder) or {}).get("kind") == "player":
        names += [*plan.get("modes", {}).values(), *plan.get("replaces", ())]
    return [name for name in names if _RUN_NAME.fullmatch(str(name))]


def _remove_run(folder: Path) -> None:
    """Delete what a save wrote. Files that were added or edited since stay, with their folder."""
    for place in (folder / run_folder.BEST, folder):
        if place.is_dir() and not folder.is_symlink():
            run_folder.remove(place)
            if not folders.contents(place):
                shutil.rmtree(place)


def _policy_of(run: Run) -> Policy:
    """The policy that was scored, as it acts on the game's own observations."""
    return load_policy(run).policy


def _resized(run: Any, size: int) -> Policy:
    """A run's policy for another size of board."""
    is_wrapped, run = type(_policy_of(run)) is not type(run.policy), run.best or run
    size = whole_number("The board's size", size, low=2, high=MAX_SIZE, example=run.env.size)
    if (
        getattr(run.agent, "architecture", "dense") == "dense"
        or run.agent.normalize_obs
        or is_wrapped
    ):
        raise InputError(
            f"This run's network fits a size of {run.env.size} alone, not {size}. Those of "
            "architecture='board' and its like, without normalize_obs or wrappers, fit any."
        )
    spec = spec_for(size)
    architecture = run.agent.make_architecture()
    encoder, (actor, _) = architecture.encoder(spec), architecture.networks(spec)
    return jax.device_put(run.policy.replace(spec=spec, encoder=encoder, actor_network=actor))


@jax.jit
def _choose(policy: Policy, planes: jax.Array, key: jax.Array | None) -> jax.Array:
    mask = Sight.from_planes(planes).action_mask
    return policy.act(planes, mask) if key is None else policy.sample(key, planes, mask)[0]


def _read_index(folder: Path) -> list[Path]:
    path, advice = folder / INDEX, "If it was a player's, restore it from a copy."
    modes = read_versioned(path, FORMAT_VERSION, advice, limit_mb=1).get("modes")
    if not modes or not isinstance(modes, dict) or {type(x) for x in modes.values()} != {str}:
        raise damaged(path, advice)
    return [folder / safe_name(name) for name in modes.values()]
