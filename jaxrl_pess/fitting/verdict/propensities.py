"""The probability of each logged action: checked if the log gives it, and otherwise estimated."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxrl_pess.core.guarded import least_propensity
from jaxrl_pess.fitting.arrays import sample_of
from jaxrl_pess.fitting.habits import Habits
from jaxrl_pess.fitting.verdict.cells import commonest, indicators
from jaxrl_pess.fitting.verdict.context import Context
from jaxrl_pess.fitting.verdict.finding import Split
from jaxrl_pess.fitting.verdict.learners import classify
from jaxrl_pess.fitting.verdict.units import unit_of_rows
from jaxrl_pess.io.reading.covariates import Covariate
from jaxrl_pess.io.reading.log import Log

# Weights may average this far from 1, as propensities are rounded, plus this many standard errors.
_SLACK, _MOST_ERRORS = 0.02, 4.0
_MOST_WEIGHT = 1e100  # whose square does not overflow
_MOST_CHECKED_ROWS, _MOST_CHECKED_ACTIONS, _MOST_CHECKED_COLUMNS, _MOST_FITTED_ROWS = 2**17, 8, 8, 2**19


class Estimated:
    """A model of the logger, which sees the state, the step, the episode so far and the adjusted columns."""

    def __init__(self, fitting: Log) -> None:
        fitting = sample_of(fitting, _MOST_FITTED_ROWS)
        self._predict = classify(Context.of(fitting, fitting.adjusted), fitting.action, unit_of_rows(fitting))

    def __call__(self, log: Log) -> np.ndarray:
        chance = self._predict(Context.of(log, log.adjusted), log.action)
        return np.maximum(chance, least_propensity(len(log.labels.actions)))

    def unsupported_share(self, log: Log, advice: sparse.csr_array) -> float:
        """Return how much of the advice is for actions that the logger seldom takes, given all that it knew."""
        advised, floor = advice.tocoo(), least_propensity(len(log.labels.actions))
        chance = self._predict(Context.of(log, log.adjusted)[advised.row], advised.col)
        return float(advised.data @ (chance < floor) / (advised.data.sum() or 1))


class Checked(NamedTuple):
    split: Split
    note: str | None = None
    refusal: str | None = None


def with_checked_propensities(split: Split) -> Checked:
    """Return the logs with the logged actions' probabilities, if that is what their column holds or can be made to.

    With two actions it may hold the probability of one of them, as a propensity score does.
    """
    whole, actions = split.whole, split.whole.labels.actions
    if whole.propensity is None:
        return Checked(split)
    column, checked = f"Column {whole.propensity_column or 'propensity'!r}", sample_of(split.held, _MOST_CHECKED_ROWS)
    misfit = {}
    for meaning in (None, 1, 0) if len(actions) == 2 else (None,):
        if np.all(_read_as(whole, meaning).propensity):
            misfit[meaning] = _misfit(_read_as(checked, meaning), split.habits)
        if misfit.get(None, np.inf) < _MOST_ERRORS:
            return Checked(split)
    if min(misfit.values(), default=np.inf) < _MOST_ERRORS:
        action = min(misfit, key=misfit.__getitem__)
        note = f"{column} is read as the probability of action {actions[action]!r}, whichever action was taken."
        return Checked(split.changing(lambda log: _read_as(log, action)), note=note)
    refusal = (
        f"{column} is not the probability of the logged action: the actions were not taken as often as it says. "
        "Correct it, or give --propensity none to have the probabilities estimated."
    )
    return Checked(split.changing(lambda log: dataclasses.replace(log, propensity=None)), refusal=refusal)


def weights_misfit(weight: np.ndarray, variance: np.ndarray | float, unit: np.ndarray, slack: float) -> float:
    """Return by how many standard errors the mean of some weights is further than `slack` from 1.

    Large weights that happen to be absent would hide their own variance, so each row's expected `variance` is given.
    """
    sums = np.bincount(unit, np.minimum(weight, _MOST_WEIGHT) - 1)
    spread = max(sums @ sums, np.sum(variance), 1.0) ** 0.5
    return float((abs(sums.sum()) - slack * len(weight)) / spread)


def _read_as(log: Log, action: int | None) -> Log:
    """Return the log with the logged actions' probabilities, given that its column holds those of `action`."""
    if action is None or log.propensity is None:
        return log
    return dataclasses.replace(log, propensity=np.where(log.action == action, log.propensity, 1 - log.propensity))


def _misfit(log: Log, habits: Habits) -> float:
    """Among rows chosen by what came before the decision, 1[action = k] / propensity must average 1 for each k."""
    assert log.propensity is not None
    unit, actions, worst = unit_of_rows(log), len(log.labels.actions), 0.0
    for action in commonest(log.action, _MOST_CHECKED_ACTIONS):
        is_taken, usual = log.action == action, habits.chance(log, action)
        # With two actions, the column also says how likely the other one was.
        stated = np.where(is_taken, log.propensity, 1 - log.propensity) if actions == 2 else usual
        # These edges avoid round numbers, where rounding would sort the rows by the action that they took.
        is_supported, lean = stated > 0.937 * least_propensity(actions), np.trunc((stated - stated.mean()) / 0.0213)
        weight = is_taken / log.propensity
        for part in (lean < 0, lean > 0, *_parts([usual, log.step], log.adjusted[:_MOST_CHECKED_COLUMNS])):
            rows = part & is_supported
            worst = max(worst, weights_misfit(weight[rows], 1 / stated[rows] - 1, unit[rows], _SLACK))
    return worst


def _parts(numbers: list[np.ndarray], columns: Sequence[Covariate]) -> Iterator[np.ndarray]:
    """Yield all rows, then those where each number is low, or high, and those of each common label."""
    yield np.ones(len(numbers[0]), bool)
    for values in numbers + [column.values for column in columns if not column.is_label]:
        low, high = np.quantile(np.nan_to_num(values), [1 / 3, 2 / 3])
        yield from (values <= low, values >= high)
    for column in (column for column in columns if column.is_label):
        yield from indicators(column.values, _MOST_CHECKED_COLUMNS).T > 0
