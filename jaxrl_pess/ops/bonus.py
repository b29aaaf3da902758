"""Widths of ridge estimates: the quantity that pessimism scales and subtracts."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess._backend.arrays import matmul, safe_sqrt
from jaxrl_pess._backend.layout import aligned_half
from jaxrl_pess._backend.linalg import solve_lower

_WORTH_SPLITTING = 128


def elliptical_bonus(factor: Float[Array, "d d"], features: Float[Array, "n d"]) -> Float[Array, " n"]:
    """Return sqrt(φᵀΛ⁻¹φ) for each row φ, where Λ = factor @ factor.T (Jin et al., Eq. 4.7)."""
    chex.assert_equal_shape_suffix([factor, features], 1)
    if len(features) > len(factor):  # a product is several times faster than a solve
        return safe_sqrt(explained_variance(solve_lower(factor, jnp.eye(len(factor), dtype=factor.dtype)).T, features))
    return safe_sqrt(jnp.sum(solve_lower(factor, features.T) ** 2, axis=0))


def explained_variance(whitener: Float[Array, "d d"], features: Float[Array, "n d"]) -> Float[Array, " n"]:
    """Return φᵀΛ⁻¹φ for each row φ, given the upper triangular `whitener` of Λ.

    With kernel columns as rows, it is what Eq. 4.19 subtracts from k(z, z).
    """
    chex.assert_equal_shape_suffix([whitener, features], 1)
    half = aligned_half(len(whitener))
    if len(whitener) < _WORTH_SPLITTING:
        return jnp.sum(matmul(features, whitener) ** 2, axis=1)
    # Below the first half of the columns lie only zeros.
    second = jnp.sum(matmul(features, whitener[:, half:]) ** 2, axis=1)
    return explained_variance(whitener[:half, :half], features[:, :half]) + second


def count_bonus(count: Float[Array, "*shape"], ridge: ScalarLike) -> Float[Array, "*shape"]:
    """Return 1/sqrt(count + ridge): the elliptical bonus of one-hot features."""
    return jax.lax.rsqrt(count + ridge)
