"""Bayesian linear regression from pairs to vectors, with one noise scale."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Scalar, linalg, matmul, scan_steps
from jaxrl_pess.core import Status, require
from jaxrl_pess.models.continuous.space import PairFunction

# Rows whose features are held at once, and rounds of the fixed-point iteration that estimates the noise.
_BLOCK, _NOISE_ROUNDS = 4096, 20


class Posterior(NamedTuple):
    """The weights are `mean + noise·root·Z`, for a standard normal Z."""

    mean: Float[Array, "p targets"]
    root: Float[Array, "p p"]
    """R with RRᵀ = (Σ φφᵀ + ridge·I)⁻¹."""
    noise: Float[Array, ""]
    ridge: Float[Array, ""]
    eigenvalues: Float[Array, " p"]
    """The eigenvalues of Σ φφᵀ."""
    rows: Float[Array, ""]
    """The total weight of the rows."""
    status: Flags

    def information(self) -> Float[Array, ""]:
        """Return ln det(I + Σ φφᵀ / ridge)."""
        return jnp.log1p(self.eigenvalues / self.ridge).sum()


def regress(
    features: PairFunction,
    rows: tuple[Array, Array, Float[Array, "n targets"], Float[Array, " n"]],
    scale: Scalar,
    noise: Scalar | None = None,
) -> Posterior:
    """Regress rows (state, action, targets, weight) under a N(0, scale²) prior. A noise of None is estimated.

    It works from a QR factor: little noise means a small ridge, which the rounding of Σ φφᵀ would swamp.
    """
    count, outputs = rows[2].shape
    size, blocks = jax.eval_shape(features, rows[0][0], rows[1][0]).size, -(-count // _BLOCK)
    length = -(-count // blocks)

    def absorb(factor: Array, index: Array) -> tuple[Array, Array]:
        """Add one block of rows to the factor. The last block overlaps the one before, and gives those no weight."""
        start = jnp.minimum(index * length, count - length)
        state, action, targets, weight = (jax.lax.dynamic_slice_in_dim(x, start, length) for x in rows)
        weight = jnp.where(start + jnp.arange(length) >= index * length, weight, 0)
        block = jnp.sqrt(weight)[:, None] * jnp.concatenate([jax.vmap(features)(state, action), targets], axis=1)
        is_finite = jnp.isfinite(block)
        return linalg.qr(jnp.concatenate([factor, jnp.where(is_finite, block, 0)]))[1], is_finite.all()

    factor, is_finite = scan_steps(absorb, jnp.zeros((size + outputs,) * 2), jnp.arange(blocks), blocks)
    left, singular, right = linalg.svd(factor[:size, :size])
    projected, eigenvalues, total = matmul(left.T, factor[:size, size:]), singular**2, rows[3].sum()
    floor = (1e-4 * scale) ** 2  # an exact fit would leave no noise, and so no ridge

    def reestimate(variance: Array, _: None) -> tuple[Array, None]:
        """Return the residual variance, over the degrees of freedom that this variance's ridge leaves."""
        kept = eigenvalues / (eigenvalues + variance / scale**2)
        squares = jnp.sum(factor[size:, size:] ** 2) + jnp.sum((1 - kept[:, None]) ** 2 * projected**2)
        return jnp.maximum(squares / (outputs * jnp.maximum(total - kept.sum(), 1e-3)), floor), None

    if noise is None:
        noise = jnp.sqrt(scan_steps(reestimate, jnp.asarray(scale**2, float), None, _NOISE_ROUNDS)[0])
    ridge = jnp.asarray((noise / scale) ** 2, float)
    mean = matmul(right.T, (singular / (eigenvalues + ridge))[:, None] * projected)
    root = right.T * jax.lax.rsqrt(eigenvalues + ridge)[None]
    status = require(is_finite, Status.BAD_FEATURES)
    return Posterior(mean, root, jnp.asarray(noise, float), ridge, eigenvalues, total, status)
