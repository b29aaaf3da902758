"""The algorithms that are one backward pass: PEVI, its baselines, and any of your own."""

from typing import ClassVar

from jaxtyping import Array

from jaxrl_pess._backend import Flags, Scalar
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.value.backup import Backup
from jaxrl_pess.algorithms.value.backward import Setup
from jaxrl_pess.algorithms.value.continuous import learn_on_rows
from jaxrl_pess.algorithms.value.finite import learn_on_states
from jaxrl_pess.algorithms.value.frames import Frames
from jaxrl_pess.core import Dataset, InputError, Kind, Solution, Task, field, first_cause, replace
from jaxrl_pess.estimators import Kernel, Table
from jaxrl_pess.estimators.experience import is_pooled
from jaxrl_pess.estimators.protocol import Estimator, Logged


class FittedIteration(Algorithm, Backup):
    """Regress, then choose, from the last step to the first, with finite or continuous states.

    A subclass supplies `choose(step)`, which turns a `Step` into a `Choice`, and has its own settings as fields.
    On continuous states the policy calls `choose` again for each state that it is asked about, so what a state gets
    should not depend on the others.

    Args:
        estimator: By default `Table()`, or `Kernel()` if states are continuous.
        ridge: In units of the largest ‖φ‖², or with continuous states of its mean over the log.
    """

    kind: ClassVar[Kind] = "estimate"
    is_literal: ClassVar[bool] = False
    """A paper's listing does not pool steps, use known rewards, centre, rescale the ridge or approximate."""

    estimator: Estimator | None = field(default=None, kw_only=True)
    ridge: Scalar = field(default=1.0, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.estimator, Estimator | None):
            raise InputError(
                f"{self.estimator!r} is no estimator; give estimators.Table(), Linear(features) or Kernel()."
            )

    def estimator_for(self, task: Task) -> Estimator:
        return self.estimator or default_estimator(task)

    def ridge_for(self, estimator: Estimator) -> Scalar:
        return self.ridge

    def check_settings(self) -> Flags:
        """Return flags for settings that are traced and out of range."""
        return 0

    def run(self, task: Task, data: Dataset, key: Array | None) -> Solution:
        is_literal, given = self.is_literal, self.estimator_for(task)
        pooled = is_pooled(task, data, by_step=is_literal)
        estimator, status = given.prepare(task, Logged.of(data, pooled, may_approximate=not is_literal))
        setup = Setup(
            task,
            Frames.from_zero(task) if is_literal else Frames.from_least_target(task, data, pooled),
            estimator,
            self.ridge_for(given),
            scales_ridge=not is_literal,
            pooled=pooled,
            centres=True if estimator.is_centred and not is_literal else None,
            weigher=given if given.weighs_rows else None,
        )
        solution = (learn_on_rows if task.is_continuous else learn_on_states)(self, setup, data, self.kind)
        return replace(solution, status=first_cause(status | self.check_settings(), solution.status))


def default_estimator(task: Task) -> Estimator:
    return Kernel() if task.is_continuous else Table()
