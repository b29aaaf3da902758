"""Square roots and comparisons of positive semi-definite matrices, which may be singular."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import linalg, matmul, safe_divide, safe_sqrt
from jaxrl_pess._backend.eigen import largest_eigenvalue, whitened_by

# A ratio above this counts as infinite, as working with it could overflow float32.
_LARGEST_RATIO = 1e30


class Roots(NamedTuple):
    root: Float[Array, "n n"]
    """R with RRᵀ the matrix. Its columns are orthogonal, and grow in length."""
    whitener: Float[Array, "n n"]
    """W with WWᵀ the pseudo-inverse. Directions at the level of rounding are dropped rather than amplified."""
    eigenvalues: Float[Array, " n"]


@jax.custom_jvp
def psd_roots(matrix: Float[Array, "n n"]) -> Roots:
    """Return roots of a matrix and of its pseudo-inverse. Gradients stay finite if eigenvalues repeat."""
    return _decompose(matrix)[0]


def _decompose(matrix: Array) -> tuple[Roots, Array, Array, Array]:
    eigenvalues, vectors = linalg.eigh(matrix)
    lengths = safe_sqrt(eigenvalues)
    inverse = safe_divide(eigenvalues > 4 * jnp.finfo(matrix.dtype).eps * eigenvalues[-1], lengths)
    return Roots(vectors * lengths[None], vectors * inverse[None], eigenvalues), vectors, lengths, inverse


@psd_roots.defjvp
def _psd_roots_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Roots, Roots]:
    """A root is unique only up to a rotation, so take the derivative that does not rotate."""
    roots, vectors, lengths, inverse = _decompose(*primals)
    change = matmul(vectors.T, matmul(tangents[0], vectors))
    of_root = change * safe_divide(1, lengths[:, None] + lengths[None])
    of_whitener = -of_root * inverse[:, None] * inverse[None]
    return roots, Roots(matmul(vectors, of_root), matmul(vectors, of_whitener), jnp.diag(change))


def largest_multiple(held: Float[Array, "n n"], needed: Float[Array, "n n"]) -> Float[Array, ""]:
    """Return the largest c with held ⪰ c·needed, where either may be singular."""
    whitened, escapes = whitened_by(held, needed)
    is_missing = jnp.diag(needed) / jnp.diag(held) > _LARGEST_RATIO
    return jnp.where(escapes | is_missing.any(), 0, 1 / jnp.abs(largest_eigenvalue(whitened)))
