"""Bringing checkpoints of earlier format versions up to date. The files stay as they are."""

from typing import Any

import numpy as np

from openclaw_jax.learning.transition_replay import observation_places
from openclaw_jax.storage.manifest import Tensors
from openclaw_jax.storage.unwritten_rows import padded

_REPLAY = "state/agent/replay/"


def from_version_1(record: dict[str, Any], tensors: Tensors) -> None:
    """Change a manifest and its tensors, in place, into those of version 2."""
    if (record["env"]["name"] or "").startswith("gymnasium:"):  # Atari games were played raw
        record["env"]["settings"].setdefault("atari_preprocessing", False)
    if "state/memory" in tensors and "state/agent/policy/actor/log_std" in tensors:
        tensors["state/memory/noise"] = tensors.pop("state/memory")
    if f"{_REPLAY}items/truncated" in tensors and "state/agent/phase/updates" in tensors:
        _store_observations_once(record["agent"]["settings"], tensors)


def _store_observations_once(settings: dict[str, Any], tensors: Tensors) -> None:
    """Version 1 kept two observations in each transition. Every transition keeps its slot."""
    old = {
        name.removeprefix(_REPLAY): tensors.pop(name)
        for name in list(tensors)
        if name.startswith(_REPLAY)
    }
    capacity, envs = len(old["items/reward"]), settings["num_envs"]
    size, position = int(old["cursor/size"]), int(old["cursor/position"])
    slots = (position - size + np.arange(size)) % capacity  # from the oldest to the newest
    terminated = old["items/terminated"][slots]
    parts = {
        name.removeprefix("items/"): (x[slots], old[name.replace("obs", "next_obs", 1)][slots])
        for name, x in old.items()
        if name.split("/")[:2] == ["items", "obs"]
    }
    # Whether a step's observation is the next observation of its environment's step before.
    known = np.zeros(size, bool)
    known[envs:] = ~terminated[:-envs]
    for now, later in parts.values():
        known[envs:] &= (now[envs:] == later[:-envs]).all(tuple(range(1, now.ndim)))
    if "items/next_action_mask" in old:  # the masks of first steps were not kept, nor needed
        masks = old["items/next_action_mask"][slots]
        parts["action_mask"] = np.ones_like(masks), masks

    needed = np.stack([~known, ~terminated], axis=1)
    numbers = needed.cumsum().reshape(size, 2) - 1
    own = np.where(known, np.roll(numbers[:, 1], envs), numbers[:, 0])
    usual = observation_places(capacity, settings["rollout_steps"], envs)
    settings["replay_spare"] = max(0, int(needed.sum()) - usual)

    new = {f"steps/{name}": x for name, x in old.items() if name.startswith("cursor/")}
    for name in ("action", "reward", "terminated", "truncated"):
        new[f"steps/items/{name}"] = old[f"items/{name}"]
    for name, values in (("obs", own), ("next_obs", np.where(terminated, own, numbers[:, 1]))):
        new[f"steps/items/{name}_number"] = column = np.zeros(capacity, np.int32)
        column[slots] = values
    for name, (now, later) in parts.items():
        rows = np.stack([now, later], axis=1)[needed]
        new[f"observed/{name}"] = padded(rows, usual + settings["replay_spare"])
        new[f"newest/{name}"] = np.zeros((envs, *rows.shape[1:]), rows.dtype)
        if size:
            new[f"newest/{name}"][:] = later[-envs:]
    new["written"] = np.array(needed.sum(), np.int32)
    new["newest_number"] = np.full(envs, -1, np.int32)
    if size:
        new["newest_number"][:] = np.where(terminated, -1, numbers[:, 1])[-envs:]
    tensors.update({_REPLAY + name: x for name, x in new.items()})
