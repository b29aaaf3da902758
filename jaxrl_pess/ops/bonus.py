"""Widths of ridge estimates: the quantity that pessimism scales and subtracts."""

import chex
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess.ops.arrays import safe_sqrt


def elliptical_bonus(factor: Float[Array, "d d"], features: Float[Array, "n d"]) -> Float[Array, " n"]:
    """Return sqrt(φᵀΛ⁻¹φ) for each row φ, where Λ = factor @ factor.T (Jin et al., Eq. 4.7)."""
    chex.assert_equal_shape_suffix([factor, features], 1)
    whitened = solve_triangular(factor, features.T, lower=True)
    return safe_sqrt(jnp.sum(whitened**2, axis=0))


def count_bonus(count: Float[Array, "*shape"], ridge: ScalarLike) -> Float[Array, "*shape"]:
    """Return 1/sqrt(count + ridge): the elliptical bonus of one-hot features."""
    return jax.lax.rsqrt(count + ridge)
