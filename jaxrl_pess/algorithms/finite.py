"""Fitted value iteration over finitely many states: values are kept for all of them."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess.algorithms.backup import Setup, Step, by_state
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.experience import arrange, map_steps
from jaxrl_pess.core.pairs import from_pairs
from jaxrl_pess.core.planning import floor_infeasible
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.core.status import Status, first_cause, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators import Table
from jaxrl_pess.ops.arrays import lookup, matmul, safe_divide
from jaxrl_pess.ops.induction import backward_induction


def iterate_on_states(setup: Setup, task: Task, data: Dataset) -> Solution:
    method, estimator = setup.method, setup.estimator
    known_rewards = None if setup.is_literal else task.rewards
    counted = not isinstance(estimator, Table)  # the table's `fit` ignores the counts
    experience = arrange(task, data, pooled=setup.pooled, with_rewards=known_rewards is None, counted=counted)
    ridge = setup.ridge if setup.is_literal else setup.ridge * estimator.ridge_scale()
    fits, flags = map_steps(lambda rows: estimator.fit(rows.counts(), ridge), experience)
    bounds = task.target_range(with_rewards=known_rewards is None)

    def backup(next_values: Array, per_step: Any) -> tuple[Array, Any]:
        rows, fit, rewards, low, high = per_step
        values = task.discount * next_values
        anchor = method.anchor(estimator, lambda: jnp.minimum(rows.least(values), high), low)
        targets = rows.targets(values, anchor)

        def variance() -> Array:
            first, second = (safe_divide(x, targets.rows) for x in (targets.total, rows.pair_squares(values, anchor)))
            return from_pairs(jnp.maximum(second - first**2, 0), task.num_states)

        step = Step(
            task, by_state(estimator.predict(fit, targets), anchor, task.num_states), low, high, rewards, variance
        )
        choice = method.choose(step)
        return choice.values, (choice, step.with_rewards(step.estimate.mean))

    per_step = experience, fits, known_rewards, *bounds
    first, (choices, estimate) = backward_induction(backup, jnp.zeros(task.num_states), per_step, task.horizon)
    q, v, rule, advised, penalty = choices
    if rule.ndim == 2:
        policy = Policy(actions=rule, num_actions=task.num_actions, advised=advised)
    else:
        policy = Policy(rule, advised=advised)
    status = first_cause(flags.max(), require(jnp.isfinite(v), Status.NOT_FINITE))
    value = _start_value(task, data, first)
    return Solution(value, v, floor_infeasible(task, q), policy, status, setup.kind, estimate, penalty, estimator.route)


def _start_value(task: Task, data: Dataset, values: Array) -> Array:
    """Average over the task's start distribution, or else over the states where the log's episodes start."""
    if task.initial is not None:
        return matmul(task.initial, values)
    return data.mean_over_starts(lookup(values, jnp.clip(data.state[:, 0], 0, len(values) - 1)))
