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

from openclaw_jax.core.errors import InputError, unknown, whole_number
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.policy import Policy
from openclaw_jax.core.registry import label_of
from openclaw_jax.io import folders
from openclaw_jax.io.documents import damaged, read_versioned
from openclaw_jax.io.files import PathLike, safe_name, write_atomically
from openclaw_jax.serving.policy_file import Stored
from openclaw_jax.serving.predictor import Predictor
from openclaw_jax.serving.sources import read
from openclaw_jax.storage import run_folder
from openclaw_jax.territory.game.env import Territory, spec_for
from openclaw_jax.territory.game.grid import MAX_SIZE, pillars
from openclaw_jax.territory.game.sight import PLANES, Sight
from openclaw_jax.training.run import Run, load

FORMAT_VERSION = 1
INDEX = "player.json"
SHIPPED = Path(__file__).with_name("trained")  # `bench/territory.py ship` writes its files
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
        self._hold(self.runs)

    @classmethod
    def trained(cls) -> "Player":
        """The player that comes with the library. It holds policies, and no runs."""
        player = cls.__new__(cls)
        player.runs = MappingProxyType({})
        player._hold({path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))})
        return player

    def _hold(self, sources: Mapping[str, Run | Path]) -> None:
        self._stored = {mode: read(x, None, None, "best", True) for mode, x in sources.items()}
        self._policies = {mode: jax.device_put(x.served) for mode, x in self._stored.items()}

    @property
    def modes(self) -> list[str]:
        """Those that it was trained for."""
        return list(self._stored)

    def __repr__(self) -> str:
        return f"Player({', '.join(self.modes)})"

    def policy(self, mode: str) -> Policy:
        """The policy for a mode. Without a run of its size, the layout's nearest size is used."""
        if mode not in self._policies:
            layout, _, size = str(mode).partition("-")
            sizes = [int(x.partition("-")[2]) for x in self.modes if x.startswith(f"{layout}-")]
            if not sizes or not size.isdecimal():
                raise InputError(
                    f"This board is of the mode {mode}, and the player knows "
                    f"{', '.join(self.modes)}. Train on that layout too; start_from= can reuse "
                    "another's weights."
                )
            nearest = min(sizes, key=lambda own: abs(own - int(size)))
            self._policies[mode] = _resized(self._stored[f"{layout}-{nearest}"], nearest, int(size))
        return self._policies[mode]

    def act(self, obs: Any, *, key: jax.Array | None = None) -> int:
        """A legal action for one observation `[N, N, 12]`: drawn with `key`, else the likeliest."""
        action, memory = self.step(None, obs, key=key)
        if jax.tree.leaves(memory):
            raise InputError(
                "This player remembers. Call `action, memory = player.step(memory, obs)`, with "
                "None as the memory at a game's start."
            )
        return action

    def step(self, memory: Any, obs: Any, *, key: jax.Array | None = None) -> tuple[int, Any]:
        """`act` for any player, and its memory for the next tick. A game starts with None."""
        planes = np.asarray(obs, np.float32)
        size = len(planes) if planes.ndim else 0
        if planes.shape != (size, size, PLANES) or not np.isfinite(planes).all():
            raise InputError(
                f"An observation is finite and of shape (N, N, {PLANES}), got {planes.shape}."
            )
        blocked = (planes[..., 5] + planes[..., 10] > 0)[pillars(size)]
        layout = "maze" if size % 2 and blocked.all() else "open"
        policy = self.policy(f"{layout}-{size}")
        memory = policy.initial_memory() if memory is None else memory
        action, memory = _choose(policy, memory, planes, key)
        return int(action), memory

    def warm_up(self) -> None:
        """Compile for every mode, so that the first move is as quick as later ones."""
        for policy in self._policies.values():
            planes = np.zeros(policy.spec.observation_space.shape, np.float32)
            for key in (None, jax.random.key(0), jax.random.PRNGKey(0)):
                jax.block_until_ready(_choose(policy, policy.initial_memory(), planes, key))

    def export(self, mode: str, path: PathLike) -> None:
        """Write the policy of one of `modes` to a file, as `Predictor.save` does."""
        if mode not in self._stored:
            raise unknown("mode", mode, self.modes)
        Predictor(self._stored[mode]).save(path)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Store all modes at once. A folder that holds a player is refused, unless `overwrite`."""
        folder = Path(folder)
        if not self.runs:
            raise InputError(
                "The library's own player has no runs to save. Player.trained() always gives it, "
                "and its method `export` writes one mode's policy."
            )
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


def _resized(stored: Stored, own: int, size: int) -> Policy:
    """A policy for another size of board than its own."""
    agent: Any = stored.agent
    size = whole_number("The board's size", size, low=2, high=MAX_SIZE, example=own)
    is_wrapped = type(stored.served) is not type(stored.policy)
    if getattr(agent, "architecture", "dense") == "dense" or agent.normalize_obs or is_wrapped:
        raise InputError(
            f"This run's network fits a size of {own} alone, not {size}. Those of "
            "architecture='board' and its like, without normalize_obs or wrappers, fit any."
        )
    spec, architecture = spec_for(size), agent.make_architecture()
    encoder, (actor, _) = architecture.encoder(spec), architecture.networks(spec)
    return jax.device_put(stored.policy.replace(spec=spec, encoder=encoder, actor_network=actor))


@jax.jit
def _choose(
    policy: Policy, memory: Any, planes: jax.Array, key: jax.Array | None
) -> tuple[Any, Any]:
    """A legal action and the next memory."""
    return policy.step(memory, planes, Sight.from_planes(planes).action_mask, key=key)


def _read_index(folder: Path) -> list[Path]:
    path, advice = folder / INDEX, "If it was a player's, restore it from a copy."
    modes = read_versioned(path, FORMAT_VERSION, advice, limit_mb=1).get("modes")
    if not modes or not isinstance(modes, dict) or {type(x) for x in modes.values()} != {str}:
        raise damaged(path, advice)
    return [folder / safe_name(name) for name in modes.values()]
