"""Write files that appear whole or not at all, replace nothing unasked, and keep text as text."""

import itertools
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl_pess._backend import Numbers
from jaxrl_pess.core import InputError
from jaxrl_pess.io import database as sql
from jaxrl_pess.io.saving.scratch import claimed, is_scratch

_FORMULA = r"^\s*[=+\-@]"


def first_folder(stem: str, suits: Callable[[Path], bool]) -> Path:
    """Return the first of `stem`, `stem-2`, `stem-3`, ... that suits."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(filter(suits, map(Path, names)))


@contextmanager
def new_file(target: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `target` if the block succeeds."""

    def check() -> None:
        if target.is_dir():
            raise InputError(f"{target} is a folder. Give the name of a file.")
        if target.exists() and not overwrite:
            raise InputError(f"{target} exists. Choose another name, or give --overwrite.")

    check()
    with claimed(target, inside=target.parent) as draft:
        yield draft
        _flush(draft)
        check()
        draft.replace(target)


@contextmanager
def new_folder(target: Path, replaceable: Collection[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files become those of `target`, which may hold only `replaceable` names."""
    target = target.resolve()

    def is_taken() -> bool:
        held = (x for x in target.iterdir() if not is_scratch(x))
        return target.exists() and (not target.is_dir() or any(x.name not in replaceable or x.is_dir() for x in held))

    if target.is_file():
        raise InputError(f"{target} is a file. Give --out a new or empty folder.")
    # An existing folder may be a mount point or the working directory, so it is filled rather than replaced.
    with claimed(target, inside=target if target.exists() else target.parent) as draft:
        scratch, finished = draft.parent, draft.with_name("finished")
        if finished.exists():  # a process was killed while it moved these in, and the old files may be gone
            _move_in(finished, target)
        if is_taken():
            remedy = "as it holds files that are never replaced" if replaceable else "or give --overwrite"
            raise InputError(f"{target} exists and is not an empty folder. Choose another --out, {remedy}.")
        draft.mkdir()
        yield draft
        for file in draft.iterdir():
            _flush(file)
        if is_taken():
            kept = draft.rename(first_folder(f"{scratch.parent / target.name}-kept", lambda x: not x.exists()))
            raise InputError(f"Something else wrote to {target} during the run, so the results are in {kept}.")
        if not target.exists():
            draft.rename(target)
            return
        draft.rename(finished)
        for name in replaceable:  # first, so that old and new files never stand side by side
            (target / name).unlink(missing_ok=True)
        _move_in(finished, target)


def _flush(path: Path) -> None:
    """Without this, a power cut could leave the new name on an empty file."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _move_in(finished: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for file in list(finished.iterdir()):
        file.replace(target / file.name)
    finished.rmdir()


def write_json(path: Path, record: object) -> None:
    path.write_text(json.dumps(record, indent=2, allow_nan=False) + "\n", encoding="utf-8")


class Coded(NamedTuple):
    """A column of labels, as an index into them for each row. −1 is an empty cell."""

    labels: Iterable[object]
    codes: np.ndarray


def write_table(path: Path, columns: Mapping[str, Coded | Numbers], kind: str = ".csv") -> None:
    """Write columns of numbers or `Coded` labels in the format of the suffix `kind`. NaN becomes an empty cell."""
    with sql.connect() as database:
        arrays, cells = {}, []
        for index, (name, column) in enumerate(columns.items()):
            arrays[f"c{index}"], cell = column, f"c{index}"
            if isinstance(column, Coded):
                database.execute(f"SET VARIABLE labels{index} = {sql.values(column.labels)}")
                arrays[cell], cell = column.codes, f"getvariable('labels{index}')[nullif({cell}::BIGINT + 1, 0)]"
            cells.append(f"{cell} AS {sql.name(name)}")
        database.register("given", arrays)
        copy(database, f"SELECT {', '.join(cells)} FROM given", path, kind)


def write_records(path: Path, rows: Sequence[Mapping[str, object]], first: Collection[str] = ()) -> None:
    """Write dicts as the rows of a CSV file, starting with the `first` columns that they have."""
    names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name not in first)
    write_table(path, {name: Coded([row.get(name) for row in rows], np.arange(len(rows))) for name in names})


def copy(database: sql.Database, query: str, path: Path, kind: str = ".csv", options: str = "") -> None:
    """Write a query's result. Where a spreadsheet might open it, text that it would run gets a leading apostrophe."""
    formats = {".csv": "csv", ".tsv": "csv, DELIMITER '\t'", ".parquet": "parquet", ".jsonl": "json"}
    if kind not in formats:
        raise InputError(f"A table cannot be written as {kind!r}. End its name with one of: {', '.join(formats)}.")
    if formats[kind].startswith("csv"):
        query = _without_formulas(database, query)
    database.execute(
        f"COPY ({query}) TO {sql.literal(str(path.absolute()))} (FORMAT {formats[kind]}, USE_TMP_FILE false {options})"
    )


def _without_formulas(database: sql.Database, query: str) -> str:
    cells = []
    for position, (name, kind, *_) in enumerate(database.execute(f"DESCRIBE {query}").fetchall(), 1):
        cell = f"#{position}"  # DuckDB would confuse names that differ only in case
        if kind.startswith(("VARCHAR", "ENUM")):
            text = f"{cell}::VARCHAR"
            runs = f"regexp_matches({text}, '{_FORMULA}') AND try_cast({text} AS DOUBLE) IS NULL"
            cell = f"CASE WHEN {runs} THEN '''' || {text} ELSE {text} END"
        heading = f"'{name}" if re.match(_FORMULA, name) else name
        cells.append(f"{cell} AS {sql.name(heading)}")
    return f"SELECT {', '.join(cells)} FROM ({query})"
