"""Draw panels of lines. Figures use no global state, so they need no display."""

from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter

# Okabe and Ito's colours, which stay apart under colour blindness; markers keep them apart in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS, _STYLES, _COLUMNS = "osD^vP", ("-", ":", "-."), 3


class Line(NamedTuple):
    label: str
    """Lines with one label have one colour."""
    x: list[Any] | None
    """Numbers or labels; None for a level that does not depend on it."""
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray
    style: int = 0
    meaning: str = ""
    note: str = ""
    """Shown in the panel, in the line's colour."""
    is_reference: bool = False


class Panel(NamedTuple):
    title: str
    lines: list[Line]
    is_share: bool = False


def draw(panels: list[Panel], xlabel: str, ylabel: str, log_y: bool) -> Figure:
    columns = min(len(panels), _COLUMNS)
    rows = -(-len(panels) // columns)
    labels = list(dict.fromkeys(line.label for panel in panels for line in panel.lines if not line.is_reference))
    figure = Figure(figsize=(max(3.8 * columns, 7), 3.3 * rows + 0.9), layout="constrained")
    grid, legend = figure.subplots(rows, columns, squeeze=False).ravel(), {}
    for axes, panel in zip(grid, panels, strict=False):
        for line in panel.lines:
            look, is_log = _look(line, labels), log_y and not panel.is_share
            if line.x is None:
                drawn = axes.axhline(line.y[0], **(look | {"marker": ""}))
            else:
                y = np.where(line.y > 0, line.y, np.nan) if is_log else line.y
                (drawn,) = axes.plot(line.x, y, **look)
                low = np.maximum(line.low, y / 10) if is_log else line.low
                axes.fill_between(line.x, low, line.high, color=look["color"], alpha=0.2, lw=0)
            legend.setdefault(": ".join(filter(None, (line.label, line.meaning))), drawn)
        for index, line in enumerate(reversed([line for line in panel.lines if line.note])):
            text = f"{line.meaning}: {line.note}" if line.meaning else line.note
            _plain(
                axes.text(0.03, 0.03 + 0.06 * index, text, color=_look(line, labels)["color"], transform=axes.transAxes)
            )
        _finish(axes, panel, xlabel, log_y)
    for axes in grid[len(panels) :]:
        axes.remove()
    _plain(figure.supylabel(ylabel, fontsize="medium"))
    if legend := {label: line for label, line in legend.items() if label}:
        across = max(1, min(4, int(11 * figure.get_figwidth()) // (max(map(len, legend)) + 8)))
        made = figure.legend(legend.values(), legend, loc="outside lower center", ncols=across, frameon=False)
        for text in made.get_texts():
            _plain(text)
    return figure


def _look(line: Line, labels: list[str]) -> dict[str, Any]:
    if line.is_reference:
        return {"color": "0.4", "ls": "--", "lw": 1}
    index = labels.index(line.label)
    colour = (
        _COLOURS[index] if len(labels) <= len(_COLOURS) else matplotlib.colormaps["viridis"](0.9 * index / len(labels))
    )
    marker = _MARKERS[index % len(_MARKERS)]
    return {"color": colour, "marker": marker, "ms": 3 if line.style else 5, "ls": _STYLES[line.style % len(_STYLES)]}


def _finish(axes: Axes, panel: Panel, xlabel: str, log_y: bool) -> None:
    places = sorted({x for line in panel.lines for x in line.x or []})
    if places and not isinstance(places[0], str):
        if places[0] > 0 and places[-1] >= 10 * places[0]:
            axes.set_xscale("log")
        if len(places) <= 6 and places[-1] < 10**6:
            axes.set_xticks(places, [f"{x:,g}" for x in places])
    else:
        for text in axes.get_xticklabels():
            _plain(text)
    values = np.concatenate([[0.0], *(line.y for line in panel.lines)])
    if log_y and not panel.is_share and (values > 0).any():
        axes.set_yscale("log")
    elif values.min() >= 0:
        axes.set_ylim(bottom=-0.03 * max(values.max(), 0.05 * panel.is_share) or None)
    if panel.is_share:
        axes.set_ylim(top=max(1.05 * values.max(), 0.05))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    _plain(axes.set_title(panel.title, fontsize="medium"))
    _plain(axes.set_xlabel(xlabel))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)


def _plain(text: Text) -> None:
    text.set_parse_math(False)  # a label is the user's text, dollar signs and all
