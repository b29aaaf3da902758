"""Value a policy from a log by regression: fitted Q evaluation, which with the table is model-based evaluation.

Whatever the log or the policy leaves open (a pair never logged, a state with no advice) is worth the least possible.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_pess._backend.arrays import lookup, matmul, sum_along
from jaxrl_pess._backend.loops import scan_steps
from jaxrl_pess.algorithms.value.backup import by_state
from jaxrl_pess.algorithms.value.continuous import Rows, by_step
from jaxrl_pess.algorithms.value.iteration import default_estimator, logged_inputs
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.status import InputError, first_cause
from jaxrl_pess.core.task import Task
from jaxrl_pess.diagnostics.off_policy.policies import advised_table, checked_policy
from jaxrl_pess.estimators import Table
from jaxrl_pess.estimators.base import View
from jaxrl_pess.estimators.design import Design
from jaxrl_pess.estimators.experience import arrange, is_pooled, map_steps, may_end_early
from jaxrl_pess.estimators.protocol import Estimate, Estimator
from jaxrl_pess.models import ModelClass, Tabular
from jaxrl_pess.ops.induction import backward_induction, value_of

_LONG_LOG = 4096

Lowering = Callable[[Estimate, Float[Array, "S A"], Array, Array], Float[Array, "S A"]]
"""From a step's estimate, the policy's probabilities and the range of values, to the values to use."""


class Places(NamedTuple):
    """Steps and states at which values are wanted, and actions if their Q values are too.

    With continuous states and steps that are not pooled, every place is valued at every step, unless they come as
    [H, m], with those of step h in row h.
    """

    step: Int[Array, " m"]
    state: Array
    action: Int[Array, " m"] | None = None

    @staticmethod
    def at_start(states: Array) -> "Places":
        return Places(jnp.zeros(len(states), jnp.int32), states)


class Values(NamedTuple):
    q: Float[Array, " m"] | None
    v: Float[Array, " m"]


class _Setting(NamedTuple):
    pooled: bool
    low: Float[Array, " H"]
    high: Float[Array, " H"]
    is_centred: Any


def fitted_q_value(task: Task, data: Dataset, policy: Any, estimator: Estimator | None = None) -> Float[Array, ""]:
    """Estimate a policy's value from where the log's episodes start, or NaN if the log or the regression is unsound.

    Use a log that the policy was not fitted on, or the estimate errs upwards.

    Args:
        estimator: By default `Table()`, or `Kernel()` if states are continuous.
    """
    return _fitted_q_value(task, data, checked_policy(policy, task, data), estimator)


@jax.jit
def _fitted_q_value(task: Task, data: Dataset, policy: Any, estimator: Estimator | None) -> Array:
    starts = Places.at_start(data.without_junk().state[:, 0])
    value = data.mean_over_starts(values_at(starts, task, data, policy, estimator).v)
    return jnp.where(data.check(task) == 0, value, jnp.nan)


def model_based_value(task: Task, data: Dataset, policy: Any, model: ModelClass | None = None) -> Float[Array, ""]:
    """Value a policy in the model of a class that fits the log best. States must be finitely many.

    With the default, `Tabular()`, this is `fitted_q_value` with the table, but for rewards and starts that are known.
    """
    if task.is_continuous:
        raise InputError("This needs finitely many states. With continuous ones, use fitted_q_value.")
    return _model_based_value(task, data, checked_policy(policy, task, data), model or Tabular())


@jax.jit
def _model_based_value(task: Task, data: Dataset, policy: Policy, model: ModelClass) -> Array:
    fit = model.fit(task, data, False)
    mdp = fit.estimate()

    def backup(next_values: Array, per_step: Any) -> tuple[Array, None]:
        dynamics, rewards, rule, low = per_step
        q = rewards + dynamics.expect(task.discount * next_values)
        return low + jnp.sum(advised_table(rule) * (q - low), axis=1), None

    low, _ = task.target_range(True, may_end_early(task, data, is_pooled(task, data)))
    per_step = mdp.dynamics, mdp.mean_rewards, policy, low
    values, _ = backward_induction(backup, jnp.zeros(task.num_states), per_step, task.horizon)
    return jnp.where((fit.status | data.check(task)) == 0, matmul(mdp.initial, values), jnp.nan)


def values_at(
    places: Places,
    task: Task,
    data: Dataset,
    policy: Any,
    estimator: Estimator | None,
    weight: Array | None = None,
    lowering: Lowering | None = None,
    *,
    is_centred: Any = True,
    may_end: Any = None,
) -> Values:
    """Return the policy's values at some places. Only what `weight` multiplies is redone for another weight.

    Args:
        is_centred: Whether a regression shrinks to the mean target, as an estimate should, or to the least possible
            value, as a bound must.
        may_end: Whether the possible values allow for episodes that end early. By default, if any in the log does.
    """
    pooled, data = is_pooled(task, data), data.without_junk()
    bounds = task.target_range(True, may_end_early(task, data, pooled) if may_end is None else may_end)
    setting = _Setting(pooled, *bounds, is_centred)
    estimator, status = (estimator or default_estimator(task)).prepare(task, logged_inputs(data, pooled, True))
    if weight is not None:
        data = replace(data, weight=data.row_weight * weight, length=None)
    if task.is_continuous:
        values, flags = _on_rows(places, task, data, policy, estimator, setting)
    else:
        values, flags = _on_states(places, task, data, policy, estimator, setting, lowering)
    return jax.tree.map(lambda x: jnp.where(first_cause(status, flags) == 0, x, jnp.nan), values)


def _follow(estimate: Estimate, chances: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Return Q and V."""
    q = jnp.where(estimate.coverage > 0, jnp.clip(estimate.mean, low, high), low)
    return q, low + sum_along(chances * (q - low))


def _on_states(
    places: Places,
    task: Task,
    data: Dataset,
    policy: Policy,
    estimator: Estimator,
    setting: _Setting,
    lowering: Lowering | None,
) -> tuple[Values, Any]:
    ridge = 0.0 if isinstance(estimator, Table) else estimator.ridge_scale()
    # A table learns nothing from rows of other actions, and in a long log, rows of weight 0 are skipped.
    if isinstance(estimator, Table) and data.action.size > _LONG_LOG:
        never = jnp.zeros((task.num_states, task.num_actions), bool)
        taken, _ = scan_steps(lambda taken, rule: (taken | (rule.table > 0), None), never, policy, task.horizon)
        data = replace(data, weight=data.row_weight * taken[data.state, data.action])
    experience = arrange(task, data, pooled=setting.pooled)
    fits, flags = map_steps(lambda rows: estimator.fit(rows.counts(), ridge), experience)

    def backup(next_values: Array, per_step: Any) -> tuple[Array, Any]:
        rows, fit, rule, low, high = per_step
        targets, chances = rows.targets(task.discount * next_values, low), advised_table(rule)
        centre = jnp.where(setting.is_centred, targets.mean(), 0) if estimator.is_centred else None
        estimate = estimator.predict(fit, targets if centre is None else targets.less(centre))
        estimate = by_state(estimate, low if centre is None else low + centre, task.num_states)
        if lowering is not None:
            estimate = estimate._replace(mean=lowering(estimate, chances, low, high))
        q, v = _follow(estimate, chances, low, high)
        return v, (q, v)

    per_step = experience, fits, policy, setting.low, setting.high
    _, (q, v) = backward_induction(backup, jnp.zeros(task.num_states), per_step, task.horizon)
    at = jnp.ravel_multi_index((places.step, places.state), v.shape, mode="clip")
    if places.action is None:
        return Values(None, lookup(v.ravel(), at)), flags.max()
    taken = at * task.num_actions + jnp.clip(places.action, 0, task.num_actions - 1)
    return Values(lookup(q.ravel(), taken), lookup(v.ravel(), at)), flags.max()


def _on_rows(
    places: Places, task: Task, data: Dataset, policy: Any, estimator: Any, setting: _Setting
) -> tuple[Values, Any]:
    pooled = setting.pooled
    rows, steps = by_step(data, None if pooled else task.horizon), jnp.arange(task.horizon)
    if pooled:  # mapped, so that what the policy computes from the states alone is shared by the steps
        asked = jnp.concatenate([rows.next_state[0], places.state])[None]
        chances = jax.vmap(lambda step: policy.advice(step, asked[0]))(steps)
    else:
        wanted = jnp.broadcast_to(places.state, (task.horizon, *places.state.shape[-2:]))
        asked = jnp.concatenate([jnp.roll(rows.next_state, 1, axis=0), wanted], axis=1)
        chances = jax.lax.map(lambda at: policy.advice(*at), (steps, asked))

    def arranged(rows: Rows, asked: Array) -> tuple[Design, View, Any]:
        return Design.asked_at(asked, estimator, task.num_actions, rows.logged, 1.0, True)

    shared, count = arranged(*jax.tree.map(lambda x: x[0], (rows, asked))) if pooled else None, rows.action.shape[1]

    def kept(new: Array, old: Array, step: Array) -> Array:
        return jnp.where(places.step == step, new, old) if old.ndim == 1 else old.at[step].set(new)

    def backup(carry: tuple[Array, Values], per_step: Any) -> tuple[tuple[Array, Values], Any]:
        (next_values, found), (step, rows, asked, chances, low, high) = carry, per_step
        design, view, status = shared or arranged(rows, asked)
        excess = rows.targets(task.discount * next_values) - low
        centre = jnp.where(setting.is_centred, design.mean_of(excess), 0)
        estimate = design.regress(excess - centre).estimate(view)
        q, v = _follow(by_state(estimate, low + centre, len(asked)), chances, low, high)
        action = places.action if places.action is None or places.action.ndim == 1 else places.action[step]
        here = Values(None if action is None else value_of(q[count:], action), v[count:])
        return (v[:count], jax.tree.map(lambda new, old: kept(new, old, step), here, found)), status

    blank = Values(None if places.action is None else jnp.zeros(places.step.shape), jnp.zeros(places.step.shape))
    per_step = steps, rows, asked, chances, setting.low, setting.high
    (_, found), flags = backward_induction(backup, (jnp.zeros(count), blank), per_step, task.horizon)
    return found, flags.max()
