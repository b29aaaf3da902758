"""What pessimism is measured against: trusting the log, and copying it."""

import jax.numpy as jnp

from jaxrl_pess._backend import Scalar, safe_divide
from jaxrl_pess.algorithms.value.backup import Choice, Step, choose_clipped, choose_covered
from jaxrl_pess.algorithms.value.iteration import FittedIteration
from jaxrl_pess.estimators import Table
from jaxrl_pess.estimators.protocol import Estimator


class PlugIn(FittedIteration):
    """Plan in the empirical model with no penalty, choosing among logged actions.

    A state with no data is worth the least that is possible. With another estimator than `Table()` this is
    least-squares value iteration, at the ridge of `PEVI()`. The value is an estimate that errs upwards.
    """

    def __init__(self, estimator: Estimator | None = None) -> None:
        self.estimator, self.ridge = estimator, 1.0

    def ridge_for(self, estimator: Estimator) -> Scalar:
        return 0.0 if isinstance(estimator, Table) else self.ridge

    def choose(self, step: Step) -> Choice:
        mean = step.estimate.mean
        # Under unbounded noise a clip would hide the very overestimates that this baseline is there to show.
        return choose_clipped(step, mean) if step.task.bounded else choose_covered(step, step.to_q(mean))


class BehaviourCloning(FittedIteration):
    """Take each action as often as the log does. The value is that policy's in the empirical model.

    In a state with no data it takes actions at their overall logged rates.
    """

    def __init__(self) -> None:
        self.estimator, self.ridge = Table(), 0.0

    def choose(self, step: Step) -> Choice:
        estimate = step.estimate
        q = step.to_q(estimate.mean)
        feasible = jnp.ones_like(q) * step.task.allowed
        shares = estimate.coverage * feasible
        advised = shares.sum(axis=1) > 0
        for fallback in (shares.sum(axis=0, keepdims=True) * feasible, feasible):
            shares = jnp.where(shares.sum(axis=1, keepdims=True) > 0, shares, fallback)
        rule = safe_divide(shares, shares.sum(axis=1, keepdims=True))
        return Choice(q, jnp.sum(rule * q, axis=1), rule, advised)
