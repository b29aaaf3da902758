"""A model of the logger, and weights under which a policy is not misled by what the logger saw beside the state."""

from collections.abc import Callable

import numpy as np

from jaxrl_pess.core.guarded import least_propensity
from jaxrl_pess.fitting.arrays import sample_of
from jaxrl_pess.fitting.cells import numbered
from jaxrl_pess.fitting.verdict.learners import classify, regress
from jaxrl_pess.fitting.verdict.observations import Examples, Observations
from jaxrl_pess.fitting.verdict.units import unit_of_rows
from jaxrl_pess.io import Log

_MOST_WEIGHT, _MOST_FITTED_ROWS, _MOST_BALANCED_ROWS = 10.0, 2**19, 2**15


class LoggerModel:
    """It sees the state, the step, the episode so far and the adjusted columns."""

    def __init__(self, fitting: Log) -> None:
        fitting = sample_of(fitting, _MOST_FITTED_ROWS)
        self.chance = classify(Observations.of(fitting), fitting.action, unit_of_rows(fitting))

    def propensity(self, log: Log) -> np.ndarray:
        return np.maximum(self.chance(Observations.of(log), log.action), least_propensity(len(log.labels.actions)))


def balancing_weights(log: Log, logger_of: Callable[[Log], LoggerModel]) -> np.ndarray | None:
    """Return 1 / propensity over its mean at the same state, step and action; None if that is 1 throughout."""
    if log.propensity is None and not log.adjusted:
        return None
    inverse = 1 / (logger_of(log).propensity(log) if log.propensity is None else log.propensity)
    if _is_even(weights := _over_mean(inverse, log.action)):
        return None
    if log.vectors is None:
        weights = _over_mean(inverse, numbered(log.state, log.step, log.action))
    else:
        examples = Examples(Observations.of(log, only_state=True), log.action, inverse, unit_of_rows(log))
        usual = regress(examples.only(slice(None, None, len(log) // _MOST_BALANCED_ROWS + 1)))
        weights = inverse / np.maximum(usual(examples.observed, log.action), 1)
    return None if _is_even(weights) else np.minimum(weights, _MOST_WEIGHT)


def _over_mean(values: np.ndarray, cell: np.ndarray) -> np.ndarray:
    return values * np.bincount(cell)[cell] / np.bincount(cell, values)[cell]


def _is_even(weights: np.ndarray) -> bool:
    return bool(np.ptp(weights) < 1e-4)
