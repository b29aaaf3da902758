"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from typer.models import OptionInfo

from jaxrl_pess.io.reading.sources import Encoding
from jaxrl_pess.io.reading.table import Decimal
from jaxrl_pess.registry.importing import import_file

COLUMNS, READING = "Columns (found by their usual names; `none` leaves one out)", "Reading"

# Even an option for one column takes a list, or else the last of several would win unseen.
Columns = list[str] | None
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what this command wrote there before.")]
Imports = Annotated[
    list[Path] | None,
    typer.Option("--import", metavar="FILE", help="Run this Python file first, for the names that it registers."),
]
DecimalMark = Annotated[Decimal | None, typer.Option(help="The mark before decimals.", rich_help_panel=READING)]
TextEncoding = Annotated[
    Encoding, typer.Option(help="That of a text file, such as cp1252 or utf-16.", rich_help_panel=READING)
]


def import_all(files: Imports) -> None:
    for file in files or []:
        import_file(file)


def column(meaning: str) -> OptionInfo:
    return typer.Option(help=meaning, rich_help_panel=COLUMNS, metavar="COLUMN", show_default=False)


def reading(meaning: str, *names: str) -> OptionInfo:
    return typer.Option(*names, help=meaning, rich_help_panel=READING)
