"""What held-out episodes say about a policy."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_pess.core.interfaces import Estimator
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.task import Task
from jaxrl_pess.diagnostics import proved_bound
from jaxrl_pess.diagnostics.episodes import Episodes
from jaxrl_pess.diagnostics.held_out import TOGETHER, HeldOut, bounds_from, resample, resampled
from jaxrl_pess.diagnostics.importance import both_estimates
from jaxrl_pess.diagnostics.proved import by_counts, least_mean
from jaxrl_pess.estimators import Table
from jaxrl_pess.fitting.arrays import episodes_of, sample_of
from jaxrl_pess.io.log import Log
from jaxrl_pess.ops import batch

BoundKind = Literal["approximate", "proved"]

FAILURE_PROBABILITY = 0.05
# With any of these, an order statistic of the draws has exactly the stated chance of being too high.
_RESAMPLES = (399, 199, 99, 39, 19)
_WORK = 2**32
_NEGLIGIBLE_ERRORS = 0.25
_MOST_SMALL_ENTRIES, _MOST_POLICY_ENTRIES, _MOST_REWEIGHTED_ROWS = 2**20, 2**25, 2**22


class Bound(NamedTuple):
    estimate: float
    lower: float
    logged: float
    is_better: bool


class Evidence:
    """Held-out episodes, laid out once for every policy that they value."""

    def __init__(self, key: Array, log: Log, discount: float, stationary: bool, estimator: Estimator) -> None:
        if log.vectors is not None:  # a policy's probabilities are held for every row at every step
            log = sample_of(log, _MOST_POLICY_ENTRIES // (len(log.labels.actions) * (log.horizon if stationary else 8)))
        self.key, self.log, self.estimator = key, log, estimator
        self.task: Task = log.task(discount, stationary)
        self.completed = log.completed(stationary)
        episodes = episodes_of(self.completed, self.task)
        self.has_cuts, self.returns_at_most = episodes.cut_at is not None, _returns_at_most(self.task, episodes)
        # Estimating the rest of cut episodes doubles the work, which is wasted where even their most hardly matters.
        standard_error = np.std(episodes.returns) / len(log.lengths) ** 0.5
        if np.mean(abs(self.returns_at_most - episodes.returns)) < _NEGLIGIBLE_ERRORS * standard_error:
            episodes = episodes._replace(returns=self.returns_at_most, cut_at=None)
        self.episodes = jax.device_put(episodes)
        self.resamples = next((count for count in _RESAMPLES if count * self._work() <= _WORK), _RESAMPLES[-1])

    def estimates(self, policies: list[Any]) -> list[float]:
        """Value some policies. On continuous states they must be one sweep's, which share their factors."""
        if not self.task.is_continuous:
            return [float(self._draws(policy, 0)[0][0]) for policy in policies]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(replace(x, factored=None) for x in policies))
        shared = policies[0].factored, self.key, self.task, self.episodes._replace(cut_at=None), self.estimator
        return np.asarray(_estimate_each(stacked, *shared)).tolist()

    def approximate(self, policy: Any) -> Bound:
        found: HeldOut = bounds_from(*self._draws(policy, self.resamples), FAILURE_PROBABILITY)
        # A gain within rounding is none: with one action, the policy is the logged behaviour.
        rounding = np.finfo(found.logged.dtype).eps ** 0.5 * abs(found.logged)
        return Bound(float(found.estimate), float(found.lower), float(found.logged), bool(found.gain_lower > rounding))

    def proved(self, policy: Any) -> Bound:
        """The verdict shares the failure probability between the policy's value and the logged behaviour's."""
        log, task, policy = self.log, self.task, jax.device_put(policy)
        if log.propensity is not None:
            data, propensity = log.arrays(by_step=True), log.padded(log.propensity)

            def bound(chance: float) -> Array:
                return proved_bound(task, data, policy, propensity, failure_probability=chance)
        else:
            episodes = episodes_of(log, task)

            def bound(chance: float) -> Array:
                return by_counts(task, episodes.rows, policy, episodes.start, episodes.weight, chance)

        most = float(task.value_range()[1][0])
        shortfall = np.maximum(most - self.returns_at_most, 0)
        logged_at_most = most - least_mean(shortfall, np.ones(len(shortfall)), FAILURE_PROBABILITY / 2)
        estimate, logged = (float(x[0]) for x in self._draws(policy, 0))
        is_better = bool(bound(FAILURE_PROBABILITY / 2) > logged_at_most)
        return Bound(estimate, float(bound(FAILURE_PROBABILITY)), logged, is_better)

    def reweighted(self, policy: Any) -> dict[str, float]:
        """Return the estimates that need propensities, if there are any and no episode was cut short."""
        if self.log.propensity is None or self.has_cuts:
            return {}
        most = _MOST_REWEIGHTED_ROWS // (1 if self.log.vectors is None else 8 + self.log.horizon)
        log = sample_of(self.completed, most, padded=True)
        assert log.propensity is not None
        found = both_estimates(self.task, log.arrays(by_step=True), policy, log.padded(log.propensity), self.estimator)
        return dict(zip(("weighted_importance_sampling", "doubly_robust"), map(float, found), strict=True))

    def _draws(self, policy: Any, resamples: int) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(policy, Policy) and self.task.horizon * self.task.num_pairs <= _MOST_SMALL_ENTRIES:
            policy = _in_full(policy, self.task)
        shared = self.key, self.task, self.episodes, policy, self.estimator
        return jax.device_get(resampled(resamples, *shared))

    def _work(self) -> int:
        """Return roughly the nanoseconds of one resample."""
        task, rows = self.task, len(self.log)
        passes = task.horizon if task.stationary else 1
        if task.is_continuous:
            rows, width = self.episodes.rows.action.size, getattr(self.estimator, "rank", None) or 16  # with padding
            return task.num_actions * (rows * width * (width + 4 * passes) + task.horizon // passes * width**3) // 16
        sums = min(rows * passes, task.horizon * task.num_pairs * task.num_states // 8)
        return 32 * rows + 2 * sums + task.horizon * task.num_pairs * (8 if isinstance(self.estimator, Table) else 256)


def _returns_at_most(task: Task, episodes: Episodes) -> np.ndarray:
    """Return each episode's return, with the most that it could have gone on to earn if it was cut."""
    returns = np.asarray(episodes.returns)
    if episodes.cut_at is None:
        return returns
    discounts = float(task.discount) ** np.arange(task.horizon)
    remaining = np.append(np.cumsum(discounts[::-1])[::-1], 0)
    return returns + max(float(task.reward_range[1]), 0) * remaining[episodes.cut_at.step]


def _estimate(policy: Any, factored: Any, key: Array, task: Task, episodes: Episodes, estimator: Estimator) -> Array:
    return resample(jnp.int32(0), key, task, episodes, replace(policy, factored=factored), estimator)[0]


_estimate_each = batch(_estimate, (0, None, None, None, None, None), chunk=TOGETHER)


def _in_full(policy: Policy, task: Task) -> Policy:
    """Return probabilities for every step, so that all policies share one compiled program."""
    shape = task.horizon, task.num_states, task.num_actions
    held = (
        policy.probabilities if policy.actions is None else np.asarray(policy.actions)[..., None] == np.arange(shape[2])
    )
    table, advised = np.broadcast_to(np.asarray(held, float), shape), np.broadcast_to(policy.advised, shape[:2])  # pyright: ignore
    return replace(policy, probabilities=table, actions=None, advised=advised)
