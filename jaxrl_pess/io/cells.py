"""Read a column's cells as numbers, labels, flags or times, however people spell them."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxrl_pess.core.status import InputError
from jaxrl_pess.io.database import literal
from jaxrl_pess.io.database import values as sql_values
from jaxrl_pess.io.table import Table

Decimal = Literal["point", "comma"]
LetterCase = Literal["ignore", "keep"]

_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_TRUE, _FALSE = {"1", "true", "t", "yes", "y", "x"}, {"0", "false", "f", "no", "n"}
_NOT_AVAILABLE = r"(?i)na|nan|n/a|<na>|null|-?inf|#.*[!?]|#n/a|-|\?"
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_NAMED_MONTHS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y", "%Y %m %d", "%Y %m"]
SAMPLE_ROWS = 50_000


def numbers(table: Table, column: str, decimal: Decimal | None, needed: np.ndarray | bool = True) -> np.ndarray:
    """Return a column as finite numbers. Rows that are not `needed` may hold anything, and are then NaN."""
    cell, is_text = table.columns[column][1:]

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
    text = rf"regexp_replace(replace({cell}, '−', '-'), '^[\s\pZ]+|[\s\pZ]+$', '', 'g')"
    spacer = rf"[{group}\pZ''’]"
    pattern = rf"[-+]?([1-9]\d{{0,2}}({spacer}\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?"
    return f"""CASE WHEN regexp_full_match({text}, '{pattern}')
        THEN replace(regexp_replace({text}, '{spacer}', '', 'g'), '{mark}', '.')
        ELSE CASE lower({text}) WHEN 'true' THEN '1' WHEN 'false' THEN '0' END END"""


def kind_of(table: Table, column: str) -> Literal["fractions", "whole numbers", "words"]:
    """Say what nearly all of a column's first cells are."""
    number = f"try_cast(replace(replace({table.columns[column].sql}::VARCHAR, ',', '.'), '−', '-') AS DOUBLE)"
    share, has_fractions = table.one(
        f"SELECT count(x) / count(*), bool_or(x <> floor(x)) FROM (SELECT {number} AS x FROM cells LIMIT {SAMPLE_ROWS})"
    )
    return "words" if share <= 0.5 else "fractions" if has_fractions else "whole numbers"


class Coded(NamedTuple):
    names: np.ndarray
    """The distinct labels in order, numbers by their value."""
    codes: list[np.ndarray]
    """For each column, every row's index into `names`, or −1 if the cell is empty."""
    known: np.ndarray
    """The index of each label that was known beforehand."""


def labels(table: Table, columns: Sequence[str], letter_case: LetterCase | None, known: Sequence[str] = ()) -> Coded:
    """Number the labels of some columns together. Spaces, Unicode forms and a trailing `.0` make no new label."""
    cells = [table.columns[column].sql for column in columns]
    spellings = [f"SELECT x::VARCHAR AS raw FROM (SELECT DISTINCT {cell} AS x FROM cells)" for cell in cells]
    if len(known):
        entries = f"unnest({sql_values(known)}) AS raw, unnest(range({len(known)})) AS position"
        table.database.execute(f"CREATE OR REPLACE TABLE known AS SELECT {entries}")
        spellings.append("SELECT raw::VARCHAR FROM known")
    key = r"regexp_replace(name, '^(-?\d+)\.0+$', '\1')"
    table.database.execute(rf"""
        CREATE OR REPLACE TABLE levels AS
        SELECT *, (dense_rank() OVER (ORDER BY try_cast(key AS DOUBLE), key) - 1)::INTEGER AS code FROM (
            SELECT *, {f"lower({key})" if letter_case == "ignore" else key} AS key FROM (
                SELECT raw, nfc_normalize(trim(regexp_replace(raw, '[\s\pZ]+', ' ', 'g'))) AS name
                FROM ({" UNION ".join(spellings)})
            ) WHERE name <> ''
        )
    """)
    if letter_case is None:
        twins = table.database.execute(
            "SELECT min(key), max(key) FROM levels GROUP BY lower(key) HAVING min(code) < max(code) ORDER BY 1 LIMIT 1"
        ).fetchall()
        if twins:
            raise InputError(
                f"Column {columns[0]!r} has both {twins[0][0]!r} and {twins[0][1]!r}. "
                "Give --letter-case ignore if they are the same, or --letter-case keep if they differ."
            )

    def listed(query: str) -> np.ndarray:
        return np.asarray(table.database.execute(query).fetchnumpy()["x"])

    return Coded(
        listed("SELECT min(name) AS x FROM levels GROUP BY code ORDER BY code"),
        [table.fetch("coalesce(code, -1)", f"LEFT JOIN levels ON {cell}::VARCHAR = raw") for cell in cells],
        listed("SELECT code AS x FROM known JOIN levels ON known.raw::VARCHAR = levels.raw ORDER BY position")
        if len(known)
        else np.zeros(0, int),
    )


def filled_labels(
    table: Table, columns: Sequence[str], letter_case: LetterCase | None, needed: Sequence[np.ndarray | bool] = (True,)
) -> Coded:
    """Like `labels`, where a cell that is `needed` may not be empty, nor a stand-in such as NA among numbers."""
    coded = labels(table, columns, letter_case)
    is_number = "coalesce(isfinite(try_cast(key AS DOUBLE)), false)"
    words = table.database.execute(f"SELECT DISTINCT code, key FROM levels WHERE NOT {is_number} LIMIT 9").fetchall()
    is_blank = np.zeros(len(coded.names) + 1, bool)
    is_blank[-1] = True
    if len(words) < len(coded.names) and all(re.fullmatch(_NOT_AVAILABLE, key) for _, key in words):
        is_blank[[code for code, _ in words]] = True
    codes = [np.where(is_blank[each], -1, each) for each in coded.codes]
    for column, each, wanted in zip(columns, codes, needed, strict=True):
        table.require((each >= 0) | np.logical_not(wanted), column, "Fill it in, or remove the episode.")
    return coded._replace(codes=codes)


def flags(table: Table, column: str) -> np.ndarray:
    """Return a column of yes and no. An empty cell is a no only where no cell says no."""
    names, (codes,), _ = labels(table, [column], "ignore")
    words = [re.sub(r"[.,]0+$", "", name.lower()) for name in names]
    is_valid = np.array([*(word in _TRUE | _FALSE for word in words), _FALSE.isdisjoint(words)])
    table.require(is_valid[codes], column, "Give true or false, or 1 or 0.")
    return np.array([*(word in _TRUE for word in words), False])[codes]


def times(table: Table, column: str, decimal: Decimal | None) -> tuple[list[np.ndarray], bool]:
    """Return every way to read a column of steps or dates as numbers, and whether they are plain numbers."""
    if kind_of(table, column) != "words":
        return [numbers(table, column, decimal)], True
    _, (codes,), _ = filled_labels(table, [column], "ignore")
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
        query = f"SELECT coalesce(min({way})::DOUBLE, 'nan') AS x FROM levels GROUP BY code ORDER BY code"
        readings.append(np.asarray(table.database.execute(query).fetchnumpy()["x"]))
        if len(readings) == 1 and np.isfinite(readings[0]).all():
            break
    is_read = max(map(np.isfinite, readings), key=np.sum)
    table.require(is_read[codes], column, "Give every step as a number, or as a date such as 2024-03-31.")
    return [reading[codes] for reading in readings if np.isfinite(reading).all()], False
