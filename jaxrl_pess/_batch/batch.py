"""`vmap` for large batches."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.core
import numpy as np

from jaxrl_pess._batch import chunks
from jaxrl_pess._batch.cores import OnCores, all_at_once, core_count
from jaxrl_pess._batch.staging import Stages, split

# JAX hands back the same jaxpr for the same function and shapes, so programs live as long as their function.
_programs: WeakKeyDictionary[Any, dict[tuple[bool, ...], "_Program"]] = WeakKeyDictionary()
# A small batch is padded to a whole chunk, unless that would waste this many operations.
_WORTH_COMPILING = 2**25


def batch(function: Callable[..., Any], in_axes: Any = 0, *, chunk: int | None = None) -> Callable[..., Any]:
    """Map `function` over the leading axis of its arguments, as `jax.jit(jax.vmap(function))` would.

    Work that does not depend on the mapped arguments is done once. The rest runs in chunks sized for the
    cache or the device's memory, on every core or local device.

    >>> batch(lambda x, scale: scale * x.sum(), in_axes=(0, None))(np.ones((3, 2)), 0.5).tolist()
    [1.0, 1.0, 1.0]

    Args:
        function: A traceable function of one example.
        in_axes: 0 for a mapped argument and None for a shared one; a tuple gives one for each argument.
            Changing the value of a shared argument compiles nothing.
        chunk: How many examples to vectorise at once, if not the automatic choice.
    """
    if chunk is not None and chunk < 1:
        raise ValueError(f"chunk is {chunk}; give a positive number, or None to have it chosen.")
    jitted = jax.jit(function)

    @wraps(function)
    def batched(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        is_mapped = _mapped_leaves(in_axes, arguments)
        mapped = [_as_jax_dtype(x) for x, flag in zip(leaves, is_mapped, strict=True) if flag]
        shared = [x for x, flag in zip(leaves, is_mapped, strict=True) if not flag]
        if _count(mapped) == 0:
            return jax.vmap(function, in_axes)(*arguments)

        examples = iter([jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in mapped])
        one = [next(examples) if flag else x for x, flag in zip(leaves, is_mapped, strict=True)]
        traced = jitted.trace(*structure.unflatten(one))
        closes_over_tracers = len(traced.jaxpr.in_avals) > len(leaves)  # `jit` makes them extra arguments
        if closes_over_tracers or any(isinstance(x, jax.core.Tracer) for x in (*leaves, *traced.jaxpr.consts)):
            stages = split(jax.make_jaxpr(function)(*structure.unflatten(one)), is_mapped)
            prepared = stages.prepare(stages.constants, shared)
            results = chunks.in_trace(stages, chunk or chunks.chunk_size(stages), prepared, mapped)
        else:
            with jax.core.eval_context():
                results = _program(traced, is_mapped)(shared, mapped, chunk)
        return traced.out_tree.unflatten(results)

    return batched


class Footprint(NamedTuple):
    """What `batch` would make of a function, known before anything is compiled."""

    chunk: int
    """The examples that each core or device runs at once."""
    largest_bytes: int
    """The largest array of one example."""
    traced: Any


def footprint(function: Callable[..., Any], example: Any, *shared: Any) -> Footprint:
    traced = jax.jit(function).trace(example, *shared)
    program = _program(traced, _mapped_leaves((0, *[None] * len(shared)), (example, *shared)))
    return Footprint(program.chunk, program.stages.cost.largest_bytes, traced)


def runs_on_cores() -> bool:
    """Say whether batches run on the threads of one CPU device, where a new batch size compiles nothing."""
    return jax.default_backend() == "cpu" and jax.local_device_count() == 1


class _Program:
    """The stages of one function at one example shape, compiled when first run."""

    def __init__(self, stages: Stages) -> None:
        self.stages, self.chunk = stages, chunks.chunk_size(stages)
        self._prepare = jax.jit(stages.prepare)
        self._prepared: list[Any] | None = None
        self._executors: dict[int | None, Any] = {}

    def __call__(self, shared: Sequence[Any], mapped: Sequence[Any], chunk: int | None) -> list[Any]:
        prepared = self._prepare(self.stages.constants, shared) if self._prepared is None else self._prepared
        if not shared:
            self._prepared = prepared
        chunk = chunk or self._chunk_for(len(mapped[0]))
        if chunk not in self._executors:
            in_chunks = OnCores if runs_on_cores() else chunks.OnDevices
            self._executors[chunk] = in_chunks(self.stages, chunk) if chunk else all_at_once(self.stages)
        return self._executors[chunk](prepared, mapped)

    def _chunk_for(self, count: int) -> int | None:
        """Return None for no chunks. A few costly examples get small ones, which idle no core and pad little."""
        if not runs_on_cores():
            return self.chunk
        if self.stages.cost.is_light:
            return None
        share = -(-count // core_count())
        if self.chunk in self._executors or (self.chunk - share) * self.stages.cost.operations < _WORTH_COMPILING:
            return self.chunk
        return next((small for small in self._executors if small), 1 << share.bit_length() - 1)


def _program(traced: Any, is_mapped: tuple[bool, ...]) -> _Program:
    known = _programs.setdefault(traced.jaxpr, {})
    if is_mapped not in known:
        known[is_mapped] = _Program(split(traced.jaxpr, is_mapped))
    return known[is_mapped]


def _mapped_leaves(in_axes: Any, arguments: tuple[Any, ...]) -> tuple[bool, ...]:
    axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(arguments)
    if len(axes) != len(arguments) or any(axis not in (0, None) for axis in axes):
        raise ValueError(
            f"in_axes is {in_axes}; give 0 (mapped) or None (shared) for each of {len(arguments)} arguments."
        )
    return tuple(axis == 0 for axis, argument in zip(axes, arguments, strict=True) for _ in jax.tree.leaves(argument))


def _as_jax_dtype(x: Any) -> Any:
    """Narrow a NumPy array to the precision in use, refusing integers that would wrap."""
    if isinstance(x, jax.Array):
        return x
    wide = np.asarray(x)
    narrow = wide.astype(jax.dtypes.canonicalize_dtype(wide.dtype), copy=False)
    if narrow is not wide and wide.dtype.kind in "iu" and not np.array_equal(narrow, wide):
        raise ValueError(f"An argument holds integers too large for {narrow.dtype}; renumber them, or enable x64.")
    return narrow


def _count(mapped: Sequence[Any]) -> int:
    lengths = {x.shape[:1] for x in mapped}
    if len(lengths) != 1 or () in lengths:
        shapes = [x.shape for x in mapped]
        raise ValueError(f"Mapped arguments need one common leading axis, but have shapes {shapes}; see in_axes.")
    return len(mapped[0])
