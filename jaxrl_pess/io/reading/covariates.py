"""Read the columns that are no part of the state, but that a verdict may adjust for or check."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl_pess.io.reading import cells, names
from jaxrl_pess.io.reading.levels import Levels, read_each
from jaxrl_pess.io.reading.table import Sheet

# Up to these, every whole number has a float of its own.
_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**24, 2**53


class Covariate(NamedTuple):
    """A column with a value for each row of a log."""

    name: str
    values: np.ndarray
    """Labels as codes from 0, where a missing cell is one more label; or numbers less their median, NaN if missing.

    Numbers are float32, unless that would overflow or confuse two whole numbers.
    """
    is_label: bool
    is_whole: bool
    """Whether these are whole numbers, which may count something or name it."""

    def rows(self, rows: np.ndarray) -> "Covariate":
        return self._replace(values=self.values[rows])


def read_covariates(table: Sheet, columns: Sequence[str], order: np.ndarray, is_strict: bool) -> list[Covariate]:
    """Return the columns that vary, with their rows in `order`.

    Unless `is_strict`, nothing is refused: a word among numbers is missing, and lookalike labels are one.
    """
    found: dict[str, Covariate] = {}
    for column, plain in zip(columns, cells.plain_numbers(table, columns), strict=True):
        values = cells.numbers_or_missing(table, column, plain, is_strict)
        if values is not None and (cells.has_fractions(values) or not (abs(values) >= _EXACT_IN_FLOAT64).any()):
            found[column] = (_of_labels if names.is_identifier(column) else _of_numbers)(column, values).rows(order)
    words, lookalikes = [[x] for x in columns if x not in found], table.lookalikes or (None if is_strict else "merge")
    for (column,), levels in zip(words, read_each(table, words, lookalikes, [False]), strict=True):
        found[column] = _of_words(table, column, levels).rows(order)
    return [found[column] for column in columns if _varies(found[column].values)]


def of_times(name: str, readings: Sequence[np.ndarray], are_numbers: bool) -> Covariate:
    """Describe steps or dates. Dates that could have the day or the month first are labels."""
    if not np.array_equal(readings[0], readings[-1], equal_nan=True):
        return _of_labels(name, readings[0])
    return _of_numbers(name, readings[0], may_be_whole=are_numbers)


def _of_words(table: Sheet, column: str, levels: Levels) -> Covariate:
    (codes,) = levels.codes
    if not names.is_identifier(column) and (dates := cells.as_dates(table, levels.names)):
        return of_times(column, [np.append(each, np.nan)[codes] for each in dates], are_numbers=False)
    return Covariate(column, np.where(codes < 0, len(levels.names), codes).astype(np.int32), True, False)


def _of_labels(name: str, values: np.ndarray) -> Covariate:
    return Covariate(name, np.unique(values, return_inverse=True)[1].astype(np.int32), True, False)


def _of_numbers(name: str, values: np.ndarray, may_be_whole: bool = True) -> Covariate:
    known = values[~np.isnan(values)]
    if not len(known):
        return Covariate(name, values, False, False)
    is_whole, median = may_be_whole and not cells.has_fractions(known), np.quantile(known, 0.5, method="higher")
    spread = max(known.max() - median, median - known.min())
    is_narrow = spread <= (_EXACT_IN_FLOAT32 if is_whole else float(np.finfo(np.float32).max))
    return Covariate(name, (values - median).astype(np.float32 if is_narrow else np.float64), False, is_whole)


def _varies(values: np.ndarray) -> bool:
    return bool((values != values[0]).any() and not np.isnan(values).all())
