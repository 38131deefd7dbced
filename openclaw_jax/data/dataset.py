"""A data set of transitions."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.experience import Transition
from openclaw_jax.core.identity import checksum
from openclaw_jax.core.pytree import PyTree
from openclaw_jax.core.spaces import Space, same_actions, sizes_of
from openclaw_jax.core.spec import Spec
from openclaw_jax.data import files, minari_format
from openclaw_jax.data.checks import checked_transitions, in_blocks
from openclaw_jax.envs.adapters.gymnasium_spaces import ours
from openclaw_jax.io.files import PathLike
from openclaw_jax.learning.logged import Logged


class Dataset:
    """Checked transitions on the host, for `train_offline` and `train(data=...)`.

    Make one with `from_rollout`, `from_arrays`, `load` or `from_minari`. Its rows are in the order
    of time. `len(data)` counts them, and `data[rows]` takes some by a slice, a mask or indices.

    Attributes:
        transitions: A `Transition` of NumPy arrays `[N, ...]`.
        spec: The spaces, and whether there are action masks.
    """

    def __init__(self, env: Any, columns: Mapping[str, Any]) -> None:
        is_masked = any(columns.get(x) is not None for x in ("action_mask", "next_action_mask"))
        self.spec = Spec(*_spaces_of(env), is_masked)
        self.transitions = checked_transitions(self.spec, columns)

    def __len__(self) -> int:
        return len(self.transitions.reward)

    def __getitem__(self, rows: Any) -> Self:
        if np.ndim(self.transitions.reward[rows]) != 1:
            raise InputError(f"A data set takes several rows, got {rows!r}. Try data[:1000].")
        return type(self)(self.spec, vars(jax.tree.map(lambda x: x[rows], self.transitions)))

    def __repr__(self) -> str:
        if not self._is_in_order:
            return f"Dataset({len(self):,} transitions, not in the order of episodes)"
        mean = f", mean return {self.returns.mean():.4g}" if len(self.returns) else ""
        return f"Dataset({len(self):,} transitions, {len(self.returns):,} episodes{mean})"

    @classmethod
    def from_arrays(
        cls,
        env: Any,
        *,
        obs: PyTree,
        action: PyTree,
        reward: Any,
        next_obs: PyTree,
        terminated: Any,
        truncated: Any,
        action_mask: Any = None,
        next_action_mask: Any = None,
    ) -> Self:
        """From arrays with a row for each transition.

        An array that already has its space's dtype is not copied, so do not change it afterwards.

        Args:
            env: Anything with an `observation_space` and an `action_space`: an environment, one of
                Gymnasium's, or `Spec(observation_space, action_space)`.
            obs: The observation before each step.
            action: As the environment took it.
            reward: One number for each step.
            next_obs: The observation after the step. At an episode's end, that is its last one.
            terminated: Whether the episode ended for good.
            truncated: Whether it was cut off, as by a time limit. If none was, pass False.
            action_mask: True for each legal action in `obs`.
            next_action_mask: The same for `next_obs`.
        """
        after = reward, next_obs, next_action_mask, terminated, truncated
        return cls(env, vars(Transition(obs, action_mask, action, *after, extras=())))

    @classmethod
    def from_rollout(cls, played: Transition, env: Any) -> Self:
        """The active steps of what `rollout` gave. Each of several agents has its own episodes."""
        if not isinstance(played, Transition) or np.ndim(played.reward) < 2:
            raise InputError(
                f"played must hold transitions [T, episodes], got {played!r}. "
                "Try rollout(policy, env, key)."
            )
        shape = np.shape(played.reward)
        active = np.ones(shape, bool) if played.active is None else np.asarray(played.active)
        *episode, time = np.nonzero(np.moveaxis(active, 0, -1))
        columns = {name: getattr(played, name) for name in files.COLUMNS}
        rows = jax.tree.map(lambda x: np.asarray(x)[time, *episode], columns)
        # A compiler may work out an observation twice, and round it differently each time.
        for obs, next_obs in zip(
            *map(jax.tree.leaves, (rows["obs"], rows["next_obs"])), strict=True
        ):
            if obs.dtype.kind == "f":
                is_close = in_blocks(
                    functools.partial(np.isclose, atol=1e-6), obs[1:], next_obs[:-1]
                )
                [same] = np.nonzero(is_close & (np.diff(time) == 1))
                next_obs[same] = obs[same + 1]
        return cls(env, rows)

    @classmethod
    def concatenate(cls, datasets: Iterable["Dataset"]) -> Self:
        """Several data sets with the same spaces, one after another."""
        parts = list(datasets) if isinstance(datasets, Iterable) else []
        if not parts or not all(isinstance(part, Dataset) for part in parts):
            raise InputError(f"This needs a list of data sets, got {datasets!r}. Try [a, b].")
        for part in parts:
            if part.spec != parts[0].spec:
                raise InputError(f"The data sets differ: {parts[0].spec} and {part.spec}.")
        joined = jax.tree.map(lambda *x: np.concatenate(x), *(part.transitions for part in parts))
        return cls(parts[0].spec, vars(joined))

    @classmethod
    def load(cls, path: PathLike, env: Any = None) -> Self:
        """Read a file that `save` wrote, or with `env` for the spaces, a .npz or .hdf5 file.

        Their arrays have the names of `from_arrays`, or those of D4RL.
        """
        if Path(path).suffix.lower() == files.ENDING:
            stored = cls(*files.read(Path(path)))
            if env is not None:
                stored.check_fits(Spec(*_spaces_of(env), stored.spec.masked))
            return stored
        return cls(env, files.read_foreign(Path(path), has_spaces=env is not None))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a .safetensors file. It replaces another data set only with `overwrite`."""
        files.write(Path(path), self.spec, self.transitions, self.checksum, overwrite=overwrite)

    @classmethod
    def from_minari(cls, source: Any) -> Self:
        """From a `minari.MinariDataset`, or the id of one that has been downloaded."""
        return cls(*minari_format.read(source))

    def to_minari(self, dataset_id: str, **metadata: Any) -> Any:
        """Add it to Minari's local data sets, and give the `MinariDataset`.

        Args:
            dataset_id: Such as "pendulum/mixed-v0".
            metadata: For `minari.create_dataset_from_buffers`, such as `author` or `env`.
        """
        self._check_in_order("Minari stores episodes")
        return minari_format.write(dataset_id, self.spec, self.logged, metadata)

    @functools.cached_property
    def returns(self) -> np.ndarray:
        """The sum of rewards in each whole episode.

        An episode is whole if it ends with a termination or a truncation, and begins after such an
        end or at the start of the data.
        """
        self._check_in_order("Returns need episodes")
        [ends] = np.nonzero(self.logged.is_last)
        sums = np.add.reduceat(self.transitions.reward, np.append(0, ends[:-1] + 1), dtype=float)
        ended = self.transitions.done[ends]
        return sums[ended & np.append(True, ended[:-1])]

    @property
    def _is_in_order(self) -> bool:
        """Whether most rows are continued by the next one, of those that end no episode."""
        breaks = self.logged.is_last[:-1][~self.transitions.done[:-1]]
        return bool(2 * breaks.sum() <= len(breaks) + 1)

    def _check_in_order(self, need: str) -> None:
        if not self._is_in_order:
            raise InputError(
                f"{need}, and in most of these rows next_obs is not the following row's obs. Put "
                "each episode's rows together, in the order of time. For arrays [T, B] from "
                "several environments, try x.swapaxes(0, 1).reshape(T * B, ...)."
            )

    @functools.cached_property
    def logged(self) -> Logged:
        """The rows, and which of them the following row does not continue."""
        rows, goes_on = self.transitions, ~self.transitions.done[:-1]
        for obs, next_obs in zip(*map(jax.tree.leaves, (rows.obs, rows.next_obs)), strict=True):
            goes_on &= in_blocks(np.equal, obs[1:], next_obs[:-1])
        is_last: Any = np.append(~goes_on, True)
        return Logged(rows, is_last)

    @functools.cached_property
    def checksum(self) -> int:
        """A number that tells it from other data."""
        return checksum(jax.tree.leaves(self.transitions))

    def check_fits(self, spec: Spec) -> None:
        """Refuse an environment whose observations or actions are not those of the data."""
        own = self.spec
        sees_alike = sizes_of(own.observation_space) == sizes_of(spec.observation_space)
        if not sees_alike or not same_actions(own.action_space, spec.action_space):
            raise InputError(
                f"The data has {own.observation_space} and {own.action_space}, and the environment "
                f"{spec.observation_space} and {spec.action_space}. Use the environment in which "
                "the data was recorded, with the same wrappers."
            )
        if own.masked != spec.masked:
            has, lacks = ("data", "environment") if own.masked else ("environment", "data")
            raise InputError(
                f"The {has} has action masks, and the {lacks} has none. Give from_arrays an "
                "action_mask and a next_action_mask exactly if the environment has them."
            )


def check_dataset(data: Any) -> None:
    """Refuse an argument that is no data set."""
    if not isinstance(data, Dataset):
        raise InputError(
            f"data must be a Dataset, got a {type(data).__name__}. Try "
            "Dataset.from_rollout(played, env), or Dataset.load(path)."
        )


def _spaces_of(env: Any) -> tuple[PyTree, PyTree]:
    spaces = [getattr(env, name, None) for name in ("observation_space", "action_space")]
    if any(space is None for space in spaces):
        raise InputError(
            f"env must have an observation_space and an action_space, got {env!r}. Try "
            "make_env(name), or Spec(Box(-1.0, 1.0, (3,)), Discrete(2))."
        )
    if all(isinstance(part, Space) for part in jax.tree.leaves(spaces)):
        return spaces[0], spaces[1]
    return ours(spaces[0]), ours(spaces[1], action=True)
