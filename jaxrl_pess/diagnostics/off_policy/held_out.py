"""An approximate lower bound on a policy's value, from a bootstrap over episodes that it was not fitted on."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrl_pess._backend import Numbers, Scalar, matmul, safe_divide, sum_along
from jaxrl_pess.algorithms.value.backup import Step
from jaxrl_pess.core import AbstractPolicy, Dataset, InputError, Policy, Task, inputs, on_vectors, replace
from jaxrl_pess.diagnostics.off_policy.episodes import Episodes
from jaxrl_pess.diagnostics.off_policy.fitted_q import Places, values_at
from jaxrl_pess.diagnostics.off_policy.policies import PolicyLike, checked_policy
from jaxrl_pess.estimators.experience import is_pooled
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.ops import batch, random_bits, to_uniform

TOGETHER = 4
"""Regressions on one table of features wait for memory, unless several share each pass over it."""
_POISSON_CDF = np.cumsum([math.exp(-1) / math.factorial(count) for count in range(9)])


class HeldOut(NamedTuple):
    estimate: Float[Array, ""]
    lower: Float[Array, ""]
    """The approximate lower bound on the policy's value."""
    logged: Float[Array, ""]
    """The logged behaviour's value: the mean return, with an estimate of the rest of any episode that was cut."""
    gain_lower: Float[Array, ""]
    """The approximate lower bound on the policy's value less the logged behaviour's."""


def held_out_bound(
    key: Array,
    task: Task,
    data: Dataset,
    policy: PolicyLike,
    estimator: Estimator | None = None,
    *,
    failure_probability: float = 0.05,
    resamples: int = 199,
) -> HeldOut:
    """Bootstrap `fitted_q_value`. The policy must not have been fitted on `data`, and the bound is approximate.

    Each resample has one more row, worth the least possible, which stands for bad outcomes too rare to be logged.
    In the resamples a regression shrinks to the least possible value too, so thin coverage lowers the bound.
    """
    _order_of_bound(resamples, failure_probability)
    shared = key, task, Episodes.of(task, data), checked_policy(policy, task, data), estimator
    value, logged = resampled(resamples, *shared)
    return bounds_from(jnp.where(data.check(task) == 0, value, jnp.nan), logged, failure_probability)


def _order_of_bound(resamples: int, failure_probability: float) -> int:
    """Return which of the sorted draws has at most this chance of lying above a further draw."""
    share = inputs.as_probability("failure_probability", failure_probability)
    order = math.floor(share * (inputs.as_count("resamples", resamples) + 1) + 1e-9) - 1
    if order < 0:
        raise InputError(f"{resamples} resamples are too few; give at least {math.ceil(1 / share) - 1}.")
    return order


def bounds_from(value: Numbers, logged: Numbers, failure_probability: float) -> HeldOut:
    """Summarise the results of `resampled` for 0, 1, 2, ..., which may be NumPy's or JAX's."""
    xp, order = value.__array_namespace__(), _order_of_bound(len(value) - 1, failure_probability)
    lower, gain = (xp.sort(xp.nan_to_num(x[1:], nan=-np.inf))[order] for x in (value, value - logged))
    return HeldOut(value[0], xp.minimum(lower, value[0]), logged[0], xp.minimum(gain, value[0] - logged[0]))


def resample(
    number: Array, key: Array, task: Task, episodes: Episodes, policy: AbstractPolicy, estimator: Estimator | None
) -> tuple[Array, Array]:
    """Return the policy's value and the logged behaviour's in one resample. Number 0 is the log itself."""
    uniform = to_uniform(
        random_bits(jax.random.fold_in(key, number), 1, len(episodes.weight) + 1)[0], task.discounts.dtype
    )
    times = jnp.where(number == 0, 1, (uniform[1:, None] > _POISSON_CDF[None]).sum(axis=1)).astype(float)
    times = times if episodes.unit is None else times[episodes.unit]
    share = safe_divide(times * episodes.weight, matmul(times, episodes.weight))
    worst_rows = jnp.where(number == 0, 0, -jnp.log(uniform[0])) / (1 if task.stationary else task.horizon)

    starts, weight, is_log = Places.at_start(episodes.start), times[episodes.of_row], number == 0
    rows_by_step = (episodes.rows.row_weight * weight).sum(axis=0)

    def with_worst_row(step: Step, chances: Array) -> Array:
        logged = rows_by_step.sum() if is_pooled(task, episodes.rows) else rows_by_step[step.number]
        taken, covered = (sum_along(x * step.estimate.coverage).sum() for x in (chances, 1))
        # With features one row covers many pairs, and must still count only once.
        followed = taken * jnp.minimum(safe_divide(logged, covered), 1)
        return step.low + (step.estimate.mean - step.low) * safe_divide(followed, followed + worst_rows)

    values = values_at(starts, task, episodes.rows, policy, estimator, weight, with_worst_row, is_centred=is_log).v
    low = values.min()
    logged = episodes.returns + _rest(task, episodes, estimator, weight, is_log)
    return low + matmul(share, values - low), matmul(share, logged)


_ONE_POLICY = 0, None, None, None, None, None
_on_states, _on_rows = batch(resample, _ONE_POLICY), batch(resample, _ONE_POLICY, chunk=TOGETHER)


def resampled(
    resamples: int, key: Array, task: Task, episodes: Episodes, policy: AbstractPolicy, estimator: Estimator | None
) -> tuple[Array, Array]:
    """Return `resample` for 0 to `resamples`."""
    each = _on_rows if task.is_continuous else _on_states
    return each(np.arange(resamples + 1, dtype=np.int32), key, task, episodes, policy, estimator)


def _rest(task: Task, episodes: Episodes, estimator: Estimator | None, weight: Array, is_centred: Array) -> Scalar:
    """Estimate what cut episodes would have gone on to earn, counting what the log leaves open at its most."""
    if episodes.cut_at is None:
        return 0.0
    # The logged behaviour is the one policy of a task with one action. Negated, the least possible is the most.
    (low, high), rows, (step, state, _) = task.reward_range, episodes.rows, episodes.cut_at
    task = replace(task, num_actions=1, reward_range=(-high, -low), feasible=None)
    rows = replace(rows, action=jnp.zeros_like(rows.action), reward=-rows.reward)
    only = (
        on_vectors(lambda step, state: jnp.ones(1)) if task.is_continuous else Policy(np.ones((1, task.num_states, 1)))
    )
    places = Places(jnp.minimum(step, task.horizon - 1), state)
    values = values_at(
        places, task, rows, only, estimator if task.is_continuous else None, weight, is_centred=is_centred
    ).v
    return jnp.where(step < task.horizon, -values * task.discounts[places.step], 0)
