"""`vmap` for large batches."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.core
from jax import Array
from jax.sharding import NamedSharding
from jax.stages import Traced
from jax.typing import ArrayLike

from jaxrl_pess._backend import Device, Numbers
from jaxrl_pess._backend.compiler import ALL_CORES_OPTIONS
from jaxrl_pess._batch import placement
from jaxrl_pess._batch.chunks import chunk_size, in_chunks, run_chunk
from jaxrl_pess._batch.cores import OnCores, core_count
from jaxrl_pess._batch.plain import Axes, Results, Signature, one_by_one, separate
from jaxrl_pess._batch.staging import Stages, split

# JAX hands back the same jaxpr for the same function and shapes, so programs live as long as their function.
_programs: WeakKeyDictionary[object, dict[object, "_Program"]] = WeakKeyDictionary()
# A small batch is padded to a whole chunk, unless that would waste this many operations.
_WORTH_COMPILING = 2**25


def batch(function: Callable[..., Results], in_axes: Axes = 0, *, chunk: int | None = None) -> Callable[..., Results]:
    """Map `function` over the leading axis of its arguments, as `jax.jit(jax.vmap(function))` would.

    Work that does not depend on the mapped arguments is done once. The rest runs in chunks sized for the
    cache or the device's memory, on every core or local device, unless the arguments or the context name the devices.

    >>> batch(lambda x, scale: scale * x.sum(), in_axes=(0, None))(jax.numpy.ones((3, 2)), 0.5).tolist()
    [1.0, 1.0, 1.0]

    Args:
        function: A traceable function of one example.
        in_axes: 0 for a mapped argument and None for a shared one; a tuple gives one for each positional argument.
            Keyword arguments are mapped. Changing the value of a shared argument compiles nothing.
        chunk: How many examples to vectorise at once, if not the automatic choice.
    """
    if chunk is not None and chunk < 1:
        raise ValueError(f"chunk is {chunk}; give a positive number, or None to have it chosen.")
    of_one = jax.jit(function)
    of_all = jax.jit(partial(_as_one_program, function, chunk), static_argnums=(0, 1, 2))

    @wraps(function)
    def batched(*arguments: object, **keywords: object) -> Results:
        signature, shared, mapped = separate(in_axes, arguments, keywords)
        leaves = [*shared, *mapped]
        home = placement.committed_device(leaves)
        devices = placement.devices_for(home)
        if len(mapped[0]) and placement.is_free(leaves):
            traced = signature.call(of_one.trace, shared, [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in mapped])
            closes_over_tracers = len(traced.jaxpr.in_avals) > len(leaves)  # `jit` makes them extra arguments
            if not closes_over_tracers and placement.is_free(traced.jaxpr.consts):
                with jax.core.eval_context(), jax.default_device(devices[0]):
                    results = _program(traced, signature.is_mapped, devices)(shared, mapped, chunk)
                    return traced.out_tree.unflatten(jax.device_put(results, home) if home else results)
        return of_all(signature, devices[0], placement.leading_sharding(mapped), shared, mapped)

    return batched


def _as_one_program(
    function: Callable[..., Results],
    chunk: int | None,
    signature: Signature,
    device: Device,
    sharding: NamedSharding | None,
    shared: list[Array],
    mapped: list[Array],
) -> Results:
    """The form of `batch` that JAX can transform, and place on a mesh: a loop over chunks on each device."""

    def loop(shared: list[Array], mapped: list[Array]) -> Results:
        if not len(mapped[0]):
            return one_by_one(function, signature, shared, mapped)
        trace = jax.make_jaxpr(partial(signature.call, function), return_shape=True)
        closed, shapes = trace(shared, [x[0] for x in mapped])
        stages = split(closed, [False] * len(shared) + [True] * len(mapped))
        prepared = stages.prepare(stages.constants, shared)
        results = in_chunks(stages, chunk or chunk_size(stages, device), prepared, mapped)
        return jax.tree.structure(shapes).unflatten(results)

    return loop(shared, mapped) if sharding is None else placement.on_each_shard(loop, sharding, shared, mapped)


class _Program:
    """The stages of one function at one example shape, compiled for some devices when first run."""

    def __init__(self, stages: Stages, devices: Sequence[Device]) -> None:
        self.stages, self.chunk, self._devices = stages, chunk_size(stages, devices[0]), devices
        self._prepare = partial(jax.jit(stages.prepare), list(map(placement.released, stages.constants)))
        self._prepared: list[Array] | None = None
        self._all_at_once = jax.jit(partial(run_chunk, stages), compiler_options=ALL_CORES_OPTIONS)
        self._runners: dict[int, Callable[[list[Array], list[Numbers]], list[Array]]] = {}

    def __call__(self, shared: list[ArrayLike], mapped: list[Numbers], chunk: int | None) -> list[Array]:
        if shared:
            prepared = self._prepare(shared)
        else:
            prepared = self._prepared = self._prepared or self._prepare([])
        if chunk is None and self.stages.cost.is_light and _is_one_cpu(self._devices):
            return self._all_at_once(prepared, mapped)  # copying it through windows would cost more than the work
        count = len(mapped[0])
        chunk = chunk or self._chunk_for(count)
        if chunk not in self._runners and _is_one_cpu(self._devices):
            self._runners[chunk] = OnCores(self.stages, chunk, count)
        elif chunk not in self._runners:
            self._runners[chunk] = placement.on_devices(self.stages, chunk, self._devices)
        return self._runners[chunk](prepared, mapped)

    def _chunk_for(self, count: int) -> int:
        """A few costly examples get small chunks, which idle no core and pad little."""
        share = -(-count // core_count())
        wasted = (self.chunk - share) * self.stages.cost.operations
        if not _is_one_cpu(self._devices) or self.chunk in self._runners or wasted < _WORTH_COMPILING:
            return self.chunk
        return next(iter(self._runners), 1 << share.bit_length() - 1)


def _program(traced: Traced, is_mapped: tuple[bool, ...], devices: tuple[Device, ...]) -> _Program:
    known, key = _programs.setdefault(traced.jaxpr, {}), (is_mapped, devices)
    if key not in known:
        known[key] = _Program(split(traced.jaxpr, is_mapped), devices)
    return known[key]


class Footprint(NamedTuple):
    """What `batch` would make of a function, known before anything is compiled."""

    chunk: int
    """The examples that each core or device runs at once."""
    largest_bytes: int
    """The largest array of one example."""
    traced: Traced


def footprint(function: Callable[..., object], example: ArrayLike, *shared: object) -> Footprint:
    traced = jax.jit(function).trace(example, *shared)
    program = _program(traced, (True, *[False for _ in jax.tree.leaves(shared)]), placement.devices_for(None))
    return Footprint(program.chunk, program.stages.cost.largest_bytes, traced)


def runs_on_cores() -> bool:
    """Say whether batches run on the threads of one CPU device, where a new batch size compiles nothing."""
    return _is_one_cpu(placement.devices_for(None))


def _is_one_cpu(devices: Sequence[Device]) -> bool:
    return len(devices) == 1 and devices[0].platform == "cpu"
