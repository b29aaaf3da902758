"""Read the columns that are no part of the state, but that a verdict may adjust for or check."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl_pess.io import cells, names
from jaxrl_pess.io.levels import read_levels
from jaxrl_pess.io.table import Table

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


def read_covariates(table: Table, columns: Sequence[str], order: np.ndarray, is_strict: bool) -> list[Covariate]:
    """Return the columns that vary, with their rows in `order`.

    Unless `is_strict`, nothing is refused: a word among numbers is missing, and lookalike labels are one.
    """
    found = (
        _read(table, column, plain, is_strict)
        for column, plain in zip(columns, cells.plain_numbers(table, columns), strict=True)
    )
    return [covariate.rows(order) for covariate in found if _varies(covariate.values)]


def of_times(name: str, readings: Sequence[np.ndarray], are_numbers: bool) -> Covariate:
    """Describe steps or dates. Dates that could have the day or the month first are labels."""
    if not np.array_equal(readings[0], readings[-1], equal_nan=True):
        return _of_labels(name, readings[0])
    return _of_numbers(name, readings[0], may_be_whole=are_numbers)


def _read(table: Table, column: str, plain: np.ndarray, is_strict: bool) -> Covariate:
    values = cells.numbers_or_missing(table, column, plain, is_strict)
    if values is not None and not (_are_whole(values) and (abs(values) >= _EXACT_IN_FLOAT64).any()):
        return _of_labels(column, values) if names.is_identifier(column) else _of_numbers(column, values)
    levels = read_levels(table, [column], table.lookalikes if is_strict else table.lookalikes or "merge")
    (codes,) = levels.codes
    if not names.is_identifier(column) and (dates := cells.dates_of_levels(table)):
        return of_times(column, [np.append(each, np.nan)[codes] for each in dates], are_numbers=False)
    return Covariate(column, np.where(codes < 0, len(levels.names), codes).astype(np.int32), True, False)


def _of_labels(name: str, values: np.ndarray) -> Covariate:
    return Covariate(name, np.unique(values, return_inverse=True)[1].astype(np.int32), True, False)


def _of_numbers(name: str, values: np.ndarray, may_be_whole: bool = True) -> Covariate:
    known = values[~np.isnan(values)]
    if not len(known):
        return Covariate(name, values, False, False)
    is_whole, median = may_be_whole and _are_whole(known), np.partition(known, len(known) // 2)[len(known) // 2]
    spread = max(known.max() - median, median - known.min())
    is_narrow = spread <= (_EXACT_IN_FLOAT32 if is_whole else float(np.finfo(np.float32).max))
    return Covariate(name, (values - median).astype(np.float32 if is_narrow else np.float64), False, is_whole)


def _are_whole(values: np.ndarray) -> bool:
    return not (values > np.floor(values)).any()


def _varies(values: np.ndarray) -> bool:
    return bool((values != values[0]).any() and not np.isnan(values).all())
