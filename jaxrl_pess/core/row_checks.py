"""What makes a log valid. Rows are checked with operators alone, which serve NumPy columns and traced ones."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from jaxrl_pess._backend import Flags, Numbers
from jaxrl_pess._backend.reductions import union_of
from jaxrl_pess.core import inputs
from jaxrl_pess.core.status import Status, require, require_each
from jaxrl_pess.core.task import Task

if TYPE_CHECKING:
    from jaxrl_pess.core.dataset import Dataset

CONSTANT_WITHIN = 4
"""A measurement whose standard deviation is within this many roundings of its mean is taken to be constant."""
# As a share of a column's range. For normal draws it is about 1% of their standard deviation.
_MOST_ROUNDING = 2e-3

_NUMBER_ACTIONS = "Actions must be discrete: number them"
_NUMBER_STATES = "Give continuous states a last axis; number others"
_OUT_OF_RANGE = (
    "{:g}, outside the task's reward_range ({task.reward_range[0]:g}, {task.reward_range[1]:g}). "
    "Correct it, or widen the range."
)


def check_rows(data: "Dataset", task: Task | None) -> Flags:
    """Raise `InputError` at the first bad row of a log, or return its status if it is traced."""
    status, real = 0, _real_rows(data)
    if (given := data.length) is not None:
        steps, length = data.action.shape[1], inputs.as_indices("length", given)
        status |= require(
            (length >= 0) & (length <= steps),
            Status.BAD_EPISODE,
            lambda episode: f"Episode {episode} has length {given[episode]}; it must be from 0 to {steps}.",
        )
    by_row = _check_each_row(data, task, padding=real ^ True)
    status |= by_row if isinstance(by_row, int) else union_of(data.for_one_pass(by_row))
    if data.is_padded:
        status |= require(np.any(real), Status.BAD_EPISODE, lambda: "Every row of the log is padding. Give a real one.")
    return status


def check_precision(data: "Dataset") -> None:
    """Refuse rewards or measurements whose variation would be lost in rounding them to JAX's default precision."""
    if inputs.is_traced(data):
        return
    real = _real_rows(data)
    _check_variation("The reward", data.reward, real, resolution=0)
    for index in range(data.state.shape[-1] if data.is_continuous else 0):
        _check_variation(f"Measurement {index} of the state", data.state[..., index], real, CONSTANT_WITHIN)


def _check_variation(name: str, column: Numbers, real: Numbers | bool, resolution: float) -> None:
    """Check each log of a column [..., K, H]. A deviation within `resolution` roundings will be taken for none."""
    precision = np.finfo(jnp.result_type(float))
    if precision.bits == 64 or np.can_cast(column.dtype, precision.dtype):
        return
    column, logs = np.asarray(column, float), {"axis": (-2, -1), "where": real}
    with np.errstate(all="ignore"):  # what is not finite is for the other checks to name
        least, most = column.min(initial=np.inf, **logs), column.max(initial=-np.inf, **logs)
        span, size = most - least, np.maximum(abs(least), abs(most))
        # What varies only in float64's own last digits is a constant that was computed.
        is_at_risk = (span > 1e-14 * size) & (_MOST_ROUNDING * span < precision.eps * size)
        if not is_at_risk.any():
            return
        is_rounded = abs(column.astype(precision.dtype) - column).max(initial=0, **logs) > _MOST_ROUNDING * span
        is_flat = column.std(**logs) <= resolution * precision.eps * size
    require(
        ~(is_at_risk & (is_rounded | is_flat)),
        Status.ILL_CONDITIONED,
        lambda *log: (
            f"{name} runs from {least[log]:.15g} to {most[log]:.15g}, and {precision.dtype} would round that variation "
            "away. Subtract a typical value from it, wherever it is used, or enable float64 (JAX_ENABLE_X64=1)."
        ),
    )


def within_length(length: Numbers, steps: int) -> Numbers:
    """Say which rows [..., K, H] come before the end of their episode."""
    return length[..., None] > np.arange(steps).reshape(length.ndim * (1,) + (-1,))


def _real_rows(data: "Dataset") -> Numbers | bool:
    real = True if data.length is None else within_length(data.length, data.action.shape[-1])
    return real if data.weight is None else real & (data.weight != 0)


def _check_each_row(data: "Dataset", task: Task | None, padding: Numbers | bool) -> Flags:
    """Return the status of each row [K, H], or 0 if all are known to be good."""

    def each(name: str, column: Numbers, holds: Numbers | np.bool_ | bool, flag: Status, message: str) -> Flags:
        def explain(episode: int, step: int) -> str:
            row = f"episode {episode}, step {step}" if data.timed else f"row {episode}"
            return f"The {name} of {row} is " + message.format(column[episode, step], task=task)

        return require_each(holds | padding, flag, explain)

    def ids(name: str, column: Numbers, count: int, is_unused: Numbers | bool = False) -> Flags:
        if column.ndim > data.action.ndim:
            is_finite = (abs(column) < np.inf).all(axis=-1)
            return each(name, column, is_finite | is_unused, Status.BAD_INDEX, "{}. Give finite numbers.")
        index = inputs.as_indices(name, column)
        remedy = _NUMBER_ACTIONS if name == "action" else _NUMBER_STATES
        remedy += f" with whole numbers from 0 to {count - 1:,}{'' if task is None else ', or enlarge the task'}."
        return each(name, column, ((index >= 0) & (index < count)) | is_unused, Status.BAD_INDEX, "{}. " + remedy)

    states = inputs.LARGEST_INDEX if task is None or task.is_continuous else task.num_states
    ends = False if data.terminated is None else data.terminated != 0
    flags = ids("state", data.state, states)
    flags |= ids("action", data.action, inputs.LARGEST_INDEX if task is None else task.num_actions)
    flags |= ids("next_state", data.next_state, states, is_unused=ends)
    if task is None or not task.bounded:
        is_finite = abs(data.reward) < np.inf
        flags |= each("reward", data.reward, is_finite, Status.BAD_REWARD, "{:g}. Give a finite number.")
    else:
        flags |= each("reward", data.reward, task.allows_reward(data.reward), Status.BAD_REWARD, _OUT_OF_RANGE)
    if data.weight is not None:
        is_count = (data.weight > 0) & (data.weight < np.inf)
        flags |= each("weight", data.weight, is_count, Status.BAD_EPISODE, "{}; it must be finite and at least 0.")
    if data.terminated is not None:
        is_flag = (data.terminated == 0) | (data.terminated == 1)
        flags |= each("terminated flag", data.terminated, is_flag, Status.BAD_EPISODE, "{}; it must be true or false.")
        if data.chained:
            flags |= _stops_at_end(data.terminated != 0, padding)
    return flags


def _stops_at_end(ends: Numbers, padding: Numbers | bool) -> Flags:
    steps = ends.shape[1]
    column = np.arange(steps, dtype=np.int32)[None]
    first_end = steps - ((ends & (padding ^ True)) * (steps - column)).max(axis=1, keepdims=True)
    return require_each(
        (first_end >= column) | padding,
        Status.BAD_EPISODE,
        lambda episode, step: (
            f"Episode {episode} goes on at step {step} after it terminated. "
            "If those rows are padding, give `length`; if they are another episode, start a new one."
        ),
    )
