"""Open a file, a data frame or a set of arrays as a table."""

import csv
import gzip
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import duckdb

from jaxrl_pess.core.status import InputError
from jaxrl_pess.io import arrays
from jaxrl_pess.io import database as sql
from jaxrl_pess.io.database import Database
from jaxrl_pess.io.names import plain
from jaxrl_pess.io.table import Column, Source

Encoding = Literal["utf-8", "utf-16", "latin-1"]
_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES, _MOST_COLUMNS, _MOST_LINE_BYTES, _MOST_BYTES = 50, 4096, 2**21, 2**35


@contextmanager
def opened(given: Any, expected: Sequence[str], encoding: Encoding) -> Iterator[tuple[Database, Source]]:
    """Yield a database and the source in it. A text file's header is the line with most `expected` names."""
    known = set(map(plain, expected))
    with sql.connect() as database:
        try:
            yield database, _source(database, given, lambda cell: plain(cell) in known, encoding)
        except UnicodeError:
            raise _not_text(encoding) from None
        except (duckdb.InvalidInputException, duckdb.ConversionException, EOFError, csv.Error) as error:
            if "unicode" in str(error).lower():
                raise _not_text(encoding) from None
            raise InputError(f"The table cannot be read: {sql.cause_of(error)}. Repair it, or save it again.") from None


def _source(database: Database, given: Any, is_known: Callable[[str], bool], encoding: Encoding) -> Source:
    if not isinstance(given, str | os.PathLike):
        columns = arrays.from_minari(given) if hasattr(given, "iterate_episodes") else given
        return _registered(database, arrays.flatten(columns) if isinstance(columns, Mapping) else columns)
    path = Path(given)
    if path.is_dir():
        return _source(database, arrays.open_minari(path), is_known, encoding)
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}. Give the path of a saved table.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path.name} is above the limit of {_MOST_BYTES >> 30} GiB. Give a sample of it.")
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".parquet" | ".pq":
            return _typed(database, f"read_parquet({sql.file(path)}, hive_partitioning = false)")
        case ".jsonl" | ".ndjson" | ".json":
            options = "sample_size = -1, hive_partitioning = false, map_inference_threshold = -1"
            return _typed(database, f"read_json({sql.file(path)}, {options})")
        case ".h5" | ".hdf5" | ".npz":
            return _source(database, arrays.read(path), is_known, encoding)
        case ".xlsx" | ".xls" | ".ods":
            raise InputError(f"{path.name} is a workbook. Save its sheet as CSV (UTF-8).")
    return _delimited(path, is_known, encoding)


def _registered(database: Database, frame: Any) -> Source:
    try:
        database.register("given", frame)
    except duckdb.InvalidInputException:
        raise InputError(
            f"A {type(frame).__name__} is no table. Give a path, a data frame, a dict of arrays or a Minari dataset."
        ) from None
    return _typed(database, "given")


def _typed(database: Database, relation: str) -> Source:
    """Describe a table whose columns have types, with a column for each entry of a list."""
    columns = []
    for name, kind, *_ in database.execute(f"DESCRIBE FROM {relation}").fetchall():
        cell = sql.name(name)
        if kind.endswith("]"):
            (most,) = database.execute(f"SELECT max(len({cell})) FROM {relation}").fetchall()[0]
            entries = [(f"{name}[{i}]" if most > 1 else name, f"{cell}[{i + 1}]") for i in range(_counted(most or 0))]
        else:
            entries = [(name, cell)]
        for label, entry in entries:
            is_text = kind.startswith(("VARCHAR", "ENUM", "JSON", "STRUCT", "MAP", "UUID", "DATE", "TIME"))
            text = f"{entry} ->> '$'" if kind.startswith("JSON") else entry
            columns.append(Column(label, f"({text})::VARCHAR" if is_text else entry, is_text))
    return Source(relation, columns)


def _delimited(path: Path, is_known: Callable[[str], bool], encoding: Encoding) -> Source:
    """The known names settle both the header and the separator. DuckDB's own guess can drop or split rows unseen."""
    is_zipped = path.suffix.lower() == ".gz"
    with (gzip.open if is_zipped else open)(path, "rt", encoding=encoding.replace("utf-8", "utf-8-sig")) as text:
        lines = list(itertools.islice(iter(lambda: text.readline(_MOST_LINE_BYTES), ""), _MOST_TITLE_LINES))
    if not "".join(lines).strip():
        raise InputError(f"{path.name} is empty. Give a header and at least one row.")

    def split(number: int, separator: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([lines[number]], delimiter=separator, skipinitialspace=True))]

    def likeness(choice: tuple[int, str]) -> tuple[int, int]:
        cells = set(split(*choice)) - {""}
        return sum(map(is_known, cells)), 0 if any(map(is_known, cells)) else len(cells)

    number, separator = max(itertools.product(range(len(lines)), _SEPARATORS), key=likeness)
    header = split(number, separator)
    while len(header) > 1 and not header[-1]:
        header.pop()
    # A missing cell reads as NULL and an empty one as text, and a spare column catches any cell too many.
    types = ", ".join(f"'t{index}': 'VARCHAR'" for index in range(_counted(len(header)) + 1))
    relation = f"""read_csv(
        {sql.file(path)}, auto_detect = false, header = false, skip = {number + 1}, sep = {sql.literal(separator)},
        quote = '"', escape = '"', columns = {{{types}}}, encoding = {sql.literal(encoding)}, hive_partitioning = false,
        compression = '{"gzip" if is_zipped else "none"}', nullstr = chr(1),
        null_padding = true, strict_mode = false, parallel = false
    )"""
    columns = [Column(name, f"t{index}", True) for index, name in enumerate(header)]
    is_misshapen = f"t{len(header) - 1} IS NULL OR coalesce(trim(t{len(header)}), '') <> ''"
    # A quote that is never closed swallows the rows after it.
    whole_row = sql.literal(rf"\n([^\n{separator}]*[{separator}]){{{min(len(header) - 1, 999)}}}")
    for column in columns:
        is_misshapen += (
            f" OR CASE WHEN contains({column.sql}, chr(10)) THEN regexp_matches({column.sql}, {whole_row}) END"
        )
    return Source(relation, columns, number + 2, separator, is_misshapen)


def _counted(columns: int) -> int:
    if columns > _MOST_COLUMNS:
        raise InputError(f"The table has {columns:,} columns; the limit is {_MOST_COLUMNS:,}. Keep those you need.")
    return columns


def _not_text(encoding: Encoding) -> InputError:
    return InputError(f"The file is not {encoding} text. Save it as CSV (UTF-8), or give --encoding utf-16 or latin-1.")
