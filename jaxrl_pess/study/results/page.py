"""A study's page, and the figures that it shows."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path

from jaxrl_pess.io.saving.output import new_file
from jaxrl_pess.report.page import write_page
from jaxrl_pess.study.results import plot_settings
from jaxrl_pess.study.results.cells import Record, axes_of, cells_of
from jaxrl_pess.study.results.figure import SHARES, figure_of, in_words, numeric_axes

_MOST_TABLE_ROWS = 300


def write_report(folder: Path, record: Record) -> None:
    """Write `plot.png` and `report.html`."""
    pictures = [(heading, _png(record, plot)) for heading, plot in _plots(record)]
    with new_file(folder / "plot.png", overwrite=True) as scratch:
        scratch.write_bytes(pictures[0][1])
    contents = {
        "axes": axes_of(cells_of(record)),
        "tails": plot_settings.shown_tails(record["better"]),
        "pictures": [(heading, base64.b64encode(picture).decode()) for heading, picture in pictures],
        "most_rows": _MOST_TABLE_ROWS,
        "others": [row for row in record["measures"] if row["measure"] not in (record["main"], *record["summary"][0])],
    }
    with new_file(folder / "report.html", overwrite=True) as scratch:
        write_page(scratch, "study.html", record | contents)


def _plots(record: Record) -> Iterator[tuple[str, Record]]:
    """Yield the heading and settings of the study's own plot, and then of those that show what it leaves out."""
    cells, measures = cells_of(record), record["summarised"]
    own = plot_settings.resolved(record["plot"], axes_of(cells), measures, record["better"])
    axes = {name: own[name] for name in plot_settings.AXIS_SETTINGS if name in own}
    yield "", own
    if "y" in own and "panels" not in own:
        yield "The mean, the tail and the risk", axes
    if record["slopes"] and not own.get("log_y"):
        yield "Rates, with fitted slopes", axes | {"x": "episodes", "y": [record["main"]], "log_y": True}
    if "x" not in own:
        yield from ((f"Against {in_words(axis)}", {"x": axis}) for axis in numeric_axes(cells)[1:])
    if bounds := [name for name in measures if name in SHARES and name != "worse_than_logger"]:
        yield "How often bounds hold", axes | {"y": bounds[:1] if "panels" in own else bounds}


def _png(record: Record, plot: Record) -> bytes:
    figure_of(record, plot).savefig(buffer := io.BytesIO(), dpi=120, format="png")
    return buffer.getvalue()
