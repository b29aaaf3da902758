"""Turn a table's state columns into numbered states, vectors, or both."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io.reading import cells
from jaxrl_pess.io.reading.levels import read_each
from jaxrl_pess.io.reading.table import Sheet

StateKind = Literal["auto", "labels", "numbers"]
_MOST_CATEGORIES, _MOST_VECTOR_ENTRIES = 256, 2**28
_PACKED_BY_RLLIB = "BCJNG"  # how an LZ4 frame starts, in base 64


class StateColumns(NamedTuple):
    state: np.ndarray
    next_state: np.ndarray | None
    """−1 where it is not given."""
    size: int
    names: list[list[str]] | None
    vectors: np.ndarray | None
    categories: list[list[str] | None] | None


def read_states(table: Sheet, columns: Sequence[str], next_columns: Sequence[str], kind: StateKind) -> StateColumns:
    """Read states as labels if they recur, and as vectors if they are measurements. Some are both."""
    rows = len(table)
    if not columns:
        return StateColumns(np.zeros(rows, np.int32), np.zeros(rows, np.int32), 1, [], None, None)
    kinds = cells.kinds_of(table, columns)
    as_labels, as_vectors = (
        _inferred(table, columns, kinds) if kind == "auto" else (kind == "labels", kind == "numbers")
    )

    # Each column is read together with its next column, whose rows then follow its own.
    sides = [[column, *next_columns[index : index + 1]] for index, column in enumerate(columns)]
    needed = [True, *([_is_given(table, next_columns)] if next_columns else [])]
    is_given = np.concatenate([np.broadcast_to(wanted, rows) for wanted in needed])
    labelled = {index: side for index, side in enumerate(sides) if as_labels or kinds[index] == "words"}
    levels = dict(zip(labelled, read_each(table, list(labelled.values()), table.lookalikes, needed), strict=True))
    codes = {index: np.concatenate(each.codes) for index, each in levels.items()}
    if as_labels:
        state, example = _combined(list(codes.values()), is_given)
        names = [levels[index].names[code[example]].tolist() for index, code in codes.items()]
    else:
        state, example, names = np.where(is_given, np.arange(len(is_given), dtype=np.int32), -1), slice(None), None
    next_state = state[rows:] if next_columns else None
    if not as_vectors:
        for index, each in levels.items() if kind == "auto" else ():
            _check_readable(columns[index], each.names, rows)
        return StateColumns(state[:rows], next_state, int(state.max()) + 1, names, None, None)

    plain = cells.plain_numbers(
        table, [x for side, kind in zip(sides, kinds, strict=True) if kind != "words" for x in side]
    )

    def measured(side: list[str]) -> np.ndarray:
        found = [cells.finite_numbers(table, x, next(plain), at) for x, at in zip(side, needed, strict=True)]
        return np.concatenate(found)

    categories = [levels[i].names.tolist() if kinds[i] == "words" else None for i in range(len(columns))]
    _check_size(columns, categories, rows)
    parts = [(codes[i] if kinds[i] == "words" else measured(side))[example] for i, side in enumerate(sides)]
    return StateColumns(state[:rows], next_state, len(parts[0]), names, to_vectors(parts, categories), categories)


def _inferred(table: Sheet, columns: Sequence[str], kinds: Sequence[str]) -> tuple[bool, bool]:
    """Say whether the first rows' states can be labels, and whether they can be measurements."""
    sample = f"SELECT {', '.join(table.columns[column].sql for column in columns)} FROM cells LIMIT {cells.SAMPLE_ROWS}"
    (distinct,) = table.one(f"SELECT count(*) FROM (SELECT DISTINCT * FROM ({sample}))")
    recur = distinct <= max(16, min(len(table), cells.SAMPLE_ROWS) // 4)
    measure = "fractions" in kinds or (not recur and len(columns) > 1 and "whole numbers" in kinds)
    return recur or not measure, measure


def to_vectors(parts: Sequence[np.ndarray], categories: Sequence[list[str] | None]) -> np.ndarray:
    """Put columns of numbers side by side, with an indicator for each label of the others."""
    entries = [
        part[:, None] if levels is None else part[:, None] == np.arange(len(levels))
        for part, levels in zip(parts, categories, strict=True)
    ]
    return np.concatenate(entries, axis=1, dtype=float)


def _is_given(table: Sheet, columns: Sequence[str]) -> np.ndarray:
    blank = "lower(trim(coalesce({}::VARCHAR, ''))) IN ('', 'nan')"
    filled = " OR ".join(
        f"NOT {blank.format(cell)}" if is_text else f"NOT coalesce(isnan({cell}::DOUBLE), true)"
        for _, cell, is_text in map(table.columns.__getitem__, columns)
    )
    if cells.kind_of(table, columns[0]) != "words":
        filled = f"({filled}) AND {table.columns[columns[0]].sql}::VARCHAR <> 'NA'"
    return table.fetch(f"coalesce({filled}, true)")


def _combined(codes: Sequence[np.ndarray], is_given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct combinations of codes. Return every row's number, or −1, and a row with each number."""
    state = np.zeros(len(is_given), np.int64)
    for code in codes:
        state = np.where(is_given, state * (int(code.max()) + 1) + code, -1)
        if state.max() > 4 * len(state):
            state = np.unique(state, return_inverse=True)[1] - int(not is_given.all())
        else:  # counting is several times faster than sorting
            rank = np.cumsum(np.bincount(state[is_given]) > 0) - 1
            state = np.where(is_given, rank[state], -1)
    example = np.empty(state.max() + 2, np.int64)
    example[state] = np.arange(len(state))
    return state.astype(np.int32), example[:-1]


def _check_readable(column: str, labels: np.ndarray, rows: int) -> None:
    """Refuse to make a new label of each row, where its cell is really several measurements."""
    first = labels[0]
    if first.startswith(_PACKED_BY_RLLIB):
        raise InputError(
            f"Column {column!r} holds RLlib's compressed pickles, which can run code and are not opened. "
            "Record the log with output_compress_columns=[]."
        )
    if len(labels) > max(16, rows / 4) and re.fullmatch(r"[\[({].*\d\.\d.*[\])}]", first):
        raise InputError(
            f"Column {column!r} holds several numbers as one text, such as {first[:60]!r}. Save the table as "
            "Parquet or with a column for each number; or give --states labels if these are names."
        )


def _check_size(columns: Sequence[str], categories: Sequence[list[str] | None], rows: int) -> None:
    for column, levels in zip(columns, categories, strict=True):
        if levels is not None and len(levels) > _MOST_CATEGORIES:
            raise InputError(
                f"Column {column!r} has {len(levels):,} labels; beside numbers the limit is {_MOST_CATEGORIES}. "
                "Leave it out of the state, or give --states labels."
            )
    entries = rows * sum(1 if levels is None else len(levels) for levels in categories)
    if entries > _MOST_VECTOR_ENTRIES:
        raise InputError(f"The states hold {entries:,} numbers; the limit is {_MOST_VECTOR_ENTRIES:,}. Give a sample.")
