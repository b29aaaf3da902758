"""Run the stages of a function over a batch in chunks: inside a trace, or sharded over devices."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxrl_pess._batch.lapack import one_matrix_at_a_time
from jaxrl_pess._batch.staging import Stages

# Sizes are set against the largest array of one example, of which several are alive at a time.
_CACHE_BYTES = 2**19
_MOST_PER_CPU_CHUNK = 64
_SHARE_OF_DEVICE_MEMORY = 1 / 32


def chunk_size(stages: Stages) -> int:
    """Return how many examples to vectorise at once: what fits a CPU's cache, or an accelerator's memory."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        fitting = min(_CACHE_BYTES // stages.cost.largest_bytes, _MOST_PER_CPU_CHUNK)
    else:
        fitting = int(device.memory_stats()["bytes_limit"] * _SHARE_OF_DEVICE_MEMORY) // stages.cost.largest_bytes
    return 1 << max(fitting, 1).bit_length() - 1


def in_trace(stages: Stages, chunk: int, prepared: Sequence[Any], mapped: Sequence[Any]) -> list[Any]:
    """Loop over equal chunks in one traceable program."""
    count = len(mapped[0])
    chunks = -(-count // chunk)
    chunk = -(-count // chunks)
    stacked = [_pad(x, chunks * chunk).reshape(chunks, chunk, *x.shape[1:]) for x in mapped]
    results = jax.lax.map(partial(run_chunk, stages, prepared), stacked)
    return [jax.lax.collapse(x, 0, 2)[:count] for x in results]


class OnDevices:
    """One program, sharded over every local device."""

    def __init__(self, stages: Stages, chunk: int) -> None:
        devices = jax.local_devices()
        split = PartitionSpec("examples")
        mesh = jax.sharding.Mesh(np.array(devices), ("examples",))
        on_each = partial(in_trace, stages, chunk)
        sharded = jax.shard_map(
            one_matrix_at_a_time(on_each) if devices[0].platform == "cpu" else on_each,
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


def run_chunk(stages: Stages, prepared: Sequence[Any], mapped: Sequence[Any]) -> list[Any]:
    if len(mapped[0]) == 1:  # without `vmap`, a `cond` really skips its other branch
        return [jnp.expand_dims(x, 0) for x in stages.example(prepared, [x[0] for x in mapped])]
    return jax.vmap(partial(stages.example, prepared))(mapped)


def _pad(x: Any, length: int) -> Any:
    """Repeat the last example. Made-up inputs could keep a user's `while_loop` from ending."""
    return x if len(x) == length else x[np.minimum(np.arange(length), len(x) - 1)]
