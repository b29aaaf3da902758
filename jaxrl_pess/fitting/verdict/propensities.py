"""Check that a log's column of propensities holds the probability of each logged action."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from jaxrl_pess.core.guarded import least_propensity
from jaxrl_pess.fitting.arrays import sample_of
from jaxrl_pess.fitting.cells import commonest, indicators
from jaxrl_pess.fitting.habits import Habits
from jaxrl_pess.fitting.verdict.split import Split
from jaxrl_pess.fitting.verdict.units import unit_of_rows
from jaxrl_pess.fitting.verdict.weights import MOST_WEIGHT
from jaxrl_pess.io import Log
from jaxrl_pess.io.reading.covariates import Covariate

# Weights may average this far from 1, as propensities are rounded, plus this many standard errors.
_SLACK, _MOST_ERRORS = 0.02, 4.0
_MOST_CHECKED_ROWS, _MOST_CHECKED_ACTIONS, _MOST_CHECKED_COLUMNS = 2**17, 8, 8


def with_checked_propensities(split: Split) -> Split:
    """Return the logs with the logged actions' probabilities, if that is what their column holds or can be made to.

    With two actions it may hold the probability of one of them, as a propensity score does.
    """
    whole, actions = split.whole, split.whole.labels.actions
    if whole.propensity is None:
        return split
    column, checked = f"Column {whole.propensity_column or 'propensity'!r}", sample_of(split.held, _MOST_CHECKED_ROWS)
    misfit = {}
    for meaning in (None, 1, 0) if len(actions) == 2 else (None,):
        if np.all(_read_as(whole, meaning).propensity):
            misfit[meaning] = _misfit(_read_as(checked, meaning), split.habits)
        if misfit.get(None, np.inf) < _MOST_ERRORS:
            return split
    if min(misfit.values(), default=np.inf) < _MOST_ERRORS:
        action = min(misfit, key=misfit.__getitem__)
        note = f"{column} is read as the probability of action {actions[action]!r}, whichever action was taken."
        return split.changing(lambda log: _read_as(log, action))._replace(notes=(*split.notes, note))
    refusal = (
        f"{column} is not the probability of the logged action: the actions were not taken as often as it says. "
        "Correct it, or give --propensity none to have the probabilities estimated."
    )
    return split.changing(lambda log: dataclasses.replace(log, propensity=None))._replace(refusal=refusal)


def weights_misfit(weight: np.ndarray, variance: np.ndarray | float, unit: np.ndarray, slack: float) -> float:
    """Return by how many standard errors the mean of some weights is further than `slack` from 1.

    Large weights that happen to be absent would hide their own variance, so each row's expected `variance` is given.
    """
    sums = np.bincount(unit, np.minimum(weight, MOST_WEIGHT) - 1)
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
        is_supported = stated > 0.937 * least_propensity(actions)
        deviation = np.trunc((stated - stated.mean()) / 0.0213)
        weight = is_taken / log.propensity
        for part in (deviation < 0, deviation > 0, *_parts([usual, log.step], log.adjusted[:_MOST_CHECKED_COLUMNS])):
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
