"""What `solve` needs of an algorithm."""

import abc

from jaxtyping import Array

from jaxrl_pess.core import Dataset, Module, Solution, Task


class Algorithm(Module):
    """A way to learn a policy from a log.

    A subclass supplies `run`, and has its settings as fields: real numbers as leaves, so that they can be swept, and
    whole numbers, booleans and words as `equinox.field(static=True)`. `run` is traced, draws only from its key, counts
    each row by `data.row_weight`, and returns a policy on feasible actions. `jp.checks.algorithm` tests all that.
    """

    @abc.abstractmethod
    def run(self, task: Task, data: Dataset, key: Array | None) -> Solution:
        """Learn from one log. `solve` compiles this, and checks the log."""
