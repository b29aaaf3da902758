"""Pessimistic value iteration (Jin, Yang and Wang, 2021)."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp

from jaxrl_pess.algorithms.iteration import Choice, FittedIteration, Step, choose_covered
from jaxrl_pess.core import inputs
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.interfaces import Estimator
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.solution import Kind, Solution
from jaxrl_pess.core.status import InputError, Status, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators import Table
from jaxrl_pess.ops.arrays import safe_divide, safe_sqrt
from jaxrl_pess.ops.induction import greedy


class _Penalised(FittedIteration):
    kind: ClassVar[Kind] = "penalised estimate"
    beta: Any

    def __init__(self, estimator: Estimator | None = None, *, beta: Any = 1.0, ridge: Any = 1.0) -> None:
        if not isinstance(estimator, Estimator | None):
            raise InputError(f"{estimator!r} is no estimator; give estimators.Table() or estimators.Linear(features).")
        self.estimator = Table() if estimator is None else estimator
        self.beta, self.ridge = inputs.as_scalar("beta", beta), inputs.as_scalar("ridge", ridge)
        self.check_settings()

    def check_settings(self) -> Any:
        return require(
            (self.beta >= 0) & (self.beta < math.inf) & (self.ridge > 0) & (self.ridge < math.inf),
            Status.BAD_SETTING,
            lambda: f"beta is {self.beta} and ridge is {self.ridge}; give a finite beta ≥ 0 and a finite ridge > 0.",
        )


class PaperPEVI(_Penalised):
    """Algorithm 2 to the letter: a regression for each step, Q = clip(φᵀw − β·sqrt(φᵀΛ⁻¹φ), 0, H − h).

    Ties go to the lowest action. The paper has rewards in [0, 1] and no discount; for other tasks the clip
    widens to what the remaining steps can pay.
    """

    uses_task_knowledge: ClassVar[bool] = False

    def backup(self, step: Step) -> Choice:
        estimate = step.regress(anchor=0.0)
        q = jnp.clip(estimate.mean - self.beta * estimate.width, step.low, step.high)
        values, actions = greedy(q if step.task.feasible is None else jnp.where(step.task.feasible, q, -jnp.inf))
        return Choice(q, values, actions, (estimate.coverage > 0).any(axis=1))

    def run(self, task: Task, data: Dataset) -> Solution:
        low, high = task.reward_range
        at_least_unit = low, jnp.where(low >= 0, jnp.maximum(high, 1), high)
        return super().run(replace(task, reward_range=at_least_unit), data)


class PEVI(_Penalised):
    """PEVI with defaults that need no tuning.

    Q = clip(m + φᵀw − beta·√(ln A)·σ·sqrt(φᵀΛ⁻¹φ), low, high), where w regresses the targets less a pessimistic
    anchor m, and σ is their residual spread. Steps are pooled if the task is stationary, and only actions
    that the log covers are chosen. The value is a penalised estimate, not a proved bound.

    Args:
        estimator: `Table()` by default.
        beta: A multiplier on the penalty.
        ridge: The ridge, in units of the largest ‖φ‖².
    """

    @staticmethod
    def paper(estimator: Estimator | None = None, *, beta: Any, ridge: Any = 1.0) -> PaperPEVI:
        """Return the paper's listing, with its β and λ."""
        return PaperPEVI(estimator or Table(), beta=beta, ridge=ridge)

    def backup(self, step: Step) -> Choice:
        estimate = step.regress(step.pessimistic_anchor())
        measured = safe_sqrt(safe_divide(estimate.residual_squares, estimate.degrees_of_freedom))
        spread = jnp.where(estimate.degrees_of_freedom > 0, measured, (step.high - step.low) / 2)
        penalty = self.beta * math.sqrt(math.log(step.task.num_actions)) * spread * estimate.width
        q = step.to_q(jnp.clip(estimate.mean - penalty, step.low, step.high), estimate.coverage)
        return choose_covered(step, q, estimate.coverage)
