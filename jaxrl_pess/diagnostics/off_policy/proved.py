"""Proved lower bounds on a policy's value, from episodes that it was not fitted on."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp, xlogy
from jaxtyping import Array, ArrayLike, Float

from jaxrl_pess._backend import Scalar, matmul, safe_divide, weighted_mean
from jaxrl_pess.algorithms.value.backup import Step
from jaxrl_pess.core import AbstractPolicy, Dataset, InputError, Task, inputs
from jaxrl_pess.diagnostics.off_policy.fitted_q import Places, values_at
from jaxrl_pess.diagnostics.off_policy.importance import checked_propensity, reweighted
from jaxrl_pess.diagnostics.off_policy.policies import PolicyLike, checked_policy

_BETS = np.concatenate([[0.95, 0.75], 0.5 ** np.arange(1, 13)])
_BISECTIONS, _LARGEST_LOG_SCALE = 40, 40.0


def proved_bound(
    task: Task,
    data: Dataset,
    policy: PolicyLike,
    propensity: ArrayLike | None = None,
    *,
    failure_probability: Scalar = 0.05,
) -> Float[Array, ""]:
    """Return a number that the policy's value exceeds, except with `failure_probability` over the log.

    Episodes must be independent and alike, with rewards in the task's range. With propensities [K, H] nothing more is
    assumed. Without them states must be finitely many and Markov, and dynamics as stationary as the task says. Rows
    that are not whole episodes then serve too, if the task has a start distribution.
    """
    if not task.bounded:
        raise InputError("A proof needs rewards that always lie in reward_range. Use held_out_bound.")
    policy = checked_policy(policy, task, data)
    chance = inputs.as_probability("failure_probability", failure_probability)
    if propensity is not None:
        return _by_ratios(task, data, policy, checked_propensity(propensity, task, data), chance)
    if data.has_episodes or task.is_continuous:
        return by_counts(task, data, policy, data.state[:, 0], data.row_weight[:, 0], chance)
    if task.initial is None:
        raise InputError("Rows that are not whole episodes do not say where episodes start. Give the task `initial`.")
    return matmul(task.initial, _least_values(jnp.arange(task.num_states), task, data, policy, chance))


@jax.jit
def _by_ratios(
    task: Task, data: Dataset, policy: AbstractPolicy, propensity: Array, failure_probability: Scalar
) -> Array:
    episodes = reweighted(task, data, policy, propensity)
    # Capping a scale can only lower a sum of terms that are at least 0.
    scale, weight = jnp.exp(jnp.minimum(episodes.log_scale, _LARGEST_LOG_SCALE)), data.row_weight[:, 0]
    draws = safe_divide(matmul(scale, episodes.share * episodes.excess), weight)
    bound = episodes.low[0] + least_mean(jnp.maximum(draws, 0), weight, failure_probability)
    return jnp.minimum(bound, task.value_range()[1][0])


@jax.jit
def by_counts(
    task: Task, data: Dataset, policy: AbstractPolicy, start: Array, weight: Array, failure_probability: Scalar
) -> Array:
    """Bound the value of each start state, and then their mean, each with half the failure probability."""
    if task.is_continuous:
        raise InputError("With continuous states a proved bound needs propensities. Log them, or take the approximate.")
    values = _least_values(jnp.where(weight > 0, start, 0), task, data, policy, failure_probability / 2)
    low = task.value_range()[0][0]
    return low + least_mean(jnp.maximum(values - low, 0), weight, failure_probability / 2)


@jax.jit
def _least_values(
    states: Array, task: Task, data: Dataset, policy: AbstractPolicy, failure_probability: Scalar
) -> Array:
    """Back up Chernoff's lower bound on each pair's mean target, for all steps, pairs and possible counts together.

    A bound on a mean rises with its draws, so it is enough that it holds for the policy's true next values, which do
    not depend on the log.
    """

    def lowered(step: Step, chances: Array) -> Array:
        estimate, low, high = step.estimate, step.low, step.high
        count, mean = estimate.coverage, jnp.clip(safe_divide(estimate.mean - low, high - low), 0, 1)
        events = jnp.log(1.0 * task.horizon * jnp.maximum((chances > 0).sum(), 1) / failure_probability)
        budget = events + jnp.log(count) + jnp.log1p(count)

        def is_refuted(chance: Array) -> Array:
            divergence = xlogy(mean, mean / chance) + xlogy(1 - mean, (1 - mean) / (1 - chance))
            return count * divergence >= budget

        return low + (high - low) * _largest(is_refuted, mean)

    values = values_at(Places.at_start(states), task, data, policy, None, lowering=lowered, may_end=True).v
    return jnp.where(data.check(task) == 0, values, jnp.nan)


@jax.jit
def least_mean(draws: Float[Array, " n"], count: Float[Array, " n"], failure_probability: Scalar) -> Float[Array, ""]:
    """Return a lower confidence bound on the mean of independent, like draws that are at least 0.

    If the mean is at most m, a gambler who stakes a fixed share of his wealth on each draw / m cannot expect to gain.
    So by Markov's inequality, m is refuted once the mean wealth over several such shares reaches 1 / the probability.
    """

    def is_refuted(mean: Array) -> Array:
        log_wealth = jax.lax.map(
            lambda bet: matmul(count, jnp.log1p(bet * (draws / mean - 1))), _BETS.astype(draws.dtype)
        )
        return logsumexp(log_wealth) >= jnp.log(len(_BETS) / failure_probability)

    return _largest(is_refuted, weighted_mean(draws, count))


def _largest(is_refuted: Callable[[Array], Array], most: Array) -> Array:
    """Return the largest value up to `most` that is refuted, as all smaller ones are; 0 if none is."""

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        refuted = is_refuted(middle)
        return jnp.where(refuted, middle, bracket[0]), jnp.where(refuted, bracket[1], middle)

    return jax.lax.fori_loop(0, _BISECTIONS, halve, (0 * most, most))[0]
