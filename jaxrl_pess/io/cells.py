"""Read a column's cells as numbers, flags or times, however people spell them."""

import re
from typing import Literal

import numpy as np

from jaxrl_pess.io.database import literal
from jaxrl_pess.io.levels import as_typed, read_filled, read_levels
from jaxrl_pess.io.table import Decimal, Table

_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_TRUE, _FALSE = {"1", "true", "t", "yes", "y", "x"}, {"0", "false", "f", "no", "n"}
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_NAMED_MONTHS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y", "%Y %m %d", "%Y %m"]
SAMPLE_ROWS = 50_000


def numbers(table: Table, column: str, needed: np.ndarray | bool = True) -> np.ndarray:
    """Return a column as finite numbers. Rows that are not `needed` may hold anything, and are then NaN."""
    (_, cell, is_text), decimal = table.columns[column], table.decimal

    def parsed(expression: str) -> np.ndarray:
        return table.fetch(f"coalesce(try_cast({expression} AS DOUBLE), 'nan')")

    def is_read(values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) | np.logical_not(needed)

    readings = [parsed(cell)]
    # Where semicolons separate cells, a point may be setting thousands apart.
    may_group = table.source.separator == ";" and decimal is None
    if is_text and (decimal == "comma" or may_group or not is_read(readings[0]).all()):
        readings = [parsed(_with_point(cell, mark)) for mark in _MARKS if decimal in (None, mark)]
    whole = [values for values in readings if is_read(values).all()]
    if not whole:
        table.require(max(map(is_read, readings), key=np.sum), column, "Give a finite number, or remove the episode.")
    agree = (whole[0] == whole[-1]) | np.logical_not(needed)
    table.require(agree, column, "Its mark may set off decimals or thousands: give --decimal point or --decimal comma.")
    return whole[0]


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
    spaced = "regexp_replace(name, '[-/., ]+', ' ', 'g')"

    def dates(*days: str) -> str:
        formats = ", ".join(literal((day + clock).strip()) for day in days for clock in _CLOCKS if day or clock)
        return f"epoch_us(try_strptime({spaced}, [{formats}]))"

    prefix = literal(re.sub(r"\d+$", "", table.text(column, 0)).lower())
    ways = [
        r"CASE WHEN regexp_matches(name, '^\d{4}') THEN epoch_us(try_cast(name AS TIMESTAMPTZ)) END",
        dates("%d %m %y", "%d %m %Y"),
        dates("%m %d %y", "%m %d %Y"),
        dates(*_NAMED_MONTHS),
        dates(""),
        f"CASE WHEN starts_with(key, {prefix}) THEN try_cast(key[length({prefix}) + 1:] AS UINTEGER) END",  # "visit 3"
    ]
    readings = []
    for way in ways:
        query = f"SELECT coalesce(min({way})::DOUBLE, 'nan') FROM levels GROUP BY code ORDER BY code"
        readings.append(table.array(query))
        if len(readings) == 1 and np.isfinite(readings[0]).all():
            break
    is_read = max(map(np.isfinite, readings), key=np.sum)
    table.require(is_read[codes], column, "Give every step as a number, or as a date such as 2024-03-31.")
    return [reading[codes] for reading in readings if np.isfinite(reading).all()], False
