"""Run the stages of a function over a batch on every core of a CPU.

XLA runs a gather or a scatter on one core, so a thread for each core calls one compiled loop over chunks. The loop
reads a window of fixed size and is told which chunks of it to run, so no batch size needs a new compilation.
"""

import contextlib
import math
import os
import queue
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_pess._batch.chunks import run_chunk
from jaxrl_pess._batch.lapack import one_matrix_at_a_time
from jaxrl_pess._batch.staging import Stages

# Each call touches fresh memory, which is slow, so a call does much work unless its inputs or outputs are large.
_WORK_BYTES_PER_CALL, _OUTPUT_BYTES_PER_CALL = 2**27, 2**20
# A batch smaller than its window has to be copied into one, so windows beyond this size follow the first batch.
_COPIED_BYTES = 2**22
# XLA reads a host buffer in place only if it starts on such a boundary, as every 16th row of 32-bit numbers does.
_ALIGNED_BYTES, _ALIGNED_ROWS = 64, 16
# Waking a thread takes about as long as this many operations.
_WORTH_A_THREAD = 2**20
# Before jax 0.12 the barriers of `stored` are dropped before fusion. Kept, they cannot be in a loop that is hoisted.
_KEEP_BARRIERS = ["cse_barrier_expander", "small-while-loop-hoisting"] * (jax.__version_info__ < (0, 12))
_WHOLE_OPTIONS = {
    "xla_disable_hlo_passes": ",".join(_KEEP_BARRIERS),
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it
}
# Every core already has a chunk of its own, so splitting each operation across cores would only add hand-overs.
_CPU_OPTIONS = _WHOLE_OPTIONS | {
    "xla_disable_hlo_passes": ",".join(["cpu-parallel-task-assigner", *_KEEP_BARRIERS]),
    "xla_cpu_multi_thread_eigen": False,
}


def all_at_once(stages: Stages) -> Callable[[Sequence[Any], Sequence[Any]], list[Any]]:
    """Return a plain `vmap`, for work so light that copying it through windows would cost more than doing it."""
    return jax.jit(partial(run_chunk, stages), compiler_options=_WHOLE_OPTIONS)


class _Call(NamedTuple):
    """Examples `start` to `stop`, read through the window that begins at example `base`."""

    base: int
    start: int
    stop: int


class OnCores:
    """The compiled loop of one function, and the threads' work around it."""

    def __init__(self, stages: Stages, chunk: int) -> None:
        self._stages, self._chunk = stages, chunk
        self._compiled: Any = None
        self._window = 0
        self._spares: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()

    def __call__(self, prepared: Sequence[Any], mapped: Sequence[Any]) -> list[Any]:
        count, uses_x64 = len(mapped[0]), jax.config.read("jax_enable_x64")
        # A loop that slices an array of three or more axes and then flattens it does not vectorise.
        inputs = [x.reshape(count, math.prod(x.shape[1:])) for x in (np.asarray(_to_words(x)) for x in mapped)]
        if self._compiled is None:
            self._compiled = self._compile(prepared, inputs)
        outputs = [_aligned((count, *x.shape[1:]), x.dtype) for x in self._compiled.out_info]

        def run(call: _Call) -> None:
            base, start, stop = call
            where = np.array([start - base, -(-(stop - start) // self._chunk)], np.int32)
            with jax.enable_x64(uses_x64):  # the setting is local to a thread
                results = self._compiled(prepared, [self._window_of(x, call) for x in inputs], where, self._spare())
            for output, result in zip(outputs, results, strict=True):
                output[start:stop] = np.asarray(result)[: stop - start]
            self._spares.put(results)

        cost = self._stages.cost
        cores = core_count() if cost.is_open_ended or count * cost.operations >= _WORTH_A_THREAD else 1
        _share(run, list(self._calls(count, cores)), cores)
        return list(map(_from_words, jax.device_put(outputs), (var.aval for var in self._stages.body.outvars)))

    def _compile(self, prepared: Sequence[Any], inputs: list[np.ndarray]) -> Any:
        cost = self._stages.cost
        fitting = min(
            _WORK_BYTES_PER_CALL // cost.largest_bytes,
            _OUTPUT_BYTES_PER_CALL // max(cost.output_bytes, 16),
            max(len(inputs[0]) // core_count() + _ALIGNED_ROWS, _COPIED_BYTES // max(cost.input_bytes, 1)),
        )
        self._window = self._chunk * max(fitting // self._chunk, 1)
        windows = [jax.ShapeDtypeStruct((self._window, x.shape[1]), x.dtype) for x in inputs]
        run = one_matrix_at_a_time(partial(_run_window, self._stages, self._chunk))
        avals = [jax.eval_shape(_to_words, var.aval) for var in self._stages.body.outvars]
        results = [jax.ShapeDtypeStruct((self._window, *x.shape), x.dtype) for x in avals]
        loop = jax.jit(run, donate_argnums=3, compiler_options=_CPU_OPTIONS)
        return loop.lower(prepared, windows, np.zeros(2, np.int32), results).compile()

    def _spare(self) -> list[Any]:
        """Return buffers for a call to write over. Those of an earlier call are still in the cache."""
        try:
            return self._spares.get_nowait()
        except queue.Empty:
            return [np.zeros(x.shape, x.dtype) for x in self._compiled.out_info]

    def _calls(self, count: int, cores: int) -> Iterator[_Call]:
        """Share the examples evenly, through windows that lie within the batch wherever that is possible."""
        rounds = -(-count // (cores * self._window))
        stride, start = self._chunk * -(-count // (rounds * cores * self._chunk)), 0
        while start < count:
            base = min(start, count - self._window) // _ALIGNED_ROWS * _ALIGNED_ROWS
            room = (base + self._window - start) // self._chunk * self._chunk
            if base < 0 or room <= 0:
                base, room = start, self._window
            yield (call := _Call(base, start, min(start + min(stride, room), count)))
            start = call.stop

    def _window_of(self, x: np.ndarray, call: _Call) -> np.ndarray:
        view = x[call.base : call.base + self._window]
        if len(view) == self._window and view.flags.c_contiguous and view.ctypes.data % _ALIGNED_BYTES == 0:
            return view
        window = _aligned((self._window, x.shape[1]), x.dtype)
        first, last = call.start - call.base, call.stop - call.base
        window[first:last] = view[first:last]
        window[last : last + (first - last) % self._chunk] = view[first]  # the last chunk is filled with a real example
        return window


def _share(run: Callable[[_Call], None], calls: list[_Call], cores: int) -> None:
    """Run the calls on this thread and on others. After an error or an interrupt, no further call starts."""
    waiting = deque(calls)

    def work() -> None:
        try:
            for call in iter(partial(_next_of, waiting), None):
                run(call)
        finally:
            waiting.clear()

    others = [_threads().submit(work) for _ in range(min(cores, len(calls)) - 1)]
    work()
    for other in others:
        if not other.cancel():
            other.result()


def _next_of(waiting: deque[_Call]) -> _Call | None:
    with contextlib.suppress(IndexError):
        return waiting.popleft()


def _aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNED_BYTES, np.uint8)
    return np.ndarray(shape, dtype, raw, offset=-raw.ctypes.data % _ALIGNED_BYTES)


def _run_window(
    stages: Stages, chunk: int, prepared: Sequence[Any], windows: list[Any], where: Any, blank: list[Any]
) -> list[Any]:
    avals, (first, chunks) = [var.aval for var in stages.body.invars[len(prepared) :]], where

    def run(index: Any, outputs: list[Any]) -> list[Any]:
        words = [
            jax.lax.dynamic_slice_in_dim(x, first + index * chunk, chunk, allow_negative_indices=False) for x in windows
        ]
        results = run_chunk(stages, prepared, list(map(_from_words, words, avals)))
        write = partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=index * chunk, axis=0, allow_negative_indices=False
        )
        return [write(output, _to_words(result)) for output, result in zip(outputs, results, strict=True)]

    return jax.lax.fori_loop(np.int32(0), chunks, run, blank)


def _to_words(x: Any) -> Any:
    """NumPy cannot hold typed keys, so they travel as their integer words."""
    return jax.random.key_data(x) if _is_key(x) else x


def _from_words(x: Any, aval: Any) -> Any:
    """Restore a stack of values of type `aval`."""
    if _is_key(aval):
        return jax.random.wrap_key_data(x.reshape(len(x), *aval.shape, -1), dtype=aval.dtype)
    return x if x.shape[1:] == aval.shape else x.reshape(len(x), *aval.shape)


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), thread_name_prefix="jaxrl_pess.batch")
