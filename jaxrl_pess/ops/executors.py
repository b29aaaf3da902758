"""Run the stages of a function over a batch: on CPU cores, on accelerators, or inside a trace."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxrl_pess.ops.staging import Stages

# Sizes are set against the largest array of one example, of which several are alive at a time.
_CACHE_BYTES = 2**19
_MOST_PER_CPU_CHUNK = 64
# Each call touches fresh memory, which is slow, so a call does much work unless its inputs or outputs are large.
_WORK_BYTES_PER_CALL, _INPUT_BYTES_PER_CALL, _OUTPUT_BYTES_PER_CALL = 2**27, 2**27, 2**18
# XLA reads a host buffer in place only if it starts on such a boundary.
_ALIGNMENT = 64
_SHARE_OF_DEVICE_MEMORY = 1 / 32
# Every core already has a chunk of its own, so splitting each operation across cores would only add hand-overs.
_CPU_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_multi_thread_eigen": False}


def chunk_size(stages: Stages) -> int:
    """Return how many examples to vectorise at once: what fits a CPU's cache, or an accelerator's memory."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        fitting = min(_CACHE_BYTES // stages.largest_bytes, _MOST_PER_CPU_CHUNK)
    else:
        fitting = int(device.memory_stats()["bytes_limit"] * _SHARE_OF_DEVICE_MEMORY) // stages.largest_bytes
    return 1 << max(fitting, 1).bit_length() - 1


def in_trace(stages: Stages, chunk: int, prepared: Sequence[Any], mapped: Sequence[Any]) -> list[Any]:
    """Loop over equal chunks in one traceable program."""
    count = len(mapped[0])
    chunks = -(-count // chunk)
    chunk = -(-count // chunks)
    stacked = [_pad(x, chunks * chunk).reshape(chunks, chunk, *x.shape[1:]) for x in mapped]
    results = jax.lax.map(partial(_run_chunk, stages, prepared), stacked)
    return [jax.lax.collapse(x, 0, 2)[:count] for x in results]


class OnDevices:
    """One program, sharded over every local device."""

    def __init__(self, stages: Stages, chunk: int) -> None:
        devices = jax.local_devices()
        split = PartitionSpec("examples")
        mesh = jax.sharding.Mesh(np.array(devices), ("examples",))
        sharded = jax.shard_map(
            partial(in_trace, stages, chunk),
            mesh=mesh,
            in_specs=(PartitionSpec(), split),
            out_specs=split,
            check_vma=False,
        )

        def run(prepared: Sequence[Any], mapped: Sequence[Any]) -> list[Any]:
            count = len(mapped[0])
            return [x[:count] for x in sharded(prepared, [_pad(x, count + -count % len(devices)) for x in mapped])]

        self._run = jax.jit(run)

    def __call__(self, prepared: Sequence[Any], mapped: Sequence[Any]) -> list[Any]:
        return self._run(prepared, mapped)


class OnCores:
    """A thread per core, each calling one compiled loop over chunks.

    XLA runs a gather or a scatter on one core, so threads are what use the rest. The loop reads a window of
    fixed size and takes its number of chunks as an argument, so no batch size needs a new compilation.
    """

    def __init__(self, stages: Stages, chunk: int) -> None:
        self._chunk = chunk
        self._results: list[Any] = [var.aval for var in stages.body.outvars]
        fitting = min(
            _WORK_BYTES_PER_CALL // stages.largest_bytes,
            _INPUT_BYTES_PER_CALL // max(stages.input_bytes, 1),
            _OUTPUT_BYTES_PER_CALL // max(stages.output_bytes, 16),
        )
        self._window = chunk * max(fitting // chunk, 1)
        self._loop = jax.jit(partial(_run_window, stages, chunk), compiler_options=_CPU_OPTIONS)
        self._compiled: Any = None

    def __call__(self, prepared: Sequence[Any], mapped: Sequence[Any]) -> list[Any]:
        count, uses_x64 = len(mapped[0]), jax.config.read("jax_enable_x64")
        words = [np.asarray(_to_words(x)) for x in mapped]
        # A loop that slices an array of three or more axes and then flattens it does not vectorise.
        inputs = [x.reshape(count, math.prod(x.shape[1:])) for x in words]
        if self._compiled is None:
            windows = [jax.ShapeDtypeStruct((self._window, *x.shape[1:]), x.dtype) for x in inputs]
            self._compiled = self._loop.lower(prepared, windows, np.int32(0)).compile()
        outputs = [np.empty((count, *x.shape[1:]), x.dtype) for x in self._compiled.out_info]

        cores = _cores()
        calls = cores * -(-count // (cores * self._window))
        stride = self._chunk * -(-count // (calls * self._chunk))

        def run(start: int) -> None:
            size = min(stride, count - start)
            windows = [self._window_at(x, start, size) for x in inputs]
            with jax.enable_x64(uses_x64):  # the setting is local to a thread
                results = self._compiled(prepared, windows, np.int32(-(-size // self._chunk)))
            for output, result in zip(outputs, results, strict=True):
                output[start : start + size] = np.asarray(result)[:size]

        starts = range(0, count, stride)
        list((map if len(starts) == 1 else _threads().map)(run, starts))
        return [_from_words(x, aval) for x, aval in zip(jax.device_put(outputs), self._results, strict=True)]

    def _window_at(self, x: np.ndarray, start: int, size: int) -> np.ndarray:
        """Return a window whose first rows are x[start : start + size], padded to a whole chunk."""
        view = x[start : start + self._window]
        if len(view) == self._window and view.flags.c_contiguous and view.ctypes.data % _ALIGNMENT == 0:
            return view
        raw = np.empty(self._window * x[0].nbytes + _ALIGNMENT, np.uint8)
        window = np.ndarray((self._window, *x.shape[1:]), x.dtype, raw, offset=-raw.ctypes.data % _ALIGNMENT)
        window[:size] = view[:size]
        window[size : size + -size % self._chunk] = view[0]
        return window


def _run_window(stages: Stages, chunk: int, prepared: Sequence[Any], windows: list[Any], chunks: Any) -> list[Any]:
    avals = [var.aval for var in stages.body.invars[len(prepared) :]]

    def run(index: Any, outputs: list[Any]) -> list[Any]:
        words = [jax.lax.dynamic_slice_in_dim(x, index * chunk, chunk) for x in windows]
        results = _run_chunk(stages, prepared, list(map(_from_words, words, avals)))
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * chunk, axis=0)
        return [write(output, _to_words(result)) for output, result in zip(outputs, results, strict=True)]

    results: list[Any] = [var.aval for var in stages.body.outvars]
    blank = [_to_words(jnp.zeros((len(windows[0]), *aval.shape), aval.dtype)) for aval in results]
    return jax.lax.fori_loop(np.int32(0), chunks, run, blank)


def _run_chunk(stages: Stages, prepared: Sequence[Any], mapped: Sequence[Any]) -> list[Any]:
    if len(mapped[0]) == 1:  # without `vmap`, a `cond` really skips its other branch
        return [jnp.expand_dims(x, 0) for x in stages.example(prepared, [x[0] for x in mapped])]
    return jax.vmap(partial(stages.example, prepared))(mapped)


def _pad(x: Any, length: int) -> Any:
    """Repeat the last example. Made-up inputs could keep a user's `while_loop` from ending."""
    return x if len(x) == length else x[np.minimum(np.arange(length), len(x) - 1)]


def _to_words(x: Any) -> Any:
    """NumPy cannot hold typed keys, so they travel as their integer words."""
    return jax.random.key_data(x) if _is_key(x) else x


def _from_words(x: Any, aval: Any) -> Any:
    """Restore a stack of values of type `aval`."""
    if _is_key(aval):
        return jax.random.wrap_key_data(x.reshape(len(x), *aval.shape, -1), dtype=aval.dtype)
    return x.reshape(len(x), *aval.shape)


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_cores(), thread_name_prefix="jaxrl_pess.batch")
