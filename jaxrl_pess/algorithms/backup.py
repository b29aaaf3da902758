"""One step of fitted value iteration: what a method is given, and what it decides."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, ScalarLike

from jaxrl_pess.core.interfaces import Estimate, Estimator
from jaxrl_pess.core.module import Module
from jaxrl_pess.core.pairs import from_pairs
from jaxrl_pess.core.solution import Kind
from jaxrl_pess.core.task import Task
from jaxrl_pess.ops.arrays import stored
from jaxrl_pess.ops.induction import greedy


class Step(NamedTuple):
    """One step's estimate at some states, with arrays [S, A], and what is known of its range."""

    task: Task
    estimate: Estimate
    low: Float[Array, ""]
    high: Float[Array, ""]
    known_rewards: Float[Array, "S A"] | None = None
    """If given, the estimate leaves out the reward, and `low` and `high` bound the next value alone."""
    variance: Callable[[], Float[Array, "S A"]] | None = None
    """Computes the variance of each pair's targets, if there are finitely many."""

    def to_q(self, target: Float[Array, "S A"]) -> Float[Array, "S A"]:
        """Value uncovered pairs at the least that is possible, and add the known rewards."""
        return self.with_rewards(jnp.where(self.estimate.coverage > 0, target, self.low))

    def with_rewards(self, target: Float[Array, "S A"]) -> Float[Array, "S A"]:
        return target if self.known_rewards is None else self.known_rewards + target


class Choice(NamedTuple):
    q: Float[Array, "S A"]
    values: Float[Array, " S"]
    rule: Int[Array, " S"] | Float[Array, "S A"]
    """An action for each state, or probabilities."""
    advised: Bool[Array, " S"]
    penalty: Float[Array, "S A"] | None = None


class Backup(Module):
    """The two decisions that tell one kind of fitted value iteration from another."""

    def anchor(self, estimator: Estimator, least_target: Callable[[], Array], low: Array) -> ScalarLike:
        """Return the value that estimates shrink to."""
        return estimator.anchor(least_target(), low)

    @abc.abstractmethod
    def choose(self, step: Step) -> Choice:
        """Return the values of one step, and how to act there."""


class Setup(NamedTuple):
    """What the loops over finite and continuous states are both given."""

    method: Backup
    estimator: Estimator
    """Already prepared."""
    ridge: Any
    pooled: bool
    is_literal: bool
    kind: Kind


def by_state(estimate: Estimate, anchor: Any, num_states: int) -> Estimate:
    """Reshape an estimator's result to [S, A], and add the anchor back."""
    estimate = jax.tree.map(lambda x: from_pairs(stored(x), num_states) if x.ndim else x, estimate)
    return estimate._replace(mean=anchor + estimate.mean)


def choose_covered(step: Step, q: Float[Array, "S A"]) -> Choice:
    """Choose the best covered action, with ties to the better covered.

    Where none is covered there is no advice, and the fallback is the action that is best covered overall.
    """
    coverage, feasible = step.estimate.coverage, step.task.allowed
    covered = (coverage > 0) & feasible
    advised = greedy(covered.astype(q.dtype))[0] > 0
    # A known reward plus the worst possible future is a safe value even for an action that was never tried.
    eligible = (covered | ~advised[:, None] | (step.known_rewards is not None)) & feasible
    preference = jnp.where(advised[:, None], coverage, coverage.sum(axis=0, keepdims=True))
    return Choice(q, *greedy_among(eligible, q, preference, step.low), advised)


def greedy_among(
    eligible: Bool[Array, "S A"], q: Float[Array, "S A"], preference: Float[Array, "S A"], low: Float[Array, ""]
) -> tuple[Float[Array, " S"], Int[Array, " S"]]:
    """Return each state's best eligible value and its action, with ties to the preferred."""
    values, _ = greedy(jnp.where(eligible, q, -jnp.inf))
    # Equal values differ by rounding, which must not decide: the policy would change with the unit of reward.
    rounding = 16 * jnp.finfo(q.dtype).eps * jnp.maximum(jnp.abs(values), jnp.abs(low))
    return values, greedy(jnp.where(eligible & (q >= (values - rounding)[:, None]), preference, -jnp.inf))[1]
