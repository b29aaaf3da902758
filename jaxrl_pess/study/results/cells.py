"""Name and group the cells of a study, and the rows of its tables."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
Record = dict[str, Any]
"""A JSON object: `study.json`, or a row of one of its tables."""
Cell = Record
"""The value of each axis, as text or a number. An axis that does not apply is left out."""


def cells_of(manifest: Record) -> list[Cell]:
    return [cell for group in manifest["groups"] for cell in group["cells"]]


def axes_of(cells: list[Cell]) -> list[str]:
    return list(dict.fromkeys(axis for cell in cells for axis in cell))


def coordinates(cell: Cell, axes: list[str]) -> tuple[Hashable, ...]:
    return tuple(cell.get(axis) for axis in axes)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def label_of(cell: Cell, axes: list[str]) -> str:
    """Name a cell by some of its axes: a label stands alone, and a number follows its axis."""
    return ", ".join(_named(axis, cell[axis]) for axis in axes if cell.get(axis) is not None)


def _named(axis: str, value: str | float) -> str:
    formats: dict[type, str] = {int: ",", float: "g"}
    return value if isinstance(value, str) else f"{axis} = {value:{formats.get(type(value), '')}}"
