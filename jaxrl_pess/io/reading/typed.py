"""Describe a table whose columns have types, with a column for each entry of a list or a struct."""

from typing import Any, NamedTuple

from jaxrl_pess.io import database as sql
from jaxrl_pess.io.database import Database
from jaxrl_pess.io.reading.table import Column, Source, check_width

_LISTS = ("list", "array")
_NUMBERS = ("int", "float", "double", "decimal", "boolean")  # how the names of these types end


class _Entry(NamedTuple):
    name: str
    sql: str
    type: Any


def describe(database: Database, relation: str) -> Source:
    entries = _entries(database, relation)
    if _has_batches(entries):
        lists = ", ".join(f"unnest({entry.sql}) AS {entry.sql}" for entry in entries if entry.type.id in _LISTS)
        relation = f"(SELECT {lists} FROM {relation})"
        entries = _entries(database, relation)
    while check_width(len(entries)) and any(entry.type.id in (*_LISTS, "struct") for entry in entries):
        longest = [f"max(len({entry.sql}))" for entry in entries if entry.type.id in _LISTS]
        lengths = iter(
            database.execute(f"SELECT {', '.join(longest)} FROM {relation}").fetchall()[0] if longest else ()
        )
        counts = [next(lengths) or 0 if entry.type.id in _LISTS else 1 for entry in entries]
        check_width(sum(counts))
        entries = [part for entry, count in zip(entries, counts, strict=True) for part in _parts(entry, count)]
    return Source(database, relation, list(map(_column, entries)))


def _entries(database: Database, relation: str) -> list[_Entry]:
    found = database.sql(f"FROM {relation}")
    return [_Entry(name, sql.name(name), kind) for name, kind in zip(found.columns, found.types, strict=True)]


def _has_batches(entries: list[_Entry]) -> bool:
    """RLlib's JSON has a line for each batch of steps: its `type`, and a list for each column."""
    kinds = {entry.name: entry.type.id for entry in entries}
    return kinds.get("type") == "varchar" and all(kinds.get(name) in _LISTS for name in ("obs", "actions", "rewards"))


def _parts(entry: _Entry, count: int) -> list[_Entry]:
    name, cell, kind = entry
    if kind.id in _LISTS:
        inner = kind.children[0][1]
        return [_Entry(f"{name}[{i}]" if count > 1 else name, f"{cell}[{i + 1}]", inner) for i in range(count)]
    if kind.id == "struct":
        fields = enumerate(kind.children, 1)
        return [_Entry(f"{name}[{key}]", f"struct_extract_at({cell}, {i})", inner) for i, (key, inner) in fields]
    return [entry]


def _column(entry: _Entry) -> Column:
    name, cell, kind = entry
    if kind.id.removesuffix("eger").endswith(_NUMBERS):
        return Column(name, cell, False)
    if kind.id == "interval":
        return Column(name, f"epoch({cell})", False)
    if kind.id == "blob":
        return Column(name, f"coalesce(try(decode({cell})), {cell}::VARCHAR)", True)
    return Column(name, f"({cell} ->> '$')" if str(kind) == "JSON" else f"{cell}::VARCHAR", True)
