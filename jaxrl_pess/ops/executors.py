"""Run the stages of a function over a batch: on CPU cores, on accelerators, or inside a trace."""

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
_CACHE_BYTES = 2**18
_MOST_PER_CPU_CHUNK = 64
_BYTES_PER_CALL = 2**23
_SHARE_OF_DEVICE_MEMORY = 1 / 32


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
        mesh = jax.sharding.Mesh(np.array(devices), split)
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
        self._window = chunk * max(_BYTES_PER_CALL // (chunk * max(stages.largest_bytes, 1024)), 1)
        self._results: list[Any] = [var.aval for var in stages.body.outvars]
        self._loop = jax.jit(partial(_run_window, stages, chunk))
        self._compiled: Any = None

    def __call__(self, prepared: Sequence[Any], mapped: Sequence[Any]) -> list[Any]:
        count, uses_x64 = len(mapped[0]), jax.config.read("jax_enable_x64")
        inputs = [np.asarray(_to_words(x)) for x in mapped]
        if self._compiled is None:
            windows = [jax.ShapeDtypeStruct((self._window, *x.shape[1:]), x.dtype) for x in inputs]
            self._compiled = self._loop.lower(prepared, windows, np.int32(0)).compile()
        outputs = [np.empty((count, *x.shape[1:]), x.dtype) for x in self._compiled.out_info]

        cores = _cores()
        calls = cores * -(-count // (cores * self._window))
        stride = self._chunk * -(-count // (calls * self._chunk))

        def run(start: int) -> None:
            size = min(stride, count - start)
            windows = [_pad(x[start : start + self._window], self._window) for x in inputs]
            with jax.enable_x64(uses_x64):  # the setting is local to a thread
                results = self._compiled(prepared, windows, np.int32(-(-size // self._chunk)))
            for output, result in zip(outputs, results, strict=True):
                output[start : start + size] = np.asarray(result)[:size]

        starts = range(0, count, stride)
        list((map if len(starts) == 1 else _threads().map)(run, starts))
        return [_from_words(x, aval) for x, aval in zip(jax.device_put(outputs), self._results, strict=True)]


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
    return jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x


def _from_words(x: Any, aval: Any) -> Any:
    return (
        jax.random.wrap_key_data(x, dtype=aval.dtype) if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key) else x
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_cores(), thread_name_prefix="jaxrl_pess.batch")
