"""A study's pictures, and its page."""

import base64
import io
import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxrl_pess.io.output import new_file
from jaxrl_pess.report.page import write_page
from jaxrl_pess.report.plots import Line, Panel, draw
from jaxrl_pess.study import view
from jaxrl_pess.study.results import Results
from jaxrl_pess.study.settings import call_with
from jaxrl_pess.study.summary import Row, grouped, key_of, label_of, slope_weights

_MOST_SERIES, _MOST_PANELS, _MOST_TABLE_ROWS = 10, 12, 300
_SHARES = {
    "worse_than_logger": "Share worse than the logger",
    "estimate_holds": "Share worth at least its own estimate",
    "lower_holds": "Share worth at least its lower bound",
    "valid_quantifier": "Share with a valid penalty",
}


def figure_of(results: Results, plot: dict[str, Any]) -> Figure:
    measures, main = _measures(results), results.record["main"]
    plot = view.resolved(call_with(view.picture, plot, "plot"), results.axes, measures)
    x, split, worst_over = (
        plot.get("x", next(iter(_numeric_axes(results)), None)),
        plot.get("panels"),
        plot.get("worst_over"),
    )
    shown = plot.get("y", [[main], ["worst_5_percent"], *([["worse_than_logger"]] * ("worse_than_logger" in measures))])
    rows = _flat_rows(results)
    if x is None:  # with no number to run along, the cells stand side by side
        rows, x = [row | {"cell": label_of(row, results.axes) or "all"} for row in rows], "cell"
    series = (
        [] if x == "cell" else [axis for axis in _varying(rows, results.axes) if axis not in (x, split, worst_over)]
    )

    panels = []
    for part, names in itertools.product(grouped(rows, lambda row: row.get(split)).values(), shown):
        lines = []
        for style, name in enumerate(names):
            every = list(grouped(part, lambda row: key_of(row, series)).values())
            found = [
                line
                for index in np.unique(np.linspace(0, len(every) - 1, _MOST_SERIES).round().astype(int))
                for line in _line(every[index], x, name, label_of(every[index][0], series), style)
            ]
            if style and len(found) > 1 and all(_is_same(line, found[0]) for line in found):
                found = [found[0]._replace(label=_words(name), is_reference=True)]  # it is the same for every series
            lines += [x._replace(meaning=_words(name)) if style and not x.is_reference else x for x in found]
        if plot.get("log_y") and x == "episodes" and names[0] == main:
            lines = list(map(_with_slope, lines))
        if names[0] in (main, "worst_5_percent") and not plot.get("log_y") and not worst_over:
            lines += _logger(part, x)
        titles = label_of(part[0], [split] if split else []), "" if split and len(shown) == 1 else _title(names, main)
        panels.append(Panel(": ".join(filter(None, titles)), lines, is_share=names[0] in _SHARES))
    ylabel = _title(shown[0], main) if split and len(shown) == 1 else ""
    return draw(panels[:_MOST_PANELS], _words(x), ylabel, bool(plot.get("log_y")))


def write_report(results: Results) -> None:
    """Write `plot.png` and `report.html`."""
    record, measures, main = results.record, _measures(results), results.record["main"]
    first = view.resolved(record["plot"], results.axes, measures)
    kept = {name: first[name] for name in ("x", "panels", "worst_over") if name in first}
    plots = [("", first)] + [("The mean, the tail and the risk", kept)] * ("y" in first and "panels" not in first)
    if record["slopes"] and not first.get("log_y"):
        plots.append(("Rates, with fitted slopes", kept | {"x": "episodes", "y": [main], "log_y": True}))
    for axis in _numeric_axes(results)[1:] if "x" not in first else []:
        plots.append((f"Against {_words(axis)}", {"x": axis}))
    if held := [name for name in measures if name in _SHARES and name != "worse_than_logger"]:
        plots.append(("How often bounds hold", kept | {"y": held[: 1 if "panels" in kept else None]}))

    pictures = []
    for heading, plot in plots:
        figure_of(results, plot).savefig(buffer := io.BytesIO(), dpi=120, format="png")
        pictures.append((heading, buffer.getvalue()))
    with new_file(results.folder / "plot.png", overwrite=True) as scratch:
        scratch.write_bytes(pictures[0][1])
    contents = {
        "axes": results.axes,
        "pictures": [(heading, base64.b64encode(picture).decode()) for heading, picture in pictures],
        "most_rows": _MOST_TABLE_ROWS,
        "others": [row for row in record["measures"] if row["measure"] not in (main, *record["summary"][0])],
    }
    with new_file(results.folder / "report.html", overwrite=True) as scratch:
        write_page(scratch, "study.html", record | contents)


def _measures(results: Results) -> list[str]:
    return [*dict.fromkeys([results.record["main"], *(row["measure"] for row in results.record["measures"])])]


def _numeric_axes(results: Results) -> list[str]:
    """Return the axes that a picture can run along, those with several values and then `episodes` first."""
    values = {axis: {cell.get(axis) for cell in results.cells} - {None} for axis in results.axes}
    numeric = [axis for axis, seen in values.items() if {type(x) for x in seen} <= {int, float} and seen]
    return sorted([x for x in numeric if len(values[x]) > 1], key=lambda axis: axis != "episodes") or numeric[:1]


def _varying(rows: list[Row], axes: list[str]) -> list[str]:
    return [axis for axis in axes if axis == "algorithm" or len({row.get(axis) for row in rows}) > 1]


def _flat_rows(results: Results) -> list[Row]:
    """Return a row for each cell, with every statistic of every measure."""
    rows = {key_of(row, results.axes): dict(row) for row in results.summary}
    for row in results.record["measures"]:
        name = row["measure"]
        statistics = {name + x.removeprefix("mean"): row[x] for x in ("mean", "mean_low", "mean_high")}
        rows[key_of(row, results.axes)] |= statistics | {f"{name}_percentile_95": row["percentile_95"]}
    return list(rows.values())


def _line(rows: list[Row], x: str, name: str, label: str, style: int) -> list[Line]:
    """Return the line of one series, if it has any values. Where several cells share a place, the worst is shown."""
    known = grouped([row for row in rows if row.get(name) is not None], lambda row: row.get(x))
    places = [None] if None in known else list(known) if x == "cell" else sorted(known)
    worst = [max(known[place], key=lambda row: row[name]) for place in places]
    y, low, high = (np.array([row.get(name + end) for row in worst], float) for end in ("", "_low", "_high"))
    return [Line(label, None if None in known else places, y, low, high, style)] * bool(known)


def _is_same(line: Line, other: Line) -> bool:
    return line.x == other.x and np.allclose(line.y, other.y, rtol=1e-4, atol=0)


def _with_slope(line: Line) -> Line:
    if line.x is None or (is_positive := line.y > 0).sum() < 2:
        return line
    return line._replace(note=f"slope {slope_weights(np.array(line.x)[is_positive]) @ np.log(line.y[is_positive]):.2f}")


def _logger(rows: list[Row], x: str) -> list[Line]:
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
    special = _SHARES | {main: f"Mean {_words(main)}, with 95% interval", "worst_5_percent": "Mean of the worst 5%"}
    return special.get(names[0], _words(names[0]).capitalize())


def _words(name: str) -> str:
    return name.replace("_percentile_95", ", 95th percentile").replace("_", " ")
