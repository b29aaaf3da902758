"""Rejection sampling in bulk, which retries only the numbers that were rejected.

The numbers are laid out in columns, and each round proposes for one waiting number in every column.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, UInt32

from jaxrl_pess._backend import lookup
from jaxrl_pess._backend.lanes import from_lanes
from jaxrl_pess._backend.layout import HALF_VECTOR, stored
from jaxrl_pess.ops.random.bits import stream, to_uniform

# One word marks which numbers of a column are still to be drawn.
_MOST_ROWS = 32


def rejected(dtype: DTypeLike) -> float | int:
    """Return what stands for a rejected proposal: more than any draw."""
    return jnp.inf if jnp.issubdtype(dtype, jnp.floating) else jnp.iinfo(dtype).max


def padded(x: Array) -> Array:
    """Flatten `x`, and add zeros to fill whole columns."""
    return jnp.pad(x.ravel(), (0, -x.size % _width(x.size)))


def uniforms(seed: UInt32[Array, "2 2"], length: int, dtype: DTypeLike, start: Array | int = 0) -> list[Array]:
    """Return a stretch of each of the seed's two streams."""
    return [to_uniform(stream(words, length, start), dtype) for words in seed]


def redraw(propose: Callable[..., Array], seed: UInt32[Array, "2 2"], drawn: Array, *parameters: Array) -> Array:
    """Replace each `rejected` entry by `propose(*parameters, uniform, uniform)`, until none is left.

    The arrays are `padded`. The first `len(drawn)` uniforms of the seed are left for the caller.
    """
    return from_lanes(partial(_redraw_lanes, propose))(seed, drawn, *parameters)


def _width(count: int) -> int:
    return HALF_VECTOR * max(-(-count // (_MOST_ROWS * HALF_VECTOR)), 1)


def _redraw_lanes(propose: Callable[..., Array], seeds: Array, drawn: Array, *parameters: Array) -> Array:
    (lanes, count), missing, dtype = drawn.shape, rejected(drawn.dtype), parameters[-1].dtype
    width = _width(count)
    top = (jnp.arange(lanes, dtype=jnp.uint32)[:, None] * count + jnp.arange(width, dtype=jnp.uint32)[None]).ravel()

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, waiting, drawn = state
        row = _MOST_ROWS - 1 - jax.lax.clz(waiting | 1)
        at = top + row * width
        fresh = jax.vmap(lambda seed: uniforms(seed, width, dtype, start))(seeds)
        arguments = [lookup(x.ravel(), at) for x in parameters] + [x.ravel() for x in fresh]
        proposal = stored(jnp.where(waiting != 0, propose(*map(stored, arguments)), missing))
        drawn = drawn.at[at].min(proposal, mode="promise_in_bounds", unique_indices=True)
        return start + width, waiting ^ (proposal != missing).astype(jnp.uint32) << row, drawn

    def finish(state: tuple[Array, Array]) -> tuple[Array, Array]:
        bits = jnp.uint32(1) << jnp.arange(count // width, dtype=jnp.uint32)[None, :, None]
        waiting = jnp.where(state[1].reshape(lanes, -1, width) == missing, bits, 0).sum(axis=1, dtype=jnp.uint32)
        first = jnp.uint32(count), waiting.ravel(), state[1]
        _, waiting, drawn = jax.lax.while_loop(lambda x: x[1].any(), retry, first)
        return waiting.any(), drawn

    # This loop runs once, so that the marks are of the draws as stored. Computed again, one might round differently.
    flat = jax.lax.while_loop(lambda state: state[0], finish, ((seeds | 1).any(), stored(drawn).ravel()))[1]
    return flat.reshape(drawn.shape)
