"""Value a policy from a log by regression: fitted Q evaluation, which with the table is model-based evaluation.

Whatever the log or the policy leaves open (a pair never logged, a state with no advice) is worth the least possible.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_pess._backend import lookup, scan_steps, sum_along
from jaxrl_pess.algorithms.value.backup import Backup, Choice, Step
from jaxrl_pess.algorithms.value.backward import Backed, Setup, backward_pass
from jaxrl_pess.algorithms.value.continuous import OnRows
from jaxrl_pess.algorithms.value.finite import OnStates
from jaxrl_pess.algorithms.value.frames import Frames
from jaxrl_pess.algorithms.value.iteration import default_estimator
from jaxrl_pess.core import AbstractPolicy, Dataset, InputError, Policy, Task, at_step, replace
from jaxrl_pess.core.planning import value_under
from jaxrl_pess.diagnostics.off_policy.policies import PolicyLike, checked_policy
from jaxrl_pess.estimators import Table
from jaxrl_pess.estimators.experience import is_pooled, may_end_early
from jaxrl_pess.estimators.protocol import Estimator, Logged
from jaxrl_pess.models import ModelClass, Tabular
from jaxrl_pess.models.on_task import fit_on_task, model_on_task

_LONG_LOG = 4096

Lowering = Callable[[Step, Float[Array, "S A"]], Float[Array, "S A"]]
"""From a step and the policy's probabilities there, to the means to use in place of its estimate's."""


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


def fitted_q_value(
    task: Task, data: Dataset, policy: PolicyLike, estimator: Estimator | None = None
) -> Float[Array, ""]:
    """Estimate a policy's value from where the log's episodes start, or NaN if the log or the regression is unsound.

    Use a log that the policy was not fitted on, or the estimate errs upwards.

    Args:
        estimator: By default `Table()`, or `Kernel()` if states are continuous.
    """
    return _fitted_q_value(task, data, checked_policy(policy, task, data), estimator)


@jax.jit
def _fitted_q_value(task: Task, data: Dataset, policy: AbstractPolicy, estimator: Estimator | None) -> Array:
    starts = Places.at_start(data.without_junk().state[:, 0])
    value = data.mean_over_starts(values_at(starts, task, data, policy, estimator).v)
    return jnp.where(data.check(task) == 0, value, jnp.nan)


def model_based_value(
    task: Task, data: Dataset, policy: PolicyLike, model: ModelClass | None = None
) -> Float[Array, ""]:
    """Value a policy in the model of a class that fits the log best. States must be finitely many.

    With the default, `Tabular()`, this is `fitted_q_value` with the table, but for rewards and starts that are known.
    """
    if task.is_continuous:
        raise InputError("This needs finitely many states. With continuous ones, use fitted_q_value.")
    return _model_based_value(task, data, checked_policy(policy, task, data), model or Tabular())


@jax.jit
def _model_based_value(task: Task, data: Dataset, policy: Policy, model: ModelClass) -> Array:
    fit = fit_on_task(task, data, model.fit(task, data, False))
    low, _ = task.target_range(True, may_end_early(task, data, is_pooled(task, data)))
    value = value_under(model_on_task(fit.task, fit.estimate()), Policy(policy.advised_table), otherwise=low)
    return jnp.where((fit.status | data.check(task)) == 0, value, jnp.nan)


class _Follow(Backup):
    """The choice that evaluates: do as a given policy does."""

    policy: Policy
    """At the regressor's states."""
    lowering: Lowering | None

    def choose(self, step: Step) -> Choice:
        chances = at_step(self.policy, step.number).advised_table
        mean = step.estimate.mean if self.lowering is None else self.lowering(step, chances)
        q = step.to_q(jnp.clip(mean, step.low, step.high))
        return Choice(q, step.low + sum_along(chances * (q - step.low)), chances, chances.any(axis=1))


def values_at(
    places: Places,
    task: Task,
    data: Dataset,
    policy: AbstractPolicy,
    estimator: Estimator | None,
    weight: Array | None = None,
    lowering: Lowering | None = None,
    *,
    is_centred: Array | bool = True,
    may_end: Array | bool | None = None,
) -> Values:
    """Return the policy's values at some places. Only what `weight` multiplies is redone for another weight.

    Args:
        is_centred: Whether a regression shrinks to the mean target, as an estimate should, or to the least possible
            value, as a bound must.
        may_end: Whether the possible values allow for episodes that end early. By default, if any in the log does.
    """
    pooled, data = is_pooled(task, data), data.without_junk()
    frames = Frames.from_zero(task, may_end_early(task, data, pooled) if may_end is None else may_end)
    estimator, status = (estimator or default_estimator(task)).prepare(task, Logged.of(data, pooled))
    ridge, centres = 0.0 if isinstance(estimator, Table) else 1.0, is_centred if estimator.is_centred else None
    setup = Setup(task, frames, estimator, ridge, scales_ridge=True, pooled=pooled, centres=centres)
    if weight is not None:
        data = replace(data, weight=data.row_weight * weight, length=None)
    if isinstance(policy, Policy):
        position, regressor = places.state, OnStates(setup, _telling_rows(setup, data, policy))
        first, (q, v) = backward_pass(_Follow(policy, lowering), regressor, partial(_last_values, task.num_states))
    else:
        position, regressor = jnp.arange(places.state.shape[-2]), OnRows(setup, data, also_at=places.state)
        follow = _Follow(_tabulated(policy, regressor.states, task.horizon), lowering)
        first, (q, v) = backward_pass(follow, regressor, partial(_last_values, len(position)))

    step, position = jnp.broadcast_arrays(places.step, position)
    at = jnp.ravel_multi_index((step, position), v.shape, mode="clip")
    taken = None if places.action is None else at * task.num_actions + jnp.clip(places.action, 0, task.num_actions - 1)
    values = Values(None if taken is None else lookup(q.ravel(), taken), lookup(v.ravel(), at))
    return jax.tree.map(lambda x: jnp.where((status | first.status) == 0, x, jnp.nan), values)


def _last_values(count: int, backed: Backed) -> tuple[Float[Array, "count A"], Float[Array, " count"]]:
    return backed.choice.q[-count:], backed.choice.values[-count:]


def _telling_rows(setup: Setup, data: Dataset, policy: Policy) -> Dataset:
    """A table learns nothing from rows of other actions, and in a long log, rows of weight 0 are skipped."""
    if not isinstance(setup.estimator, Table) or data.action.size <= _LONG_LOG:
        return data
    never = jnp.zeros((setup.task.num_states, policy.num_actions), bool)
    taken, _ = scan_steps(lambda taken, rule: (taken | (rule.table > 0), None), never, policy, setup.task.horizon)
    return replace(data, weight=data.row_weight * taken[data.state, data.action])


def _tabulated(policy: AbstractPolicy, states: Float[Array, "#H m dim"], horizon: int) -> Policy:
    """Ask the policy ahead of the loop, so that the resamples of a bootstrap share its answers."""
    steps = jnp.arange(horizon)
    if len(states) == 1:  # mapped, so that what the policy computes from the states alone is shared by the steps
        return Policy(jax.vmap(policy.advice, (0, None))(steps, states[0]))
    return Policy(jax.lax.map(lambda at: policy.advice(*at), (steps, states)))
