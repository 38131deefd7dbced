"""The spaces of an environment, and how users' observations and masks are fitted to them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from openclaw_jax.core.errors import InputError, unknown
from openclaw_jax.core.pytree import PyTree, structure_of
from openclaw_jax.core.spaces import Box, Choices, MultiDiscrete, Space, choice_sizes, zeros_in


def flat_mask(space: PyTree, mask: Any, library: Any = jnp) -> Any:
    """An action mask in its one internal form: boolean, `[..., sum of the choices' sizes]`."""
    sizes = choice_sizes(space)
    if not sizes:
        raise InputError(f"An action mask needs a Discrete or MultiDiscrete space, not {space}.")
    if not isinstance(space, Space) and isinstance(mask, Mapping | tuple):
        parts = list(_masks_by_part(space, mask, library))
        batch = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        whole = [library.broadcast_to(part, batch + part.shape[-1:]) for part in parts]
        return library.concatenate(whole, axis=-1)
    heads, total = len(sizes), sum(sizes)
    if isinstance(space, MultiDiscrete) and isinstance(mask, list | tuple):
        parts = [library.asarray(part) for part in mask]
        if [part.shape[-1:] for part in parts] == [(size,) for size in sizes]:
            mask = library.concatenate(parts, axis=-1)
    try:
        mask = library.asarray(mask)
    except (TypeError, ValueError):
        raise InputError(f"An action mask for {space} has {total} entries, got {mask!r}.") from None
    if heads > 1 and len(set(sizes)) == 1 and mask.shape[-2:] == (heads, sizes[0]):
        mask = mask.reshape(*mask.shape[:-2], total)
    if mask.shape[-1:] != (total,):
        raise InputError(f"An action mask for {space} has {total} entries, got shape {mask.shape}.")
    if jnp.issubdtype(mask.dtype, jnp.floating):
        raise InputError(f"An action mask must be boolean, True meaning legal; got {mask.dtype}.")
    return mask.astype(bool)


def _masks_by_part(space: PyTree, mask: Any, library: Any) -> Iterator[Any]:
    """A flat mask for each part that holds choices. A part without a mask allows everything."""
    if isinstance(space, Choices):
        yield np.ones(sum(space.sizes), bool) if mask is None else flat_mask(space, mask, library)
    elif not isinstance(space, Space):
        names = sorted(space) if isinstance(space, Mapping) else range(len(space))
        given = mask if isinstance(mask, Mapping) else dict(enumerate(mask or ()))
        for name in given.keys() - set(names):
            raise unknown("part in the action mask:", name, map(str, names))
        for name in names:
            yield from _masks_by_part(space[name], given.get(name), library)


def _check_entries(space: Space, x: np.ndarray) -> None:
    if not np.isfinite(x).all():
        raise InputError("The observation holds NaN or infinity; every entry must be finite.")
    if isinstance(space, Choices) and not space.within(x).all():
        raise InputError(f"The observation holds {x[~space.within(x)].flat[0]}, outside {space}.")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Spec:
    """What an agent may know about an environment before acting in it.

    Attributes:
        observation_space: A space, or a pytree (usually a dict) of spaces.
        action_space: A space, or a dict or tuple of spaces.
        masked: Whether steps come with an action mask.
        ignored_keys: Keys that an observation may have beyond those of its space.
    """

    observation_space: PyTree
    action_space: PyTree
    masked: bool = False
    ignored_keys: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    def __hash__(self) -> int:
        return hash((*jax.tree.leaves((self.observation_space, self.action_space)), self.masked))

    @property
    def mask_size(self) -> int:
        """The length of a flat action mask."""
        return sum(choice_sizes(self.action_space))

    def only(self, keys: Sequence[str]) -> "Spec":
        """The spec with only these keys of a dict observation, or the whole if none are given."""
        if not keys:
            return self
        space = self.observation_space
        if not isinstance(space, Mapping):
            raise InputError(
                f"actor_obs={tuple(keys)} needs a dict of observations, got {space}. "
                "Try actor_obs=()."
            )
        for key in set(keys) - set(space):
            raise unknown("observation in actor_obs:", key, space)
        ignored = tuple(sorted(set(space) - set(keys)))
        return Spec({key: space[key] for key in keys}, self.action_space, self.masked, ignored)

    def zero_obs(self, *batch: int) -> PyTree:
        """An all-zero observation with leading axes `batch`."""
        return zeros_in(self.observation_space, *batch)

    def on_host(self, obs: PyTree, mask: Any) -> tuple[PyTree, np.ndarray | None, tuple[int, ...]]:
        """A user's observations and masks as checked NumPy arrays, and their leading axes."""
        space = self.observation_space
        batch: tuple[int, ...]
        if (
            type(obs) is np.ndarray
            and type(space) is Box
            and (obs.shape, obs.dtype) == (space.shape, space.dtype)
        ):
            batch = ()  # the usual case, kept quick
            _check_entries(space, obs)
        else:
            obs, batch = self.conform_obs(obs)
            obs = jax.tree.map(np.asarray, obs)
            jax.tree.map(_check_entries, space, obs)
        if mask is not None:
            mask = self.conform_mask(mask, batch, np)
        return obs, mask, batch

    def conform_mask(self, mask: Any, batch: tuple[int, ...], library: Any = jnp) -> Any:
        """A flat mask for each observation of a batch."""
        mask = flat_mask(self.action_space, mask, library)
        if mask.shape[:-1] not in ((), batch):
            raise InputError(
                f"The action mask has shape {mask.shape}; for these observations it must be "
                f"{batch + mask.shape[-1:]}."
            )
        return (
            mask
            if mask.shape[:-1] == batch
            else library.broadcast_to(mask, batch + mask.shape[-1:])
        )

    def conform_obs(self, obs: PyTree) -> tuple[PyTree, tuple[int, ...]]:
        """`obs` as arrays of the space's dtypes, and the leading axes that they share."""
        spaces = jax.tree.leaves(self.observation_space)
        structure = structure_of(self.observation_space)
        if isinstance(obs, Mapping):
            obs = {key: x for key, x in obs.items() if key not in self.ignored_keys}
        try:
            parts = structure.flatten_up_to(obs)
            arrays = [x if isinstance(x, jax.Array) else np.asarray(x) for x in parts]
            given = arrays
            with np.errstate(all="ignore"):
                arrays = [x.astype(s.dtype) for x, s in zip(arrays, spaces, strict=True)]
        except jax.errors.TracerArrayConversionError:
            return self.conform_obs(structure.unflatten([jnp.asarray(x) for x in parts]))
        except (TypeError, ValueError):
            raise InputError(
                f"The observation does not have the structure of {self.observation_space}: "
                f"got {jax.tree.map(np.shape, obs)}."
            ) from None
        for before, x, space in zip(given, arrays, spaces, strict=True):
            if isinstance(x, np.ndarray) and x.dtype.kind != "f" and (changed := before != x).any():
                raise InputError(
                    "The observation holds "
                    f"{str(before[changed][0]).replace('nan', 'NaN')}, "
                    f"and {space} holds {space.dtype}."
                )
        batch = arrays[0].shape[: max(0, arrays[0].ndim - len(spaces[0].shape))]
        for x, space in zip(arrays, spaces, strict=True):
            if x.shape != batch + space.shape:
                raise InputError(
                    f"The observation has shape {x.shape}, which does not fit {space}: "
                    f"expected {batch + space.shape}."
                )
        return structure.unflatten(arrays), batch
