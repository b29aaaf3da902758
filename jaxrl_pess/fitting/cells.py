"""Rows that agree in some columns make a cell. Sums over cells, however many are possible."""

import numpy as np

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def key_of(*columns: np.ndarray) -> np.ndarray:
    """Hash each row of some columns to 64 bits, which no two cells of a log will share."""
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits = (column.astype(np.float32) + 0).view(np.uint32) if column.dtype.kind == "f" else column
        key = (key + bits.astype(np.uint64) + np.uint64(1)) * _ODD_MULTIPLIER
        key ^= key >> np.uint64(32)
    return key


def numbered(*columns: np.ndarray) -> np.ndarray:
    """Return each row's cell, from 0."""
    return np.unique(columns[0] if len(columns) == 1 else key_of(*columns), return_inverse=True)[1]


class CellSums:
    """The count and the sum of some values in each cell, to be looked up for other rows."""

    def __init__(self, key: np.ndarray, values: np.ndarray | None = None) -> None:
        self._keys, cell = np.unique(key, return_inverse=True)
        self._sums = np.stack([np.bincount(cell), np.bincount(cell, values)])
        self.own = self._sums[:, cell]
        """The count and the sum in the cell of each row that was given."""

    def at(self, key: np.ndarray) -> np.ndarray:
        cell = np.minimum(np.searchsorted(self._keys, key), len(self._keys) - 1)
        return self._sums[:, cell] * (self._keys[cell] == key)


def sums_by(cell: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum the rows of `values` [n, k] by their cells."""
    return np.array([np.bincount(cell, column) for column in values.T]).reshape(-1, cell.max() + 1).T


def centred(values: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Return `values` [n, k] less their cell's mean."""
    return values - sums_by(cell, values)[cell] / np.bincount(cell)[cell, None]


def mean_of_others(values: np.ndarray, cell: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Return the mean of `values` [n, k] in each row's cell, over other episodes; NaN if there are none."""
    own, counted = numbered(cell, episode), np.column_stack([np.ones(len(cell)), values])
    sums = sums_by(cell, counted)[cell] - sums_by(own, counted)[own]
    return sums[:, 1:] / np.where(sums[:, :1] > 0, sums[:, :1], np.nan)


def commonest(labels: np.ndarray, most: int) -> np.ndarray:
    """Return up to this many labels, the commonest first."""
    found, counts = np.unique(labels, return_counts=True)
    return found[np.argsort(-counts, kind="stable")[:most]]


def indicators(labels: np.ndarray, most: int) -> np.ndarray:
    """Return a column for each of the commonest labels."""
    return 1.0 * (labels[:, None] == commonest(labels, most))


def action_indicators(action: np.ndarray, most: int) -> np.ndarray:
    """Like `indicators`, but of two actions only one, as the other's would say the same."""
    taken = indicators(action, most)
    return taken[:, :1] if taken.shape[1] == 2 else taken
