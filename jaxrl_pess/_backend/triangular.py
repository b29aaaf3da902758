"""Triangular factors and solves. A batch of small matrices goes through the vector units, and the rest to LAPACK."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend.arrays import lookup
from jaxrl_pess._backend.lanes import from_lanes
from jaxrl_pess._backend.layout import stored
from jaxrl_pess._backend.linalg import cholesky, solve_lower
from jaxrl_pess._backend.loops import scan_steps

# The least batch that pays for a loop over the pivots, and the largest matrix for which it then does.
_BATCH_AND_SIZE = (8, 20), (64, 48)


def cholesky_and_inverse(gram: Float[Array, "d d"]) -> tuple[Float[Array, "d d"], Float[Array, "d d"]]:
    """Return the lower Cholesky factor and its inverse, which hold NaN if the matrix is not positive definite."""
    return from_lanes(_factor_lanes)(gram)[:2]


def cholesky_and_inverse_diagonal(gram: Float[Array, "d d"]) -> tuple[Float[Array, "d d"], Float[Array, " d"]]:
    """Return the lower Cholesky factor, and the diagonal of the inverse of `gram`."""
    return from_lanes(_factor_lanes)(gram)[::2]


def _suits_lapack(matrices: Array) -> bool:
    return not any(len(matrices) >= batch and matrices.shape[-1] <= size for batch, size in _BATCH_AND_SIZE)


def _factor_lanes(grams: Array) -> tuple[Array, Array, Array]:
    size = grams.shape[-1]
    if _suits_lapack(grams):
        factor = cholesky(grams.mT, symmetrize_input=False)  # LAPACK reads the transpose without a copy
        inverse = solve_lower(factor, jnp.broadcast_to(jnp.eye(size, dtype=grams.dtype), grams.shape))
        return factor, inverse, jnp.sum(inverse**2, axis=1)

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
    return factor.T, jnp.moveaxis(inverse, -1, 0), stored(jnp.sum(inverse**2, axis=0)).T
