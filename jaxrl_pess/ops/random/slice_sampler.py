"""A Markov chain on a product of simplices: arrays [groups, d] whose rows are distributions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_pess._backend import scan_steps
from jaxrl_pess.ops.random.bits import keyed_hash, to_uniform
from jaxrl_pess.ops.simplex import reach

# A slice is sought in a window this many standard deviations wide, which is shrunk at most so often.
_WINDOW, _MOST_SHRINKS = 12.0, 24


class _Chain(NamedTuple):
    offset: Float[Array, "groups d"]
    height: Float[Array, ""]
    """The log density there."""
    level: Float[Array, ""]
    low: Float[Array, ""]
    high: Float[Array, ""]
    """The slice is where the log density is above `level`, and it is sought between these multiples of a move."""
    shrinks: Array
    updates: Array
    tries: Array


def slice_chain(
    key: Array,
    start: Float[Array, "groups d"],
    moves: Float[Array, "free n"],
    log_density: Callable[[Array], Array],
    sweeps: Int[Array, " draws"],
) -> Float[Array, "draws groups d"]:
    """Run Neal's slice sampler along each of `moves` in turn, and return where it is after each further `sweeps`.

    One loop both shrinks slices and goes on to the next, so the chains of a batch wait for each other once a draw.

    Args:
        log_density: Of an offset from `start`, at which it is 0.
    """
    seed = jax.random.bits(key, (2, 3), jnp.uint32)

    def try_once(chain: _Chain) -> _Chain:
        depth, place, share = to_uniform(keyed_hash(chain.tries, *seed), start.dtype)
        point, move = start + chain.offset, moves[chain.updates % len(moves)].reshape(start.shape)
        left = -_WINDOW * place
        window = jnp.maximum(left, -reach(point, -move)), jnp.minimum(left + _WINDOW, reach(point, move))
        fresh, kept = (chain.height + jnp.log(depth), *window), (chain.level, chain.low, chain.high)
        level, low, high = map(partial(jnp.where, chain.shrinks == 0), fresh, kept)
        t = low + share * (high - low)
        height = log_density(offset := chain.offset + t * move)
        is_inside = (height >= level) & jnp.all(start + offset > 0)
        is_over = is_inside | (chain.shrinks == _MOST_SHRINKS)
        return _Chain(
            jnp.where(is_inside, offset, chain.offset),
            jnp.where(is_inside, height, chain.height),
            level,
            jnp.where(t < 0, t, low),
            jnp.where(t < 0, high, t),
            jnp.where(is_over, 0, chain.shrinks + 1),
            chain.updates + is_over,
            chain.tries + 1,
        )

    def draw(chain: _Chain, updates: Array) -> tuple[_Chain, Array]:
        chain = jax.lax.while_loop(lambda chain: chain.updates < updates, try_once, chain)
        return chain, start + chain.offset

    first = _Chain(jnp.zeros_like(start), *jnp.zeros(4, start.dtype), *jnp.zeros(3, jnp.uint32))
    points = scan_steps(draw, first, len(moves) * jnp.cumsum(sweeps, dtype=jnp.uint32), len(sweeps))[1]
    return points / points.sum(axis=2, keepdims=True)
