"""Turn a study's chunks into its rows, tables and report."""

from pathlib import Path

import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io import database as sql
from jaxrl_pess.io.saving.output import copy, new_file, write_records
from jaxrl_pess.study.results.cells import Record, axes_of
from jaxrl_pess.study.results.folder import FORMAT_VERSION, ROWS, file_checksum, read_chunks
from jaxrl_pess.study.results.loading import Results
from jaxrl_pess.study.results.summary import summarise
from jaxrl_pess.study.run.plan import Plan
from jaxrl_pess.study.run.store import Store

_TABLES = ("summary", "measures", "paired", "slopes")


def write_all(store: Store) -> Record:
    """Each file appears whole, and the manifest says `complete` only once all have."""
    from jaxrl_pess.study.results.page import write_report  # Matplotlib is slow to import

    store.write_manifest()
    types = _measure_types(store.plan)
    with new_file(store.folder / ROWS, overwrite=True) as scratch:
        _write_rows(store, types, scratch)
    results = Results(store.folder, store.record)
    store.record |= summarise(store.record, results.values, has_status="status" in types) | {"plot": store.plan.plot}
    for name in _TABLES:
        if rows := [row | {"format_version": FORMAT_VERSION} for row in store.record[name]]:
            with new_file(store.folder / f"{name}.csv", overwrite=True) as scratch:
                write_records(scratch, rows, first=results.axes)
    write_report(store.folder, store.record)
    written = (store.folder / name for name in (ROWS, *(f"{x}.csv" for x in _TABLES), "plot.png", "report.html"))
    store.record |= {"files": {path.name: file_checksum(path) for path in written if path.exists()}, "complete": True}
    store.write_manifest()
    return store.record


def _measure_types(plan: Plan) -> dict[str, np.dtype]:
    """Return a type for each measure that holds it in every group."""
    return {
        name: np.result_type(*(group.measures[name].dtype for group in plan.groups if name in group.measures))
        for name in plan.measures
    }


def _write_rows(store: Store, types: dict[str, np.dtype], path: Path) -> None:
    """Write the rows by group, replication and cell."""
    cells, axes = store.plan.cells, axes_of(store.plan.cells)
    with sql.connect(memory="600MB", spill_in=store.folder) as database:
        _load_trials(database, store, types)
        for index, axis in enumerate(axes):
            database.execute(f"SET VARIABLE axis{index} = {sql.values([cell.get(axis) for cell in cells])}")
        selected = [f"getvariable('axis{index}')[cell + 1] AS {sql.name(axis)}" for index, axis in enumerate(axes)]
        main, *others = (f"m{index} AS {sql.name(name)}" for index, name in enumerate(types) if name != "ok")
        query = f"SELECT {', '.join([*selected, 'replication', main, 'ok', *others])} FROM trials"
        copy(database, query, path, ".parquet", f", KV_METADATA {{format_version: '{FORMAT_VERSION}'}}")


def _load_trials(database: sql.Database, store: Store, types: dict[str, np.dtype]) -> None:
    """Fill the table `trials` a chunk at a time. Its measures are m0, m1, ..., as a user's names could be any."""
    alias = {name: f"m{index}" for index, name in enumerate(types)}
    every = {"cell": np.int32, "replication": np.int32, "ok": bool} | {alias[name]: types[name] for name in types}
    database.register("blank", {column: np.zeros(0, kind) for column, kind in every.items()})
    database.execute("CREATE TABLE trials AS FROM blank")
    first_cell = 0
    for index, group in enumerate(store.plan.groups):
        for start, columns in read_chunks(store.folder, index):
            replication, cell = np.indices(next(iter(columns.values())).shape, np.int32)
            arrays = {
                "cell": first_cell + cell,
                "replication": start + replication,
                "ok": _ok(columns, store.plan.main),
            }
            arrays |= {alias[name]: column.astype(types[name]) for name, column in columns.items()}
            database.register("chunk", {name: np.ascontiguousarray(x).ravel() for name, x in arrays.items()})
            database.execute("INSERT INTO trials BY NAME FROM chunk")
        first_cell += len(group.cells)
    if database.execute("SELECT count(*) FROM trials").fetchall() != [(store.plan.rows,)]:
        raise InputError(f"A chunk in {store.folder} was damaged or removed during the run. Run it again to resume.")


def _ok(columns: dict[str, np.ndarray], main: str) -> np.ndarray:
    is_ok = ~np.isnan(columns[main]) if main in columns else np.ones(next(iter(columns.values())).shape, bool)
    return is_ok & (columns.get("ok", 1) != 0) & (columns.get("status", 0) == 0)
