"""Triangular factors and solves. A batch of small matrices goes through the vector units, and the rest to LAPACK."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess.ops.induction import scan_steps
from jaxrl_pess.ops.lanes import from_lanes

_SMALL, _MANY = 24, 8


def cholesky_and_inverse(gram: Float[Array, "d d"]) -> tuple[Float[Array, "d d"], Float[Array, "d d"]]:
    """Return the lower Cholesky factor and its inverse, which hold NaN if the matrix is not positive definite."""
    return from_lanes(_factor_lanes)(gram)


def solve_lower(
    factor: Float[Array, "*batch d d"], right: Float[Array, "*batch d n"], transpose: bool = False
) -> Array:
    return jax.lax.linalg.triangular_solve(factor, right, left_side=True, lower=True, transpose_a=transpose)


def cholesky_solve(factor: Float[Array, "d d"], right: Float[Array, " d"]) -> Float[Array, " d"]:
    """Return (factor @ factor.T)⁻¹ @ right."""
    return from_lanes(_solve_lanes)(factor, right)


def _suits_lapack(matrices: Array) -> bool:
    return len(matrices) < _MANY or matrices.shape[-1] > _SMALL


def _factor_lanes(grams: Array) -> tuple[Array, Array]:
    size = grams.shape[-1]
    identity = jnp.broadcast_to(jnp.eye(size, dtype=grams.dtype), grams.shape)
    if _suits_lapack(grams):
        factor = jnp.linalg.cholesky(grams.mT, symmetrize_input=False)  # LAPACK reads the transpose without a copy
        return factor, solve_lower(factor, identity)

    index = jnp.arange(size, dtype=jnp.uint32)[:, None]

    def pivoted(rows: Array, pivot: Array) -> tuple[Array, ...]:
        line = jax.lax.dynamic_index_in_dim(rows, pivot, keepdims=False)
        scale = jax.lax.rsqrt(jax.lax.dynamic_index_in_dim(line, pivot))
        kept = jnp.broadcast_to(index != pivot, line.shape).astype(line.dtype)
        return rows, jnp.where(index >= pivot, line * scale, 0), jnp.where(index == pivot, 1, line) * scale, kept

    def eliminate(carry: tuple[Array, ...], pivot: Array) -> tuple[tuple[Array, ...], tuple[Array, Array]]:
        """Row operations turn [Λ | I] into [Lᵀ | L⁻¹]. Columns already cleared hold those of the right half."""
        rows, column, line, kept = carry  # carried, because a slice fused into the update would not vectorise
        return pivoted(rows * kept[None] - column[:, None] * line[None], pivot + 1), (
            column,
            jnp.where(index <= pivot, line, 0),
        )

    _, (columns, inverse) = scan_steps(eliminate, pivoted(jnp.moveaxis(grams, 0, -1), jnp.uint32(0)), index[:, 0], size)
    return columns.T, jnp.moveaxis(inverse, -1, 0)


def _solve_lanes(factors: Array, rights: Array) -> Array:
    if _suits_lapack(factors):
        return solve_lower(factors, solve_lower(factors, rights[..., None]), transpose=True)[..., 0]
    size = rights.shape[1]

    def substitute(left: Array, at: tuple[Array, Array]) -> tuple[Array, Array]:
        pivot, line = at
        found = jax.lax.dynamic_index_in_dim(left, pivot) / jax.lax.dynamic_index_in_dim(line, pivot)
        return left - line * found, found[0]

    pivots = jnp.arange(size, dtype=jnp.uint32)
    _, halfway = scan_steps(substitute, rights.T, (pivots, factors.T), size)
    return scan_steps(substitute, halfway, (pivots, jnp.moveaxis(factors, 0, -1)), size, reverse=True)[1].T
