"""Write a study's files into a folder that appears whole or not at all."""

import csv
import itertools
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import duckdb
import jax
import numpy as np

from jaxrl_pess.core.status import InputError
from jaxrl_pess.study.runner import Results
from jaxrl_pess.study.spec import Spec
from jaxrl_pess.study.summary import Diagnostic, Summary, summarise_diagnostics

FORMAT_VERSION = 1


def unused_folder(stem: str) -> Path:
    """Return the first of `stem`, `stem-2`, `stem-3`, ... that does not exist."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `target` if the block succeeds. Earlier results are never replaced."""
    target = target.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not an empty folder. Choose another --out, or move it away.")
    # An existing folder may be a mount point or the working directory, so it is filled rather than replaced.
    fills = target.exists()
    scratch = (target if fills else target.parent) / f".{target.name}-{uuid.uuid4().hex[:8]}.partial"
    scratch.mkdir(parents=True)
    try:
        yield scratch
    except BaseException:
        shutil.rmtree(scratch)
        raise
    if target.exists() and any(path != scratch for path in target.iterdir()):
        raise InputError(f"Something else wrote to {target} during the run, so the results are in {scratch}.")
    if not fills:
        scratch.rename(target)
        return
    for file in scratch.iterdir():
        file.rename(target / file.name)
    scratch.rmdir()


def manifest(spec: Spec, results: Results, summaries: list[Summary]) -> dict[str, Any]:
    """Return what was run, on what, and how it came out."""
    return {
        "format_version": FORMAT_VERSION,
        "study": spec.name,
        "spec": spec.text,
        "versions": {name: version(name) for name in ("jaxrl-pess", "jax")},
        "device": jax.devices()[0].device_kind,
        "precision": str(results.cells[0].value.dtype),
        "optimal_value": results.optimal_value,
        "behaviour_value": results.behaviour_value,
        "rollouts": results.rollouts,
        "summary": [summary._asdict() for summary in summaries],
        "diagnostics": [diagnostic._asdict() for diagnostic in summarise_diagnostics(results)],
    }


def write(folder: Path, results: Results, record: dict[str, Any]) -> None:
    """Write `results.parquet`, `summary.csv`, `study.json`, and `diagnostics.csv` if there are any."""
    _write_rows(folder / "results.parquet", results)
    _write_table(folder / "summary.csv", Summary._fields, record["summary"])
    if record["diagnostics"]:
        _write_table(folder / "diagnostics.csv", Diagnostic._fields, record["diagnostics"])
    (folder / "study.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def _write_table(path: Path, fields: tuple[str, ...], rows: list[dict[str, Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, [*fields, "format_version"], restval=FORMAT_VERSION)
        table.writeheader()
        table.writerows(row | {"algorithm": _as_text(row["algorithm"])} for row in rows)


def _write_rows(path: Path, results: Results) -> None:
    cells, replications = results.cells, len(results.cells[0].value)
    columns = {
        "cell": np.repeat(np.arange(1, len(cells) + 1, dtype=np.int32), replications),
        "replication": np.tile(np.arange(replications, dtype=np.int32), len(cells)),
        "suboptimality": np.concatenate([results.suboptimality(cell) for cell in cells]),
        **{name: np.concatenate([getattr(cell, name) for cell in cells]) for name in ("value", "estimate", "status")},
    }
    missing = np.full(replications, np.nan, np.float32)
    for name in dict.fromkeys(name for cell in cells for name in cell.diagnostics):
        columns[name] = np.concatenate([cell.diagnostics.get(name, missing).astype(float) for cell in cells])
    query = f"""
        COPY (
            SELECT $labels[cell] AS algorithm, $episodes[cell] AS episodes, replication, suboptimality,
                   status = 0 AS ok, * EXCLUDE (cell, replication, suboptimality)
            FROM trials
        ) TO $path (FORMAT parquet, KV_METADATA {{format_version: '{FORMAT_VERSION}'}})
    """
    values = {"labels": [cell.algorithm for cell in cells], "episodes": [cell.episodes for cell in cells]}
    with duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}) as database:
        try:
            database.register("trials", columns).execute(query, values | {"path": str(path)})
        except duckdb.IOException as error:
            raise OSError(str(error)) from error


def _as_text(label: str) -> str:
    """Stop a spreadsheet from running a label as a formula."""
    return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) else label
