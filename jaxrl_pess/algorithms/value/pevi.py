"""Pessimistic value iteration (Jin, Yang and Wang, 2021)."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Flags, Scalar
from jaxrl_pess.algorithms.value.backup import Choice, Step, choose_clipped
from jaxrl_pess.algorithms.value.iteration import FittedIteration
from jaxrl_pess.algorithms.value.penalties import Elliptical, Penalty
from jaxrl_pess.core import Dataset, Kind, Solution, Task, inputs
from jaxrl_pess.core.folds import split_folds
from jaxrl_pess.core.module import field, replace
from jaxrl_pess.core.status import InputError, Status, first_cause, require
from jaxrl_pess.estimators import Kernel, Table
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.ops import greedy


class _Penalised(FittedIteration):
    kind: ClassVar[Kind] = "penalised estimate"
    penalty: Penalty

    def check_settings(self) -> Flags:
        is_positive = self.ridge >= 0 if self.penalty.uses_counts else self.ridge > 0
        return self.penalty.check() | require(
            is_positive & (self.ridge < math.inf),
            Status.BAD_SETTING,
            lambda: f"ridge is {self.ridge}; give a finite number above 0.",
        )


class PaperPEVI(_Penalised):
    """Algorithms 1 to 3 to the letter; see `PEVI.paper`."""

    is_literal: ClassVar[bool] = True
    split: bool | None = field(static=True)

    def choose(self, step: Step) -> Choice:
        penalty = self.penalty(step)
        q = jnp.clip(step.estimate.mean - penalty, step.low, step.high)
        values, actions = greedy(jnp.where(step.task.allowed, q, -jnp.inf))
        return Choice(q, values, actions, step.covered.any(axis=1), penalty)

    def splits(self, task: Task) -> bool:
        return isinstance(self.estimator_for(task), Kernel) if self.split is None else self.split

    def run(self, task: Task, data: Dataset, key: Array | None) -> Solution:
        estimator, status = self.estimator_for(task), 0
        if self.penalty.uses_counts and not isinstance(estimator, Table):
            raise InputError(f"{type(self.penalty).__name__} needs counts, and so the table. With features, give beta.")
        if self.splits(task):
            data, status = split_folds(data, task.horizon)
        low, high = task.reward_range
        widened = replace(task, reward_range=(low, jnp.where(low >= 0, jnp.maximum(high, 1), high)))
        solution = super().run(widened, data, key)
        return replace(solution, status=first_cause(status, solution.status))


class PEVI(_Penalised):
    """PEVI with defaults that need no tuning.

    Q = clip(m + φᵀw − beta·Γ, low, high), where w regresses the targets less m: their mean, or with the table their
    least. Γ = √(ln A)·σ·sqrt(φᵀΛ⁻¹φ) + (m − least target) / (1 + n)², where σ is the residual spread and n is how
    many rows the log is worth at the pair. Every row is used, steps are pooled if the task is stationary, and only
    actions that the log covers are chosen. The value is a penalised estimate, not a proved bound.

    Args:
        estimator: By default `Table()`, or `Kernel()` if states are continuous.
        beta: A multiplier on the penalty.
        ridge: The ridge, in units of the largest ‖φ‖², or with continuous states of its mean over the log.
    """

    def __init__(self, estimator: Estimator | None = None, *, beta: Scalar = 1.0, ridge: Scalar = 1.0) -> None:
        self.estimator, self.penalty, self.ridge = estimator, Elliptical(beta), inputs.as_scalar("ridge", ridge)
        self.check_settings()

    @staticmethod
    def paper(
        estimator: Estimator | None = None,
        *,
        beta: Scalar | None = None,
        ridge: Scalar | None = None,
        penalty: Penalty | None = None,
        split: bool | None = None,
    ) -> PaperPEVI:
        """Return the paper's listing: a regression for each step, and Q = clip(estimate − Γ, 0, H − h).

        Ties go to the lowest action. The paper has rewards in [0, 1] and no discount; for other tasks the clip
        widens to what the remaining steps can pay, and estimates shrink to its lower end.

        Args:
            beta: The β of Algorithms 2 and 3.
            ridge: Their λ. By default 1, or 0 for a penalty on plain averages.
            penalty: In place of `beta`, any Γ for Algorithm 1; see `jp.penalties`.
            split: Give each step its own fold of the episodes. By default only with a `Kernel`, as in Algorithm 3.
        """
        if (beta is None) == (penalty is None) or not isinstance(penalty, Penalty | None):
            raise InputError("PEVI.paper needs exactly one of beta, a number, and penalty, a Penalty.")
        penalty = penalty or Elliptical(inputs.as_scalar("beta", beta))
        ridge = inputs.as_scalar("ridge", float(not penalty.uses_counts) if ridge is None else ridge)
        algorithm = PaperPEVI(penalty, split, estimator=estimator, ridge=ridge)
        algorithm.check_settings()
        return algorithm

    def choose(self, step: Step) -> Choice:
        estimate = step.estimate
        spread = estimate.spread(step.low, step.high)
        penalty = math.sqrt(math.log(step.task.num_actions)) * spread * self.penalty(step)
        if step.centre is not None:
            assert isinstance(self.penalty, Elliptical)
            # With little data the estimate is mostly the mean target, which is no evidence about this pair.
            penalty += self.penalty.beta * step.centre / (1 + estimate.coverage) ** 2
        if step.magnitude is not None:
            step = step._replace(magnitude=jnp.maximum(step.magnitude, spread))
        return choose_clipped(step, estimate.mean - penalty)._replace(penalty=penalty)
