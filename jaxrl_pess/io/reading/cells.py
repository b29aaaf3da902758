"""Read a column's cells as numbers, flags or times, however people spell them."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from jaxrl_pess.io import database as sql
from jaxrl_pess.io.database import literal
from jaxrl_pess.io.reading.levels import NOT_AVAILABLE, as_typed, read_filled, read_levels
from jaxrl_pess.io.reading.table import MOST_ROWS, Column, Decimal, Sheet

Kind = Literal["fractions", "whole numbers", "words"]
_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_TRUE, _FALSE = {"1", "true", "t", "yes", "y", "x"}, {"0", "false", "f", "no", "n"}
_MISSING = re.compile(NOT_AVAILABLE)
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_NAMED_MONTHS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y", "%Y %m %d", "%Y %m"]
SAMPLE_ROWS, _SAMPLE_OF_WORDS = 50_000, 1000


def numbers(table: Sheet, column: str, needed: np.ndarray | bool = True) -> np.ndarray:
    """Return a column as finite numbers. Rows that are not `needed` may hold anything, and are then NaN."""
    (plain,) = plain_numbers(table, [column])
    return finite_numbers(table, column, plain, needed)


def plain_numbers(table: Sheet, columns: Sequence[str], rows: int = MOST_ROWS) -> Iterator[np.ndarray]:
    """Yield each column as a program would spell numbers.

    A missing cell is NaN, one that may be a number in another spelling is −inf, and any other word is inf.
    """

    def parsed(cell: str) -> str:
        has_digit = rf"regexp_matches({cell}, '(?i)\pN|true|false')"
        otherwise = f"CASE WHEN {_is_missing(cell)} THEN 'nan' WHEN {has_digit} THEN '-inf' ELSE 'inf' END"
        return f"coalesce(try_cast({cell} AS DOUBLE), ({otherwise})::DOUBLE)"

    chosen = [table.columns[column] for column in columns]
    texts = table.fetch_each(parsed, [x.sql for x in chosen if x.is_text], rows)
    typed = table.fetch_each("coalesce({}, 'nan')".format, [f"{x.sql}::DOUBLE" for x in chosen if not x.is_text], rows)
    return (next(texts if column.is_text else typed) for column in chosen)


def finite_numbers(table: Sheet, column: str, plain: np.ndarray, needed: np.ndarray | bool = True) -> np.ndarray:
    """Like `numbers`, given the column's `plain_numbers`."""

    def is_read(values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) | np.logical_not(needed)

    readings = _readings(table, column, plain, bool(is_read(plain).all()))
    whole = [values for values in readings if is_read(values).all()]
    if not whole:
        table.require(max(map(is_read, readings), key=np.sum), column, "Give a finite number, or remove the episode.")
    agree = (whole[0] == whole[-1]) | np.logical_not(needed)
    table.require(agree, column, "Its mark may set off decimals or thousands: give --decimal point or --decimal comma.")
    return _finite_or_nan(whole[0])


def numbers_or_missing(table: Sheet, column: str, plain: np.ndarray, is_strict: bool) -> np.ndarray | None:
    """Return a column of numbers with NaN for its missing cells, or None if it is one of words."""
    is_text, is_plain = table.columns[column].is_text, not np.isinf(plain).any()
    if is_text and not is_plain:
        if not (plain == -np.inf).any() and not np.isfinite(plain).any():
            return None
        cell = table.columns[column].sql
        is_number = " OR ".join(f"try_cast({_with_point(cell, mark)} AS DOUBLE) IS NOT NULL" for mark in _MARKS)
        sample = f"SELECT {cell} FROM cells WHERE NOT {_is_missing(cell)} LIMIT {_SAMPLE_OF_WORDS}"
        if table.one(f"SELECT coalesce(avg(({is_number})::INTEGER), 1) FROM ({sample})")[0] <= 0.5:
            return None
    if is_strict:
        return finite_numbers(table, column, plain, ~np.isnan(plain))
    return _finite_or_nan(max(_readings(table, column, plain, is_plain), key=lambda values: np.isfinite(values).sum()))


def _readings(table: Sheet, column: str, plain: np.ndarray, is_plain: bool) -> list[np.ndarray]:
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


def kind_of(table: Sheet, column: str) -> Kind:
    return kinds_of(table, [column])[0]


def kinds_of(table: Sheet, columns: Sequence[str]) -> list[Kind]:
    """Say what nearly all of each column's first cells are."""

    def kind(values: np.ndarray) -> Kind:
        return "words" if np.isnan(values).mean() >= 0.5 else "fractions" if has_fractions(values) else "whole numbers"

    def read(column: Column, plain: np.ndarray) -> np.ndarray:
        if not column.is_text or not (plain == -np.inf).any():
            return _finite_or_nan(plain)
        number = f"try_cast(replace({as_typed(column.sql)}, ',', '.') AS DOUBLE)"
        return table.array(f"SELECT coalesce({number}, 'nan') FROM cells LIMIT {SAMPLE_ROWS}")

    samples = zip(columns, plain_numbers(table, columns, SAMPLE_ROWS), strict=True)
    cells = table.database.table("cells")
    # True and false are words in a text file, and a frame must read as its file does.
    booleans = {name for name, held in zip(cells.columns, cells.types, strict=True) if held.id == "boolean"}
    found = ((table.columns[column], plain) for column, plain in samples)
    return ["words" if column.sql in booleans else kind(read(column, plain)) for column, plain in found]


def has_fractions(values: np.ndarray) -> bool:
    return bool((values > np.floor(values)).any())


def flags(table: Sheet, column: str | None) -> np.ndarray:
    """Return a column of yes and no, or with no column all no. An empty cell is a no only where no cell says no."""
    if column is None:
        return np.zeros(len(table), bool)
    (codes,) = read_levels(table, column, "merge").codes
    words = [re.sub(r",0+$", "", key) for key in table.array("SELECT min(key) FROM levels GROUP BY code ORDER BY code")]
    is_valid = np.array([*(word in _TRUE | _FALSE for word in words), _FALSE.isdisjoint(words)])
    table.require(is_valid[codes], column, "Give true or false, or 1 or 0.")
    return np.array([*(word in _TRUE for word in words), False])[codes]


def times(table: Sheet, column: str) -> tuple[list[np.ndarray], bool]:
    """Return every way to read a column of steps or dates as numbers, and whether they are plain numbers."""
    if kind_of(table, column) != "words":
        return [numbers(table, column)], True
    labels, codes = read_filled(table, column, "merge")
    prefix = literal(re.sub(r"\d+$", "", str(labels[codes[0]])).lower())
    numbered = (
        f"CASE WHEN starts_with(lower(name), {prefix}) THEN try_cast(name[length({prefix}) + 1:] AS UINTEGER) END"
    )
    readings = _read_as(table, labels, [*_DATES, numbered])  # the last is for words such as "visit 3"
    is_read = max(map(np.isfinite, readings), key=np.sum)
    table.require(is_read[codes], column, "Give every step as a number, or as a date such as 2024-03-31.")
    return [reading[codes] for reading in readings if np.isfinite(reading).all()], False


def as_dates(table: Sheet, labels: np.ndarray) -> list[np.ndarray]:
    """Return every way to read all of these labels as dates, with NaN for such as NA."""
    first = next((label for label in labels if not _MISSING.fullmatch(label)), "")
    if not re.search(r"\d[-/.:, ]+\w|[a-z][-/., ]+\d{4}", first):
        return []
    fits = np.isfinite(_read_as(table, np.array([first], object), _DATES))
    readings = _read_as(table, labels, [way for way, fit in zip(_DATES, fits, strict=False) if fit])
    return [reading for reading in readings if all(map(_MISSING.fullmatch, labels[np.isnan(reading)]))]


def _read_as(table: Sheet, labels: np.ndarray, ways: Sequence[str]) -> list[np.ndarray]:
    readings = []
    table.database.execute(f"CREATE OR REPLACE TABLE labels AS SELECT unnest({sql.values(labels)}) AS raw")
    for way in ways:
        typed = f"SELECT {as_typed('raw')} AS name FROM labels"
        readings.append(table.array(f"SELECT coalesce(({way})::DOUBLE, 'nan') FROM ({typed})"))
        if way == _ISO_DATE and np.isfinite(readings[0]).all():
            break
    return readings


def _date(*days: str) -> str:
    formats = ", ".join(literal((day + clock).strip()) for day in days for clock in _CLOCKS if day or clock)
    return f"epoch(try_strptime(regexp_replace(name, '[-/., ]+', ' ', 'g'), [{formats}]))"


# SQL for each way to read a label as a time, in seconds.
_ISO_DATE = r"CASE WHEN regexp_matches(name, '^\d{4}') THEN epoch(try_cast(name AS TIMESTAMPTZ)) END"
_DATES = [_ISO_DATE, _date("%d %m %y", "%d %m %Y"), _date("%m %d %y", "%m %d %Y"), _date(*_NAMED_MONTHS), _date("")]
