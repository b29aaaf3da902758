"""Read a column's cells as numbers, flags or times, however people spell them."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from jaxrl_pess.io.database import literal
from jaxrl_pess.io.levels import NOT_AVAILABLE, as_typed, read_filled, read_levels
from jaxrl_pess.io.table import Column, Decimal, Table

_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_TRUE, _FALSE = {"1", "true", "t", "yes", "y", "x"}, {"0", "false", "f", "no", "n"}
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_NAMED_MONTHS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y", "%Y %m %d", "%Y %m"]
SAMPLE_ROWS, _SAMPLE_OF_WORDS = 50_000, 1000


def numbers(table: Table, column: str, needed: np.ndarray | bool = True) -> np.ndarray:
    """Return a column as finite numbers. Rows that are not `needed` may hold anything, and are then NaN."""
    (plain,) = plain_numbers(table, [column])
    return finite_numbers(table, column, plain, needed)


def plain_numbers(table: Table, columns: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield each column as a program would spell numbers: NaN where a cell is missing, and infinite if it is a word."""

    def parsed(column: Column) -> str:
        otherwise = f"CASE WHEN {_is_missing(column.sql)} THEN 'nan' ELSE 'inf' END" if column.is_text else "'nan'"
        return f"coalesce(try_cast({column.sql} AS DOUBLE), ({otherwise})::DOUBLE)"

    return table.fetch_each([parsed(table.columns[column]) for column in columns])


def finite_numbers(table: Table, column: str, plain: np.ndarray, needed: np.ndarray | bool = True) -> np.ndarray:
    """Like `numbers`, given the column's `plain_numbers`."""

    def is_read(values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) | np.logical_not(needed)

    readings = _readings(table, column, plain, is_read(plain).all())
    whole = [values for values in readings if is_read(values).all()]
    if not whole:
        table.require(max(map(is_read, readings), key=np.sum), column, "Give a finite number, or remove the episode.")
    agree = (whole[0] == whole[-1]) | np.logical_not(needed)
    table.require(agree, column, "Its mark may set off decimals or thousands: give --decimal point or --decimal comma.")
    return _finite_or_nan(whole[0])


def numbers_or_missing(table: Table, column: str, plain: np.ndarray, is_strict: bool) -> np.ndarray | None:
    """Return a column of numbers with NaN for its missing cells, or None if it is one of words."""
    is_text, is_plain = table.columns[column].is_text, not np.isinf(plain).any()
    if is_text and not is_plain:
        cell = table.columns[column].sql
        is_number = " OR ".join(f"try_cast({_with_point(cell, mark)} AS DOUBLE) IS NOT NULL" for mark in _MARKS)
        sample = f"SELECT {cell} FROM cells WHERE NOT {_is_missing(cell)} LIMIT {_SAMPLE_OF_WORDS}"
        if table.one(f"SELECT coalesce(avg(({is_number})::INTEGER), 1) FROM ({sample})")[0] <= 0.5:
            return None
    if is_strict:
        return finite_numbers(table, column, plain, ~np.isnan(plain))
    return _finite_or_nan(max(_readings(table, column, plain, is_plain), key=lambda values: np.isfinite(values).sum()))


def _readings(table: Table, column: str, plain: np.ndarray, is_plain: bool) -> list[np.ndarray]:
    """Return a column's numbers under each decimal mark that it may have."""
    (_, cell, is_text), decimal = table.columns[column], table.decimal
    # Where semicolons separate cells, a point may be setting thousands apart.
    may_group = table.source.separator == ";" and decimal is None
    if not is_text or (is_plain and decimal != "comma" and not may_group):
        return [plain]
    spellings = [_with_point(cell, mark) for mark in _MARKS if decimal in (None, mark)]
    return [table.fetch(f"coalesce(try_cast({spelling} AS DOUBLE), 'nan')") for spelling in spellings]


def _finite_or_nan(values: np.ndarray) -> np.ndarray:
    return np.where(is_infinite, np.nan, values) if (is_infinite := np.isinf(values)).any() else values


def _is_missing(cell: str) -> str:
    return f"coalesce(regexp_full_match(trim({cell}), {literal(NOT_AVAILABLE + '|')}), true)"


def _with_point(cell: str, decimal: Decimal) -> str:
    """Return SQL for a number's plain spelling, or NULL if it does not fit this decimal mark."""
    mark, group = _MARKS[decimal]
    text = rf"regexp_replace({as_typed(cell)}, '^[\s\pZ]+|[\s\pZ]+$', '', 'g')"
    spacer = rf"[{group}\pZ'']"
    pattern = rf"[-+]?([1-9]\d{{0,2}}({spacer}\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?"
    return f"""CASE WHEN regexp_full_match({text}, '{pattern}')
        THEN replace(regexp_replace({text}, '{spacer}', '', 'g'), '{mark}', '.')
        ELSE CASE lower({text}) WHEN 'true' THEN '1' WHEN 'false' THEN '0' END END"""


def kind_of(table: Table, column: str) -> Literal["fractions", "whole numbers", "words"]:
    """Say what nearly all of a column's first cells are."""
    text = as_typed(f"{table.columns[column].sql}::VARCHAR")
    number = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
    share, has_fractions = table.one(
        f"SELECT count(x) / count(*), bool_or(x <> floor(x)) FROM (SELECT {number} AS x FROM cells LIMIT {SAMPLE_ROWS})"
    )
    return "words" if share <= 0.5 else "fractions" if has_fractions else "whole numbers"


def flags(table: Table, column: str | None) -> np.ndarray:
    """Return a column of yes and no, or with no column all no. An empty cell is a no only where no cell says no."""
    if column is None:
        return np.zeros(len(table), bool)
    (codes,) = read_levels(table, [column], "merge").codes
    words = [re.sub(r",0+$", "", key) for key in table.array("SELECT min(key) FROM levels GROUP BY code ORDER BY code")]
    is_valid = np.array([*(word in _TRUE | _FALSE for word in words), _FALSE.isdisjoint(words)])
    table.require(is_valid[codes], column, "Give true or false, or 1 or 0.")
    return np.array([*(word in _TRUE for word in words), False])[codes]


def times(table: Table, column: str) -> tuple[list[np.ndarray], bool]:
    """Return every way to read a column of steps or dates as numbers, and whether they are plain numbers."""
    if kind_of(table, column) != "words":
        return [numbers(table, column)], True
    (codes,) = read_filled(table, [column], "merge").codes
    prefix = literal(re.sub(r"\d+$", "", table.text(column, 0)).lower())
    numbered = f"CASE WHEN starts_with(key, {prefix}) THEN try_cast(key[length({prefix}) + 1:] AS UINTEGER) END"
    readings = _read_levels_as(table, [*_DATES, numbered])  # the last is for words such as "visit 3"
    is_read = max(map(np.isfinite, readings), key=np.sum)
    table.require(is_read[codes], column, "Give every step as a number, or as a date such as 2024-03-31.")
    return [reading[codes] for reading in readings if np.isfinite(reading).all()], False


def dates_of_levels(table: Table) -> list[np.ndarray]:
    """Return every way to read all of the labels that were last numbered as dates, with NaN for such as NA."""
    is_missing = _is_missing("key")
    if not table.one(rf"SELECT bool_and(regexp_matches(key, '\d') OR {is_missing}) FROM levels")[0]:
        return []
    first = f"FROM levels WHERE NOT {is_missing} LIMIT 1"
    ways = [way for way in _DATES if table.one(f"SELECT count({way}) FROM ({first})")[0]]
    may_lack = table.array(f"SELECT bool_or({is_missing}) FROM levels GROUP BY code ORDER BY code")
    return [reading for reading in _read_levels_as(table, ways) if (np.isfinite(reading) | may_lack).all()]


def _read_levels_as(table: Table, ways: Sequence[str]) -> list[np.ndarray]:
    readings = []
    for way in ways:
        readings.append(
            table.array(f"SELECT coalesce(min({way})::DOUBLE, 'nan') FROM levels GROUP BY code ORDER BY code")
        )
        if way == _ISO_DATE and np.isfinite(readings[0]).all():
            break
    return readings


def _date(*days: str) -> str:
    formats = ", ".join(literal((day + clock).strip()) for day in days for clock in _CLOCKS if day or clock)
    return f"epoch_us(try_strptime(regexp_replace(name, '[-/., ]+', ' ', 'g'), [{formats}]))"


# SQL for each way to read a label as a time, in microseconds.
_ISO_DATE = r"CASE WHEN regexp_matches(name, '^\d{4}') THEN epoch_us(try_cast(name AS TIMESTAMPTZ)) END"
_DATES = [_ISO_DATE, _date("%d %m %y", "%d %m %Y"), _date("%m %d %y", "%m %d %Y"), _date(*_NAMED_MONTHS), _date("")]
