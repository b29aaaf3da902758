"""Searches along short rows, in forms that vectorise across the rows. `argmax` and `searchsorted` do not."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from jaxrl_pess._backend.arrays import lookup, max_along, min_along
from jaxrl_pess._backend.lanes import from_lanes
from jaxrl_pess._backend.layout import stored
from jaxrl_pess._backend.loops import scan_steps


@jax.custom_jvp
def max_and_argmax(rows: Float[Array, "n width"]) -> tuple[Float[Array, " n"], Int[Array, " n"]]:
    """Return each row's largest entry and the first place that has it. A NaN makes the entry +inf."""
    columns, places = stored(rows.T), jnp.arange(rows.shape[1], dtype=jnp.int32)[:, None]
    # Some CPU reductions would skip a NaN.
    best = stored(max_along(jnp.where(jnp.isnan(columns), jnp.inf, columns), 0))
    # The compiler may recompute the rows with other rounding, so that nothing equals `best`: take the nearest.
    # A gap's bits sort as it does, and its lowest ones are given over to its place.
    gap = jnp.abs(best[None] - columns).astype(jnp.float32).view(jnp.int32)
    mask = (1 << (len(places) - 1).bit_length()) - 1
    return best, min_along(gap & ~mask | places, 0) & mask


@max_and_argmax.defjvp
def _max_and_argmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], Any]:
    """The derivative of `max` divides by the number of entries equal to it, which recomputing them can round to 0."""
    best, place = max_and_argmax(*primals)
    return (best, place), (jax.vmap(lookup)(tangents[0], place), np.zeros(len(best), jax.dtypes.float0))


@from_lanes
def count_below(ends: UInt32[Array, "lanes width"], limits: UInt32[Array, "lanes width"]) -> Array:
    """Count the entries of a sorted row, bar its last, that are below each limit. The width is a power of two."""
    last = jnp.uint32(ends.shape[1] - 1)

    def bisect(at: Array, step: Array) -> tuple[Array, None]:
        return at + jnp.where(lookup(ends.ravel(), at + step - 1) < limits.ravel(), step, 0), None

    steps = 1 << jnp.arange((ends.shape[1] - 1).bit_length(), dtype=jnp.uint32)
    found, _ = scan_steps(bisect, jnp.arange(ends.size, dtype=jnp.uint32) & ~last, steps, len(steps), reverse=True)
    return (found & last).reshape(ends.shape)
