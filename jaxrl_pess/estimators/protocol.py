"""What value iteration needs of a regression."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_pess._backend import Flags, Scalar, safe_divide, safe_sqrt
from jaxrl_pess._backend.layout import stored
from jaxrl_pess.core import Dataset, Module, Route, Task
from jaxrl_pess.estimators.experience import Targets
from jaxrl_pess.estimators.pairs import from_pairs

Smoother = Callable[[Float[Array, " n"]], Float[Array, " n"]]
"""Regresses one number for each row, and returns the prediction at each row."""


class Logged(NamedTuple):
    """The logged inputs, from which an estimator can choose its scales and its route."""

    state: Array
    action: Int[Array, " n"]
    weight: Float[Array, " n"]
    rows_per_fit: int
    may_approximate: bool

    @staticmethod
    def of(data: Dataset, pooled: bool, may_approximate: bool = True) -> "Logged":
        rows = data.without_junk()
        state = rows.state.reshape(data.action.size, *rows.state.shape[2:])
        per_fit = data.action.size if pooled else len(data.action)
        return Logged(state, rows.action.ravel(), data.row_weight.ravel(), per_fit, may_approximate)


class Estimate(NamedTuple):
    """A one-step Bellman estimate. An estimator's arrays have an entry for each pair, and a `Step`'s are [S, A]."""

    mean: Float[Array, "*pairs"]
    """The predicted target."""
    width: Float[Array, "*pairs"]
    """sqrt(φᵀΛ⁻¹φ)."""
    coverage: Float[Array, "*pairs"]
    """How much the log says about the pair, roughly in rows: 0 if nothing."""
    residual_squares: Float[Array, ""]
    degrees_of_freedom: Float[Array, ""]

    def spread(self, low: Scalar, high: Scalar) -> Float[Array, ""]:
        """Return σ, the targets' residual spread, or if that is unmeasured the most that their range allows."""
        measured = safe_sqrt(safe_divide(self.residual_squares, self.degrees_of_freedom))
        return jnp.where(self.degrees_of_freedom > 0, measured, (high - low) / 2)

    def by_state(self, num_states: int, raised_by: Scalar) -> "Estimate":
        """Reshape to [S, A], and add back what was taken from the targets."""
        mean, width, coverage = (from_pairs(stored(x), num_states) for x in self[:3])
        return self._replace(mean=raised_by + mean, width=width, coverage=coverage)


class Estimator(Module):
    """A ridge regression from finitely many pairs to Bellman targets, in stages that run as rarely as they can.

    `prepare` runs once for a log, `fit` once for each step's counts, and `predict` once for each step's targets.
    To write your own, subclass `estimators.FeatureEstimator`, which also handles continuous states.
    """

    @property
    def route(self) -> Route:
        return "exact"

    @property
    def is_centred(self) -> bool:
        """Whether default algorithms shrink its estimates to the mean target, rather than to the least."""
        return True

    def prepare(self, task: Task, logged: Logged) -> tuple["Estimator", Flags]:
        """Return the estimator to use, and its status. Work that ignores the log is done once for a whole batch."""
        return self, 0

    def ridge_scale(self) -> Scalar:
        """Return the largest ‖φ‖², the unit in which default algorithms measure the ridge."""
        return 1.0

    @abc.abstractmethod
    def fit(self, count: Float[Array, " pairs"], ridge: Scalar) -> tuple[Any, Flags]:
        """Do what depends on one step's counts alone. Return any pytree for `predict`, and its status."""

    @abc.abstractmethod
    def predict(self, fit: Any, targets: Targets) -> Estimate:
        """Regress one step's targets."""

    def weights(self, targets: Float[Array, " n"], smooth: Smoother) -> Float[Array, " n"]:
        """Return how many times each row counts in one step's regression. Override it to weight rows by their targets.

        Learning then factorises again at every step. Off-policy values are means, and leave the rows unweighted.

        Args:
            targets: Each row's reward + next value, less a constant. Some rows are padding, so average with `smooth`.
            smooth: The unweighted regression: `smooth(targets)` is each row's expected target, and
                `smooth((targets - smooth(targets)) ** 2)` estimates its variance.
        """
        return jnp.ones_like(targets)

    @property
    def weighs_rows(self) -> bool:
        return type(self).weights is not Estimator.weights
