"""Fitted value iteration: the loop that PEVI and its baselines share (Jin et al., Algorithm 1)."""

from typing import Any, ClassVar

from jaxtyping import Array

from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.value.backup import Backup, Setup
from jaxrl_pess.algorithms.value.continuous import iterate_on_rows
from jaxrl_pess.algorithms.value.finite import iterate_on_states
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.solution import Kind, Solution
from jaxrl_pess.core.status import InputError, first_cause
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators import Kernel, Table
from jaxrl_pess.estimators.experience import is_pooled
from jaxrl_pess.estimators.protocol import Estimator, Logged


class FittedIteration(Algorithm, Backup):
    """Regress, then choose, from the last step to the first. A subclass supplies `choose`."""

    kind: ClassVar[Kind]
    is_literal: ClassVar[bool] = False
    """A paper's listing does not pool steps, use known rewards, rescale the ridge or approximate."""

    estimator: Estimator | None
    """None stands for the table, or with continuous states for `Kernel()`."""
    ridge: Any

    def __check_init__(self) -> None:
        if not isinstance(self.estimator, Estimator | None):
            raise InputError(
                f"{self.estimator!r} is no estimator; give estimators.Table(), Linear(features) or Kernel()."
            )

    def estimator_for(self, task: Task) -> Estimator:
        return self.estimator or default_estimator(task)

    def ridge_for(self, estimator: Estimator) -> Any:
        return self.ridge

    def check_settings(self) -> Any:
        return 0

    def run(self, task: Task, data: Dataset, key: Array | None) -> Solution:
        pooled = is_pooled(task, data, by_step=self.is_literal)
        estimator = self.estimator_for(task)
        ridge, logged = self.ridge_for(estimator), logged_inputs(data, pooled, may_approximate=not self.is_literal)
        estimator, status = estimator.prepare(task, logged)
        setup = Setup(self, estimator, ridge, pooled, self.is_literal, self.kind)
        solution = (iterate_on_rows if task.is_continuous else iterate_on_states)(setup, task, data)
        status |= self.check_settings()
        return replace(solution, status=first_cause(status, solution.status))


def default_estimator(task: Task) -> Estimator:
    return Kernel() if task.is_continuous else Table()


def logged_inputs(data: Dataset, pooled: bool, may_approximate: bool) -> Logged:
    rows = data.without_junk()
    state = rows.state.reshape(data.action.size, *rows.state.shape[2:])
    per_fit = data.action.size if pooled else len(data.action)
    return Logged(state, rows.action.ravel(), data.row_weight.ravel(), per_fit, may_approximate)
