"""How the states of several runs lie in one program: batched, and spread over devices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from openclaw_jax.core.pytree import Lockstep, PyTree, is_key, structure_of
from openclaw_jax.training.compiler import Device


def _by_kind(tree: PyTree, shared: Any, own: Any) -> PyTree:
    """A prefix of `tree` with `shared` for each `Lockstep` record and `own` for other leaves."""

    def is_shared(node: Any) -> bool:
        return isinstance(node, Lockstep)

    return jax.tree.map(lambda x: shared if is_shared(x) else own, tree, is_leaf=is_shared)


def _are_shared(tree: PyTree) -> list[bool]:
    return jax.tree.leaves(jax.tree.broadcast(_by_kind(tree, True, False), tree))


@dataclasses.dataclass(frozen=True)
class Layout:
    """`runs` runs on `devices`. Several get a leading axis, except on `Lockstep` records.

    A single run has no such axis. Where the devices do not divide the runs, the last run is
    repeated to fill the spare slots.
    """

    runs: int
    devices: tuple[Device, ...]

    @classmethod
    def create(cls, runs: int, devices: Sequence[Device]) -> "Layout":
        """The layout on the fewest of `devices` that is as fast as on all of them."""
        per_device = -(-runs // len(devices))
        return cls(runs, tuple(devices[: -(-runs // per_device)]))

    @property
    def slots(self) -> int:
        """The length of the leading axis."""
        return -(-self.runs // len(self.devices)) * len(self.devices)

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("runs",))

    def _sharding(self, shared: bool) -> jax.sharding.Sharding:
        if len(self.devices) == 1:
            return jax.sharding.make_single_device_sharding(self.devices[0])
        return NamedSharding(self._mesh, PartitionSpec() if shared else PartitionSpec("runs"))

    def spread(
        self, function: Callable[..., Any], own: PyTree, result: PyTree
    ) -> Callable[..., Any]:
        """Lift `function(shared, own)` from one run to all, given examples of its types."""
        if self.runs == 1:
            return function
        function = jax.vmap(function, (None, _by_kind(own, None, 0)), _by_kind(result, None, 0))
        if len(self.devices) == 1:
            return function
        everywhere, split = PartitionSpec(), PartitionSpec("runs")
        return jax.shard_map(
            function,
            mesh=self._mesh,
            in_specs=(everywhere, _by_kind(own, everywhere, split)),
            out_specs=_by_kind(result, everywhere, split),
            check_vma=False,
        )

    def shared_types(self, tree: PyTree) -> PyTree:
        """The abstract form of `share(tree)`."""
        sharding = self._sharding(shared=True)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, jax.typeof(x).dtype, sharding=sharding), tree
        )

    def stacked_types(self, tree: PyTree) -> PyTree:
        """The abstract form of `stack` over trees like this one."""
        leaves, structure = jax.tree.leaves(tree), structure_of(tree)
        axis = () if self.runs == 1 else (self.slots,)
        return structure.unflatten(
            jax.ShapeDtypeStruct(
                x.shape if shared else axis + x.shape, x.dtype, sharding=self._sharding(shared)
            )
            for x, shared in zip(leaves, _are_shared(tree), strict=True)
        )

    def share(self, tree: PyTree) -> PyTree:
        """One tree on every device."""
        return jax.device_put(tree, self._sharding(shared=True))

    def stack(self, trees: Sequence[PyTree]) -> PyTree:
        """One tree per run, as one tree on the devices. It is a copy, so it may be donated."""
        padded = [*trees, *[trees[-1]] * (self.slots - self.runs)]
        columns = zip(*map(jax.tree.leaves, padded), strict=True)

        def join(column: Sequence[Any], shared: bool) -> jax.Array:
            library: Any = jnp if is_key(column[0]) else np
            joined = library.copy(column[0]) if shared or self.runs == 1 else library.stack(column)
            return jax.device_put(joined, self._sharding(shared))

        return structure_of(trees[0]).unflatten(map(join, columns, _are_shared(trees[0])))

    def unstack(self, tree: PyTree) -> list[PyTree]:
        """One tree per run, copied to the host."""
        leaves, structure = jax.tree.leaves(tree), structure_of(tree)
        copies = [jnp.copy(x) if is_key(x) else np.array(x) for x in leaves]
        if self.runs == 1:
            return [structure.unflatten(copies)]
        pairs = list(zip(copies, _are_shared(tree), strict=True))
        return [
            structure.unflatten(x if shared else x[i, ...] for x, shared in pairs)
            for i in range(self.runs)
        ]
