"""The independent unit: the episode, or a group of episodes such as an account or a clinic."""

import dataclasses

import numpy as np

from jaxrl_pess.fitting.cells import commonest, numbered
from jaxrl_pess.io import Log
from jaxrl_pess.io.reading import names
from jaxrl_pess.io.reading.covariates import Covariate

LEAST_UNITS = 20
"""In each part of a split."""
_MOST_SEARCHED_EPISODES = 2**17
# How alike the actions within a group must be, and how sure that is, for them to have been assigned together.
_LEAST_CORRELATION, _ALL_ALIKE, _LEAST_Z = 0.3, 0.95, 5.0


def unit_of_episodes(log: Log) -> np.ndarray:
    """Return each episode's unit, numbered from 0."""
    return np.arange(len(log.lengths)) if log.unit is None else numbered(log.unit.values[log.starts])


def unit_of_rows(log: Log) -> np.ndarray:
    return unit_of_episodes(log)[log.episode]


def with_unit(log: Log) -> Log:
    """If no unit was given, take the coarsest column that evidently groups the episodes."""
    times = [column for column in log.adjusted if column.name == log.labels.step_column]
    found = [] if log.is_unit_given else [x for x in (*log.spare, *times) if _groups(log, x)]
    if not found:
        return log
    column = min(found, key=lambda column: len(np.unique(column.values)))
    unit = Covariate(column.name, numbered(column.values).astype(np.int32), True, False)
    note = f"Episodes with the same {column.name!r} count as one unit, not as independent (see --unit)."
    spare = tuple(other for other in log.spare if other is not column)
    return dataclasses.replace(log, unit=unit, spare=spare, notes=(*log.notes, note))


def _groups(log: Log, column: Covariate) -> bool:
    first, is_time = column.values[log.starts], column.name == log.labels.step_column
    if not (column.is_label or column.is_whole or is_time) or (column.values != first[log.episode]).any():
        return False
    group = numbered(first[:_MOST_SEARCHED_EPISODES])
    if names.is_identifier(column.name) and 2 * LEAST_UNITS <= len(np.unique(first)) < len(first):
        return True
    # A few groups that each go with one action are only other names for the actions.
    if not 2 * len(log.labels.actions) < group.max() + 1 <= len(group) / 2:
        return False
    # With no propensities, another column that shapes the actions may be a confounder, and is asked about.
    if log.propensity is None and not is_time:
        return False
    rows = log.starts[: len(group)]
    is_taken = log.action[rows] == commonest(log.action[rows], 1)
    surprise = (
        is_taken - is_taken.mean() if log.propensity is None else is_taken / np.maximum(log.propensity[rows], 1e-3)
    )
    correlation, z = _likeness(surprise, group)
    return z > _LEAST_Z and correlation > (_ALL_ALIKE if log.propensity is None else _LEAST_CORRELATION)


def _likeness(values: np.ndarray, group: np.ndarray) -> tuple[float, float]:
    """Return the correlation between two values of one group, and its z-score were they independent."""
    values, size = values - values.mean(), np.bincount(group)
    pairs = size @ (size - 1.0)
    correlation = (np.sum(np.bincount(group, values) ** 2) - values @ values) / pairs / (values.var() or 1)
    return float(correlation), float(correlation * (pairs / 2) ** 0.5)
