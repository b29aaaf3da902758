"""Loops over the pivots of many small matrices at once. On a CPU they beat a LAPACK call for each matrix.

The batch is held as the last axis, so that each operation runs along it in the vector units.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend.arrays import lookup
from jaxrl_pess._backend.layout import in_order, stored
from jaxrl_pess._backend.loops import scan_steps

# The least batch that pays for a loop over the pivots, and the largest matrix for which it then does.
_BATCH_AND_SIZE = (8, 20), (64, 48)


def suit(count: int, size: int) -> bool:
    """Say whether `count` matrices of this size are many and small enough."""
    return any(count >= least and size <= largest for least, largest in _BATCH_AND_SIZE)


def cholesky_and_inverse(grams: Float[Array, "lanes d d"]) -> tuple[Array, Array]:
    size = grams.shape[-1]
    index = jnp.arange(size, dtype=jnp.uint32)[:, None]

    def pivoted(rows: Array, pivot: Array) -> tuple[Array, ...]:
        line = stored(jax.lax.dynamic_index_in_dim(rows, pivot, keepdims=False))
        scale = 1 / jax.lax.dynamic_index_in_dim(line, pivot)
        return rows, jnp.where(index > pivot, line * scale, 0), jnp.where(index == pivot, 1, line)

    def eliminate(carry: tuple[Array, ...], pivot: Array) -> tuple[tuple[Array, ...], None]:
        """Row operations turn [Λ | I] into [Lᵀ | L⁻¹], up to each row's scale. L⁻¹ fills the cleared entries."""
        rows, column, line = carry  # carried, because a slice fused into the update would not vectorise
        kept = jnp.where((index > pivot)[:, None] & (index == pivot)[None], 0, rows)
        return pivoted(kept - column[:, None] * line[None], pivot + 1), None

    first = pivoted(jnp.moveaxis(grams, 0, -1), jnp.uint32(0))
    rows = scan_steps(eliminate, first, index[:, 0], size)[0][0]
    scale = jax.lax.rsqrt(lookup(jax.lax.collapse(rows, 0, 2), index[:, 0] * (size + 1)))[:, None]
    row, column = index[:, None], index[None]
    factor = jnp.where(row <= column, rows * scale, 0)
    inverse = jnp.where(row >= column, jnp.where(row == column, 1, rows) * scale, 0)
    return factor.T, jnp.moveaxis(inverse, -1, 0)


def solve_lower(factors: Float[Array, "lanes d d"], rights: Float[Array, "lanes d n"], transpose: bool) -> Array:
    """Substitute forwards, or backwards for the transpose."""
    matrix = in_order(jnp.moveaxis(factors, 0, -1))
    index = jnp.arange(len(matrix), dtype=jnp.uint32)[:, None, None]

    def eliminate(right: Array, pivot: Array) -> tuple[Array, None]:
        line = stored(jax.lax.dynamic_index_in_dim(matrix, pivot, 0 if transpose else 1, keepdims=False))[:, None]
        found = stored(jax.lax.dynamic_index_in_dim(right, pivot) / jax.lax.dynamic_index_in_dim(line, pivot))
        is_open = index < pivot if transpose else index > pivot
        return jnp.where(is_open, right - line * found, jnp.where(index == pivot, found, right)), None

    solved, _ = scan_steps(eliminate, jnp.moveaxis(rights, 0, -1), index.ravel(), len(index), reverse=transpose)
    return jnp.moveaxis(solved, -1, 0)
