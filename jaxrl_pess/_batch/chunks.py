"""Size the chunks of a batch, and loop over them in one traceable program."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_pess._backend import Device
from jaxrl_pess._batch.staging import Stages

# Sizes are set against the largest array of one example, of which several are alive at a time.
_CACHE_BYTES = 2**19
_MOST_PER_CPU_CHUNK = 64
_SHARE_OF_DEVICE_MEMORY = 1 / 32
# Some allocators report no limit. Few accelerators have less than this.
_ASSUMED_DEVICE_BYTES = 2**33


def chunk_size(stages: Stages, device: Device) -> int:
    """Return how many examples to vectorise at once: what fits a CPU's cache, or an accelerator's memory."""
    if device.platform == "cpu":
        fitting = min(_CACHE_BYTES // stages.cost.largest_bytes, _MOST_PER_CPU_CHUNK)
    else:
        memory = (device.memory_stats() or {}).get("bytes_limit") or _ASSUMED_DEVICE_BYTES
        fitting = int(memory * _SHARE_OF_DEVICE_MEMORY) // stages.cost.largest_bytes
    return 1 << max(fitting, 1).bit_length() - 1


def in_chunks(stages: Stages, chunk: int, prepared: Sequence[Array], mapped: Sequence[Array]) -> list[Array]:
    """Loop over equal chunks of at most `chunk` examples."""
    count = len(mapped[0])
    chunks = -(-count // chunk)
    chunk = -(-count // chunks)
    stacked = [pad(x, chunks * chunk).reshape(chunks, chunk, *x.shape[1:]) for x in mapped]
    results = jax.lax.map(partial(run_chunk, stages, prepared), stacked)
    return [jax.lax.collapse(x, 0, 2)[:count] for x in results]


def run_chunk(stages: Stages, prepared: Sequence[Array], mapped: Sequence[Array]) -> list[Array]:
    if len(mapped[0]) == 1:  # without `vmap`, a `cond` really skips its other branch
        return [jnp.expand_dims(x, 0) for x in stages.example(prepared, [x[0] for x in mapped])]
    return jax.vmap(partial(stages.example, prepared))(mapped)


def pad(x: Array, length: int) -> Array:
    """Repeat the last example. Made-up inputs could keep a user's `while_loop` from ending."""
    return x if len(x) == length else x[np.minimum(np.arange(length), len(x) - 1)]
