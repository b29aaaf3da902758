"""Small symmetric matrices stored as their upper triangle, row by row.

With a table of packed outer products φφᵀ, the Gram matrices of a whole batch are one matrix product
(counts @ table), and so are all its squared widths (table @ packed inverses).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrl_pess._backend.arrays import lookup, matmul
from jaxrl_pess._backend.lanes import from_lanes
from jaxrl_pess._backend.layout import HALF_VECTOR, VECTOR


def packed_outer(features: Float[Array, "n d"]) -> Float[Array, "n packed"]:
    """Return φφᵀ, packed, for each row φ."""
    row, column = np.triu_indices(features.shape[1])
    return features[:, row] * features[:, column]


def packed_identity(size: int) -> np.ndarray:
    """Return a mask of the diagonal of a packed `size` × `size` matrix."""
    return np.equal(*np.triu_indices(size))


def packed_diagonal(packed: Float[Array, " packed"]) -> Float[Array, " d"]:
    """Return the diagonal of the matrix."""
    return lookup(packed, jnp.asarray(_positions(_side(len(packed))).diagonal()))


def unpack(packed: Float[Array, " packed"]) -> Float[Array, "d d"]:
    """Return the full symmetric matrix."""
    positions = _positions(_side(len(packed)))
    if len(positions) <= VECTOR:
        return lookup(packed, jnp.asarray(positions))

    # With shared positions a batch is gathered with its lanes last, and large matrices are slow to transpose back.
    def lane_by_lane(lanes: Array) -> Array:
        return jax.vmap(lookup)(lanes, jnp.broadcast_to(positions.ravel(), (len(lanes), positions.size)))

    return from_lanes(lane_by_lane)(packed).reshape(positions.shape)


def packed_quadratic(packed: Float[Array, " packed"], outer: Float[Array, "n packed"]) -> Float[Array, " n"]:
    """Return φᵀMφ for each row of `outer = packed_outer(features)`."""
    multiplicity = np.where(packed_identity(_side(len(packed))), 1, 2).astype(packed.dtype)
    return matmul(packed, (outer * multiplicity[None]).T)


def packed_inverse(packed: Float[Array, " packed"]) -> Float[Array, " packed"]:
    """Return the inverse of a positive definite matrix. Under `vmap` it vectorises across the batch."""
    return from_lanes(_invert_lanes)(packed)


def _invert_lanes(packed: Array) -> Array:
    """Sweep each pivot in turn (symmetric Gauss-Jordan), which leaves minus the inverse."""
    size = _side(packed.shape[1])
    row, column = (jnp.asarray(index, jnp.uint32) for index in np.triu_indices(size))

    def sweep(matrix: Array, at: tuple[Array, Array]) -> tuple[Array, None]:
        pivot, positions = at
        line = lookup(matrix, positions)
        scale = 1 / line[pivot]
        # With -1 at the pivot, one rank-one update also writes the pivot's own row, column and corner.
        line = jnp.where((jnp.arange(size, dtype=jnp.uint32) == pivot)[:, None], -1, line)
        kept = jnp.where(((row == pivot) | (column == pivot))[:, None], 0, matrix)
        return kept - lookup(line * scale[None], row) * lookup(line, column), None

    pivots = jnp.arange(size, dtype=jnp.uint32), jnp.asarray(_positions(size))
    spare = -len(packed) % HALF_VECTOR if len(packed) > HALF_VECTOR else 0
    filled = jnp.pad(packed, ((0, spare), (0, 0)), mode="edge")
    return -jax.lax.scan(sweep, filled.T, pivots)[0].T[: len(packed)]


def _side(packed_length: int) -> int:
    return math.isqrt(2 * packed_length)


def _positions(size: int) -> np.ndarray:
    """Return where each entry of the full matrix lies in the packed one."""
    row, column = np.triu_indices(size)
    positions = np.empty((size, size), np.uint32)
    positions[row, column] = positions[column, row] = np.arange(len(row))
    return positions
