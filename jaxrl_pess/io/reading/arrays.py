"""Turn arrays and pandas frames into flat columns of the types that DuckDB reads."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io.reading.table import check_width

Key = TypeVar("Key")
# How NumPy's and pandas' missing values print.
_MISSING = {"None", "nan", "NaT", "<NA>"}


def flatten(arrays: Mapping[Key, object]) -> dict[str, np.ndarray]:
    """Return a column for each entry of each array's rows. Single numbers, such as a version, are left out."""
    columns = _of_parts(None, arrays)
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) != 1:
        raise InputError(f"The arrays have lengths {lengths}; give each one entry for every row, and at least one row.")
    return columns


def from_pandas(frame: Any) -> Any:
    """Return a frame with its index as columns, and with plain values in place of intervals, periods and objects."""
    if not check_width(frame.shape[1]) or not len(frame):
        raise InputError("The table has no rows. Give at least one.")
    # A lone index with no name only numbers the rows.
    levels = [
        position
        for position, name in enumerate(frame.index.names)
        if (frame.index.nlevels > 1 if name is None else name not in frame.columns)
    ]
    frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame.columns]
    frame = frame.set_axis(names, axis="columns").reset_index(drop=True)
    for position, dtype in reversed(list(enumerate(frame.dtypes))):
        if not _is_read_as_it_is(dtype):
            columns = _columns(names[position], frame.iloc[:, position])
            frame = frame.iloc[:, np.arange(frame.shape[1]) != position].copy(deep=False)
            for offset, (name, column) in enumerate(columns.items()):
                frame.insert(position + offset, name, column, allow_duplicates=True)
    return frame


def _is_read_as_it_is(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.isnative and (dtype.kind in "biuM" or dtype in (np.float32, np.float64))
    if dtype.name == "category":
        return dtype.categories.inferred_type == "string"
    return not dtype.name.startswith(("period", "interval", "Sparse"))


def _columns(name: str, given: object) -> dict[str, np.ndarray]:
    if isinstance(given, Mapping):
        return _of_parts(name, given)
    array = _as_array(given)
    if not array.ndim or not array.size:
        return {}
    if array.dtype.names:
        return _of_parts(name, {field: array[field] for field in array.dtype.names})
    if array.ndim > 1:
        entries = array.reshape(len(array), -1).T
        check_width(len(entries))
        return _of_parts(name, dict(enumerate(entries))) if len(entries) > 1 else _columns(name, entries[0])
    return _of_objects(name, array) if array.dtype == object else {name: _plain(array)}


def _of_parts(name: str | None, parts: Mapping[Key, object]) -> dict[str, np.ndarray]:
    check_width(len(parts))
    columns = {}
    for key, part in parts.items():
        columns |= _columns(str(key) if name is None else f"{name}[{key}]", part)
        check_width(len(columns))
    return columns


def _as_array(given: Any) -> np.ndarray:
    if np.ma.is_masked(given):
        return np.where(given.mask, np.array(None), given.data.astype(object))
    try:
        array = np.asarray(given)
    except ValueError:  # its rows differ in shape
        return np.fromiter(given, object)
    # NumPy would make a word of a NaN in a list of words.
    return np.array(given, object) if array.dtype.kind == "U" and isinstance(given, list | tuple) else array


def _of_objects(name: str, cells: np.ndarray) -> dict[str, np.ndarray]:
    """Read cells of any type. Dicts and lists give a column for each entry, which is empty where a cell lacks it."""
    types = set(map(type, cells))
    if types <= {str, type(None)}:
        return {name: np.ascontiguousarray(cells)}
    if not any(issubclass(kind, Mapping | list | tuple | np.ndarray) for kind in types):
        return {name: np.fromiter(map(_text, cells), object)}
    rows = list(map(_entries, cells))
    keys = list(dict.fromkeys(key for row in rows for key in row))
    check_width(len(keys))
    parts = {key: [row.get(key) for row in rows] for key in keys}
    return _columns(name, parts[0]) if keys == [0] else _of_parts(name, parts)


def _entries(cell: object) -> Mapping[object, object]:
    cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
    if isinstance(cell, Mapping):
        return cell
    if isinstance(cell, list | tuple):
        return dict(enumerate(cell))
    return {} if _text(cell) is None else {0: cell}


def _text(cell: object) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if (text := str(cell)) in _MISSING and not isinstance(cell, str) else text


def _plain(array: np.ndarray) -> np.ndarray:
    match array.dtype.kind:
        case "b" | "i" | "u" | "U":
            return np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        case "f":
            return np.ascontiguousarray(array, np.float32 if array.itemsize <= 4 else np.float64)
        case "M":
            return array.astype("datetime64[us]")
        case "m":
            return np.where(np.isnat(array), np.nan, array.astype("timedelta64[us]").astype(float) / 1e6)
    return np.fromiter(map(_text, array), object)
