"""Run the stages of a function over a batch on every core of a CPU.

XLA runs a gather or a scatter on one core, so a thread for each core calls one compiled loop over chunks. The loop
reads a window of fixed size and is told which chunks of it to run, so no batch size needs a new compilation.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.stages import Compiled

from jaxrl_pess._backend import Numbers
from jaxrl_pess._backend.compiler import ONE_CORE_OPTIONS
from jaxrl_pess._batch.chunks import run_chunk
from jaxrl_pess._batch.staging import Stages

# Each call touches fresh memory, which is slow, so a call does much work unless its outputs are large.
_WORK_BYTES_PER_CALL, _OUTPUT_BYTES_PER_CALL = 2**27, 2**20
# A batch smaller than its window has to be copied into one, so windows beyond this size follow the first batch.
_COPIED_BYTES = 2**22
# XLA reads a host buffer in place only if it starts on such a boundary, as every 16th row of 32-bit numbers does.
_ALIGNED_BYTES, _ALIGNED_ROWS = 64, 16


class _Call(NamedTuple):
    """Examples `start` to `stop`, read through the window that begins at example `base`."""

    base: int
    start: int
    stop: int


class OnCores:
    """The compiled loop of one function, and the threads' work around it."""

    def __init__(self, stages: Stages, chunk: int, first_count: int) -> None:
        cost = stages.cost
        fitting = min(
            _WORK_BYTES_PER_CALL // cost.largest_bytes,
            _OUTPUT_BYTES_PER_CALL // max(cost.output_bytes, 16),
            max(first_count // core_count() + _ALIGNED_ROWS, _COPIED_BYTES // max(cost.input_bytes, 1)),
        )
        self._stages, self._chunk, self._window = stages, chunk, chunk * max(fitting // chunk, 1)
        self._compiled: Compiled | None = None

    def __call__(self, prepared: Sequence[Array], mapped: Sequence[Numbers]) -> list[Array]:
        count, uses_x64 = len(mapped[0]), jax.config.read("jax_enable_x64")
        # A loop that slices an array of three or more axes and then flattens it does not vectorise.
        inputs = [x.reshape(count, math.prod(x.shape[1:])) for x in (np.asarray(_to_words(x)) for x in mapped)]
        loop = self._compiled = self._compiled or self._compile(prepared, inputs)
        outputs = [_aligned((count, *x.shape[1:]), x.dtype) for x in loop.out_info]

        def run(call: _Call) -> None:
            base, start, stop = call
            first_and_chunks = np.array([start - base, -(-(stop - start) // self._chunk)], np.int32)
            with jax.enable_x64(uses_x64):  # the setting is local to a thread
                results = loop(prepared, [self._window_of(x, call) for x in inputs], first_and_chunks)
            for output, result in zip(outputs, results, strict=True):
                output[start:stop] = np.asarray(result)[: stop - start]

        _share(run, list(self._calls(count)))
        return list(map(_from_words, jax.device_put(outputs), self._stages.result_types))

    def _compile(self, prepared: Sequence[Array], inputs: list[np.ndarray]) -> Compiled:
        windows = [jax.ShapeDtypeStruct((self._window, x.shape[1]), x.dtype) for x in inputs]
        loop = jax.jit(partial(_run_window, self._stages, self._chunk), compiler_options=ONE_CORE_OPTIONS)
        return loop.lower(prepared, windows, np.zeros(2, np.int32)).compile()

    def _calls(self, count: int) -> Iterator[_Call]:
        """Share the examples evenly among the cores. Where it can, a window starts early so as to end in the batch."""
        rounds = -(-count // (core_count() * self._window))
        stride, start = self._chunk * -(-count // (rounds * core_count() * self._chunk)), 0
        while start < count:
            base = min(start, count - self._window) // _ALIGNED_ROWS * _ALIGNED_ROWS
            room = (base + self._window - start) // self._chunk * self._chunk
            if base < 0 or room <= 0:
                base, room = start, self._window
            stop = min(start + stride, start + room, count)
            yield _Call(base, start, stop)
            start = stop

    def _window_of(self, x: np.ndarray, call: _Call) -> np.ndarray:
        """Return a view if XLA can read it in place, and otherwise a copy of only the call's rows."""
        view = x[call.base : call.base + self._window]
        if len(view) == self._window and view.flags.c_contiguous and view.ctypes.data % _ALIGNED_BYTES == 0:
            return view
        window = _aligned((self._window, x.shape[1]), x.dtype)
        first, last = call.start - call.base, call.stop - call.base
        window[first:last] = view[first:last]
        window[last : last + (first - last) % self._chunk] = view[first]  # the last chunk is filled with a real example
        return window


def _share(run: Callable[[_Call], None], calls: list[_Call]) -> None:
    """Run the calls on this thread and on others. After an error or an interrupt, no further call starts."""
    waiting = iter(calls)

    def work() -> None:
        try:
            for call in waiting:
                run(call)
        finally:
            calls.clear()

    others = [_threads().submit(work) for _ in range(min(core_count(), len(calls)) - 1)]
    work()
    for other in others:
        if not other.cancel():
            other.result()


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    raw = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNED_BYTES, np.uint8)
    return np.ndarray(shape, dtype, raw, offset=-raw.ctypes.data % _ALIGNED_BYTES)


def _run_window(
    stages: Stages, chunk: int, prepared: Sequence[Array], windows: list[Array], first_and_chunks: Array
) -> list[Array]:
    first, chunks = first_and_chunks
    read = partial(jax.lax.dynamic_slice_in_dim, slice_size=chunk, allow_negative_indices=False)
    write = partial(jax.lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)

    def run(index: Array, outputs: list[Array]) -> list[Array]:
        start = index * chunk
        words = [read(x, first + start) for x in windows]
        results = run_chunk(stages, prepared, list(map(_from_words, words, stages.example_types)))
        return [write(output, _to_words(result), start) for output, result in zip(outputs, results, strict=True)]

    blank = [_to_words(jnp.zeros((len(windows[0]), *x.shape), x.dtype)) for x in stages.result_types]
    return jax.lax.fori_loop(np.int32(0), chunks, run, blank)


def _to_words(x: Numbers) -> Numbers:
    """NumPy cannot hold typed keys, so they travel as their integer words."""
    return jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x


def _from_words(x: Array, aval: ShapedArray) -> Array:
    """Restore a stack of values of type `aval`."""
    if jnp.issubdtype(aval.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(x.reshape(len(x), *aval.shape, -1), dtype=aval.dtype)
    return x if x.shape[1:] == aval.shape else x.reshape(len(x), *aval.shape)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), thread_name_prefix="jaxrl_pess.batch")
