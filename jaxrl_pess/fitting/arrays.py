"""Lay a ragged log out for the compiled kernels."""

from typing import Any

import jax
import numpy as np

from jaxrl_pess.core import Dataset, Task, replace
from jaxrl_pess.diagnostics.off_policy.episodes import Episodes
from jaxrl_pess.diagnostics.off_policy.fitted_q import Places
from jaxrl_pess.io import Log

# Up to this size a log is padded to a power of two, so that logs of like size share their compiled programs.
# A row of features costs far more than a row of a table, so there the padding soon costs more than compiling.
_MOST_ROUNDED_TABLE_ROWS, _MOST_ROUNDED_VECTOR_ROWS = 2**17, 2**13


def episodes_of(log: Log, task: Task, weight: np.ndarray | None = None) -> Episodes:
    """Like `Episodes.of`, but in NumPy, which compiles nothing and needs no episodes padded to one length.

    If the task is stationary the rows are one column of transitions, including those past the horizon.
    """
    rows, count, discount = log.arrays(by_step=not task.stationary), len(log.lengths), float(task.discount)
    if weight is not None:
        rows = replace(rows, weight=weight[:, None] if task.stationary else log.padded(weight))
    of_row = (log.episode if task.stationary else np.arange(count, dtype=np.int32))[:, None]
    if task.stationary and len(log) <= (_MOST_ROUNDED_VECTOR_ROWS if task.is_continuous else _MOST_ROUNDED_TABLE_ROWS):
        rows, of_row = _padded_to_a_power_of_two(rows, of_row)

    last = log.starts + log.lengths - 1
    step = np.where(log.terminated[last], log.horizon, np.minimum(log.lengths, log.horizon)).astype(np.int32)
    # The records are annotated as compiled code sees them, with JAX's arrays.
    stops: tuple[Any, ...] = step, log.states_of(log.next_states()[last])
    columns: tuple[Any, ...] = of_row, np.ones(count), log.states_of(log.state[log.starts]), log.returns(discount)
    return Episodes(rows, *columns, cut_at=Places(*stops) if (step < log.horizon).any() else None)


def _padded_to_a_power_of_two(rows: Dataset, of_row: np.ndarray) -> tuple[Dataset, np.ndarray]:
    index = np.arange(1 << (len(of_row) - 1).bit_length())
    real = np.minimum(index, len(of_row) - 1)
    rows = jax.tree.map(lambda column: np.asarray(column)[real], rows)
    return replace(rows, weight=(1.0 if rows.weight is None else rows.weight) * (index == real)[:, None]), of_row[real]


def sample_of(log: Log, most_rows: int, padded: bool = False) -> Log:
    """Return episodes spread evenly over the log, with about this many rows at most; but at least ten."""
    count = len(log.lengths)
    rows = count * log.padded_length if padded else len(log)
    if rows <= most_rows:
        return log
    kept = np.zeros(count, bool)
    kept[np.linspace(0, count - 1, max(count * most_rows // rows, 10)).astype(int)] = True
    return log.only(kept)


def pair_counts(log: Log, stationary: bool) -> np.ndarray:
    """Return how many rows each pair has [1 or H, S, A]."""
    shape = 1 if stationary else log.horizon, log.num_states + log.has_extra_state, len(log.labels.actions)
    step = np.zeros(len(log), np.int64) if stationary else log.step.astype(np.int64)
    cell = (step * shape[1] + log.state) * shape[2] + log.action
    return np.bincount(cell[step < shape[0]], minlength=np.prod(shape)).reshape(shape)


def rows_by_step(log: Log) -> list[np.ndarray]:
    """Return the numbers of each step's rows."""
    return np.split(np.argsort(log.step, kind="stable"), np.cumsum(np.bincount(log.step))[:-1])
