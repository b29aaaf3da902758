"""The self-contained HTML report of a study."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from jaxrl_pess.study import table
from jaxrl_pess.study.plots import plot_study
from jaxrl_pess.study.summary import Summary


def write_report(folder: Path, record: dict[str, Any], summaries: list[Summary], failure_advice: str) -> None:
    """Write `plot.png` and `report.html`."""
    picture = folder / "plot.png"
    logger_gap = None if record["behaviour_value"] is None else record["optimal_value"] - record["behaviour_value"]
    plot_study(summaries, logger_gap).savefig(picture, dpi=150)
    templates = jinja2.Environment(loader=jinja2.PackageLoader("jaxrl_pess.report", "pages"), autoescape=True)
    page = templates.get_template("study.html").render(
        record,
        logger_gap=logger_gap,
        number=table.number,
        headings=table.HEADINGS,
        rows=map(table.cells, summaries),
        plot=base64.b64encode(picture.read_bytes()).decode(),
        failure_advice=failure_advice,
    )
    (folder / "report.html").write_text(page, encoding="utf-8")
