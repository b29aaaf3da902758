"""Ridge regression on features of a state and an action (Jin et al., Eqs. 4.5 to 4.7)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess.core.interfaces import Logged
from jaxrl_pess.core.status import Status, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators.base import FeatureEstimator
from jaxrl_pess.estimators.features import StateFeatures
from jaxrl_pess.ops import packed
from jaxrl_pess.ops.arrays import matmul, safe_sqrt
from jaxrl_pess.ops.blocks import map_blocks, sum_blocks
from jaxrl_pess.ops.bonus import explained_variance
from jaxrl_pess.ops.ridge import resolvable, ridge_gram, whitener

# Beyond these sizes the table of outer products costs more than it saves, and LAPACK takes over.
_MOST_PACKED_FEATURES = 48
_MOST_PACKED_ENTRIES = 2**22


class _Factor(NamedTuple):
    gram: Float[Array, "d d"]
    inverse: Float[Array, "d d"]
    for_widths: Array
    """The whitener of Λ, or Λ⁻¹ packed."""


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

    def factorise(self, inputs: Array, count: Array, ridge: ScalarLike) -> _Factor:
        identity = jnp.eye(inputs.shape[1])
        gram = sum_blocks(lambda weight, rows: ridge_gram(rows, weight, 0.0), count, inputs) + ridge * identity
        root = whitener(gram)
        return _Factor(gram, matmul(root, root.T), root)

    def solve(self, factor: _Factor, inputs: Array, total: Array) -> Array:
        moment = matmul(total, inputs)
        # One step of refinement makes a product with the inverse as accurate as a solve.
        rough = matmul(factor.inverse, moment)
        return rough + matmul(factor.inverse, moment - matmul(factor.gram, rough))

    def width(self, factor: _Factor, inputs: Array) -> Array:
        return safe_sqrt(map_blocks(lambda rows: explained_variance(factor.for_widths, rows), inputs))

    def status(self, factor: _Factor, width: Array) -> Any:
        return require(resolvable(jnp.diag(factor.gram), jnp.diag(factor.inverse)), Status.ILL_CONDITIONED)

    def are_finite(self, factor: _Factor, inputs: Array, width: Array) -> Array:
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

    def factorise(self, inputs: Array, count: Array, ridge: ScalarLike) -> _Factor:
        gram = matmul(count, self.outer) + ridge * packed.packed_identity(inputs.shape[1]).astype(count.dtype)
        inverse = packed.packed_inverse(gram)
        return _Factor(packed.unpack(gram), packed.unpack(inverse), inverse)

    def width(self, factor: _Factor, inputs: Array) -> Array:
        return safe_sqrt(packed.packed_quadratic(factor.for_widths, self.outer))


def on_table(rows: Float[Array, "pairs d"]) -> Linear:
    """Return the prepared linear estimator for a table of every pair's features."""
    size = rows.shape[1]
    packs = size <= _MOST_PACKED_FEATURES and rows.size * size // 2 <= _MOST_PACKED_ENTRIES
    return _Packed(rows) if packs else _OnTable(rows)
