"""What makes a log valid. Only operators are used, so the same checks serve NumPy columns and traced ones."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrl_pess.core import inputs
from jaxrl_pess.core.status import Check, Status, require, require_all
from jaxrl_pess.core.task import Task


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
