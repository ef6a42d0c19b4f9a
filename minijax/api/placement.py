"""Moving arrays to and from devices, counting devices, and `shard_map` over a mesh of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Set
from typing import Any

import numpy as np

from minijax.core.array import Array, ConcreteArray, as_array
from minijax.core.devices import Device, devices
from minijax.core.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec, Sharding
from minijax.core.source import entry_point, function_name, located, transformed
from minijax.core.trace import Axis
from minijax.core.tree import broadcast_prefix, flatten, tree_map
from minijax.primitives.transfer import placed, put
from minijax.transforms.flattening import Flattened, as_arrays, present
from minijax.transforms.vmap import batch_flat


def default_backend() -> str:
    """The platform of `devices()`, "gpu" or "cpu". `default_device` does not change it."""
    return devices()[0].platform


def local_devices(
    process_index: int | None = None, backend: str | None = None, host_id: int | None = None
) -> list[Device]:
    """The devices of one process."""
    if process_index or host_id:
        raise ValueError(f"Unknown process_index {process_index or host_id}: there is one process.")
    return devices(backend)


def device_count(backend: str | None = None) -> int:
    """The number of devices of all processes."""
    return len(devices(backend))


def local_device_count(backend: str | None = None) -> int:
    """The number of devices of this process."""
    return len(local_devices(backend=backend))


def process_index(backend: str | None = None) -> int:
    """The number of this process."""
    return local_devices(backend=backend)[0].process_index


def process_count(backend: str | None = None) -> int:
    """The number of processes that have devices."""
    return len({device.process_index for device in devices(backend)})


def block_until_ready(x: Any) -> Any:
    """Wait for every array in a pytree, and return the pytree."""
    for device in {leaf.device for leaf in flatten(x)[0] if isinstance(leaf, ConcreteArray)}:
        device.wait()
    return x


def effects_barrier() -> None:
    """Wait for pending callbacks. On every device, they have run when a compiled call returns."""


def _for_each_leaf(prefix: Any, tree: Any, what: str) -> list[Any]:
    try:
        return broadcast_prefix(prefix, tree, lambda value: value is None)
    except ValueError as error:
        message = f"{what}={prefix!r} is not a tree prefix of {flatten(tree)[1]}. {error}"
        raise ValueError(located(message)) from None


@entry_point
def device_put(
    x: Any,
    device: Any = None,
    *,
    src: Any = None,
    donate: Any = False,
    may_alias: Any = None,
) -> Any:
    """A pytree's leaves as arrays on `device`: a device, a sharding, or a pytree of them.

    Naming a device commits the result to it. Without one an `Array` stays where it is, and other
    values go to the default device. NumPy arrays are copied. `src`, `donate` and `may_alias` only
    allow shortcuts in a transfer.
    """
    leaves, structure = flatten(x)
    borrowed = as_arrays(
        leaves,
        lambda: [f"device_put: x{path}" for path in structure.leaf_paths()],
        functools.partial(as_array, copy=False),
    )

    def put_leaf(leaf: Any, array: Array, target: Any) -> Array:
        if isinstance(target, Sharding):
            target.shard_shape(array.shape)
        if array is not leaf:
            return put(leaf, target)
        # A new array object, so that donating or deleting it leaves the argument alive.
        return array.__copy__() if target is None else placed(array.__copy__(), target)

    targets = _for_each_leaf(device, x, "device_put: device")
    return structure.unflatten(map(put_leaf, leaves, borrowed, targets))


@entry_point
def device_get(x: Any) -> Any:
    """A pytree with NumPy arrays in place of its arrays. Keys and other leaves stay as they are."""

    def fetch(leaf: Any) -> Any:
        if isinstance(leaf, ConcreteArray) and leaf.aval.kind != "k":
            return np.asarray(leaf)
        return leaf

    return tree_map(fetch, x)


def _check_specs(mesh: Any, specs: list[Any], arrays: list[Array], option: str) -> None:
    for spec, array in zip(specs, arrays):
        if spec is not None:
            try:
                NamedSharding(mesh, spec).shard_shape(array.shape)
            except (TypeError, ValueError) as error:
                raise type(error)(located(f"shard_map: {option}: {error}")) from None


def shard_map(
    f: Callable[..., Any] | None = None,
    /,
    *,
    out_specs: Any,
    in_specs: Any = PartitionSpec(),  # noqa: B008 (immutable)
    mesh: Mesh | AbstractMesh | None = None,
    axis_names: Set[Hashable] = frozenset(),
    check_vma: bool = True,
) -> Callable[..., Any]:
    """Run `f` on each device's shard of the arguments, with the mesh's axes named for collectives.

    The one device's shard is the whole array, so there is nothing for `check_vma` to find.
    """
    if f is None:
        options = {"out_specs": out_specs, "in_specs": in_specs, "axis_names": axis_names}
        return functools.partial(shard_map, mesh=mesh, check_vma=check_vma, **options)
    if not isinstance(mesh, Mesh | AbstractMesh) or not axis_names <= set(mesh.axis_names):
        wanted = f" with the axes {set(axis_names)}" if axis_names else ""
        raise ValueError(f"shard_map needs a mesh{wanted}, got mesh={mesh!r}. See jax.make_mesh.")
    names = [name for name in mesh.axis_names if name in axis_names or not axis_names]
    in_specs = tuple(in_specs) if isinstance(in_specs, list) else in_specs

    def within(name: Hashable, function: Callable[..., Any], *leaves: Any) -> list[Array]:
        # A `vmap` of size 1 that maps no argument: custom derivative rules, which are traced
        # after `f` has returned, get the axis from it.
        label = f"shard_map({function_name(f)})"
        return batch_flat(function, Axis(1, name), leaves, [False] * len(leaves), label)[0]

    @transformed(f)
    def mapped(*args: Any) -> Any:
        leaves, in_tree = flatten((args, {}))
        flat = Flattened(f, in_tree)
        specs = _for_each_leaf(in_specs, args, "shard_map: in_specs")
        # An argument with no spec need not be an array.
        values = as_arrays(
            list(zip(leaves, present(specs))),
            flat.input_names,
            lambda pair: as_array(pair[0]) if pair[1] else pair[0],
        )
        _check_specs(mesh, specs, values, "in_specs")
        function: Callable[..., Any] = flat
        for name in names:
            function = functools.partial(within, name, function)
        results = function(*values)
        result = flat.out_tree.unflatten(results)
        out = _for_each_leaf(out_specs, result, "shard_map: out_specs")
        _check_specs(mesh, out, results, "out_specs")
        return result

    return mapped
