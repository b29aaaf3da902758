"""Ridge regression on features of a state and an action (Jin et al., Eqs. 4.5 to 4.7)."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Flags, Scalar, matmul
from jaxrl_pess._backend.packed import PackedFactor, feature_table, rows_of
from jaxrl_pess.core import Status, Task, exportable, replace, require
from jaxrl_pess.estimators.base import FeatureEstimator
from jaxrl_pess.estimators.features import StateFeatures
from jaxrl_pess.estimators.protocol import Logged
from jaxrl_pess.ops import elliptical_bonus, ridge_factor, ridge_gram, ridge_solve
from jaxrl_pess.ops.ridge import FeatureTable, InverseFactor, RidgeFactor, inverse_diagonal

_Factor = InverseFactor | PackedFactor
exportable(InverseFactor)  # a policy holds one


class Linear(FeatureEstimator):
    """Bellman targets as a linear function of features.

    Args:
        features: An array [S, A, d]; a function `features(state, action)`; or a `StateFeatures`, such as
            `FourierFeatures`, which gives each action its own weights.
    """

    @property
    def separates_actions(self) -> bool:
        return isinstance(self.features, StateFeatures)

    def prepare(self, task: Task, logged: Logged) -> tuple[FeatureEstimator, Flags]:
        prepared, status = super().prepare(task, logged)
        if task.is_continuous or type(self) is not Linear:  # a subclass's methods are promised plain arrays
            return prepared, status
        return replace(prepared, features=feature_table(prepared.features)), status

    def factorise(self, inputs: FeatureTable, count: Array, ridge: Scalar) -> RidgeFactor:
        return ridge_factor(ridge_gram(inputs, count, ridge), inverted=True)

    def solve(self, factor: _Factor, inputs: FeatureTable, total: Array) -> Array:
        return ridge_solve(factor, matmul(total, rows_of(inputs)))

    def width(self, factor: _Factor, inputs: FeatureTable) -> Array:
        return elliptical_bonus(factor, inputs)

    def basis(self, factor: _Factor, inputs: FeatureTable) -> Array:
        return rows_of(inputs)

    def variance(self, inputs: FeatureTable) -> Array:
        return super().variance(rows_of(inputs))

    def effective_dimension(self, factor: _Factor, inputs: FeatureTable, count: Array, ridge: Scalar) -> Array:
        """Σ count·width² is the trace of I − ridge·Λ⁻¹."""
        return jnp.sum(jnp.maximum(1 - ridge * inverse_diagonal(factor), 0))

    def status(self, factor: _Factor, width: Array) -> Flags:
        return require(inverse_diagonal(factor) > 0, Status.ILL_CONDITIONED)

    def are_finite(self, factor: _Factor, inputs: FeatureTable, width: Array) -> Array:
        # With a sound factor only a bad input gives a bad width, which saves a pass over the inputs.
        return jnp.isfinite(width) | (self.status(factor, width) != 0)
