"""Work through many rows a block at a time, so that temporaries stay small."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from jaxrl_pess._backend.loops import scan_steps

Results = TypeVar("Results")

_BLOCK = 32_768


def map_blocks(function: Callable[..., Results], *rows: jax.Array) -> Results:
    """Apply a function that treats each row by itself, and return its results for all rows."""
    count = len(rows[0])
    if count <= _BLOCK:
        return function(*rows)

    def write(results: Results, start: jax.Array) -> tuple[Results, None]:
        part = function(*(jax.lax.dynamic_slice_in_dim(x, start, _BLOCK) for x in rows))
        return jax.tree.map(
            lambda all_, new: jax.lax.dynamic_update_slice_in_dim(all_, new, start, 0), results, part
        ), None

    shapes = jax.eval_shape(function, *(x[:1] for x in rows))
    blank = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), shapes)
    # The last block is moved back to fit, so it repeats some rows and nothing is padded or copied.
    return scan_steps(write, blank, _starts(count), len(_starts(count)))[0]


def sum_blocks(function: Callable[..., jax.Array], weight: jax.Array, *rows: jax.Array) -> jax.Array:
    """Add up `function(weight, *rows)` over blocks. A row of weight 0 must add nothing."""
    count = len(weight)
    if count <= _BLOCK:
        return function(weight, *rows)

    def part(index: jax.Array) -> jax.Array:
        start = jnp.minimum(index * _BLOCK, count - _BLOCK)
        own, *block = (jax.lax.dynamic_slice_in_dim(x, start, _BLOCK) for x in (weight, *rows))
        return function(jnp.where(start + jnp.arange(_BLOCK) >= index * _BLOCK, own, 0), *block)

    return jax.lax.map(part, jnp.arange(len(_starts(count)))).sum(axis=0)


def _starts(count: int) -> jax.Array:
    return jnp.minimum(jnp.arange(0, count, _BLOCK), count - _BLOCK)
