"""A finished study, read from its folder."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxrl_pess.core.status import InputError
from jaxrl_pess.io import database as sql
from jaxrl_pess.study.plan import Cell, axes_of
from jaxrl_pess.study.store import read_manifest

ROWS = "results.parquet"


@dataclass(frozen=True)
class Results:
    folder: Path
    record: dict[str, Any] = field(repr=False)
    """What `study.json` holds: the manifest, and the lists `summary`, `measures`, `paired` and `slopes`."""
    _temporary_folder: Any = field(default=None, repr=False)
    """Held so that the folder lasts as long as the results."""

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for group in self.record["groups"] for cell in group["cells"]]

    @cached_property
    def axes(self) -> list[str]:
        return axes_of(self.cells)

    @property
    def summary(self) -> list[dict[str, Any]]:
        return self.record["summary"]

    def frame(self, kind: Literal["pandas", "polars", "arrow"] = "pandas") -> Any:
        """Return a row for each replication and cell, in a package that you have installed."""
        with sql.connect() as database:
            rows = database.sql(f"FROM {self._rows}")
            return {"pandas": rows.df, "polars": rows.pl, "arrow": rows.to_arrow_table}[kind]()

    def values(self, measure: str) -> np.ndarray:
        """Return one measure, by cell and replication. What is missing is NaN."""
        with sql.connect() as database:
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

    def plot(self, **settings: Any) -> Any:
        """Return a Matplotlib figure. The options are those of a spec's `plot`."""
        from jaxrl_pess.study.figure import figure_of  # Matplotlib is slow to import

        return figure_of(self, settings)

    @property
    def _rows(self) -> str:
        return f"read_parquet({sql.file(self.folder / ROWS)}, hive_partitioning = false)"


def load_study(folder: str | os.PathLike) -> Results:
    record = read_manifest(Path(folder))
    if not record.get("complete"):
        raise InputError(f"The study in {folder} has not finished. Run it again to resume.")
    return Results(Path(folder), record)
