"""One figure of a study: which of its cells become which lines, in which panels."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from jaxrl_pess.report.plots import Line, Panel, draw
from jaxrl_pess.study.results import plot_settings
from jaxrl_pess.study.results.cells import Cell, Record, axes_of, cells_of, coordinates, grouped, label_of
from jaxrl_pess.study.results.plot_settings import Better, shown_tails, usual_direction
from jaxrl_pess.study.results.summary import slope_weights

_MOST_SERIES, _MOST_PANELS = 10, 12
SHARES = {
    "worse_than_logger": "Share worse than the logger",
    "estimate_holds": "Share worth at least its own estimate",
    "lower_holds": "Share worth at least its lower bound",
    "valid_quantifier": "Share with a valid penalty",
}
_TAILS = {f"{end}_5_percent": f"Mean of the {end} 5%" for end in ("worst", "lowest", "highest")}


class _Roles(NamedTuple):
    """What each axis of a study does in one figure."""

    x: str
    series: list[str]
    """Each combination of these is a line."""
    main: str
    log_y: bool
    shows_logger: bool
    better: Better | None

    def is_higher_better(self, statistic: str) -> bool:
        measure = self.main if statistic in _TAILS else statistic.removesuffix("_percentile_95")
        return (self.better if measure == self.main else usual_direction(measure)) == "higher"


def figure_of(record: Record, settings: Record) -> Figure:
    cells, measures, main, better = cells_of(record), record["summarised"], record["main"], record["better"]
    axes = axes_of(cells)
    rows = _flat_rows(record, axes)
    plot = plot_settings.resolved(plot_settings.checked(settings), axes, measures, better)
    x = plot.get("x", next(iter(numeric_axes(cells)), None))
    split, log_y = plot.get("panels", ""), bool(plot.get("log_y"))
    series = [axis for axis in _varying(rows, axes) if axis not in (x, split, plot.get("worst_over"))]
    if x is None:  # with no number to run along, the cells stand side by side
        rows, x, series = [row | {"cell": label_of(row, axes) or "all"} for row in rows], "cell", []
    roles = _Roles(x, series, main, log_y, shows_logger=not log_y and "worst_over" not in plot, better=better)

    risk = [["worse_than_logger"]] if "worse_than_logger" in measures else []
    shown: list[list[str]] = plot.get("y", [[main], shown_tails(better), *risk])
    ylabel = _title(shown[0], main) if split and len(shown) == 1 else ""
    panels = []
    for part, names in itertools.product(grouped(rows, lambda row: row.get(split)).values(), shown):
        titles = label_of(part[0], [split] if split else []), "" if ylabel else _title(names, main)
        panels.append(Panel(": ".join(filter(None, titles)), _panel_lines(part, names, roles), names[0] in SHARES))
    return draw(panels[:_MOST_PANELS], in_words(x), ylabel, log_y)


def _panel_lines(rows: list[Record], names: list[str], roles: _Roles) -> list[Line]:
    lines = [line for style, name in enumerate(names) for line in _measure_lines(rows, name, style, roles)]
    if roles.log_y and roles.x == "episodes" and names[0] == roles.main:
        return list(map(_with_slope, lines))
    if roles.shows_logger and names[0] in (roles.main, "worst_5_percent"):
        return lines + _logger(rows, roles.x)
    return lines


def _measure_lines(rows: list[Record], name: str, style: int, roles: _Roles) -> list[Line]:
    """Return a line for each series, or for an even sample of them. A panel's first measure has style 0."""
    every = list(grouped(rows, lambda row: coordinates(row, roles.series)).values())
    sample = [every[index] for index in np.unique(np.linspace(0, len(every) - 1, _MOST_SERIES).round().astype(int))]
    worst = min if roles.is_higher_better(name) else max
    lines = [line for one in sample for line in _line(one, roles.x, name, label_of(one[0], roles.series), style, worst)]
    if style == 0:
        return lines
    if len(lines) > 1 and all(_is_same(line, lines[0]) for line in lines):
        return [lines[0]._replace(label=in_words(name), is_reference=True)]
    return [line._replace(meaning=in_words(name)) for line in lines]


def numeric_axes(cells: list[Cell]) -> list[str]:
    """Return the axes that a picture can run along, those with several values and then `episodes` first."""
    values = {axis: {cell.get(axis) for cell in cells} - {None} for axis in axes_of(cells)}
    numeric = [axis for axis, seen in values.items() if {type(x) for x in seen} <= {int, float} and seen]
    return sorted([x for x in numeric if len(values[x]) > 1], key=lambda axis: axis != "episodes") or numeric[:1]


def _varying(rows: list[Record], axes: list[str]) -> list[str]:
    return [axis for axis in axes if axis == "algorithm" or len({row.get(axis) for row in rows}) > 1]


def _flat_rows(record: Record, axes: list[str]) -> list[Record]:
    """Return a row for each cell, with every statistic of every measure."""
    rows = {coordinates(row, axes): dict(row) for row in record["summary"]}
    for row in record["measures"]:
        name = row["measure"]
        statistics = {name + x.removeprefix("mean"): row[x] for x in ("mean", "mean_low", "mean_high")}
        rows[coordinates(row, axes)] |= statistics | {f"{name}_percentile_95": row["percentile_95"]}
    return list(rows.values())


def _line(
    rows: list[Record], x: str, name: str, label: str, style: int, worst: Callable[..., Record] = max
) -> list[Line]:
    """Return the line of one series, if it has any values. Where several cells share a place, the worst is shown."""
    known = grouped([row for row in rows if row.get(name) is not None], lambda row: row.get(x))
    if not known:
        return []
    places = [None] if None in known else list(known) if x == "cell" else sorted(known)
    shown = [worst(known[place], key=lambda row: row[name]) for place in places]
    y, low, high = (np.array([row.get(name + end) for row in shown], float) for end in ("", "_low", "_high"))
    return [Line(label, None if None in known else places, y, low, high, style)]


def _is_same(line: Line, other: Line) -> bool:
    return line.x == other.x and np.allclose(line.y, other.y, rtol=1e-4, atol=0)


def _with_slope(line: Line) -> Line:
    if line.x is None or (is_positive := line.y > 0).sum() < 2:
        return line
    return line._replace(note=f"slope {slope_weights(np.array(line.x)[is_positive]) @ np.log(line.y[is_positive]):.2f}")


def _logger(rows: list[Record], x: str) -> list[Line]:
    """Return the logger's suboptimality, unless the series have different loggers."""
    gaps = [
        {x: row.get(x), "gap": row["optimal_value"] - row["behaviour_value"]}
        for row in rows
        if row.get("behaviour_value") is not None
    ]
    if len({row["gap"] for row in gaps}) == 1:
        gaps = [{"gap": gaps[0]["gap"]}]
    if any(len({row["gap"] for row in same}) > 1 for same in grouped(gaps, lambda row: row.get(x)).values()):
        return []
    return [line._replace(is_reference=True) for line in _line(gaps, x, "gap", "the logger", 0)]


def _title(names: list[str], main: str) -> str:
    if names == shown_tails(better=None):
        return "Means of the lowest and highest 5%"
    special = SHARES | _TAILS | {main: f"Mean {in_words(main)}, with 95% interval"}
    return special.get(names[0], in_words(names[0]).capitalize())


def in_words(name: str) -> str:
    return name.replace("_percentile_95", ", 95th percentile").replace("_", " ")
