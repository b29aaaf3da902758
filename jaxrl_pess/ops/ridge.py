"""Ridge regression through a Cholesky factor (Jin et al., Eqs. 4.5 and 4.6).

A table of features that many regressions share can be packed first, by `packed.feature_table`. The kernels then pass
packed matrices from one to the next, and give the same answers faster.
"""

from typing import NamedTuple, overload

import chex
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, ScalarLike

from jaxrl_pess._backend import matmul, sum_blocks
from jaxrl_pess._backend.linalg import solve_lower
from jaxrl_pess._backend.packed import PackedFactor, PackedFeatures, PackedMatrix
from jaxrl_pess._backend.triangular import cholesky_and_inverse, inverse_root

FeatureTable = Float[Array, "n d"] | PackedFeatures


class InverseFactor(NamedTuple):
    """Λ as the upper triangular W = L⁻ᵀ. Solves and bonuses are then products, which run several times faster."""

    whitener: Float[Array, "d d"]


RidgeFactor = Float[Array, "d d"] | InverseFactor | PackedFactor


@overload
def ridge_gram(features: Array, weight: Array, ridge: ScalarLike) -> Array: ...
@overload
def ridge_gram(features: PackedFeatures, weight: Array, ridge: ScalarLike) -> PackedMatrix: ...
def ridge_gram(features: FeatureTable, weight: Float[Array, " n"], ridge: ScalarLike) -> Array | PackedMatrix:
    """Form the regularised Gram matrix (Eq. 4.6).

        Λ = Σᵢ weightᵢ · φᵢφᵢᵀ + ridge · I

    Args:
        features: [n, d], with a row φᵢ for each input.
        weight: [n], how many times each row counts.
        ridge: The regulariser λ.

    Returns:
        Λ, [d, d].

    Examples:
        >>> ridge_gram(jnp.array([[1.0, 0.0], [1.0, 1.0]]), jnp.array([1.0, 2.0]), ridge=1.0).tolist()
        [[4.0, 2.0], [2.0, 3.0]]
    """
    if isinstance(features, PackedFeatures):
        return features.gram(weight, ridge)
    chex.assert_equal_shape_prefix([features, weight], 1)
    moments = sum_blocks(lambda weight, rows: matmul(rows.T, weight[:, None] * rows), weight, features)
    return moments + ridge * jnp.eye(len(moments), dtype=features.dtype)


@overload
def ridge_factor(gram: Array) -> Array: ...
@overload
def ridge_factor(gram: Array | PackedMatrix, *, inverted: bool) -> RidgeFactor: ...
def ridge_factor(gram: Float[Array, "d d"] | PackedMatrix, *, inverted: bool = False) -> RidgeFactor:
    """Factorise the Gram matrix, once for any number of solves and bonuses.

        Λ = LLᵀ

    Args:
        gram: Λ, [d, d], from `ridge_gram`.
        inverted: Return an `InverseFactor` instead, for a factor that is used many times.

    Returns:
        The lower triangular L. It is all NaN if this precision cannot invert Λ to about 1%.

    Examples:
        >>> ridge_factor(jnp.array([[4.0, 2.0], [2.0, 2.0]])).tolist()
        [[2.0, 0.0], [1.0, 1.0]]
        >>> ridge_factor(jnp.ones((2, 2))).tolist()
        [[nan, nan], [nan, nan]]
    """
    if isinstance(gram, PackedMatrix):
        inverse = gram.inverse()
        return PackedFactor(gram, inverse.or_nan(_is_resolvable(gram.diagonal(), inverse.diagonal())))
    if inverted:
        root = whitener(gram)
        return InverseFactor(jnp.where(_is_resolvable(jnp.diag(gram), jnp.sum(root**2, axis=1)), root, jnp.nan))
    factor, inverse = cholesky_and_inverse(gram)
    return jnp.where(_is_resolvable(jnp.diag(gram), jnp.sum(inverse**2, axis=0)), factor, jnp.nan)


def ridge_solve(factor: RidgeFactor, moment: Float[Array, " d"]) -> Float[Array, " d"]:
    """Solve for the regression's coefficients (Eq. 4.5).

        w = Λ⁻¹ Σᵢ weightᵢ · φᵢ · yᵢ

    Args:
        factor: Of Λ, from `ridge_factor`.
        moment: [d], the sum over the rows and their targets yᵢ.

    Returns:
        w, [d]. The prediction at φ is φᵀw.

    Examples:
        >>> features, targets = jnp.ones((3, 1)), jnp.array([1.0, 2.0, 3.0])
        >>> factor = ridge_factor(ridge_gram(features, jnp.ones(3), ridge=1.0))
        >>> ridge_solve(factor, targets @ features).tolist()
        [1.5]
    """
    if isinstance(factor, PackedFactor):
        return factor.solve(moment)
    if isinstance(factor, InverseFactor):
        return matmul(factor.whitener, matmul(moment, factor.whitener))
    chex.assert_equal_shape_prefix([factor, moment], 1)
    return solve_lower(factor, solve_lower(factor, moment[:, None]), transpose=True)[:, 0]


def whitener(gram: Float[Array, "d d"], splits: int = 3) -> Float[Array, "d d"]:
    """Find a square root of the inverse. Products with it run several times faster than triangular solves.

        WWᵀ = Λ⁻¹

    Args:
        gram: Λ, [d, d].
        splits: How many times a large Λ may be halved, so that products do most of the work. It affects only speed.

    Returns:
        The upper triangular W, which holds NaN if Λ is not positive definite.

    Examples:
        >>> whitener(jnp.array([[4.0, 2.0], [2.0, 2.0]])).tolist()
        [[0.5, -0.5], [0.0, 1.0]]
    """
    return inverse_root(gram, splits)


def inverse_diagonal(factor: InverseFactor | PackedFactor) -> Float[Array, " d"]:
    """Return the diagonal of Λ⁻¹: NaN if `ridge_factor` failed."""
    return factor.inverse.diagonal() if isinstance(factor, PackedFactor) else jnp.sum(factor.whitener**2, axis=1)


def _is_resolvable(diagonal: Float[Array, " d"], of_inverse: Float[Array, " d"]) -> Bool[Array, ""]:
    """Say whether this precision can invert Λ to about 1%, given the diagonals of Λ and of the computed Λ⁻¹.

    A factorisation is wrong long before it is NaN. Its relative error is about machine epsilon times the
    largest Λᵢᵢ·(Λ⁻¹)ᵢᵢ, which unlike the condition number ignores the harmless scale of each feature.
    """
    inflation = diagonal * of_inverse
    return jnp.all((inflation > 0) & (inflation * jnp.finfo(diagonal.dtype).eps < 1e-2))
