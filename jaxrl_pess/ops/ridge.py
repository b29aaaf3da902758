"""Ridge regression through a Cholesky factor (Jin et al., Eqs. 4.5 and 4.6)."""

import chex
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess._backend.arrays import matmul
from jaxrl_pess._backend.layout import aligned_half, in_order
from jaxrl_pess._backend.linalg import solve_lower
from jaxrl_pess._backend.triangular import cholesky_and_inverse, cholesky_and_inverse_diagonal

_SMALL_BLOCK = 48


def ridge_gram(features: Float[Array, "n d"], weight: Float[Array, " n"], ridge: ScalarLike) -> Float[Array, "d d"]:
    """Return Λ = Σ weight·φφᵀ + ridge·I over the rows φ of `features`."""
    chex.assert_equal_shape_prefix([features, weight], 1)
    return matmul(features.T, weight[:, None] * features) + ridge * jnp.eye(features.shape[1], dtype=features.dtype)


def ridge_factor(gram: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """Return the lower Cholesky factor of Λ, or NaN where rounding has made it meaningless (see `resolvable`)."""
    factor, inverse_diagonal = cholesky_and_inverse_diagonal(gram)
    return jnp.where(resolvable(jnp.diag(gram), inverse_diagonal), factor, jnp.nan)


def ridge_solve(factor: Float[Array, "d d"], moment: Float[Array, " d"]) -> Float[Array, " d"]:
    """Return the coefficients Λ⁻¹·moment, where moment = Σ weight·φ·y and Λ = factor @ factor.T."""
    chex.assert_equal_shape_prefix([factor, moment], 1)
    return solve_lower(factor, solve_lower(factor, moment[:, None]), transpose=True)[:, 0]


def whitener(gram: Float[Array, "d d"], splits: int = 3) -> Float[Array, "d d"]:
    """Return the upper triangular W with WWᵀ = Λ⁻¹, or NaN if Λ is not positive definite.

    Products with W run several times faster than triangular solves, and splitting Λ in half finds W by products too.
    """
    half = aligned_half(len(gram))
    if splits == 0 or len(gram) <= _SMALL_BLOCK:
        return in_order(cholesky_and_inverse(gram)[1].T)
    first = whitener(gram[:half, :half], splits - 1)
    # No product transposes its left side, which would take a slower routine.
    coupling = matmul(gram[half:, :half], first)
    second = whitener(gram[half:, half:] - matmul(coupling, coupling.T), splits - 1)
    corner = -matmul(matmul(first, coupling.T), second)
    return jnp.block([[first, corner], [jnp.zeros_like(corner.T), second]])


def resolvable(diagonal: Float[Array, " d"], inverse_diagonal: Float[Array, " d"]) -> Array:
    """Say whether this precision can invert Λ to about 1%, given the diagonals of Λ and of the computed Λ⁻¹.

    A factorisation is wrong long before it is NaN. Its relative error is about machine epsilon times the
    largest Λᵢᵢ·(Λ⁻¹)ᵢᵢ, which unlike the condition number ignores the harmless scale of each feature.
    """
    inflation = diagonal * inverse_diagonal
    return jnp.all((inflation > 0) & (inflation * jnp.finfo(diagonal.dtype).eps < 1e-2))
