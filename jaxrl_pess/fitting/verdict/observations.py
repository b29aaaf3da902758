"""All that a log shows to have been known before each decision."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxrl_pess.fitting.cells import commonest, key_of
from jaxrl_pess.io import Log

_MOST_INDICATORS = 64


@dataclass(frozen=True)
class Observations:
    state: np.ndarray
    """The state's label, or 0 if it is measured."""
    step: np.ndarray
    labels: np.ndarray
    """[rows, columns]: the other labels."""
    numbers: np.ndarray
    """[rows, columns]"""

    @staticmethod
    def of(log: Log, only_state: bool = False) -> "Observations":
        """Describe each row by its state and step, and by the adjusted columns and the episode so far."""
        columns = () if only_state else log.adjusted
        labels = [column.values for column in columns if column.is_label]
        numbers = [part for column in columns if not column.is_label for part in _filled(column.values)]
        if log.vectors is not None:
            numbers += list(log.vectors[log.state].T)
        if not only_state and log.padded_length > 1:
            history = _history_of(log)
            labels, numbers = labels + history[0], numbers + history[1]
        state = log.state if log.vectors is None else np.zeros(len(log), np.int32)
        tables = _side_by_side(labels, log, np.int32), _side_by_side(numbers, log, np.float32)
        return Observations(state, log.step, *tables)

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, rows: np.ndarray | slice) -> "Observations":
        return Observations(self.state[rows], self.step[rows], self.labels[rows], self.numbers[rows])

    def knowing(self, label: np.ndarray, number: np.ndarray) -> "Observations":
        return Observations(self.state, self.step, np.c_[self.labels, label], np.c_[self.numbers, number])

    @property
    def columns(self) -> list[np.ndarray]:
        return [self.state, self.step, *self.labels.T, *self.numbers.T]

    def recurs(self, rows_per_cell: int) -> bool:
        """Say whether rows that agree in everything come in groups of this size, on average."""
        return len(np.unique(key_of(*self.columns))) * rows_per_cell <= len(self)


Predictor = Callable[[Observations, np.ndarray], np.ndarray]
"""From observations and an action for each, to that action's outcome or its probability."""


class Examples(NamedTuple):
    observed: Observations
    action: np.ndarray
    target: np.ndarray
    unit: np.ndarray

    def only(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(*(column[rows] for column in self))  # pyright: ignore


class Encoding:
    """Turns observations into standardised numbers, with an indicator for each common label."""

    def __init__(self, observed: Observations) -> None:
        self._common = [commonest(x, _MOST_INDICATORS) for x in (observed.state, observed.step, *observed.labels.T)]
        raw = self._raw(observed)
        self._varies = np.ptp(raw, axis=0) > 0
        self._mean, self._scale = raw[:, self._varies].mean(axis=0), raw[:, self._varies].std(axis=0)
        self.width = len(self._mean)

    def __call__(self, observed: Observations) -> np.ndarray:
        return (self._raw(observed)[:, self._varies] - self._mean) / self._scale

    def _raw(self, observed: Observations) -> np.ndarray:
        labels = zip((observed.state, observed.step, *observed.labels.T), self._common, strict=True)
        flags = [column[:, None] == common[: 1 if len(common) == 2 else None] for column, common in labels]
        return np.column_stack([observed.numbers, observed.step, *flags]).astype(float)


def _history_of(log: Log) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return as labels and as numbers the previous state, action and reward, and the mean of the earlier rewards."""
    reward = log.reward - (log.reward_range[0] + log.reward_range[1]) / 2
    labels, numbers = [previous(log, log.action + 1)], [previous(log, reward), mean_so_far(log, reward)]
    if log.vectors is None:
        return [*labels, previous(log, log.state + 1)], numbers
    return labels, numbers + [previous(log, column) for column in log.vectors[log.state].T]


def previous(log: Log, values: np.ndarray) -> np.ndarray:
    """Return the value in the row before, or 0 in an episode's first."""
    return np.where(log.step > 0, np.roll(values, 1), 0)


def mean_so_far(log: Log, values: np.ndarray) -> np.ndarray:
    """Return the mean over the episode's earlier rows, or 0 in its first."""
    before = np.cumsum(values, dtype=float) - values
    return np.where(log.step > 0, (before - before[log.starts][log.episode]) / np.maximum(log.step, 1), 0)


def _filled(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_missing = ~np.isfinite(values)
    return np.where(is_missing, 0, values), is_missing


def _side_by_side(columns: list[np.ndarray], log: Log, dtype: type) -> np.ndarray:
    return np.array(columns, dtype).reshape(len(columns), len(log)).T
