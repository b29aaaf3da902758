"""What makes a log valid. Rows are checked with operators alone, which serve NumPy columns and traced ones."""

import operator
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrl_pess.core import inputs
from jaxrl_pess.core.status import Check, Status, require, require_all
from jaxrl_pess.core.task import Task

CONSTANT_WITHIN = 4
"""A measurement whose standard deviation is within this many roundings of its mean is taken to be constant."""
# As a share of a column's range. For normal draws it is about 1% of their standard deviation.
_MOST_ROUNDING = 2e-3


def check_rows(data: Any, task: Task | None) -> Any:
    """Raise `InputError` at the first bad row of a `Dataset`, or return its status if it is traced."""
    status, counted, real = 0, True, True
    if data.length is not None:
        steps, length = data.action.shape[1], inputs.as_indices("length", data.length)
        status |= require(
            (length >= 0) & (length <= steps),
            Status.BAD_EPISODE,
            lambda episode: f"Episode {episode} has length {data.length[episode]}; it must be from 0 to {steps}.",
        )
        counted = real = within_length(data)
    if data.weight is not None:
        real = counted & (data.weight != 0)
    padding = real ^ True

    checks = [*_id_checks(data, task, padding), _reward_check(data, task, padding)]
    if data.weight is not None:
        checks.append(_weight_check(data, padding))
    if data.terminated is not None:
        checks += _ending_checks(data, padding)
    # One long last axis vectorises.
    along_memory = operator.attrgetter("T") if data.step_major else operator.methodcaller("ravel")
    in_order = [c._replace(holds=along_memory(c.holds)) if inputs.is_traced(c.holds) else c for c in checks]
    status |= require_all(in_order)
    if data.is_padded:
        status |= require(np.any(real), Status.BAD_EPISODE, lambda: "Every row of the log is padding. Give a real one.")
    return status


def check_precision(data: Any) -> None:
    """Refuse rewards or measurements whose variation would be lost in rounding them to JAX's default precision."""
    if inputs.is_traced(data):
        return
    real = True if data.length is None else within_length(data)
    real = real if data.weight is None else real & (data.weight != 0)
    _check_variation("The reward", data.reward, real, resolution=0)
    for index in range(data.state.shape[-1] if data.is_continuous else 0):
        _check_variation(f"Measurement {index} of the state", data.state[..., index], real, CONSTANT_WITHIN)


def _check_variation(name: str, column: np.ndarray, real: Any, resolution: float) -> None:
    """Check each log of a column [..., K, H]. A deviation within `resolution` roundings will be taken for none."""
    precision = np.finfo(jnp.result_type(float))
    if precision.bits == 64 or np.can_cast(column.dtype, precision.dtype):
        return
    column, logs = column.astype(float, copy=False), {"axis": (-2, -1), "where": real}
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


def within_length(data: Any) -> Any:
    return data.length[..., None] > np.arange(data.action.shape[-1]).reshape(data.length.ndim * (1,) + (-1,))


def _row(data: Any, episode: int, step: int) -> str:
    return f"episode {episode}, step {step}" if data.timed else f"row {episode}"


def _id_checks(data: Any, task: Task | None, padding: Any) -> Iterator[Check]:
    def check(name: str, size: int, unused: Any) -> Check:
        given = getattr(data, name)
        if given.ndim > data.action.ndim:
            is_finite = (abs(given) < np.inf).all(axis=-1) | unused
            return Check(
                is_finite,
                Status.BAD_INDEX,
                lambda *at: f"The {name} of {_row(data, *at)} is {given[at]}. Give finite numbers.",
            )
        ids = inputs.as_indices(name, given)
        remedy = (
            "Actions must be discrete: number them"
            if name == "action"
            else "Give continuous states a last axis; number others"
        )
        return Check(
            ((ids >= 0) & (ids < size)) | unused,
            Status.BAD_INDEX,
            lambda *at: (
                f"The {name} of {_row(data, *at)} is {given[at]}. {remedy} with whole numbers "
                f"from 0 to {size - 1:,}{'' if task is None else ', or enlarge the task'}."
            ),
        )

    states = 2**31 - 1 if task is None or task.is_continuous else task.num_states
    actions = 2**31 - 1 if task is None else task.num_actions
    yield check("state", states, padding)
    yield check("action", actions, padding)
    yield check("next_state", states, padding if data.terminated is None else padding | (data.terminated != 0))


def _reward_check(data: Any, task: Task | None, padding: Any) -> Check:
    def found(*at: int) -> str:
        return f"The reward of {_row(data, *at)} is {data.reward[at]:g}"

    if task is None or not task.bounded:
        is_finite = abs(data.reward) < np.inf
        return Check(is_finite | padding, Status.BAD_REWARD, lambda *at: f"{found(*at)}. Give a finite number.")
    low, high = task.reward_range
    return Check(
        task.allows_reward(data.reward) | padding,
        Status.BAD_REWARD,
        lambda *at: (
            f"{found(*at)}, outside the task's reward_range ({low:g}, {high:g}). Correct it, or widen the range."
        ),
    )


def _weight_check(data: Any, padding: Any) -> Check:
    return Check(
        ((data.weight > 0) & (data.weight < np.inf)) | padding,
        Status.BAD_EPISODE,
        lambda *at: f"The weight of {_row(data, *at)} is {data.weight[at]}; it must be finite and at least 0.",
    )


def _ending_checks(data: Any, padding: Any) -> Iterator[Check]:
    yield Check(
        (data.terminated == 0) | (data.terminated == 1) | padding,
        Status.BAD_EPISODE,
        lambda *at: f"The terminated flag of {_row(data, *at)} is {data.terminated[at]}; it must be true or false.",
    )
    if not data.chained:
        return
    steps = data.action.shape[1]
    column = np.arange(steps, dtype=np.int32)[None]
    first_end = steps - (((data.terminated != 0) & (padding ^ True)) * (steps - column)).max(axis=1, keepdims=True)
    yield Check(
        (first_end >= column) | padding,
        Status.BAD_EPISODE,
        lambda episode, step: (
            f"Episode {episode} goes on at step {step} after it terminated. "
            "If those rows are padding, give `length`; if they are another episode, start a new one."
        ),
    )
