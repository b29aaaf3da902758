"""The route for long episodes: fitted Q evaluation over a bootstrap of the held-out units.

It trusts the state to hold all that matters, so `refutation` first looks for signs that it does not.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_pess.core import AbstractPolicy, ContinuousPolicy, Task, replace
from jaxrl_pess.core.guarded import Guarded, OrAsBefore, least_propensity
from jaxrl_pess.core.inputs import to_device
from jaxrl_pess.diagnostics.off_policy.episodes import Episodes
from jaxrl_pess.diagnostics.off_policy.fitted_q import Places, values_at
from jaxrl_pess.diagnostics.off_policy.held_out import TOGETHER, bounds_from, resample, resampled
from jaxrl_pess.estimators import Table
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.fitting.arrays import episodes_of, pair_counts, sample_of
from jaxrl_pess.fitting.candidates import Candidates, stacked, unstacked
from jaxrl_pess.fitting.habits import shares
from jaxrl_pess.fitting.verdict.finding import FAILURE_PROBABILITY, Finding, Interval, WithheldError
from jaxrl_pess.fitting.verdict.split import Split
from jaxrl_pess.fitting.verdict.statistics import interval
from jaxrl_pess.fitting.verdict.units import unit_of_episodes
from jaxrl_pess.fitting.verdict.weights import WeightedEpisodes, is_cut
from jaxrl_pess.io import Log
from jaxrl_pess.io.rowwise import probabilities_at
from jaxrl_pess.ops import batch

# With any of these, an order statistic of the draws has exactly the stated chance of being too high.
_RESAMPLES = (399, 199, 99, 39, 19)
_WORK = 2**32  # nanoseconds, for all the resamples
_NEGLIGIBLE_ERRORS = 0.25
_MOST_TABLE_ENTRIES, _MOST_POLICY_ENTRIES, _MOST_CORRECTED_ROWS = 2**22, 2**25, 2**14


class MarkovModel:
    """Held-out episodes, laid out once for every policy that they value."""

    def __init__(self, split: Split, candidates: Candidates, pools_steps: bool) -> None:
        log, self.split, self.candidates = split.held, split, candidates
        self.estimator, self.key = split.selection.estimator, jax.random.key(split.seed)
        if log.vectors is not None:  # a policy's probabilities are held for every row at every step
            passes = log.horizon if pools_steps else 8  # or in a few arrays, if steps are apart
            log = sample_of(log, _MOST_POLICY_ENTRIES // (len(log.labels.actions) * passes))
        self.log, self.task = log, log.task(split.discount, pools_steps)
        episodes = episodes_of(log.completed(pools_steps), self.task)
        if log.unit is not None:
            episodes = episodes._replace(unit=unit_of_episodes(log).astype(np.int32))
        self.has_cuts, self.returns_at_most = episodes.cut_at is not None, _returns_at_most(self.task, episodes)
        # Estimating the rest of cut episodes doubles the work, which is wasted where even their most hardly matters.
        standard_error = np.std(episodes.returns) / len(log.lengths) ** 0.5
        if np.mean(abs(self.returns_at_most - episodes.returns)) < _NEGLIGIBLE_ERRORS * standard_error:
            episodes = episodes._replace(returns=self.returns_at_most, cut_at=None)
        self.episodes = jax.device_put(episodes)
        is_small = log.vectors is None and self.task.horizon * self.task.num_pairs <= _MOST_TABLE_ENTRIES
        self._as_before = _logged_shares(log) if is_small else None
        self._counts = pair_counts(log, pools_steps) if is_small and isinstance(self.estimator, Table) else None

    def finding(self, with_bounds: bool = True) -> Finding:
        policy = self.candidates.chosen.policy
        resamples = next((count for count in _RESAMPLES if count * self._work() <= _WORK), _RESAMPLES[-1])
        values, logged = self._draws(self._or_as_before(policy), resamples * with_bounds)
        estimate = float(values[0]) if self._counts is None else self._estimates([policy])[0]
        value, gain = (Interval(x, x) for x in (estimate, estimate - float(logged[0])))
        if with_bounds:
            bounds = bounds_from(values, logged, FAILURE_PROBABILITY)
            value, gain = value.capped(float(bounds.lower)), gain.capped(float(bounds.gain_lower))
        if not np.isfinite([*value, *gain]).all():
            raise WithheldError("The held-out regression was too ill-conditioned for a bound. Set JAX_ENABLE_X64=1.")
        unlogged = float(logged[0] - self.log.returns(self.split.discount).mean()) if self.has_cuts else 0.0
        estimates = {"model_based" if isinstance(self.estimator, Table) else "fitted_q": estimate}
        others, episodes = self._estimates(self.candidates.baselines), len(self.log.lengths)
        return Finding("Markov model", value, gain, unlogged, estimates, others, episodes, self.task.stationary)

    def errors(self) -> tuple[Log, np.ndarray, np.ndarray]:
        """Return some of the episodes, the value at the start of each, and each row's Bellman error."""
        log = sample_of(self.log, _MOST_CORRECTED_ROWS).within_horizon()
        if self.task.is_continuous and not self.task.stationary:
            where, rows = (log.step, log.episode), np.zeros((log.horizon, len(log.lengths)), int)
        else:  # padded, so that logs of like size share a program
            where, rows = np.arange(len(log)), np.zeros(1 << len(log).bit_length(), int)
        rows[where] = np.arange(len(log))
        places = Places(*map(to_device, (log.step[rows], log.states_of(log.state[rows]), log.action[rows])))
        policy = self._or_as_before(self.candidates.chosen.policy)
        found = _values_at(places, self.task, self.episodes.rows, policy, self.estimator)
        q, v = (np.asarray(x, float)[where] for x in found)
        error = log.reward + self.split.discount * log.goes_on * np.roll(v, -1) - q
        return log, v[log.starts], np.where(is_cut(log), 0, error)

    def corrected(self, found: Finding, log: Log, start: np.ndarray, error: np.ndarray) -> Finding:
        """Lower the bounds to those that add the regression's errors on the advised actions, if they are lower.

        A regression that cannot follow the outcome is wrong where the logger seldom took an action. Weighting each
        error by its own step's ratio undoes that, as far as the policy meets the states that the logger met.
        """
        usual = np.maximum(self.split.habits.chance(log, log.action), least_propensity(len(log.labels.actions)))
        propensity = usual if log.propensity is None else log.propensity
        ratio = WeightedEpisodes(log, self.candidates.advice_on(log), propensity).ratio
        scores = start + np.add.reduceat(ratio * error * self.split.discount**log.step, log.starts)
        gains, unit = scores - log.returns(self.split.discount) - found.unlogged, unit_of_episodes(log)
        margins = FAILURE_PROBABILITY, unit.max(), 0.0, self.split.seed
        return found.capped(interval(scores, unit, *margins).lower, interval(gains, unit, *margins).lower)

    def _or_as_before(self, policy: AbstractPolicy, counts: np.ndarray | None = None) -> AbstractPolicy:
        """Where there is no advice, do as the logger did. In a very large table, count the least possible instead.

        Args:
            counts: Advice that has no rows in these counts as none. In a bound it counts as the least possible.
        """
        if isinstance(policy, Guarded):
            return OrAsBefore(policy)
        if self._as_before is None:
            return policy
        shape = self._as_before.shape
        advice = probabilities_at(policy, *np.indices(shape[:2]).reshape(2, -1)).reshape(shape)
        is_advised = (advice if counts is None else advice * counts).any(axis=-1, keepdims=True)
        return replace(policy, probabilities=np.where(is_advised, advice, self._as_before), actions=None, advised=None)

    def _estimates(self, policies: Sequence[AbstractPolicy]) -> list[float]:
        """Value some policies. On continuous states they must be one sweep's, which share their factors."""
        if not self.task.is_continuous:
            return [float(self._draws(self._or_as_before(x, self._counts), 0)[0][0]) for x in policies]
        shared = self.key, self.task, self.episodes._replace(cut_at=None), self.estimator
        return np.asarray(_estimate_each(*stacked(policies), *shared)).tolist()

    def _draws(self, policy: AbstractPolicy, resamples: int) -> tuple[np.ndarray, np.ndarray]:
        return jax.device_get(resampled(resamples, self.key, self.task, self.episodes, policy, self.estimator))

    def _work(self) -> int:
        """Return roughly the nanoseconds of one resample. The factors come from timings."""
        task, rows = self.task, len(self.log)
        passes = task.horizon if task.stationary else 1
        if task.is_continuous:
            rows, width = self.episodes.rows.action.size, getattr(self.estimator, "rank", None) or 16  # with padding
            return task.num_actions * (rows * width * (width + 4 * passes) + task.horizon // passes * width**3) // 16
        sums = min(rows * passes, task.horizon * task.num_pairs * task.num_states // 8)
        return 32 * rows + 2 * sums + task.horizon * task.num_pairs * (8 if isinstance(self.estimator, Table) else 256)


def _logged_shares(log: Log) -> np.ndarray:
    """Return the share of each action [H, S, A], at that step if the state was met there."""
    by_step, pooled = pair_counts(log, stationary=False), pair_counts(log, stationary=True)
    return shares(np.where(by_step.any(axis=-1, keepdims=True), by_step, pooled))


def _returns_at_most(task: Task, episodes: Episodes) -> np.ndarray:
    """Return each episode's return, with the most that it could have gone on to earn if it was cut."""
    returns = np.asarray(episodes.returns)
    if episodes.cut_at is None:
        return returns
    discounts = float(task.discount) ** np.arange(task.horizon)
    remaining = np.append(np.cumsum(discounts[::-1])[::-1], 0)
    return returns + max(float(task.reward_range[1]), 0) * remaining[episodes.cut_at.step]


def _estimate(
    own: ContinuousPolicy, first: Guarded, key: Array, task: Task, episodes: Episodes, estimator: Estimator
) -> Array:
    return resample(jnp.int32(0), key, task, episodes, OrAsBefore(unstacked(own, first)), estimator)[0]


_estimate_each = batch(_estimate, (0, None, None, None, None, None), chunk=TOGETHER)
_values_at = jax.jit(values_at)
