"""Value a policy by reweighting logged episodes, which needs the probability of each logged action.

After a state with no advice, or where an episode was cut, every step pays the least possible.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_pess._backend import Numbers, lookup, safe_divide, scan_steps, sum_along
from jaxrl_pess.core import AbstractPolicy, Dataset, Policy, Status, Task, inputs, require
from jaxrl_pess.diagnostics.off_policy.episodes import check_episodes
from jaxrl_pess.diagnostics.off_policy.fitted_q import Places, values_at
from jaxrl_pess.diagnostics.off_policy.policies import PolicyLike, checked_policy
from jaxrl_pess.estimators.experience import may_end_early
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.ops.induction import value_of


class Reweighted(NamedTuple):
    """Episodes as the policy would have met them, step by step, with one more step for all those after the log's."""

    share: Float[Array, "L+1 K"]
    """Each episode's weight times its ratios so far, scaled to sum to 1 at each step that any reaches."""
    log_scale: Float[Array, " L+1"]
    """The logarithm of what those products summed to."""
    excess: Float[Array, "L+1 K"]
    """The discounted reward above the least possible."""
    is_followed: Bool[Array, "L+1 K"]
    has_ended: Bool[Array, "L+1 K"]
    low: Float[Array, " L+1"]
    """The least that the steps from each on can pay, discounted to the start."""

    def value(self) -> Float[Array, ""]:
        return self.low[0] + jnp.sum(self.share * self.excess)


def weighted_importance_sampling(
    task: Task, data: Dataset, policy: PolicyLike, propensity: ArrayLike
) -> Float[Array, ""]:
    """Estimate a policy's value with ratios that are normalised step by step.

    Args:
        propensity: [K, H], the probability with which each logged action was taken.
    """
    return _weighted(task, data, checked_policy(policy, task, data), checked_propensity(propensity, task, data))


def doubly_robust(
    task: Task, data: Dataset, policy: PolicyLike, propensity: ArrayLike, estimator: Estimator | None = None
) -> Float[Array, ""]:
    """Like `weighted_importance_sampling`, with fitted Q values from the same log taken out to lower its variance."""
    given = checked_policy(policy, task, data), checked_propensity(propensity, task, data)
    return _doubly_robust(task, data, *given, estimator)


@jax.jit
def _weighted(task: Task, data: Dataset, policy: AbstractPolicy, propensity: Array) -> Array:
    return reweighted(task, data, policy, propensity, may_end_early(task, data, pooled=False)).value()


@jax.jit
def _doubly_robust(
    task: Task, data: Dataset, policy: AbstractPolicy, propensity: Array, estimator: Estimator | None
) -> Array:
    episodes = reweighted(task, data, policy, propensity, may_end_early(task, data, pooled=False))
    data = data.without_junk()
    step = jnp.indices(data.action.T.shape)[0]
    places = Places(step.ravel(), *(jax.lax.collapse(x.swapaxes(0, 1), 0, 2) for x in (data.state, data.action)))
    taken, v = values_at(places, task, data, policy, estimator)
    assert taken is not None

    def above_low(values: Array) -> Array:
        discounted = _one_longer(values.reshape(step.shape) * task.discounts[: len(step), None]) * episodes.is_followed
        return jnp.where(episodes.is_followed | episodes.has_ended, discounted - episodes.low[:, None], 0)

    before = jnp.vstack([data.row_weight[:, 0] / data.row_weight[:, 0].sum(), episodes.share[:-1]])
    return episodes.value() + jnp.sum(before * above_low(v) - episodes.share * above_low(taken))


def checked_propensity(propensity: ArrayLike, task: Task, data: Dataset) -> Numbers:
    check_episodes(task, data)
    chance = inputs.as_shape("propensity", inputs.as_floats("propensity", propensity), data.action.shape)
    status = require(
        ((chance > 0) & (chance <= 1 + 1e-6)) | (inputs.as_numbers("weight", data.row_weight) == 0),
        Status.BAD_POLICY,
        lambda *at: f"The propensity of episode {at[0]}, step {at[1]} is {chance[at]}; it must be in (0, 1].",
    )
    return chance if isinstance(status, int) else jnp.where(status == 0, chance, jnp.nan)


def reweighted(
    task: Task, data: Dataset, policy: AbstractPolicy, propensity: Array, may_end: Array | bool = True
) -> Reweighted:
    is_sound, data, steps = data.check(task) == 0, data.without_junk(), data.action.shape[1]
    ends = data.ends
    table = policy.advised_table[:steps] if isinstance(policy, Policy) else None

    def advance(carry: tuple[Array, ...], row: tuple[Array, ...]) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        (share, is_followed, has_ended), (step, rule, state, action, chance, weight, ends) = carry, row
        if rule is None:
            chances = policy.advice(step, state)
            total, taken = sum_along(chances), value_of(chances, action)
        else:
            total, taken = lookup(sum_along(rule), state), lookup(rule.ravel(), state * task.num_actions + action)
        is_followed &= (weight > 0) & (total != 0)
        scale = jnp.sum(share := jnp.where(is_followed, share * taken / chance, share))
        share = safe_divide(share, scale)
        stops = is_followed & ends
        return (share, is_followed & ~stops, has_ended | stops), (share, scale, is_followed, has_ended)

    start = data.row_weight[:, 0], jnp.ones(len(ends), bool), jnp.zeros(len(ends), bool)
    columns = (x.swapaxes(0, 1) for x in (data.state, data.action, propensity, data.row_weight, ends))
    last, (share, scale, is_followed, has_ended) = scan_steps(
        advance, start, (jnp.arange(steps), table, *columns), steps
    )
    is_followed, has_ended = _one_longer(is_followed), jnp.vstack([has_ended, last[2]])

    low = (task.value_range(may_end)[0] * jnp.append(task.discounts, 0))[: steps + 1]
    paid = _one_longer(data.reward.T * task.discounts[:steps, None]) * is_followed
    excess = jnp.where(is_followed | has_ended, paid + jnp.diff(low, append=0.0)[:, None], 0)
    low = jnp.where(is_sound & ~jnp.isnan(scale).any(), low, jnp.nan)
    log_scale = jnp.cumsum(jnp.log(jnp.append(scale, 1)))
    return Reweighted(jnp.vstack([share, last[0]]), log_scale, excess, is_followed, has_ended, low)


def _one_longer(rows: Array) -> Array:
    return jnp.pad(rows, ((0, 1), (0, 0)))
