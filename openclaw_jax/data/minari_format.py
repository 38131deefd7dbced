"""Data sets to and from Minari, whose episodes hold one observation more than actions."""

import os
import re
import shutil
import warnings
from typing import Any

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require
from openclaw_jax.core.spaces import Discrete
from openclaw_jax.core.spec import Spec
from openclaw_jax.envs.adapters.gymnasium_spaces import ours, theirs
from openclaw_jax.envs.base import Env
from openclaw_jax.learning.logged import Logged

_MASK = "action_mask"  # its key in an episode's infos


def read(source: Any) -> tuple[Spec, dict[str, Any]]:
    """The spaces and the columns of a Minari data set, or of one that is named by its id."""
    minari = require("minari", "minari")
    if isinstance(source, str | os.PathLike):
        try:
            source = minari.load_dataset(os.fspath(source))
        except (OSError, ValueError) as error:
            raise InputError(
                f"Minari cannot open {source}: {error} `minari list local` shows the data sets "
                "that it has, and `minari download ID` fetches one."
            ) from error
    if not isinstance(source, minari.MinariDataset) or not source.total_steps:
        raise InputError(f"This needs a MinariDataset with episodes, or its id; got {source!r}.")
    spec = Spec(ours(source.observation_space), ours(source.action_space, action=True))
    columns, first = None, 0
    for episode in source.iterate_episodes():
        rows = _rows_of(episode, spec)
        columns = columns or _empty(rows, spec, int(source.total_steps))
        try:
            for whole, part in zip(*map(jax.tree.leaves, (columns, rows)), strict=True):
                whole[first : first + len(episode)] = np.reshape(
                    part, (len(episode), *whole.shape[1:])
                )
        except ValueError:
            raise InputError(
                f"Episode {episode.id}, from row {first}, does not fit the data set's spaces: it "
                f"has the shapes {jax.tree.map(np.shape, rows)}."
            ) from None
        first += len(episode)
    assert columns is not None
    if _MASK in columns and isinstance(space := spec.action_space, Discrete):
        # Gymnasium's masks are advice, as in Taxi. An action that was taken was allowed.
        taken = np.arange(space.n) == columns["action"].reshape(-1, 1) - space.start
        columns[_MASK] = np.logical_or(columns[_MASK], taken)
    return spec, columns


def _rows_of(episode: Any, spec: Spec) -> dict[str, Any]:
    rows = {
        "obs": jax.tree.map(lambda x: x[:-1], episode.observations),
        "next_obs": jax.tree.map(lambda x: x[1:], episode.observations),
        "action": episode.actions,
        "reward": episode.rewards,
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }
    mask: Any = (episode.infos or {}).get(_MASK)
    if spec.mask_size and np.shape(mask) == (len(episode) + 1, spec.mask_size):
        rows |= {"action_mask": mask[:-1], "next_action_mask": mask[1:]}
    return rows


def _empty(rows: dict[str, Any], spec: Spec, count: int) -> dict[str, Any]:
    """Room for all rows. Floats are narrowed at once, and whole numbers after their check."""

    def room(x: Any, shape: tuple[int, ...]) -> np.ndarray:
        return np.empty((count, *shape), np.float32 if x.dtype.kind == "f" else x.dtype)

    spaces = {"obs": spec.observation_space, "next_obs": spec.observation_space}
    spaces["action"] = spec.action_space
    return {
        name: jax.tree.map(lambda part, space: room(part, space.shape), x, spaces[name])
        if name in spaces
        else room(x, x.shape[1:] if "mask" in name else ())
        for name, x in rows.items()
    }


def write(dataset_id: str, spec: Spec, logged: Logged, metadata: dict[str, Any]) -> Any:
    """Create a Minari data set. An episode that breaks off without an end counts as truncated."""
    minari, rows = require("minari", "minari"), logged.transitions
    if not isinstance(dataset_id, str) or not re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", dataset_id):
        raise InputError(f"{dataset_id!r} is no id of Minari's. Try 'pendulum/mixed-v0'.")
    for name in ("env", "eval_env"):
        if isinstance(metadata.get(name), Env):
            raise InputError(
                f"Minari's {name} must be one of Gymnasium's, or its id, such as 'Pendulum-v1'. "
                "It may be left out."
            )
    folder = require("minari.storage", "minari").get_dataset_path(dataset_id)
    if os.path.lexists(folder):
        raise InputError(f"Minari already has {dataset_id}. Raise the number after its -v.")
    ends = (np.flatnonzero(logged.is_last) + 1).tolist()

    def episode(first: int, end: int) -> Any:
        own = jax.tree.map(lambda x: x[first:end], rows)
        obs, mask = jax.tree.map(
            lambda now, later: np.concatenate([now, later[-1:]]),
            (own.obs, own.action_mask),
            (own.next_obs, own.next_action_mask),
        )
        return require("minari.data_collector", "minari").EpisodeBuffer(
            observations=obs,
            actions=own.action,
            rewards=own.reward,
            terminations=own.terminated,
            truncations=np.asarray(logged.is_last[first:end]) & ~own.terminated,
            infos={} if mask is None else {_MASK: mask},
        )

    # Minari would otherwise compress images with loss.
    options = {"jpeg_encoding": False} | metadata
    options["observation_space"] = theirs(spec.observation_space)
    options["action_space"] = theirs(spec.action_space)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(is set to None|is None|env_spec)")
            episodes = list(map(episode, [0, *ends[:-1]], ends))
            return minari.create_dataset_from_buffers(dataset_id, episodes, **options)
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)  # a half-made one would block its id
        if isinstance(error, OSError | TypeError | ValueError | AssertionError):
            raise InputError(f"Minari cannot create {dataset_id}: {error}") from error
        raise
