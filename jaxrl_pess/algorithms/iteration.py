"""Fitted value iteration: the loop that PEVI and its baselines share (Jin et al., Algorithm 1)."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, ScalarLike

from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.experience import Experience, arrange, map_steps
from jaxrl_pess.core.interfaces import Algorithm, Estimate, Estimator
from jaxrl_pess.core.pairs import from_pairs
from jaxrl_pess.core.planning import floor_infeasible
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.solution import Kind, Solution
from jaxrl_pess.core.status import Status, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.ops.arrays import lookup, matmul, safe_divide
from jaxrl_pess.ops.induction import backward_induction, greedy


class Step(NamedTuple):
    """Everything that one backup can use."""

    task: Task
    estimator: Estimator
    experience: Experience
    fit: Any
    next_values: Float[Array, " S"]
    """Already discounted."""
    known_rewards: Float[Array, "S A"] | None
    """If given, the targets leave out the logged rewards, and `low` and `high` bound the next value alone."""
    low: Float[Array, ""]
    high: Float[Array, ""]

    def regress(self, anchor: ScalarLike) -> Estimate:
        """Estimate each pair's target, shrunk towards `anchor`. Arrays come back as [S, A]."""
        estimate = self.estimator.predict(self.fit, self.experience.targets(self.next_values, anchor))
        estimate = jax.tree.map(lambda x: from_pairs(x, self.task.num_states) if x.ndim else x, estimate)
        return estimate._replace(mean=anchor + estimate.mean)

    def pessimistic_anchor(self) -> Array:
        return self.estimator.anchor(jnp.minimum(self.experience.least(self.next_values), self.high), self.low)

    def to_q(self, target: Float[Array, "S A"], coverage: Float[Array, "S A"]) -> Float[Array, "S A"]:
        """Value uncovered pairs at the least that is possible, and add the known rewards."""
        target = jnp.where(coverage > 0, target, self.low)
        return target if self.known_rewards is None else self.known_rewards + target


class Choice(NamedTuple):
    """The result of one backup."""

    q: Float[Array, "S A"]
    values: Float[Array, " S"]
    rule: Int[Array, " S"] | Float[Array, "S A"]
    """An action for each state, or probabilities."""
    advised: Bool[Array, " S"]


class FittedIteration(Algorithm):
    """Regress, then choose, from the last step to the first. A subclass supplies `backup`."""

    kind: ClassVar[Kind]
    uses_task_knowledge: ClassVar[bool] = True
    """Whether to pool the steps of a stationary task, use known rewards and scale the ridge to the features."""

    estimator: Estimator
    ridge: Any

    @abc.abstractmethod
    def backup(self, step: Step) -> Choice:
        """Return the values of one step and how to act there."""

    def check_settings(self) -> Any:
        return 0

    def run(self, task: Task, data: Dataset) -> Solution:
        informed = self.uses_task_knowledge
        known_rewards = task.rewards if informed else None
        experience = arrange(task, data, pooled=informed and task.stationary, with_rewards=known_rewards is None)
        estimator, status = self.estimator.prepare(task)
        ridge = self.ridge * estimator.ridge_scale() if informed else self.ridge
        fits, fit_status = map_steps(lambda rows: estimator.fit(rows.counts(), ridge), experience)
        bounds = [x[:-1] if known_rewards is None else task.discount * x[1:] for x in task.value_range()]

        def backup(next_values: Array, per_step: Any) -> tuple[Array, Choice]:
            rows, fit, *rest = per_step
            choice = self.backup(Step(task, estimator, rows, fit, task.discount * next_values, *rest))
            return choice.values, choice

        per_step = experience, fits, known_rewards, *bounds
        first, (q, v, rule, advised) = backward_induction(backup, jnp.zeros(task.num_states), per_step, task.horizon)
        if rule.ndim == 2:
            policy = Policy(actions=rule, num_actions=task.num_actions, advised=advised)
        else:
            policy = Policy(rule, advised=advised)
        status |= self.check_settings() | fit_status.max()
        status |= jnp.where(status == 0, require(jnp.isfinite(v), Status.NOT_FINITE), 0)
        return Solution(_start_value(task, data, first), v, floor_infeasible(task, q), policy, status, self.kind)


def choose_covered(step: Step, q: Float[Array, "S A"], coverage: Float[Array, "S A"]) -> Choice:
    """Choose the best covered action, with ties to the better covered.

    Where none is covered there is no advice, and the fallback is the action that is best covered overall.
    """
    feasible = True if step.task.feasible is None else step.task.feasible
    covered = (coverage > 0) & feasible
    advised = greedy(covered.astype(q.dtype))[0] > 0
    # A known reward plus the worst possible future is a safe value even for an action that was never tried.
    eligible = (covered | ~advised[:, None] | (step.known_rewards is not None)) & feasible
    values, _ = greedy(jnp.where(eligible, q, -jnp.inf))
    # Equal values differ by rounding, which must not decide: the policy would change with the unit of reward.
    rounding = 16 * jnp.finfo(q.dtype).eps * jnp.maximum(jnp.abs(values), jnp.abs(step.low))
    preference = jnp.where(advised[:, None], coverage, coverage.sum(axis=0, keepdims=True))
    _, actions = greedy(jnp.where(eligible & (q >= (values - rounding)[:, None]), preference, -1))
    return Choice(q, values, actions, advised)


def _start_value(task: Task, data: Dataset, values: Array) -> Array:
    """Average over the task's start distribution, or else over the states where the log's episodes start."""
    if task.initial is not None:
        return matmul(task.initial, values)
    weight = data.row_weight[:, 0]
    return safe_divide(matmul(weight, lookup(values, jnp.clip(data.state[:, 0], 0, len(values) - 1))), weight.sum())
