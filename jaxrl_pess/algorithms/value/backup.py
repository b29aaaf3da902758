"""One step of fitted value iteration: what a method is given, and what it decides."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_pess.core import Module, Task
from jaxrl_pess.estimators.protocol import Estimate
from jaxrl_pess.ops import greedy
from jaxrl_pess.ops.induction import greedy_among


class Step(NamedTuple):
    """One step's estimate at some states, with arrays [S, A], and what is known of its range.

    With continuous states, S counts whichever states are being asked about. Except in a paper's listing, values are
    measured from the step's least target, so compare them with `low` and `high` rather than with constants.
    """

    task: Task
    number: Int[Array, ""]
    """The step, from 0."""
    states: Int[Array, " S"] | Float[Array, "S dim"]
    estimate: Estimate
    low: Float[Array, ""]
    high: Float[Array, ""]
    known_rewards: Float[Array, "S A"] | None = None
    """If given, the estimate leaves out the reward, and `low` and `high` bound the next value alone."""
    variance: Callable[[], Float[Array, "S A"]] | None = None
    """Computes the variance of each pair's targets, if there are finitely many."""
    centre: Float[Array, ""] | None = None
    """The mean target, if the estimate shrinks to it."""
    magnitude: Float[Array, ""] | None = None
    """The size of the numbers that cancelled in the estimate, and so of its rounding. By default, that of `low`."""

    def to_q(self, target: Float[Array, "S A"]) -> Float[Array, "S A"]:
        """Value uncovered pairs at the least that is possible, and add the known rewards."""
        return self.with_rewards(jnp.where(self.estimate.coverage > 0, target, self.low))

    @property
    def covered(self) -> Bool[Array, "S A"]:
        """The feasible pairs about which the log says something."""
        return (self.estimate.coverage > 0) & self.task.allowed

    def with_rewards(self, target: Float[Array, "S A"]) -> Float[Array, "S A"]:
        return target if self.known_rewards is None else self.known_rewards + target


class Choice(NamedTuple):
    """What a method makes of a `Step`."""

    q: Float[Array, "S A"]
    values: Float[Array, " S"]
    """What each state is worth to the step before."""
    rule: Int[Array, " S"] | Float[Array, "S A"]
    """An action for each state, or probabilities."""
    advised: Bool[Array, " S"]
    """False where the rule is only a fallback."""
    penalty: Float[Array, "S A"] | None = None


class Backup(Module):
    """The decision that tells one kind of fitted value iteration from another."""

    @abc.abstractmethod
    def choose(self, step: Step) -> Choice:
        """Return the values of one step, and how to act there."""


def choose_clipped(step: Step, target: Float[Array, "S A"]) -> Choice:
    """Like `choose_covered`, for targets that may lie outside the possible range."""
    q = step.to_q(jnp.clip(target, step.low, step.high))
    if step.centre is None or step.known_rewards is not None:
        return choose_covered(step, q)
    # A smooth fit to rare outcomes overshoots their range in many states, and still ranks the actions there.
    choice = choose_covered(step, step.to_q(target))
    return choice._replace(q=q, values=jnp.clip(choice.values, step.low, step.high))


def choose_covered(step: Step, q: Float[Array, "S A"]) -> Choice:
    """Choose the best covered action, with ties to the better covered.

    Where none is covered there is no advice, and the fallback is the action that is best covered overall.
    """
    coverage, covered, feasible = step.estimate.coverage, step.covered, step.task.allowed
    advised = greedy(covered.astype(q.dtype))[0] > 0
    # A known reward plus the worst possible future is a safe value even for an action that was never tried.
    eligible = (covered | ~advised[:, None] | (step.known_rewards is not None)) & feasible
    preference = jnp.where(advised[:, None], coverage, coverage.sum(axis=0, keepdims=True))
    magnitude = step.low if step.magnitude is None else step.magnitude
    return Choice(q, *greedy_among(eligible, q, preference, magnitude), advised)
