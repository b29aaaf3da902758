"""The one verb that runs every algorithm."""

import jax
from jaxtyping import Array

from jaxrl_pess._backend.sharding import on_any_mesh
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.core import Dataset, InputError, Solution, Status, Task, first_cause, inputs, replace

_ABOUT_ROWS = Status.BAD_INDEX | Status.BAD_REWARD | Status.BAD_EPISODE


def solve(algorithm: Algorithm, task: Task, data: Dataset, *, key: Array | None = None) -> Solution:
    """Learn a policy from one log. The call is compiled, and changing a real-valued setting compiles nothing.

    A log that does not fit the task raises `InputError`, naming the row. Under `jit`, `vmap` or `batch` nothing
    raises: that solution's `ok` is False and its numbers are NaN.

    Args:
        key: For PS-PO's draws. It also varies the starting points of CPPO's search.
    """
    for name, given, kind in (("algorithm", algorithm, Algorithm), ("task", task, Task), ("data", data, Dataset)):
        if not isinstance(given, kind):
            raise InputError(f"{name} is a {type(given).__name__}; call solve(PEVI(), mdp.task, dataset) or the like.")
    if data.action.ndim != 2:
        raise InputError(f"data is a batch of logs, of shape {data.action.shape}; map solve over it with batch.")
    if task.is_continuous != data.is_continuous:
        raise InputError(
            "The task and the log disagree on whether states are continuous. "
            "Continuous states have a last axis in the log, even of length 1, and num_states=None in the task."
        )
    solution = _solve(algorithm, task, data, key)
    if not inputs.is_traced(solution.status) and int(solution.status) & _ABOUT_ROWS:
        data.check(task)
    return solution


@jax.jit
@on_any_mesh
def _solve(algorithm: Algorithm, task: Task, data: Dataset, key: Array | None) -> Solution:
    solution = algorithm.run(task, data, key)
    given = task.status | data.check(task)
    return replace(solution, status=first_cause(given, solution.status)).flag(0)
