"""Open a file, a data frame or a set of arrays as a table."""

import csv
import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from jaxrl_pess.core import InputError
from jaxrl_pess.io import database as sql
from jaxrl_pess.io.database import Database
from jaxrl_pess.io.reading import archives, arrays, delimited, typed
from jaxrl_pess.io.reading.table import Source

Encoding = str
"""The name of any text encoding that Python knows."""
_MOST_BYTES = 2**35
_DAMAGED = (duckdb.InvalidInputException, duckdb.ConversionException, EOFError, csv.Error, gzip.BadGzipFile, zlib.error)
# For the suffixes of formats that are not read: what such a file is, and how to convert it.
_FOREIGN = {
    ".xlsx .xlsm .xlsb .xls .ods .numbers": "is a workbook. Save its sheet as CSV (UTF-8).",
    ".rdata .rda .rds": 'is an R file. In R, load it and run write.csv(table, "log.csv", row.names = FALSE).',
    ".dta .sav .sas7bdat .xpt": "is a Stata, SPSS or SAS file. Export it as CSV, or pass the frame that pandas reads.",
    ".feather .arrow .ipc .orc .avro": "is in a format that is not read. Save it as Parquet, or pass it as a frame.",
    ".pkl .pickle .pt .pth .joblib": "is a pickle, which can run code. Save its contents as Parquet or .npz.",
    ".npy .mat": "is a bare array or a MATLAB file. Save the arrays under their names, as .npz.",
    ".db .sqlite .sqlite3 .duckdb": "is a database. Export its table as CSV or Parquet.",
    ".zip .tar .tgz .7z .bz2 .xz .zst": "is compressed, and only .gz is read. Unpack it.",
}


@contextmanager
def opened(given: object, expected: Sequence[str], encoding: Encoding) -> Iterator[Source]:
    """Yield the source, in a database of its own. A text file's header is the line with most `expected` names."""
    _check_encoding(encoding)
    with tempfile.TemporaryDirectory(prefix="jaxrl-pess-") as scratch, sql.connect() as database:
        try:
            if isinstance(given, str | os.PathLike):
                yield _stored(database, Path(given), expected, encoding, Path(scratch))
            else:
                yield _in_memory(database, given)
        except UnicodeError:
            raise _not_text(encoding) from None
        except _DAMAGED as error:
            if "unicode" in str(error).lower():
                raise _not_text(encoding) from None
            raise InputError(f"The table cannot be read: {sql.cause_of(error)}. Repair it, or save it again.") from None


def _stored(database: Database, path: Path, expected: Sequence[str], encoding: Encoding, scratch: Path) -> Source:
    if path.is_dir():
        return _in_memory(database, archives.read_minari(path))
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Give the path of a saved table.")
    if not path.stat().st_size:
        raise InputError(f"{path.name} is empty. Give a header and at least one row.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path.name} is above the limit of {_MOST_BYTES >> 30} GiB. Give a sample of it.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if complaint := next((text for suffixes, text in _FOREIGN.items() if suffix in suffixes.split()), None):
        raise InputError(f"{path.name} {complaint}")
    if suffix in (".parquet", ".pq"):
        return typed.describe(database, f"read_parquet({sql.file(path)}, hive_partitioning = false)")
    if suffix in (".h5", ".hdf5", ".npz"):
        return _in_memory(database, archives.read(path))
    path = delimited.in_utf8(path, encoding, scratch)
    if suffix in (".jsonl", ".ndjson", ".json"):
        options = "sample_size = -1, hive_partitioning = false, map_inference_threshold = -1"
        return typed.describe(database, f"read_json({sql.file(path)}, {options})")
    return delimited.describe(database, path, expected)


def _in_memory(database: Database, given: Any) -> Source:
    table = archives.from_minari(given) if hasattr(type(given), "iterate_episodes") else given
    if isinstance(table, Mapping):
        table = archives.with_episodes(arrays.flatten(table))
    elif hasattr(type(table), "reset_index") and table.ndim == 2:
        table = arrays.from_pandas(table)
    try:
        database.register("given", table)
    except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
        if isinstance(table, Mapping) or hasattr(type(table), "columns"):
            cause = sql.cause_of(error)
            raise InputError(f"A column's type cannot be read ({cause}). Drop it, or make it text.") from None
        raise InputError(
            f"A {type(given).__name__} is no table. Give a path, a data frame, a dict of arrays or a Minari dataset."
        ) from None
    return typed.describe(database, "given")


def _check_encoding(encoding: Encoding) -> None:
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"--encoding is {encoding!r}; give a name that Python knows, such as cp1252.") from None


def _not_text(encoding: Encoding) -> InputError:
    return InputError(
        f"The file is not {encoding} text. Save it as CSV (UTF-8), or give its --encoding: such as cp1252 for Excel's "
        "plain CSV in Western languages, utf-16, or utf-16-be."
    )
