"""Number the distinct labels of a column, so that one label typed in two ways counts once."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl_pess.core.status import InputError
from jaxrl_pess.io import database as sql
from jaxrl_pess.io.table import Lookalikes, Table

NOT_AVAILABLE = r"(?i)na|nan|n/a|<na>|null|-?inf|#.*[!?]|#n/a|-|\?"
# Full-width forms, then what a word processor substitutes. NFKC would also confuse x² with x2.
_TYPESET = "".join(map(chr, range(0xFF01, 0xFF5F))) + "‘’“”‐‑–−"
_TYPED = "".join(map(chr, range(0x21, 0x7F))) + "''\"\"----"


class Levels(NamedTuple):
    names: np.ndarray
    """The distinct labels in order, numbers by their value."""
    codes: list[np.ndarray]
    """For each column, every row's index into `names`, or −1 if the cell is empty."""
    known: np.ndarray
    """The index of each label that was known beforehand."""


def read_levels(
    table: Table, columns: Sequence[str], lookalikes: Lookalikes | None, known: Sequence[str] = ()
) -> Levels:
    """Number the labels of some columns together. They stay in the database's table `levels` until the next call."""
    cells = [table.columns[column].sql for column in columns]
    spellings = [f"SELECT x::VARCHAR AS raw FROM (SELECT DISTINCT {cell} AS x FROM cells)" for cell in cells]
    entries = f"unnest({sql.values(known)}) AS raw, unnest(range({len(known)})) AS position"
    table.database.execute(f"CREATE OR REPLACE TABLE known AS SELECT {entries}")
    table.database.execute(rf"""
        CREATE OR REPLACE TABLE levels AS
        SELECT *, (dense_rank() OVER (ORDER BY try_cast(key AS DOUBLE), key) - 1)::INTEGER AS code FROM (
            SELECT *, {_loose(_exact("name")) if lookalikes == "merge" else _exact("name")} AS key FROM (
                SELECT raw, nfc_normalize(trim(regexp_replace(raw, '[\s\pZ]+', ' ', 'g'))) AS name
                FROM ({" UNION ".join(spellings)} UNION SELECT raw FROM known)
            )
        ) WHERE key <> ''
    """)
    levels = Levels(
        table.array("SELECT min(name) FROM levels GROUP BY code ORDER BY code"),
        [table.fetch("coalesce(code, -1)", f"LEFT JOIN levels ON {cell}::VARCHAR = raw") for cell in cells],
        table.array("SELECT coalesce(code, -1) FROM known LEFT JOIN levels USING (raw) ORDER BY position"),
    )
    if lookalikes is None:
        _refuse_lookalikes(table, columns, levels)
    return levels


def read_filled(
    table: Table, columns: Sequence[str], lookalikes: Lookalikes | None, needed: Sequence[np.ndarray | bool] = (True,)
) -> Levels:
    """Like `read_levels`, where a cell that is `needed` may not be empty, nor a stand-in such as NA among numbers."""
    levels = read_levels(table, columns, lookalikes)
    is_number = "coalesce(isfinite(try_cast(key AS DOUBLE)), false)"
    words = table.database.execute(f"SELECT DISTINCT code, key FROM levels WHERE NOT {is_number} LIMIT 9").fetchall()
    are_stand_ins = len(words) < len(levels.names) and all(re.fullmatch(NOT_AVAILABLE, key) for _, key in words)
    blanks = [code for code, _ in words if are_stand_ins]
    codes = [np.where(np.isin(each, blanks), -1, each) for each in levels.codes]
    for column, each, wanted in zip(columns, codes, needed, strict=True):
        table.require((each >= 0) | np.logical_not(wanted), column, "Fill it in, or remove the episode.")
    return levels._replace(codes=codes)


def as_typed(text: str) -> str:
    """Return SQL for a text with its typeset characters as a plain keyboard has them."""
    translated = f"translate({text}, {sql.literal(_TYPESET)}, {sql.literal(_TYPED)})"
    return f"CASE WHEN strlen({text}) = length({text}) THEN {text} ELSE {translated} END"  # ASCII skips the slow call


def _exact(name: str) -> str:
    """Return SQL for a label without what never makes it another: typesetting, unseen characters, a trailing .0"""
    return (
        rf"regexp_replace(trim(regexp_replace({as_typed(name)}, '[\p{{Cc}}\p{{Cf}}]', '', 'g')), '^(-?\d+)\.0+$', '\1')"
    )


def _loose(key: str) -> str:
    """Return SQL for a label without what may be a slip or may be meant: letter case, and a final full stop."""
    return rf"regexp_replace(lower({key}), '([\pL\pM\pN)]) ?[.。]$', '\1')"


def _refuse_lookalikes(table: Table, columns: Sequence[str], levels: Levels) -> None:
    twins = table.database.execute(
        f"SELECT min(code), max(code) FROM levels GROUP BY {_loose('key')} HAVING min(code) < max(code) ORDER BY 1"
    ).fetchone()
    if twins is None:
        return

    def first_seen(code: int) -> str:
        column, codes = next(pair for pair in zip(columns, levels.codes, strict=True) if code in pair[1])
        return f"{levels.names[code]!r} (column {column!r}, {table.place((codes == code).argmax())})"

    raise InputError(
        f"The labels {first_seen(twins[0])} and {first_seen(twins[1])} differ only in letter case or a final full "
        "stop. Give --lookalikes merge if they are the same, or --lookalikes keep if they differ."
    )
