"""Value a policy by reweighting logged episodes, which needs the probability of each logged action.

After a state with no advice, or where an episode was cut, every step pays the least possible.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_pess.core import inputs
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.interfaces import Estimator
from jaxrl_pess.core.status import InputError, Status, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.diagnostics.fitted_q import Places, advised_chances, advised_table, checked, values_at
from jaxrl_pess.ops.arrays import safe_divide


class Reweighted(NamedTuple):
    """Episodes as the policy would have met them, with one more column for all the steps after the log's."""

    log_ratio: Float[Array, "K L+1"]
    """The logarithm of the product of the ratios up to each step."""
    excess: Float[Array, "K L+1"]
    """The discounted reward above the least possible."""
    is_followed: Bool[Array, "K L+1"]
    has_ended: Bool[Array, "K L+1"]
    weight: Float[Array, " K"]
    low: Float[Array, " L+1"]
    """The least that the steps from each on can pay, discounted to the start."""

    def shares(self) -> Float[Array, "K L+1"]:
        """Return the ratios, scaled to sum to 1 at each step that any episode reaches."""
        log_ratio = jnp.where(self.weight[:, None] > 0, self.log_ratio, -jnp.inf)
        ratio = self.weight[:, None] * jnp.exp(log_ratio - jnp.maximum(log_ratio.max(axis=0, keepdims=True), -1e30))
        return safe_divide(ratio, ratio.sum(axis=0, keepdims=True))

    def value(self) -> Float[Array, ""]:
        return self.low[0] + jnp.sum(self.shares() * self.excess)


def weighted_importance_sampling(task: Task, data: Dataset, policy: Any, propensity: ArrayLike) -> Float[Array, ""]:
    """Estimate a policy's value with ratios that are normalised step by step.

    Args:
        propensity: [K, H], the probability with which each logged action was taken.
    """
    return _weighted(task, data, checked(policy, task, data), checked_propensity(propensity, task, data))


def doubly_robust(
    task: Task, data: Dataset, policy: Any, propensity: ArrayLike, estimator: Estimator | None = None
) -> Float[Array, ""]:
    """Like `weighted_importance_sampling`, with fitted Q values from the same log taken out to lower its variance."""
    given = checked(policy, task, data), checked_propensity(propensity, task, data)
    return both_estimates(task, data, *given, estimator)[1]


@jax.jit
def _weighted(task: Task, data: Dataset, policy: Any, propensity: Array) -> Array:
    episodes = reweighted(task, data, policy, propensity)
    return episodes.value()


@jax.jit
def both_estimates(task: Task, data: Dataset, policy: Any, propensity: Any, estimator: Any) -> tuple[Array, Array]:
    """Return the weighted and the doubly robust estimate, with no checks."""
    episodes, data = reweighted(task, data, policy, propensity), data.without_junk()
    step = jnp.broadcast_to(jnp.arange(data.action.shape[1]), data.action.shape)
    q, v = values_at(Places(step.ravel(), jax.lax.collapse(data.state, 0, 2)), task, data, policy, estimator)

    def above_low(values: Array) -> Array:
        discounted = _one_longer(values.reshape(step.shape) * task.discounts[step], 0) * episodes.is_followed
        return jnp.where(episodes.is_followed | episodes.has_ended, discounted - episodes.low[None], 0)

    shares = episodes.shares()
    before = jnp.column_stack([episodes.weight / episodes.weight.sum(), shares[:, :-1]])
    taken = jnp.take_along_axis(q, data.action.reshape(-1, 1), axis=1)
    return episodes.value(), episodes.value() + jnp.sum(before * above_low(v) - shares * above_low(taken))


def checked_propensity(propensity: ArrayLike, task: Task, data: Dataset) -> Any:
    if not (data.timed and data.chained) or data.action.shape[1] > task.horizon:
        raise InputError("Importance sampling needs whole episodes within the horizon. Use Dataset.from_episodes.")
    chance = inputs.as_shape("propensity", inputs.as_floats("propensity", propensity), data.action.shape)
    status = require(
        ((chance > 0) & (chance <= 1 + 1e-6)) | (inputs.as_numbers("weight", data.row_weight) == 0),
        Status.BAD_POLICY,
        lambda *at: f"The propensity of episode {at[0]}, step {at[1]} is {chance[at]}; it must be in (0, 1].",
    )
    return chance if isinstance(status, int) else jnp.where(status == 0, chance, jnp.nan)


def reweighted(task: Task, data: Dataset, policy: Any, propensity: Array) -> Reweighted:
    is_sound, data, steps = data.check(task) == 0, data.without_junk(), jnp.arange(data.action.shape[1])
    if task.is_continuous:
        chances = jax.lax.map(lambda at: advised_chances(policy, *at), (steps, data.state.swapaxes(0, 1)))
        total, taken = chances.sum(axis=-1).T, jnp.take_along_axis(chances, data.action.T[..., None], -1)[..., 0].T
    else:
        table = advised_table(policy)
        at = jnp.minimum(steps, len(table) - 1)[None], data.state
        total, taken = table.sum(axis=-1)[at], table[*at, data.action]
    is_followed = jnp.cumsum((data.row_weight == 0) | (total == 0), axis=1) == 0
    ends = is_followed & (False if data.terminated is None else data.terminated)
    has_ended = jnp.pad(jnp.cumsum(ends, axis=1) > 0, ((0, 0), (1, 0)))
    log_ratio = jnp.cumsum(_one_longer(jnp.where(is_followed, jnp.log(taken / propensity), 0), 0), axis=1)

    low = (task.value_range()[0] * jnp.append(task.discounts, 0))[: len(steps) + 1]
    floor, is_followed = -jnp.diff(low, append=0.0), _one_longer(is_followed, False)
    paid = _one_longer(data.reward * task.discounts[steps][None], 0) * is_followed
    excess = jnp.where(is_followed | has_ended, paid - floor[None], 0)
    low = jnp.where(is_sound & ~jnp.isnan(log_ratio).any(), low, jnp.nan)
    return Reweighted(log_ratio, excess, is_followed, has_ended, data.row_weight[:, 0], low)


def _one_longer(columns: Array, fill: Any) -> Array:
    return jnp.pad(columns, ((0, 0), (0, 1)), constant_values=fill)
