"""jaxrl-pess study"""

import json
from pathlib import Path
from typing import Annotated

import typer

from jaxrl_pess.cli import compiler
from jaxrl_pess.cli.errors import reporting_errors
from jaxrl_pess.cli.options import AsJson, Imports, import_all
from jaxrl_pess.cli.terminal import inert
from jaxrl_pess.core import InputError
from jaxrl_pess.io.saving.output import first_folder
from jaxrl_pess.report.numbers import count, number, percent
from jaxrl_pess.study import Results, Study
from jaxrl_pess.study.results.cells import Record, label_of
from jaxrl_pess.study.results.folder import MANIFEST
from jaxrl_pess.study.run.store import conflict
from jaxrl_pess.study.spec import named_studies

# A longer label would not leave room for the numbers in 80 columns, and becomes a footnote.
_LONGEST_LABEL, _MOST_ROWS = 10, 60


def study(
    spec: Annotated[str, typer.Argument(help=f"A TOML file, or one of: {', '.join(named_studies())}.")] = "default",
    out: Annotated[
        Path | None, typer.Option(help="A new folder, or this study's own to resume; by default, study-results.")
    ] = None,
    replications: Annotated[int | None, typer.Option(help="In place of the spec's. More extends a study.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Compute on this Dask cluster.")] = None,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Log many datasets from a known model, solve each, and score each policy."""
    compiler.configure()
    with reporting_errors(as_json):
        import_all(imports)
        loaded = Study.from_toml(spec, replications)
        out = out or first_folder("study-results", lambda folder: _can_hold(folder, loaded))
        try:
            results = _run_with_progress(loaded, out, scheduler)
        except (KeyboardInterrupt, SystemExit, OSError):
            if (out / MANIFEST).exists():
                typer.echo(inert(f"Stopped. What is done is kept in {out}; run the same command to resume."), err=True)
            raise
    if failures := sum(row["failures"] for row in results.summary):
        typer.echo(f"{failures:,} solves failed. {results.record['failure_advice']}", err=True)
    if as_json:
        typer.echo(json.dumps(results.record | {"out": str(out)}))
    else:
        _print_summary(results)
        typer.echo(inert(f"Results are in {out}; open {out / 'report.html'}"))


def _can_hold(folder: Path, loaded: Study) -> bool:
    try:
        return conflict(folder, loaded.plan) is None
    except InputError:
        return False


def _run_with_progress(loaded: Study, out: Path, scheduler: str | None) -> Results:
    from rich.console import Console  # slow to import, and only this command draws
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), "{task.completed:,.0f} of {task.total:,.0f} rows", TimeRemainingColumn()
    progress, bars = Progress(*columns, console=Console(stderr=True)), []

    def show(done: int, total: int) -> None:
        if not bars:
            progress.start()
            bars.append(progress.add_task("", completed=done, total=total))
        progress.update(bars[0], completed=done)

    try:
        return loaded.run(out, client=scheduler, on_progress=show)
    finally:
        if bars:
            progress.stop()


def _print_summary(results: Results) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    headings = "episodes", "mean", "95% interval", "worst 5%", "worse than\nlogger", "failures"
    columns = Column("algorithm", overflow="fold"), *(Column(name, justify="right", no_wrap=True) for name in headings)
    grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    rows = results.summary[:_MOST_ROWS]
    labels = [inert(label_of(row, [axis for axis in results.axes if axis != "episodes"])) for row in rows]
    footnotes = {x: f"[{n}]" for n, x in enumerate((x for x in dict.fromkeys(labels) if len(x) > _LONGEST_LABEL), 1)}
    for row, label, following in zip(rows, labels, [*rows[1:], rows[-1]], strict=True):
        grid.add_row(footnotes.get(label, label), *_cells(row), end_section=row["episodes"] != following["episodes"])
    console = Console(markup=False, emoji=False, highlight=False)
    console.print("\nSuboptimality: the optimal value less the policy's.")
    (optimal, logger), *others = {(row["optimal_value"], row["behaviour_value"]) for row in results.summary}
    if not others and logger is not None:
        console.print(
            f"The optimal value is {number(optimal)}, and the logger's suboptimality {number(optimal - logger)}."
        )
    console.print("", grid, *(f"{mark} {label}" for label, mark in footnotes.items()), "", sep="\n")
    if len(rows) < len(results.summary):
        console.print(f"summary.csv has {len(results.summary) - len(rows):,} more rows.")


def _cells(row: Record) -> tuple[str, ...]:
    return (
        count(row["episodes"]),
        number(row["mean"]),
        "–" if row["mean_low"] is None else f"{number(row['mean_low'])} to {number(row['mean_high'])}",
        number(row["worst_5_percent"]),
        percent(row.get("worse_than_logger")),
        count(row["failures"]),
    )
