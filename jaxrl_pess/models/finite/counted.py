"""What the classes on finitely many states share: a log's counts, and rewards learned from it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, safe_divide, safe_sqrt
from jaxrl_pess.core import Dataset, InputError, Status, Task, require
from jaxrl_pess.estimators import Table
from jaxrl_pess.estimators.experience import Experience, arrange, count_transitions, is_pooled, map_steps
from jaxrl_pess.estimators.pairs import from_pairs
from jaxrl_pess.models.finite.tables import check_entries
from jaxrl_pess.models.on_task import with_start


class Counted(NamedTuple):
    """A log as a class sees it that has one law for all steps, and ends no episode."""

    task: Task
    counts: Float[Array, "S*A S"]
    rewards: Float[Array, "#H S A"]
    coverage: Float[Array, "1 S A"]
    status: Flags

    @property
    def share(self) -> Float[Array, " S*A"]:
        """Each pair's share of the rows."""
        return safe_divide(self.counts.sum(axis=1), self.counts.sum())


def count_for_class(task: Task, data: Dataset, is_cautious: bool, shape: tuple[int, ...] | None) -> Counted:
    """Count a log for a stationary class of `shape` (S, A), which ties the pairs together."""
    if shape not in (None, (task.num_states, task.num_actions)):
        raise InputError(f"The class has (states, actions) {shape} and the task {task.num_states, task.num_actions}.")
    if not task.stationary:
        raise InputError("This class has one law for all steps, but the task varies by step. Use Tabular().")
    counts = transition_counts(task, data)[0]
    rewards, logged = learn_rewards(task, data, is_cautious)
    status = require(counts[:, task.num_states :].sum() == 0, Status.ZERO_LIKELIHOOD)
    # The class says something of every pair, so if rewards are known no pair is wholly uncovered.
    coverage = logged + (task.rewards is not None)
    return Counted(with_start(task, data), counts[:, : task.num_states], rewards, coverage, status)


def transition_counts(task: Task, data: Dataset) -> Float[Array, "#H S*A outcomes"]:
    """Count each pair's next states, and in a last column its endings if the log marks any."""
    pooled = is_pooled(task, data)
    check_entries((1 if pooled else task.horizon) * task.num_pairs * task.num_states)
    counts = count_transitions(task, data, pooled=pooled).transitions
    return jax.vmap(lambda step: jax.lax.collapse(from_pairs(step.T, task.num_states), 0, 2))(counts)


def learn_rewards(
    task: Task, data: Dataset, is_cautious: bool
) -> tuple[Float[Array, "#H S A"], Float[Array, "#H S A"]]:
    """Return the task's rewards or else the logged means, and how often each pair was logged.

    An unlogged pair pays the least that is possible. Caution subtracts √(ln A) standard errors, as `PEVI()` does.
    """
    (low, high), zeros = task.reward_range, jnp.zeros(task.num_states)

    def of_step(rows: Experience) -> tuple[Array, Array]:
        least = jnp.minimum(rows.least(zeros), high)
        estimate = Table().predict(0.0, rows.targets(zeros, least))
        mean, _, count, squares, _ = estimate
        # The squares are a difference of two sums. Below the rounding of those, they are not noise in the rewards.
        squares = jnp.where(squares > 16 * jnp.finfo(mean.dtype).eps * jnp.sum(count * mean**2), squares, 0)
        spread = estimate._replace(residual_squares=squares).spread(low, high)
        penalty = is_cautious * math.sqrt(math.log(task.num_actions)) * spread * safe_sqrt(safe_divide(1, count))
        rewards = jnp.where(count > 0, jnp.clip(least + mean - penalty, low, high), low)
        return from_pairs(rewards, task.num_states), from_pairs(count, task.num_states)

    learned, logged = map_steps(of_step, arrange(task, data, pooled=is_pooled(task, data)))
    return learned if task.rewards is None else task.rewards, logged
