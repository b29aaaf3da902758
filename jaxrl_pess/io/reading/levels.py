"""Number the distinct labels of a column, so that one label typed in two ways counts once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io import database as sql
from jaxrl_pess.io.reading.table import Lookalikes, Sheet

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


def read_levels(table: Sheet, column: str, lookalikes: Lookalikes | None, known: Sequence[str] = ()) -> Levels:
    """Number the labels of a column. They stay in the database's table `levels` until the next call."""
    return _read_groups(table, [[column]], lookalikes, known)[0]


def read_filled(table: Sheet, column: str, lookalikes: Lookalikes | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's labels, and each row's index into them. `lookalikes` is the user's choice by default."""
    names, (codes,), _ = next(read_each(table, [[column]], lookalikes or table.lookalikes, [True]))
    return names, codes


def read_each(
    table: Sheet, groups: Sequence[Sequence[str]], lookalikes: Lookalikes | None, needed: Sequence[np.ndarray | bool]
) -> Iterator[Levels]:
    """Number the labels of each group of columns together.

    A cell that is `needed` may not be empty, nor a stand-in such as NA among numbers.
    """
    is_number = "coalesce(isfinite(try_cast(key AS DOUBLE)), false)"
    is_stand_in = f"CASE WHEN {is_number} THEN true ELSE regexp_full_match(key, {sql.literal(NOT_AVAILABLE)}) END"
    stand_ins = f"""SELECT part, list(DISTINCT code) FROM levels
        WHERE part IN (SELECT part FROM levels GROUP BY part HAVING bool_or({is_number}) AND bool_and({is_stand_in}))
        AND NOT {is_number} GROUP BY part"""
    for batch in [groups] if groups and table.is_short else [[group] for group in groups]:
        found, blanks = _read_groups(table, batch, lookalikes), dict(table.database.execute(stand_ins).fetchall())
        for part, (columns, levels) in enumerate(zip(batch, found, strict=True)):
            codes = [
                np.where(np.isin(each, blanks[part]), -1, each) if part in blanks else each for each in levels.codes
            ]
            for column, each, wanted in zip(columns, codes, needed, strict=True):
                table.require((each >= 0) | np.logical_not(wanted), column, "Fill it in, or remove the episode.")
            yield levels._replace(codes=codes)


def _read_groups(
    table: Sheet, groups: Sequence[Sequence[str]], lookalikes: Lookalikes | None, known: Sequence[str] = ()
) -> list[Levels]:
    """Number the labels of each group of columns, which `levels` calls a part. Those `known` join the first."""
    cells = [table.columns[column].sql for group in groups for column in group]
    if len(groups) > 1:
        parts = [part for part, group in enumerate(groups) for _ in group]
        table.database.execute(f"""CREATE OR REPLACE TABLE stacked AS
            SELECT line, unnest(range({len(cells)})) AS position, unnest({sql.values(parts)}) AS part,
                   unnest([{", ".join(f"{cell}::VARCHAR" for cell in cells)}]) AS raw FROM cells""")
        spellings = ["SELECT part, raw FROM stacked"]
    else:
        spellings = [f"SELECT 0 AS part, x::VARCHAR AS raw FROM (SELECT DISTINCT {x} AS x FROM cells)" for x in cells]
    entries = f"unnest({sql.values(known)}) AS raw, unnest(range({len(known)})) AS position"
    table.database.execute(f"CREATE OR REPLACE TABLE known AS SELECT 0 AS part, {entries}")
    table.database.execute(rf"""
        CREATE OR REPLACE TABLE levels AS
        SELECT *, (dense_rank() OVER (PARTITION BY part ORDER BY try_cast(key AS DOUBLE), key) - 1)::INTEGER AS code
        FROM (
            SELECT *, {_loose(_exact("name")) if lookalikes == "merge" else _exact("name")} AS key FROM (
                SELECT part, raw, nfc_normalize(trim(regexp_replace(raw, '[\s\pZ]+', ' ', 'g'))) AS name
                FROM ({" UNION ".join(spellings)} UNION SELECT part, raw FROM known)
            )
        ) WHERE key <> ''
    """)

    def looked_up(labels: str, order: str) -> np.ndarray:
        return table.array(
            f"SELECT coalesce(code, -1) FROM {labels} LEFT JOIN levels USING (part, raw) ORDER BY {order}"
        )

    if len(groups) > 1:
        codes = iter(looked_up("stacked", "position, line").reshape(len(cells), -1))
    else:
        codes = (table.fetch("coalesce(code, -1)", f"LEFT JOIN levels ON {cell}::VARCHAR = raw") for cell in cells)
    named = table.database.execute("SELECT part, min(name) AS name FROM levels GROUP BY part, code ORDER BY part, code")
    part, names = map(np.asarray, named.fetchnumpy().values())
    names_of_groups = np.split(names, np.searchsorted(part, np.arange(1, len(groups))))
    places = looked_up("known", "position") if len(known) else np.zeros(0, int)
    found = [Levels(x, [next(codes) for _ in group], places) for x, group in zip(names_of_groups, groups, strict=True)]
    if lookalikes is None:
        _refuse_lookalikes(table, groups, found)
    return found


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


def _refuse_lookalikes(table: Sheet, groups: Sequence[Sequence[str]], found: Sequence[Levels]) -> None:
    clash = table.database.execute(f"""SELECT part, min(code), max(code) FROM levels
        GROUP BY part, {_loose("key")} HAVING min(code) < max(code) ORDER BY 1, 2""").fetchone()
    if clash is None:
        return
    columns, levels, twins = groups[clash[0]], found[clash[0]], clash[1:]

    def first_seen(code: int) -> str:
        column, codes = next(pair for pair in zip(columns, levels.codes, strict=True) if code in pair[1])
        return f"{levels.names[code]!r} (column {column!r}, {table.place((codes == code).argmax())})"

    raise InputError(
        f"The labels {first_seen(twins[0])} and {first_seen(twins[1])} differ only in letter case or a final full "
        "stop. Give --lookalikes merge if they are the same, or --lookalikes keep if they differ."
    )
