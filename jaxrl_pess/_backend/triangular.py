"""Triangular factors, and products with them, in the form that is fastest for their size."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import linalg, pivots
from jaxrl_pess._backend.arrays import matmul
from jaxrl_pess._backend.lanes import from_lanes
from jaxrl_pess._backend.layout import aligned_half, in_order

# Up to these sizes, halving a matrix costs more than it saves.
_WHOLE_FACTOR, _WHOLE_PRODUCT = 48, 128


@from_lanes
def cholesky_and_inverse(grams: Float[Array, "lanes d d"]) -> tuple[Array, Array]:
    """Return a matrix's lower Cholesky factor and the inverse of that, which hold NaN unless it is definite."""
    if pivots.suit(*grams.shape[:2]):
        return jax.lax.platform_dependent(grams, cpu=pivots.cholesky_and_inverse, default=_by_library)
    return _by_library(grams)


def _by_library(grams: Array) -> tuple[Array, Array]:
    factors = linalg.cholesky(grams.mT, symmetrize_input=False)  # LAPACK reads the transpose without a copy
    identity = jnp.eye(grams.shape[-1], dtype=grams.dtype)
    return factors, linalg.solve_lower(factors, jnp.broadcast_to(identity, grams.shape))


def inverse_root(gram: Float[Array, "d d"], splits: int) -> Float[Array, "d d"]:
    """Return the upper triangular W with WWᵀ = gram⁻¹, from those of its first half and of the Schur complement."""
    if splits == 0 or len(gram) <= _WHOLE_FACTOR:
        return in_order(cholesky_and_inverse(gram)[1].T)
    half = aligned_half(len(gram))
    first = inverse_root(gram[:half, :half], splits - 1)
    # No product transposes its left side, which would take a slower routine.
    coupling = matmul(gram[half:, :half], first)
    second = inverse_root(gram[half:, half:] - matmul(coupling, coupling.T), splits - 1)
    corner = -matmul(matmul(first, coupling.T), second)
    return jnp.block([[first, corner], [jnp.zeros_like(corner.T), second]])


def squared_norms(rows: Float[Array, "n d"], upper: Float[Array, "d d"]) -> Float[Array, " n"]:
    """Return the squared length of each row of `rows @ upper`, skipping the blocks of zeros below the diagonal."""
    if len(upper) <= _WHOLE_PRODUCT:
        return jnp.sum(matmul(rows, upper) ** 2, axis=1)
    half = aligned_half(len(upper))
    return squared_norms(rows[:, :half], upper[:half, :half]) + jnp.sum(matmul(rows, upper[:, half:]) ** 2, axis=1)
