"""What `solve` needs of an algorithm."""

import abc

from jaxtyping import Array

from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.module import Module
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.core.task import Task


class Algorithm(Module):
    """A way to learn a policy from a log. Its real-valued settings are leaves."""

    @abc.abstractmethod
    def run(self, task: Task, data: Dataset, key: Array | None) -> Solution:
        """Learn from one log. `solve` compiles this, and checks the log."""
