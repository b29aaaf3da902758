"""What value iteration needs of a regression."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, ScalarLike

from jaxrl_pess._backend.arrays import safe_divide, safe_sqrt
from jaxrl_pess.core.module import Module
from jaxrl_pess.core.solution import Route
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators.experience import Targets


class Logged(NamedTuple):
    """The logged inputs, from which an estimator can choose its scales and its route."""

    state: Array
    action: Int[Array, " n"]
    weight: Float[Array, " n"]
    rows_per_fit: int
    may_approximate: bool


class Estimate(NamedTuple):
    """A one-step Bellman estimate for every pair."""

    mean: Float[Array, " pairs"]
    """The predicted target, measured from the anchor."""
    width: Float[Array, " pairs"]
    """sqrt(φᵀΛ⁻¹φ)."""
    coverage: Float[Array, " pairs"]
    """How much the log says about the pair, roughly in rows: 0 if nothing."""
    residual_squares: Float[Array, ""]
    degrees_of_freedom: Float[Array, ""]

    def spread(self, low: Any, high: Any) -> Float[Array, ""]:
        """Return σ, the targets' residual spread, or if that is unmeasured the most that their range allows."""
        measured = safe_sqrt(safe_divide(self.residual_squares, self.degrees_of_freedom))
        return jnp.where(self.degrees_of_freedom > 0, measured, (high - low) / 2)


class Estimator(Module):
    """A ridge regression from finitely many pairs to Bellman targets, in stages that run as rarely as they can.

    To write your own, subclass `estimators.FeatureEstimator`, which also handles continuous states.
    """

    @property
    def route(self) -> Route:
        return "exact"

    @property
    def is_centred(self) -> bool:
        """Whether default algorithms shrink its estimates to the mean target, rather than to the least."""
        return True

    def prepare(self, task: Task, logged: Logged) -> tuple["Estimator", Any]:
        """Return the estimator to use, and its status. Work that ignores the log is done once for a whole batch."""
        return self, 0

    def ridge_scale(self) -> ScalarLike:
        """Return the largest ‖φ‖², the unit in which default algorithms measure the ridge."""
        return 1.0

    @abc.abstractmethod
    def fit(self, count: Float[Array, " pairs"], ridge: ScalarLike) -> tuple[Any, Any]:
        """Do what depends on one step's counts alone. Return any pytree for `predict`, and its status."""

    @abc.abstractmethod
    def predict(self, fit: Any, targets: Targets) -> Estimate:
        """Regress one step's targets."""
