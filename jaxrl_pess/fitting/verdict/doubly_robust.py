"""The route for short episodes: reweight the held-out ones, with a model of the outcome taken out.

Backwards along an episode, with ρ the policy's probability of the logged action over the logger's,

    ψ = V + ρ · (r + γψ′ − Q)

on a row with advice, and ψ = r + γψ′ on the others. The mean of ψ is the policy's value if either the propensities or
the Q values are right. The state need not be Markov.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from jaxrl_pess.core import AbstractPolicy
from jaxrl_pess.core.guarded import least_propensity
from jaxrl_pess.fitting.arrays import rows_by_step, sample_of
from jaxrl_pess.fitting.candidates import Candidates, probabilities_of_each
from jaxrl_pess.fitting.verdict.finding import FAILURE_PROBABILITY, Finding, Interval, WithheldError
from jaxrl_pess.fitting.verdict.learners import classify, regress
from jaxrl_pess.fitting.verdict.observations import Examples, Observations, Predictor
from jaxrl_pess.fitting.verdict.propensities import weights_misfit
from jaxrl_pess.fitting.verdict.split import Split
from jaxrl_pess.fitting.verdict.statistics import interval
from jaxrl_pess.fitting.verdict.units import unit_of_episodes, unit_of_rows
from jaxrl_pess.fitting.verdict.weights import WeightedEpisodes, is_cut
from jaxrl_pess.io import Log

_MOST_ROWS, _MOST_ENTRIES, _MOST_FITTED_ROWS, _MOST_BASELINE_ENTRIES = 2**22, 2**25, 2**18, 2**18
# With more rows, the margin of the bound would shrink below the error of a model of the logger on numbers.
_MOST_MODELLED_ROWS = 2**17
_MOST_BOOSTED_STEPS, _LEAST_UNCUT_CHANCE = 12, 0.05
# The weights of advised rows may average this far below 1, plus this many standard errors.
_SLACK, _ESTIMATED_SLACK, _MOST_ERRORS = 0.03, 0.15, 4.0
# The share of the advice that may be for actions which the logger seldom takes, given all that it knew.
_MOST_UNSUPPORTED = 0.05


class Scores(NamedTuple):
    """For each episode."""

    robust: np.ndarray
    modelled: np.ndarray


class DoublyRobust:
    """The held-out episodes with their weights under one policy. Its models are learned on the fitting episodes."""

    def __init__(self, split: Split, candidates: Candidates) -> None:
        self.split, self._advice_on, whole = split, candidates.advice_on, split.whole
        numbers = sum(not x.is_label for x in whole.adjusted) + (0 if whole.vectors is None else whole.vectors.shape[1])
        most = min(_MOST_ROWS, _MOST_ENTRIES // (2 * numbers + len(whole.adjusted) + 1))
        most = min(most, _MOST_MODELLED_ROWS) if whole.propensity is None and numbers else most
        self.fitting = sample_of(split.fitting, min(most, _MOST_FITTED_ROWS)).within_horizon()
        self._logger = split.logger_of(split.fitting.within_horizon()) if whole.propensity is None else None
        self._cuts = _cut_model(self.fitting)
        self._calibration = 1.0
        self.held = held = self._weighted(sample_of(split.held, most).within_horizon())
        self._overlaps = self._has_overlap()
        if self._logger and self._overlaps and (ratio := held.ratio[held.is_advised]).any():
            self._calibration = ratio.mean()  # true ratios average 1
            self.held = replace(held, propensity=held.propensity * self._calibration)

    def require_overlap(self) -> None:
        if not self._overlaps:
            raise WithheldError(
                "Given all else that the logger knew, it too seldom took the advised actions to show what they do. "
                "Put what its choice depended on in --state, so that the advice can keep to what was tried."
            )

    def finding(self, baselines: Sequence[AbstractPolicy]) -> Finding:
        self.require_overlap()
        held, log, discount = self.held, self.held.log, self.split.discount
        # Models of the outcome need no weights.
        fitting = WeightedEpisodes(self.fitting, self._advice_on(self.fitting))
        outcomes = _Outcomes(fitting, discount)
        scores, logged = outcomes.scores(held), log.returns(discount)
        if is_cut(log).any():
            logged = _Outcomes(_without_advice(fitting), discount).scores(_without_advice(held)).robust
        # Half the chance of error is kept in hand, for what the approximations miss, except in the test of a gain with
        # known propensities. There they miss least, and power matters most.
        value = _bounded(scores.robust, held, FAILURE_PROBABILITY / 2, self.split.seed)
        level = FAILURE_PROBABILITY / (2 if self._logger else 1)
        gain = _bounded(scores.robust - logged, held, level, self.split.seed)

        # The baselines are valued on a sample, by how they differ from the policy there.
        sample = sample_of(log, _MOST_BASELINE_ENTRIES // len(log.labels.actions))
        own = held if sample is log else self._weighted(sample)
        offset = 0.0 if sample is log else value.estimate - outcomes.scores(own).robust.mean()
        weighted = (replace(own, advice=scipy.sparse.csr_array(x)) for x in probabilities_of_each(baselines, sample))
        others = [outcomes.scores(x).robust.mean() + offset for x in weighted]
        estimates = {
            "doubly_robust": value.estimate,
            "model_based" if log.vectors is None else "fitted_q": float(scores.modelled.mean()),
            "weighted_importance_sampling": held.weighted_mean(discount),
        }
        unlogged = float(np.mean(logged - log.returns(discount)))
        return Finding("doubly robust", value, gain, unlogged, estimates, others, len(log.lengths))

    def _has_overlap(self) -> bool:
        """The advice keeps to what was tried given the state, but the logger may have known more."""
        held = self.held
        if self._logger:
            advice, least = held.advice.tocoo(), least_propensity(len(held.log.labels.actions))
            is_seldom = self._logger.chance(Observations.of(held.log)[advice.row], advice.col) < least
            if advice.data @ is_seldom > _MOST_UNSUPPORTED * advice.data.sum():
                return False
        ratio, unit = held.ratio[held.is_advised], unit_of_rows(held.log)[held.is_advised]
        slack = _ESTIMATED_SLACK if self._logger else _SLACK
        return ratio.sum() >= len(ratio) or weights_misfit(ratio, 0.0, unit, slack) < _MOST_ERRORS

    def _weighted(self, log: Log) -> WeightedEpisodes:
        propensity = self._logger.propensity(log) * self._calibration if self._logger else log.propensity
        assert propensity is not None
        uncut = self._cuts(_at_the_end(log), np.zeros(len(log), int)) if self._cuts else 1.0
        return WeightedEpisodes(log, self._advice_on(log), propensity, np.maximum(uncut, _LEAST_UNCUT_CHANCE))


def _bounded(scores: np.ndarray, held: WeightedEpisodes, level: float, seed: int) -> Interval:
    """Bound the mean of the episodes' scores, allowing for a bad outcome that the advice has met too seldom."""
    log, unit = held.log, unit_of_episodes(held.log)
    poor = log.reward[log.reward < np.median(log.reward)]
    worst = log.reward_range[0] if log.is_range_given or not len(poor) else np.quantile(poor, 0.02, method="lower")
    weight = held.weight[held.is_advised]
    met = np.sum((weight > 0) & (log.reward[held.is_advised] <= worst))
    outlier = weight @ weight / (weight.sum() or 1) * min(worst - log.reward.mean(), 0) / (1 + met) ** 2
    return interval(scores, unit, level, held.effective_units() - 1, outlier, seed)


class _Outcomes:
    """For each step, a model of the Q values, and one of what follows an episode that is cut."""

    def __init__(self, fitting: WeightedEpisodes, discount: float) -> None:
        self._discount, self._with_trees = discount, fitting.log.padded_length <= _MOST_BOOSTED_STEPS
        self._models: dict[tuple[str, int], Predictor] = {}
        self.scores(fitting)

    def scores(self, episodes: WeightedEpisodes) -> Scores:
        """Each model is learned from the first episodes that need it, which are the fitting ones."""
        log, cut = episodes.log, is_cut(episodes.log)
        observed, unit = Observations.of(log), unit_of_rows(log)
        at_the_end = _at_the_end(log) if cut.any() else None
        robust, modelled = np.zeros((2, len(log) + 1))
        for step, rows in reversed(list(enumerate(rows_by_step(log)))):
            later, later_modelled = (np.where(log.goes_on[rows], x[rows + 1], 0) for x in (robust, modelled))
            here = Examples(observed[rows], log.action[rows], later_modelled, unit[rows])
            if at_the_end is not None and (may_stay := log.goes_on[rows] | cut[rows]).any():
                # Staying in the log is one more action, which the policy always takes.
                seen = here._replace(observed=at_the_end[rows])
                rest = self._model("rest", step, seen, log.goes_on[rows])(seen.observed, seen.action) * may_stay
                later = rest + episodes.cut_weight[rows] * (later - rest)
                later_modelled = np.where(cut[rows], rest, later_modelled)
            robust[rows] = log.reward[rows] + self._discount * later
            modelled[rows] = log.reward[rows] + self._discount * later_modelled
            if (is_advised := episodes.is_advised[rows]).any():
                q = self._model("q", step, here._replace(target=modelled[rows]), np.ones(len(rows), bool))
                advice, ratio = episodes.advice[rows].tocoo(), episodes.ratio[rows]
                advised = q(here.observed[advice.row], advice.col)
                v = np.bincount(advice.row, advice.data * advised, len(rows))
                # The ratio is 0 unless the logged action is among the advised, so its Q value is at hand.
                taken = np.bincount(advice.row, (advice.col == here.action[advice.row]) * advised, len(rows))
                robust[rows] = np.where(is_advised, v + ratio * (robust[rows] - taken), robust[rows])
                modelled[rows] = np.where(is_advised, v, modelled[rows])
        return Scores(robust[log.starts], modelled[log.starts])

    def _model(self, name: str, step: int, examples: Examples, is_known: np.ndarray) -> Predictor:
        if (name, step) not in self._models:
            self._models[name, step] = regress(examples.only(is_known | ~is_known.any()), self._with_trees)
        return self._models[name, step]


def _cut_model(log: Log) -> Predictor | None:
    """Return the chance that an episode which goes on is cut (1) or not (0), if any is."""
    if not (cut := is_cut(log)).any():
        return None
    rows = cut | log.goes_on
    return classify(_at_the_end(log)[rows], cut[rows].astype(int), unit_of_rows(log)[rows])


def _at_the_end(log: Log) -> Observations:
    """Return what is known once a row's reward is in, when its episode may be cut."""
    return Observations.of(log).knowing(log.action, log.reward - log.reward_range[0])


def _without_advice(episodes: WeightedEpisodes) -> WeightedEpisodes:
    """Return the same episodes under the logger itself, which is the policy with no advice."""
    return replace(episodes, advice=scipy.sparse.csr_array(episodes.advice.shape))
