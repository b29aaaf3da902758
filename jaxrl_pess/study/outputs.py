"""Turn a study's chunks into its rows, tables and report."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_pess.io import database as sql
from jaxrl_pess.io.output import copy, new_file, write_records
from jaxrl_pess.study.results import ROWS, Results
from jaxrl_pess.study.store import FORMAT_VERSION, Store
from jaxrl_pess.study.summary import summarise

_TABLES = ("summary", "measures", "paired", "slopes")


def write_all(store: Store) -> dict[str, Any]:
    """Each file appears whole, and the manifest says `complete` only once all have."""
    from jaxrl_pess.study.pictures import write_report  # Matplotlib is slow to import

    store.write_manifest()
    with new_file(store.folder / ROWS, overwrite=True) as scratch:
        names = _write_rows(store, scratch)
    results = Results(store.folder, store.record)
    store.record |= summarise(results, names) | {"plot": store.plan.plot}
    for name in _TABLES:
        if rows := [row | {"format_version": FORMAT_VERSION} for row in store.record[name]]:
            with new_file(store.folder / f"{name}.csv", overwrite=True) as scratch:
                write_records(scratch, rows, first=results.axes)
    write_report(results)
    store.record["complete"] = True
    store.write_manifest()
    return store.record


def _write_rows(store: Store, path: Path) -> list[str]:
    """Write the rows by group, replication and cell, and return the names of their measures."""
    plan, kinds = store.plan, {}
    for group in plan.groups:
        for name, info in group.footprint().traced.out_info.items():
            kinds[name] = np.promote_types(kinds.get(name, info.dtype), info.dtype)
    names = sorted(kinds, key=lambda name: (name != plan.main, name))

    with sql.connect(memory="600MB", spill_in=store.folder) as database:
        first_cell = 0
        for index, group in enumerate(plan.groups):
            for start, columns in store.read(index):
                replication, cell = np.indices(next(iter(columns.values())).shape, np.int32)
                arrays = {"cell": first_cell + cell, "replication": start + replication, "ok": _ok(columns, plan.main)}
                arrays |= {f"m{names.index(x)}": column.astype(kinds[x]) for x, column in columns.items()}
                blanks = {f"m{i}": np.zeros(0, kinds[name]) for i, name in enumerate(names)}
                if not index and not start:
                    database.register("blank", {name: x.ravel()[:0] for name, x in (arrays | blanks).items()})
                    database.execute("CREATE TABLE trials AS FROM blank")
                database.register("chunk", {name: np.ascontiguousarray(x).ravel() for name, x in arrays.items()})
                database.execute("INSERT INTO trials BY NAME FROM chunk")
            first_cell += len(group.cells)

        axes = Results(store.folder, store.record).axes
        for index, axis in enumerate(axes):
            database.execute(f"SET VARIABLE axis{index} = {sql.values([cell.get(axis) for cell in plan.cells])}")
        selected = [f"getvariable('axis{index}')[cell + 1] AS {sql.name(axis)}" for index, axis in enumerate(axes)]
        main, *others = (f"m{index} AS {sql.name(name)}" for index, name in enumerate(names) if name != "ok")
        query = f"SELECT {', '.join([*selected, 'replication', main, 'ok', *others])} FROM trials"
        copy(database, query, path, ".parquet", f", KV_METADATA {{format_version: '{FORMAT_VERSION}'}}")
    return names


def _ok(columns: dict[str, np.ndarray], main: str) -> np.ndarray:
    is_ok = ~np.isnan(columns[main]) if main in columns else np.ones(next(iter(columns.values())).shape, bool)
    return is_ok & (columns.get("ok", 1) != 0) & (columns.get("status", 0) == 0)
