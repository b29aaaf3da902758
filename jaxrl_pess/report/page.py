"""Render a self-contained HTML page, in which everything that came from a user is escaped."""

from collections.abc import Mapping
from pathlib import Path

import jinja2

from jaxrl_pess.report import scales
from jaxrl_pess.report.numbers import count, number, percent


def write_page(path: Path, template: str, contents: Mapping[str, object]) -> None:
    loader = jinja2.PackageLoader("jaxrl_pess.report", "pages")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"number": number, "count": count, "percent": percent}
    page = pages.get_template(template).render(contents, axis=scales.Axis.over, shade=scales.shade)
    path.write_text(page, encoding="utf-8")
