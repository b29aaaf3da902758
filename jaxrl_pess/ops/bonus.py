"""Widths of ridge estimates: the quantity that pessimism scales and subtracts."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess._backend import map_blocks, safe_sqrt
from jaxrl_pess._backend.linalg import solve_lower
from jaxrl_pess._backend.packed import PackedFactor, rows_of
from jaxrl_pess._backend.triangular import squared_norms
from jaxrl_pess.ops.ridge import FeatureTable, InverseFactor, RidgeFactor


def elliptical_bonus(factor: RidgeFactor, features: FeatureTable) -> Float[Array, " n"]:
    """Measure how little the log says about each row of features (Jin et al., Eq. 4.7, without its β).

        width(φ) = √(φᵀΛ⁻¹φ) = ‖L⁻¹φ‖

    Args:
        factor: L, of Λ = LLᵀ, from `ridge_factor`.
        features: [n, d], with a row φ for each input that is asked about.

    Returns:
        The widths, [n].

    Examples:
        >>> factor = ridge_factor(jnp.diag(jnp.array([16.0, 1.0])))  # only the first direction was logged
        >>> elliptical_bonus(factor, jnp.eye(2)).tolist()
        [0.25, 1.0]
    """
    if isinstance(factor, PackedFactor):
        return safe_sqrt(factor.inverse.quadratic(features))
    rows = rows_of(features)
    if isinstance(factor, InverseFactor):
        return safe_sqrt(explained_variance(factor.whitener, rows))
    chex.assert_equal_shape_suffix([factor, rows], 1)
    if len(rows) > len(factor):  # inverting L once is then faster than solving for each row
        return safe_sqrt(explained_variance(solve_lower(factor, jnp.eye(len(factor), dtype=factor.dtype)).T, rows))
    return safe_sqrt(jnp.sum(solve_lower(factor, rows.T) ** 2, axis=0))


def explained_variance(whitener: Float[Array, "d d"], features: Float[Array, "n d"]) -> Float[Array, " n"]:
    """Find the squared widths from a whitener. For kernel columns, it is what Eq. 4.19 subtracts from k(z, z).

        φᵀΛ⁻¹φ = ‖Wᵀφ‖²

    Args:
        whitener: The upper triangular W of Λ, from `whitener`.
        features: [n, d], with a row φ for each input that is asked about.

    Returns:
        φᵀΛ⁻¹φ, [n].

    Examples:
        >>> explained_variance(whitener(4 * jnp.eye(2)), jnp.array([[1.0, 1.0]])).tolist()
        [0.5]
    """
    chex.assert_equal_shape_suffix([whitener, features], 1)
    return map_blocks(lambda rows: squared_norms(rows, whitener), features)


def count_bonus(count: Float[Array, "*shape"], ridge: ScalarLike) -> Float[Array, "*shape"]:
    """Find the elliptical bonus of one-hot features.

        width = 1 / √(count + ridge)

    Args:
        count: How often each pair was logged.
        ridge: The regulariser λ.

    Returns:
        The widths, in the shape of `count`.

    Examples:
        >>> print(count_bonus(jnp.array([0.0, 3.0]), ridge=1.0).round(2))
        [1.  0.5]
    """
    return jax.lax.rsqrt(count + ridge)
