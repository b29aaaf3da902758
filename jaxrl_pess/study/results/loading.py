"""A finished study, read from its folder."""

import logging
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import duckdb
import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io import database as sql
from jaxrl_pess.study.results.cells import Cell, Record, axes_of, cells_of
from jaxrl_pess.study.results.folder import (
    MANIFEST,
    ROWS,
    damaged,
    file_checksum,
    is_altered,
    read_chunks,
    read_manifest,
)
from jaxrl_pess.study.results.plot_settings import Better

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Results:
    folder: Path
    record: Record = field(repr=False)
    """What `study.json` holds: the manifest, and the lists `summary`, `measures`, `paired` and `slopes`."""
    _temporary_folder: object = field(default=None, repr=False)
    """Held so that the folder lasts as long as the results."""

    @cached_property
    def cells(self) -> list[Cell]:
        return cells_of(self.record)

    @cached_property
    def axes(self) -> list[str]:
        return axes_of(self.cells)

    @property
    def summary(self) -> list[Record]:
        return self.record["summary"]

    @property
    def better(self) -> Better | None:
        """Which values of the main measure the summary takes to be better, if it is known."""
        return self.record["better"]

    def frame(self, kind: Literal["pandas", "polars", "arrow"] = "pandas") -> Any:
        """Return a row for each replication and cell, in a package that you have installed."""
        with self._connect() as database:
            rows = database.sql(f"FROM {self._rows}")
            return {"pandas": rows.df, "polars": rows.pl, "arrow": rows.to_arrow_table}[kind]()

    def values(self, measure: str) -> np.ndarray:
        """Return one measure, by cell and replication. What is missing is NaN."""
        with self._connect() as database:
            kinds = {name: kind for name, kind, *_ in database.execute(f"DESCRIBE FROM {self._rows}").fetchall()}
            if measure not in kinds or measure in self.axes:
                raise InputError(f"There is no measure {measure!r}. The columns are: {', '.join(kinds)}.")
            kind = "FLOAT" if kinds[measure] in ("FLOAT", "BOOLEAN") else "DOUBLE"
            cell = f"coalesce({sql.name(measure)}::{kind}, 'nan')"
            flat = np.asarray(database.execute(f"SELECT {cell} AS x FROM {self._rows}").fetchnumpy()["x"])
        count, sizes = self.record["replications"], [len(group["cells"]) for group in self.record["groups"]]
        return np.concatenate(
            [part.reshape(count, -1).T for part in np.split(flat, count * np.cumsum(sizes[:-1], dtype=int))]
        )

    def plot(self, **settings: object) -> "Figure":
        """Return a Matplotlib figure. The options are those of a spec's `plot`."""
        from jaxrl_pess.study.results.figure import figure_of  # Matplotlib is slow to import

        return figure_of(self.record, settings)

    def _connect(self) -> AbstractContextManager[sql.Database]:
        if not (self.folder / ROWS).is_file() or self._has_changed(ROWS):
            raise damaged(self.folder / ROWS)
        return sql.connect()

    def _has_changed(self, name: str) -> bool:
        checksum, path = self.record.get("files", {}).get(name), self.folder / name
        return checksum is not None and path.is_file() and file_checksum(path) != checksum

    def _agrees_with_chunks(self) -> bool:
        """Check the rows of a folder that has no checksums."""
        first_cells = np.cumsum([0, *(len(group["cells"]) for group in self.record["groups"])])
        for measure in self.record["summarised"]:
            try:
                by_group = np.split(self.values(measure), first_cells[1:-1])
            except (duckdb.Error, OSError, ValueError):
                return False
            for group, values in enumerate(by_group):
                for start, columns in read_chunks(self.folder, group):
                    stored = columns.get(measure, values[:, :0].T).T
                    if not np.array_equal(values[:, start : start + stored.shape[1]], stored, equal_nan=True):
                        return False
        return True

    @property
    def _rows(self) -> str:
        return f"read_parquet({sql.file(self.folder / ROWS)}, hive_partitioning = false)"


def load_study(folder: str | os.PathLike) -> Results:
    """Open a finished study. One whose rows or summaries have changed since they were written is refused."""
    path = Path(folder)
    record = read_manifest(path)
    if is_altered(record):
        raise damaged(path / MANIFEST)
    if not record.get("complete"):
        raise InputError(f"The study in {folder} has not finished. Run it again to resume.")
    if not record.keys() >= {"groups", "main", "summarised", "summary", "measures"}:
        raise damaged(path / MANIFEST)
    results = Results(path, {"better": "lower"} | record)  # as version 0.1 took for granted
    changed = list(filter(results._has_changed, record.get("files", {})))
    if ROWS in changed or ("files" not in record and (path / ROWS).exists() and not results._agrees_with_chunks()):
        raise damaged(path / ROWS)
    for name in changed:  # nothing reads these back, and the user may have meant to edit them
        message = "%r has changed since it was written. Run the study again in that folder to rebuild it."
        logging.getLogger("jaxrl_pess").warning(message, str(path / name))
    return results
