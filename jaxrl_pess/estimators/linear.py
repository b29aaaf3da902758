"""Ridge regression on features of a state and an action (Jin et al., Eqs. 4.5 to 4.7)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess._backend import packed
from jaxrl_pess._backend.arrays import matmul, safe_sqrt
from jaxrl_pess._backend.blocks import map_blocks, sum_blocks
from jaxrl_pess._backend.layout import VECTOR, stored
from jaxrl_pess.core.status import Status, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators.base import FeatureEstimator
from jaxrl_pess.estimators.features import StateFeatures
from jaxrl_pess.estimators.protocol import Logged
from jaxrl_pess.ops.bonus import elliptical_bonus
from jaxrl_pess.ops.ridge import resolvable, ridge_factor, ridge_gram, ridge_solve

# Beyond these sizes the table of outer products costs more than it saves, and LAPACK takes over.
_MOST_PACKED_FEATURES = 48
_MOST_PACKED_ENTRIES = 2**22


class _PackedFactor(NamedTuple):
    """Each step unpacks its own matrices, which costs less than moving them all about in full."""

    packed_gram: Float[Array, " packed"]
    packed_inverse: Float[Array, " packed"]

    @property
    def gram(self) -> Float[Array, "d d"]:
        return packed.unpack(self.packed_gram)

    @property
    def inverse(self) -> Float[Array, "d d"]:
        return packed.unpack(self.packed_inverse)

    def diagonals(self) -> tuple[Array, Array]:
        return packed.packed_diagonal(self.packed_gram), packed.packed_diagonal(self.packed_inverse)


class Linear(FeatureEstimator):
    """Bellman targets as a linear function of features.

    Args:
        features: An array [S, A, d]; a function `features(state, action)`; or a `StateFeatures`, such as
            `FourierFeatures`, which gives each action its own weights.
    """

    @property
    def separates_actions(self) -> bool:
        return isinstance(self.features, StateFeatures)

    def prepare(self, task: Task, logged: Logged) -> tuple[FeatureEstimator, Any]:
        prepared, status = super().prepare(task, logged)
        return prepared if task.is_continuous else on_table(prepared.features), status

    def factorise(self, inputs: Array, count: Array, ridge: ScalarLike) -> Array:
        gram = sum_blocks(lambda weight, rows: ridge_gram(rows, weight, 0.0), count, inputs)
        return ridge_factor(gram + ridge * jnp.eye(len(gram)))

    def solve(self, factor: Array, inputs: Array, total: Array) -> Array:
        return ridge_solve(factor, matmul(total, inputs))

    def width(self, factor: Array, inputs: Array) -> Array:
        return map_blocks(lambda rows: elliptical_bonus(factor, rows), inputs)

    def effective_dimension(self, factor: Array, inputs: Array, count: Array, ridge: ScalarLike) -> Array:
        return jnp.sum(jnp.maximum(1 - ridge * elliptical_bonus(factor, jnp.eye(len(factor))) ** 2, 0))

    def status(self, factor: Array, width: Array) -> Any:
        return require(jnp.isfinite(jnp.diag(factor)), Status.ILL_CONDITIONED)

    def are_finite(self, factor: Array, inputs: Array, width: Array) -> Array:
        # With a sound factor only a bad input gives a bad width, which saves a pass over the inputs.
        return jnp.isfinite(width) | (self.status(factor, width) != 0)


class _OnTable(Linear):
    """A prepared `Linear`, whose features are the table [pairs, d] of every pair's."""

    def __init__(self, rows: Float[Array, "pairs d"]) -> None:
        self.features = rows


class _Packed(_OnTable):
    """With few features, all Gram matrices and all widths of a batch are two products with one shared table."""

    outer: Float[Array, "pairs packed"]

    def __init__(self, rows: Float[Array, "pairs d"]) -> None:
        self.features, self.outer = rows, packed.packed_outer(rows)

    def factorise(self, inputs: Array, count: Array, ridge: ScalarLike) -> Any:
        gram = matmul(count, self.outer) + ridge * packed.packed_identity(inputs.shape[1]).astype(count.dtype)
        return _PackedFactor(gram, packed.packed_inverse(gram))

    def solve(self, factor: _PackedFactor, inputs: Array, total: Array) -> Array:
        moment, inverse = matmul(total, inputs), factor.inverse
        # One step of refinement makes a product with the inverse as accurate as a solve.
        rough = _times(moment, inverse)
        return rough + _times(moment - _times(rough, factor.gram), inverse)

    def status(self, factor: _PackedFactor, width: Array) -> Any:
        return require(resolvable(*factor.diagonals()), Status.ILL_CONDITIONED)

    def width(self, factor: Any, inputs: Array) -> Array:
        return safe_sqrt(packed.packed_quadratic(factor.packed_inverse, self.outer))


def _times(vector: Float[Array, " d"], matrix: Float[Array, "d d"]) -> Float[Array, " d"]:
    """Return `vector @ matrix`. For a small one, calling a product routine would cost more than the arithmetic."""
    return matmul(vector, matrix) if len(vector) > VECTOR else stored(jnp.sum(vector[:, None] * matrix, axis=0))


def on_table(rows: Float[Array, "pairs d"]) -> Linear:
    """Return the prepared linear estimator for a table of every pair's features."""
    size = rows.shape[1]
    packs = size <= _MOST_PACKED_FEATURES and rows.size * size // 2 <= _MOST_PACKED_ENTRIES
    return _Packed(rows) if packs else _OnTable(rows)
