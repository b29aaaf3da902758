"""jaxrl-pess study"""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Column, Table

from jaxrl_pess.cli.errors import reporting_errors
from jaxrl_pess.study import runner, store, table
from jaxrl_pess.study.spec import Spec, load, named_studies
from jaxrl_pess.study.summary import Summary, failure_advice, summarise

# A longer one would not leave room for the numbers in 80 columns, and becomes a footnote.
_LONGEST_LABEL = 10


def study(
    spec: Annotated[str, typer.Argument(help=f"A TOML file, or one of: {', '.join(named_studies())}.")] = "default",
    out: Annotated[Path | None, typer.Option(help="A new or empty folder; by default, study-results.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of the table.")] = False,
) -> None:
    """Log many datasets from a known model, solve each, and score each policy."""
    from jaxrl_pess.study.report import write_report

    with reporting_errors(as_json):
        loaded = load(spec)
        out = out or store.unused_folder("study-results")
        with store.new_folder(out) as folder:
            results = _run_with_progress(loaded)
            summaries, advice = summarise(results), failure_advice(results)
            record = store.manifest(loaded, results, summaries)
            store.write(folder, results, record)
            write_report(folder, record, summaries, advice)
    if advice:
        typer.echo(f"Some solves failed. {advice}", err=True)
    if as_json:
        typer.echo(json.dumps(record | {"out": str(out)}))
    else:
        _print_summary(results, summaries)
        typer.echo(f"Results are in {out}; open {out / 'report.html'}")


def _run_with_progress(spec: Spec) -> runner.Results:
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True)) as progress:
        bars = {
            size: progress.add_task(f"logs of {size:,} episodes", total=spec.replications) for size in spec.episodes
        }
        return runner.run(spec, lambda size, done: progress.update(bars[size], completed=done))


def _print_summary(results: runner.Results, summaries: list[Summary]) -> None:
    first, *numeric = (name.replace("than ", "than\n") for name in table.HEADINGS)
    columns = Column(first, overflow="fold"), *(Column(name, justify="right", no_wrap=True) for name in numeric)
    grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    labels = dict.fromkeys(row.algorithm for row in summaries)
    footnotes = {label: f"[{n}]" for n, label in enumerate((x for x in labels if len(x) > _LONGEST_LABEL), start=1)}
    for row in summaries:
        short = row._replace(algorithm=footnotes.get(row.algorithm, row.algorithm))
        grid.add_row(*table.cells(short), end_section=row.algorithm == summaries[-1].algorithm)
    optimal, logger = results.optimal_value, results.behaviour_value
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(f"\nSuboptimality: the optimal value, {table.number(optimal)}, less the policy's.")
    if logger is not None:
        console.print(f"The logger's is {table.number(optimal - logger)}.")
    console.print("", grid, *(f"{mark} {label}" for label, mark in footnotes.items()), "", sep="\n")
