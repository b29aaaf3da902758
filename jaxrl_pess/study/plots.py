"""Figures of a study. They use no global state, so they need no display."""

import itertools

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxrl_pess.study.summary import Summary

# Okabe and Ito's colours, which stay apart under colour blindness; markers keep them apart in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"


def plot_study(summaries: list[Summary], logger_gap: float | None) -> Figure:
    """Plot the mean, the tail and the risk of each method against the size of the log."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    mean, tail, risk = figure.subplots(1, 3, sharex=True)
    tail.sharey(mean)
    labels = list(dict.fromkeys(row.algorithm for row in summaries))
    lines = []
    for label, colour, marker in zip(labels, itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)):
        rows = sorted((row for row in summaries if row.algorithm == label), key=lambda row: row.episodes)
        column = {name: np.array([getattr(row, name) for row in rows], float) for name in Summary._fields[1:]}
        style = {"color": colour, "marker": marker, "markersize": 5, "clip_on": False}
        lines += mean.plot(column["episodes"], column["mean"], **style)
        mean.fill_between(column["episodes"], column["mean_low"], column["mean_high"], color=colour, alpha=0.2, lw=0)
        tail.plot(column["episodes"], column["worst_5_percent"], **style)
        risk.plot(column["episodes"], column["worse_than_logger"], **style)
    if logger_gap is None:
        risk.text(0.5, 0.5, "No one policy wrote these logs", ha="center", color="0.4", transform=risk.transAxes)
    else:
        lines += [axes.axhline(logger_gap, color="0.4", linestyle="--", linewidth=1) for axes in (mean, tail)][:1]
        labels.append("the logger")

    sizes = sorted({row.episodes for row in summaries})
    titles = "Mean suboptimality, with 95% interval", "Mean of the worst 5%", "Share worse than the logger"
    for axes, title in zip((mean, tail, risk), titles, strict=True):
        axes.set(title=title, xscale="log", xlabel="episodes in the log")
        if len(sizes) <= 6:
            axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    mean.set_ylim(bottom=min(0, *(row.mean or 0 for row in summaries)))
    risk.set_ylim(0, max(risk.get_ylim()[1], 0.05))
    risk.yaxis.set_major_formatter(PercentFormatter(1))
    columns = max(1, min(4, 130 // (max(map(len, labels)) + 8)))
    legend = figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a label is the user's text, dollar signs and all
    return figure
