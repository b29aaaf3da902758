"""Choose the devices that a batch runs on, as `jit` would, and share its examples among them."""

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeGuard

import jax
import jax.core
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl_pess._backend import Device, Numbers
from jaxrl_pess._batch.chunks import in_chunks, pad
from jaxrl_pess._batch.plain import Results
from jaxrl_pess._batch.staging import Stages


def is_free(leaves: Sequence[object]) -> bool:
    """Say whether the runtime may place the work itself: nothing is traced or on a mesh, and no mesh is set."""
    arrays = (x for x in leaves if isinstance(x, Array))
    is_plain = (not isinstance(x, jax.core.Tracer) and jax.typeof(x).sharding.mesh.empty for x in arrays)
    return jax.sharding.get_abstract_mesh().empty and all(is_plain)


def committed_device(leaves: Sequence[object]) -> Device | None:
    """Return the device that any of the leaves is committed to; of a mesh, one of its devices."""
    committed = {frozenset(x.devices()) for x in leaves if _is_committed(x)}
    if len(committed) > 1:
        raise ValueError("The arguments are committed to different devices. Move them together with jax.device_put.")
    return next((min(devices, key=str) for devices in committed), None)


def devices_for(committed: Device | None) -> tuple[Device, ...]:
    """Return the one device that the arguments or `jax.default_device` name, or else every local one."""
    named = committed or jax.default_device.value
    if isinstance(named, str):  # a platform
        return (jax.local_devices(backend=named)[0],)
    return (named,) if named else tuple(jax.local_devices())


def released(x: Array) -> Array:
    """Return `x` committed to no device, so that it goes wherever the work does."""
    return jax.device_put(jax.device_get(x)) if _is_committed(x) else x


def _is_committed(x: object) -> TypeGuard[Array]:
    return isinstance(x, Array) and not isinstance(x, jax.core.Tracer) and x.committed


def leading_sharding(mapped: Sequence[Numbers]) -> NamedSharding | None:
    """Return how the examples are spread over a mesh, if they are. A traced array shows only its explicit axes."""
    for x in mapped:
        sharding = jax.typeof(x).sharding if isinstance(x, jax.core.Tracer) else getattr(x, "sharding", None)
        if isinstance(sharding, NamedSharding) and sharding.spec and sharding.spec[0]:
            return NamedSharding(sharding.mesh, PartitionSpec(sharding.spec[0]))
    return None


def on_each_shard(
    run: Callable[[list[Array], list[Array]], Results],
    sharding: NamedSharding,
    shared: list[Array],
    mapped: list[Array],
) -> Results:
    """Give each device all of `shared`, and its own part of `mapped`."""
    mesh, split, whole = sharding.mesh, sharding.spec, PartitionSpec()
    axes = set(jax.tree.leaves(split[0]))
    if mesh.explicit_axes:
        shared, mapped = jax.sharding.reshard((shared, mapped), (NamedSharding(mesh, whole), sharding))
    on_each = jax.shard_map(run, mesh=mesh, axis_names=axes, in_specs=(whole, split), out_specs=split, check_vma=False)
    with contextlib.suppress(NotImplementedError, ValueError):  # if `run` closes over an array with explicit axes
        return on_each(shared, mapped)
    shards = math.prod(mesh.shape[axis] for axis in axes)
    results = jax.vmap(partial(run, shared))([x.reshape(shards, len(x) // shards, *x.shape[1:]) for x in mapped])
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), results)


def on_devices(
    stages: Stages, chunk: int, devices: Sequence[Device]
) -> Callable[[list[Array], list[Numbers]], list[Array]]:
    """Return one program that shares the examples among the devices. Its results are gathered on the first."""
    loop = partial(in_chunks, stages, chunk)
    if len(devices) == 1:
        return jax.jit(loop)
    sharding = NamedSharding(Mesh(devices, ("examples",)), PartitionSpec("examples"))

    @jax.jit
    def run(prepared: list[Array], mapped: list[Array]) -> list[Array]:
        count = len(mapped[0])
        even = [pad(x, count + -count % len(devices)) for x in mapped]
        return [x[:count] for x in on_each_shard(loop, sharding, prepared, even)]

    return lambda prepared, mapped: list(map(released, run(prepared, mapped)))
