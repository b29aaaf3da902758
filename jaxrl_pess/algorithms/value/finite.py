"""Fitted value iteration over finitely many states: values are kept for all of them."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend.arrays import lookup, matmul, safe_divide
from jaxrl_pess.algorithms.value.backup import Setup, Step, by_state
from jaxrl_pess.algorithms.value.frames import Frame, Frames
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.planning import floor_infeasible
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.core.status import Status, first_cause, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators import Table
from jaxrl_pess.estimators.experience import arrange, map_steps
from jaxrl_pess.estimators.pairs import from_pairs
from jaxrl_pess.ops.induction import backward_induction


def iterate_on_states(setup: Setup, task: Task, data: Dataset) -> Solution:
    method, estimator, frames = setup.method, setup.estimator, Frames.of(task, data, setup.pooled, setup.is_literal)
    origin = frames.of_rewards.origin
    known_rewards = None if origin is None or task.rewards is None else task.rewards - origin
    counted = not isinstance(estimator, Table)  # the table's `fit` ignores the counts
    experience = arrange(task, frames.measured(data), pooled=setup.pooled, counted=counted)
    ridge = setup.ridge if setup.is_literal else setup.ridge * estimator.ridge_scale()
    fits, flags = map_steps(lambda rows: estimator.fit(rows.counts(), ridge), experience)

    def backup(later: tuple[Array, Frame], per_step: Any) -> tuple[tuple[Array, Frame], Any]:
        (next_values, frame), (rows, fit, rewards) = later, per_step
        values = task.discount * next_values
        ended, anchor, (_, low, high), frame = frames.before(frame, partial(rows.least, values))
        targets = rows.targets(values, anchor, ended)

        def variance() -> Array:
            squares = rows.pair_squares(values, anchor, ended)
            first, second = (safe_divide(x, targets.rows) for x in (targets.total, squares))
            return from_pairs(jnp.maximum(second - first**2, 0), task.num_states)

        centre = targets.mean() if estimator.is_centred and not setup.is_literal else None
        if centre is None:
            estimate = by_state(estimator.predict(fit, targets), anchor if setup.is_literal else 0.0, task.num_states)
        else:
            estimate = by_state(estimator.predict(fit, targets.less(centre)), centre, task.num_states)
        step = Step(task, estimate, low, high, rewards, variance, centre, jnp.abs(anchor))
        choice = method.choose(step)
        reported = choice._replace(q=frame.absolute(choice.q), values=frame.absolute(choice.values))
        return (choice.values, frame), (reported, frame.absolute(step.with_rewards(estimate.mean)))

    last, per_step = (jnp.zeros(task.num_states), frames.after_the_last_step()), (experience, fits, known_rewards)
    (first, frame), (choices, estimate) = backward_induction(backup, last, per_step, task.horizon)
    q, v, rule, advised, penalty = choices
    if rule.ndim == 2:
        policy = Policy(actions=rule, num_actions=task.num_actions, advised=advised)
    else:
        policy = Policy(rule, advised=advised)
    status = first_cause(flags.max(), require(jnp.isfinite(v), Status.NOT_FINITE))
    value = frame.absolute(_start_value(task, data, first))
    return Solution(value, v, floor_infeasible(task, q), policy, status, setup.kind, estimate, penalty, estimator.route)


def _start_value(task: Task, data: Dataset, values: Array) -> Array:
    """Average over the task's start distribution, or else over the states where the log's episodes start."""
    if task.initial is not None:
        return matmul(task.initial, values)
    return data.mean_over_starts(lookup(values, jnp.clip(data.state[:, 0], 0, len(values) - 1)))
