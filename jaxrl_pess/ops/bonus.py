"""Widths of ridge estimates: the quantity that pessimism scales and subtracts."""

import chex
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess.ops.arrays import safe_sqrt


def elliptical_bonus(factor: Float[Array, "d d"], features: Float[Array, "n d"]) -> Float[Array, " n"]:
    """Return sqrt(φᵀΛ⁻¹φ) for each row φ, where Λ = factor @ factor.T (Jin et al., Eq. 4.7)."""
    return safe_sqrt(explained_variance(factor, features))


def explained_variance(factor: Float[Array, "d d"], features: Float[Array, "n d"]) -> Float[Array, " n"]:
    """Return φᵀΛ⁻¹φ for each row φ. With kernel columns as rows, it is what Eq. 4.19 subtracts from k(z, z)."""
    chex.assert_equal_shape_suffix([factor, features], 1)
    return jnp.sum(solve_triangular(factor, features.T, lower=True) ** 2, axis=0)


def count_bonus(count: Float[Array, "*shape"], ridge: ScalarLike) -> Float[Array, "*shape"]:
    """Return 1/sqrt(count + ridge): the elliptical bonus of one-hot features."""
    return jax.lax.rsqrt(count + ridge)
