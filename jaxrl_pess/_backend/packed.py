"""Small symmetric matrices stored as their upper triangle, row by row.

With a table of packed outer products φφᵀ, the Gram matrices of a whole batch are one matrix product
(counts @ table), and so are all its squared widths (table @ packed inverses).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, ScalarLike

from jaxrl_pess._backend.arrays import lookup, matmul
from jaxrl_pess._backend.lanes import from_lanes
from jaxrl_pess._backend.layout import HALF_VECTOR, VECTOR

# Beyond these sizes the table of outer products costs more than it saves.
_MOST_FEATURES, _MOST_ENTRIES = 48, 2**22


class PackedMatrix(NamedTuple):
    entries: Float[Array, " packed"]

    def diagonal(self) -> Float[Array, " d"]:
        return lookup(self.entries, jnp.asarray(_positions(_side(self.entries)).diagonal()))

    def inverse(self) -> "PackedMatrix":
        return PackedMatrix(packed_inverse(self.entries))

    def or_nan(self, is_kept: Bool[Array, ""]) -> "PackedMatrix":
        return PackedMatrix(jnp.where(is_kept, self.entries, jnp.nan))

    def quadratic(self, features: "Array | PackedFeatures") -> Float[Array, " n"]:
        outer = features.outer if isinstance(features, PackedFeatures) else packed_outer(features)
        return packed_quadratic(self.entries, outer)


class PackedFeatures(NamedTuple):
    rows: Float[Array, "n d"]
    outer: Float[Array, "n packed"]

    def gram(self, weight: Float[Array, " n"], ridge: ScalarLike) -> PackedMatrix:
        return PackedMatrix(matmul(weight, self.outer) + ridge * _is_diagonal(self.outer).astype(weight.dtype))


class PackedFactor(NamedTuple):
    """Each solve unpacks its own matrices, which costs less than moving them all about in full."""

    gram: PackedMatrix
    inverse: PackedMatrix

    def solve(self, moment: Float[Array, " d"]) -> Float[Array, " d"]:
        gram, inverse = in_full(self.gram), in_full(self.inverse)
        # One step of refinement makes a product with the inverse as accurate as a solve.
        rough = matmul(moment, inverse)
        return rough + matmul(moment - matmul(rough, gram), inverse)


def feature_table(rows: Float[Array, "n d"]) -> Array | PackedFeatures:
    """Prepare features that many regressions share for the ridge kernels: packed, if they are few enough."""
    size = rows.shape[1]
    is_small = size <= _MOST_FEATURES and rows.size * size // 2 <= _MOST_ENTRIES
    return PackedFeatures(rows, packed_outer(rows)) if is_small else rows


def rows_of(features: Array | PackedFeatures) -> Float[Array, "n d"]:
    return features.rows if isinstance(features, PackedFeatures) else features


def in_full(matrix: Array | PackedMatrix) -> Float[Array, "d d"]:
    return unpack(matrix.entries) if isinstance(matrix, PackedMatrix) else matrix


def packed_outer(features: Float[Array, "n d"]) -> Float[Array, "n packed"]:
    """Return φφᵀ, packed, for each row φ."""
    row, column = np.triu_indices(features.shape[1])
    return features[:, row] * features[:, column]


def unpack(packed: Float[Array, " packed"]) -> Float[Array, "d d"]:
    """Return the full symmetric matrix."""
    positions = _positions(_side(packed))
    if len(positions) <= VECTOR:
        return lookup(packed, jnp.asarray(positions))

    # With shared positions a batch is gathered with its lanes last, and large matrices are slow to transpose back.
    def lane_by_lane(lanes: Array) -> Array:
        return jax.vmap(lookup)(lanes, jnp.broadcast_to(positions.ravel(), (len(lanes), positions.size)))

    return from_lanes(lane_by_lane)(packed).reshape(positions.shape)


def packed_quadratic(packed: Float[Array, " packed"], outer: Float[Array, "n packed"]) -> Float[Array, " n"]:
    """Return φᵀMφ for each row of `outer = packed_outer(features)`."""
    multiplicity = np.where(_is_diagonal(packed), 1, 2).astype(packed.dtype)
    return matmul(packed, (outer * multiplicity[None]).T)


def packed_inverse(packed: Float[Array, " packed"]) -> Float[Array, " packed"]:
    """Return the inverse of a positive definite matrix. Under `vmap` it vectorises across the batch."""
    return from_lanes(_invert_lanes)(packed)


def _invert_lanes(packed: Array) -> Array:
    """Sweep each pivot in turn (symmetric Gauss-Jordan), which leaves minus the inverse."""
    size = _side(packed)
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
    # The sweep is 10% slower unless the lanes fill whole vectors.
    spare = -len(packed) % HALF_VECTOR if len(packed) > HALF_VECTOR else 0
    filled = jnp.pad(packed, ((0, spare), (0, 0)), mode="edge")
    return -jax.lax.scan(sweep, filled.T, pivots)[0].T[: len(packed)]


def _side(packed: Array) -> int:
    return math.isqrt(2 * packed.shape[-1])


def _is_diagonal(packed: Array) -> np.ndarray:
    return np.equal(*np.triu_indices(_side(packed)))


def _positions(size: int) -> np.ndarray:
    """Return where each entry of the full matrix lies in the packed one."""
    row, column = np.triu_indices(size)
    positions = np.empty((size, size), np.uint32)
    positions[row, column] = positions[column, row] = np.arange(len(row))
    return positions
