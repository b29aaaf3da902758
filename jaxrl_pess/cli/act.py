"""jaxrl-pess act"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from jaxrl_pess.cli import compiler
from jaxrl_pess.cli.errors import reporting_errors
from jaxrl_pess.cli.options import AsJson, DecimalMark, Imports, Overwrite, TextEncoding, import_all
from jaxrl_pess.cli.terminal import inert
from jaxrl_pess.io import load_policy
from jaxrl_pess.io.saving.output import new_file, write_table


def act(
    policy: Annotated[Path, typer.Argument(help="The folder that `fit` wrote, or its policy.npz.")],
    states: Annotated[Path, typer.Argument(help="A table with the log's state columns, and a column of steps.")],
    out: Annotated[Path | None, typer.Option(help="A new table; by default CSV on standard output.")] = None,
    step: Annotated[int | None, typer.Option(help="The step of every row, from 0, in place of a column.")] = None,
    first_step: Annotated[int | None, typer.Option(help="What the column of steps calls the first.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes a randomised policy's draws repeatable.")] = None,
    overwrite: Overwrite = False,
    imports: Imports = None,
    as_json: AsJson = False,
    decimal: DecimalMark = None,
    encoding: TextEncoding = "utf-8",
) -> None:
    """Add a saved policy's advice to each row of a table of states."""
    compiler.configure()
    with reporting_errors(as_json), tempfile.TemporaryDirectory() as scratch:
        import_all(imports)
        advice = load_policy(policy).act(
            states, step=step, first_step=first_step, seed=seed, decimal=decimal, encoding=encoding
        )
        target = out or Path(scratch, "advice.csv")
        with new_file(target, overwrite) as file:
            write_table(file, advice.table(), target.suffix.lower())
        if as_json:
            chances = np.ma.masked_invalid(advice.probability)  # so that NaN is listed as None
            typer.echo(json.dumps({"action": advice.action.tolist(), "probability": chances.tolist()}))
        elif out is None:
            typer.echo(inert(target.read_bytes().decode()) if sys.stdout.isatty() else target.read_bytes(), nl=False)
    if silent := int(np.isnan(advice.probability).sum()):
        typer.echo(
            f"No advice on {silent:,} of {len(advice.action):,} rows, where the log had too little. Do as before.",
            err=True,
        )
