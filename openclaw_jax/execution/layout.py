"""How the states of runs lie in one program: batched, and spread or split over devices."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from openclaw_jax.core import second_core
from openclaw_jax.core import shards as sharding
from openclaw_jax.core.arithmetic import ceil_div
from openclaw_jax.core.errors import InputError
from openclaw_jax.core.pytree import PyTree, is_key, structure_of
from openclaw_jax.core.record import Lockstep, leaf_marks
from openclaw_jax.execution.compiler import Device
from openclaw_jax.storage.unwritten_rows import padded, written_rows

T = TypeVar("T")


def _by_kind(tree: PyTree, shared: Any, own: Any) -> PyTree:
    """A prefix of `tree` with `shared` for each `Lockstep` record and `own` for other leaves."""

    def is_shared(node: Any) -> bool:
        return isinstance(node, Lockstep)

    return jax.tree.map(lambda x: shared if is_shared(x) else own, tree, is_leaf=is_shared)


def _are_shared(tree: PyTree) -> list[bool]:
    return jax.tree.leaves(jax.tree.broadcast(_by_kind(tree, True, False), tree))


def host_copier(example: T) -> Callable[[T], T]:
    """Copies trees like this one of a run. The unwritten part of a replay takes no memory."""

    def written_part(x: Any) -> np.ndarray:
        return padded(x[: written_rows(x)], len(x))

    marked = zip(jax.tree.leaves(example), leaf_marks(example, "fills_up"), strict=True)
    ways: Any = [
        jnp.copy if is_key(x) else written_part if fills else np.array for x, fills in marked
    ]
    structure = structure_of(example)
    return lambda tree: structure.unflatten(map(operator.call, ways, jax.tree.leaves(tree)))


def host_copy(tree: T) -> T:
    """A copy of one run's tree."""
    return host_copier(tree)(tree)


def check_splits(state: PyTree, shards: int) -> None:
    """Refuse a state whose environments or replay do not divide between `shards` devices."""
    marked = zip(jax.tree.leaves(state), leaf_marks(state, "split_by"), strict=True)
    for leaf, name in sorted(marked, key=lambda pair: str(pair[1])):  # num_envs comes first
        if name is not None and leaf.ndim and (size := leaf.shape[0]) % shards:
            raise InputError(
                f"shards={shards} does not divide {name}={size}. "
                f"Try {name}={ceil_div(size, shards) * shards}."
            )


@dataclasses.dataclass(frozen=True)
class Layout:
    """`runs` runs on `devices`, each split over `shards` of them.

    Several runs get a leading axis, except on `Lockstep` records; a single run has none. Spare
    slots are filled by repeating the last run. A single run that is not split may have a second
    device, on which it is repeated; see `core.second_core`.
    """

    runs: int
    devices: tuple[Device, ...]
    shards: int = 1

    @classmethod
    def create(cls, runs: int, devices: Sequence[Device], shards: int = 1) -> "Layout":
        """The layout on the fewest of `devices` that is as fast as on all of them."""
        per_group = ceil_div(runs, len(devices) // shards)
        return cls(runs, tuple(devices[: ceil_div(runs, per_group) * shards]), shards)

    @property
    def has_second_core(self) -> bool:
        """Whether one run is repeated on two devices."""
        return self.runs == 1 and self.shards == 1 and len(self.devices) == 2

    @property
    def slots(self) -> int:
        """How many whole states the devices hold. For several runs, that is the leading axis."""
        groups = len(self.devices) // self.shards
        return ceil_div(self.runs, groups) * groups

    @functools.cached_property
    def home(self) -> Device:
        """The first device that belongs to this process."""
        return next(d for d in self.devices if d.process_index == jax.process_index())

    @functools.cached_property
    def across_hosts(self) -> bool:
        """Whether other processes take part."""
        return len({device.process_index for device in self.devices}) > 1

    @functools.cached_property
    def _mesh(self) -> Mesh:
        if self.shards == 1:
            axis = second_core.AXIS if self.has_second_core else "runs"
            return Mesh(np.array(self.devices), (axis,))
        grid = np.array(self.devices).reshape(-1, self.shards)
        return Mesh(grid, ("runs", sharding.AXIS), axis_types=(AxisType.Auto,) * 2)

    def tracing(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which `over_shards` takes effect."""
        return jax.set_mesh(self._mesh) if self.shards > 1 else contextlib.nullcontext()

    def _sharding(self, *axes: str) -> jax.sharding.Sharding:
        if len(self.devices) == 1:
            return jax.sharding.make_single_device_sharding(self.devices[0])
        return NamedSharding(self._mesh, PartitionSpec(*axes))

    def shardings(self, tree: PyTree) -> list[jax.sharding.Sharding]:
        """Where each leaf lies once trees like this one are stacked."""
        result = []
        marks = leaf_marks(tree, "split_by")
        for x, shared, split in zip(jax.tree.leaves(tree), _are_shared(tree), marks, strict=True):
            axes = ["runs"] if self.runs > 1 and not shared else []
            if self.shards > 1 and x.ndim and split is not None:
                axes.append(sharding.AXIS)
            result.append(self._sharding(*axes))
        return result

    def spread(
        self, function: Callable[..., Any], own: PyTree, result: PyTree
    ) -> Callable[..., Any]:
        """Lift `function(shared, *own)` from one run to all, given examples of its types."""
        everywhere, split = PartitionSpec(), PartitionSpec("runs")
        if self.has_second_core:
            return jax.shard_map(
                function,
                mesh=self._mesh,
                in_specs=everywhere,
                out_specs=everywhere,
                check_vma=False,
            )
        if self.runs == 1:
            return function
        function = jax.vmap(function, (None, *_by_kind(own, None, 0)), _by_kind(result, None, 0))
        if len(self.devices) == 1 or self.shards > 1:
            return function
        return jax.shard_map(
            function,
            mesh=self._mesh,
            in_specs=(everywhere, *_by_kind(own, everywhere, split)),
            out_specs=_by_kind(result, everywhere, split),
            check_vma=False,
        )

    def shared_types(self, tree: PyTree) -> PyTree:
        """The abstract form of `share(tree)`."""
        everywhere = self._sharding()
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, jax.typeof(x).dtype, sharding=everywhere), tree
        )

    def stacked_types(self, tree: PyTree) -> PyTree:
        """The abstract form of `stack` over trees like this one."""
        axis = () if self.runs == 1 else (self.slots,)
        parts = zip(jax.tree.leaves(tree), _are_shared(tree), self.shardings(tree), strict=True)
        return structure_of(tree).unflatten(
            jax.ShapeDtypeStruct(x.shape if shared else axis + x.shape, x.dtype, sharding=where)
            for x, shared, where in parts
        )

    def _put(self, x: Any, where: jax.sharding.Sharding) -> jax.Array:
        if not self.across_hosts:
            return jax.device_put(x, where, may_alias=False)
        return jax.make_array_from_callback(x.shape, where, lambda index: x[index].copy())

    def share(self, tree: PyTree) -> PyTree:
        """One tree on every device."""
        return jax.tree.map(functools.partial(self._put, where=self._sharding()), tree)

    def stack(self, trees: Sequence[PyTree]) -> PyTree:
        """One tree per run, as one tree on the devices. It is a copy, so it may be donated."""
        first, filled = trees[0], [*trees, *[trees[-1]] * (self.slots - len(trees))]
        columns = zip(*map(jax.tree.leaves, filled), strict=True)

        def join(column: Sequence[Any], shared: bool, where: jax.sharding.Sharding) -> jax.Array:
            library: Any = jnp if is_key(column[0]) else np
            if shared or self.runs == 1:
                return self._put(column[0], where)
            return self._put(library.stack(column), where)

        leaves = map(join, columns, _are_shared(first), self.shardings(first))
        return structure_of(first).unflatten(leaves)

    def views(self, tree: PyTree) -> list[PyTree]:
        """One tree per run on the host, which may share the memory of `tree`.

        Across hosts, all must call it together.
        """
        leaves, structure = jax.tree.leaves(tree), structure_of(tree)
        if self.across_hosts:
            leaves = [x.addressable_data(0) for x in self._gather(leaves)]
        arrays = jax.device_get(leaves)  # which starts all transfers before it waits for one
        if self.runs == 1:
            return [structure.unflatten(arrays)]
        pairs = list(zip(arrays, _are_shared(tree), strict=True))
        return [
            structure.unflatten(x if shared else x[i, ...] for x, shared in pairs)
            for i in range(self.runs)
        ]

    def unstack(self, tree: PyTree) -> list[PyTree]:
        """`views`, as copies."""
        views = self.views(tree)
        return list(map(host_copier(views[0]), views))

    @functools.cached_property
    def _gather(self) -> Callable[[Any], Any]:
        return jax.jit(lambda leaves: leaves, out_shardings=self._sharding())

    def largest(self, *numbers: float) -> list[float]:
        """Each number's maximum over the hosts, by which they all take the same decision."""
        if not self.across_hosts:
            return list(numbers)
        rows = np.tile(np.array(numbers, np.float32), (self.shards, 1))
        gathered = self._gather(self._put(rows, self._sharding(sharding.AXIS)))
        return np.asarray(gathered.addressable_data(0)).max(0).tolist()
