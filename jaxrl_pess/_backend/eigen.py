"""A generalised eigenvalue without an eigendecomposition, which LAPACK would find for one matrix at a time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import linalg
from jaxrl_pess._backend.arrays import matmul, safe_divide, safe_sqrt
from jaxrl_pess._backend.lanes import from_lanes
from jaxrl_pess._backend.loops import scan_steps
from jaxrl_pess._backend.triangular import cholesky_and_inverse


def _diagonal(matrix: Array) -> Array:
    return matrix.ravel()[:: len(matrix) + 1]


@from_lanes
def whitened_by(held: Array, needed: Array) -> tuple[Array, Array]:
    """Return `needed` in a basis of the span of `held` that whitens it, and whether any of it lies outside."""
    rounding = 8 * held.shape[-1] * jnp.finfo(held.dtype).eps
    lengths = safe_sqrt(jax.vmap(_diagonal)(held))

    def in_own_units(matrices: Array) -> Array:
        """Where `held` has a unit diagonal, a coordinate that is merely small is not mistaken for rounding."""
        scale = safe_divide(1, lengths)
        return scale[:, :, None] * matrices * scale[:, None]

    @jax.vmap
    def by_eigenvectors(held: Array, needed: Array) -> tuple[Array, Array]:
        eigenvalues, vectors = linalg.eigh(held)
        spanned = eigenvalues > rounding * eigenvalues[-1]
        rotated = matmul(vectors.T, matmul(needed, vectors))
        escapes = jnp.where(spanned, 0, jnp.diag(rotated)).sum() > rounding * jnp.trace(needed)
        scale = safe_divide(1, safe_sqrt(jnp.where(spanned, eigenvalues, 0)))
        return scale[:, None] * rotated * scale[None], escapes

    def by_factor() -> tuple[Array, Array]:
        return matmul(matmul(inverse, needed), inverse.mT), jnp.zeros(len(needed), bool)

    # This product is at least the condition number. Unless it is large, the far cheaper Cholesky factor will do.
    inverse = jax.vmap(cholesky_and_inverse)(held)[1]
    condition = jnp.sum((inverse * lengths[:, None]) ** 2, (1, 2)) * jnp.linalg.norm(in_own_units(held), axis=(1, 2))
    is_regular = jnp.all(condition * rounding < 1)
    return jax.lax.cond(is_regular, by_factor, lambda: by_eigenvectors(in_own_units(held), in_own_units(needed)))


def largest_eigenvalue(matrix: Array) -> Array:
    """Average the eigenvalues, weighted by a power p of themselves. The relative error is below about ln(n)/p."""

    def normalised(power: Array) -> Array:
        return power * safe_divide(1, _diagonal(power).sum())

    def to_the_eighth(power: Array, _: None) -> tuple[Array, None]:
        for _squaring in range(3):
            power = matmul(power, power)
        return normalised(power), None

    rounds = (jnp.finfo(matrix.dtype).nmant - 4) // 3
    return jnp.sum(matrix * scan_steps(to_the_eighth, normalised(jax.lax.stop_gradient(matrix)), None, rounds)[0])
