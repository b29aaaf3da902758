"""Weights under which a policy is not misled by what the logger saw beside the state."""

import numpy as np

from jaxrl_pess.fitting.verdict.cells import numbered
from jaxrl_pess.fitting.verdict.context import Context, Examples
from jaxrl_pess.fitting.verdict.learners import regress
from jaxrl_pess.fitting.verdict.propensities import Estimated
from jaxrl_pess.fitting.verdict.units import unit_of_rows
from jaxrl_pess.io.reading.log import Log

_MOST_WEIGHT, _MOST_FITTED_ROWS = 10.0, 2**15


def balancing_weights(log: Log) -> np.ndarray | None:
    """Return 1 / propensity over its mean at the same state, step and action; None if that is 1 throughout."""
    if log.propensity is None and not log.adjusted:
        return None
    inverse = 1 / (Estimated(log)(log) if log.propensity is None else log.propensity)
    if _is_even(weights := _over_mean(inverse, log.action)):
        return None
    if log.vectors is None:
        weights = _over_mean(inverse, numbered(log.state, log.step, log.action))
    else:
        examples = Examples(Context.of(log, (), with_history=False), log.action, inverse, unit_of_rows(log))
        usual = regress(examples.only(slice(None, None, len(log) // _MOST_FITTED_ROWS + 1)))
        weights = inverse / np.maximum(usual(examples.context, log.action), 1)
    return None if _is_even(weights) else np.minimum(weights, _MOST_WEIGHT)


def _over_mean(values: np.ndarray, cell: np.ndarray) -> np.ndarray:
    return values * np.bincount(cell)[cell] / np.bincount(cell, values)[cell]


def _is_even(weights: np.ndarray) -> bool:
    return bool(np.ptp(weights) < 1e-4)
