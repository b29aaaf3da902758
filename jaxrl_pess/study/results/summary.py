"""Reduce replications to a few numbers. Failed ones are counted apart, and what is not finite is None."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_pess.core import Status
from jaxrl_pess.study.results.cells import Cell, Record, axes_of, cells_of, coordinates, grouped, label_of
from jaxrl_pess.study.results.plot_settings import Better

# The means of these are also columns of the summary.
_SHARES = ("worse_than_logger", "estimate_holds")


def summarise(record: Record, values_of: Callable[[str], np.ndarray], has_status: bool) -> Record:
    """Return the tables `summary`, `measures`, `paired` and `slopes`, holding one measure in memory at a time."""
    cells, names, is_ok = cells_of(record), record["summarised"], values_of("ok") > 0
    axes = axes_of(cells)
    measures = [
        cell | {"measure": name} | _described(kept)
        for name in names
        for cell, values, ok in zip(cells, values_of(name), is_ok, strict=True)
        if len(kept := values[ok & ~np.isnan(values)])
    ]
    main = values_of(record["main"])
    main[~is_ok] = np.nan
    facts = [{x: group[x] for x in group if x != "cells"} for group in record["groups"] for _ in group["cells"]]
    shares = {(coordinates(row, axes), row["measure"]): row["mean"] for row in measures}
    summary = [
        cell
        | {"replications": len(ok), "failures": int((~ok).sum())}
        | _interval(kept := values[~np.isnan(values)])
        | _tails(kept, record["better"])
        | {name: shares.get((coordinates(cell, axes), name)) for name in _SHARES if name in names}
        | fact
        for cell, values, ok, fact in zip(cells, main, is_ok, facts, strict=True)
    ]
    flags = np.unique(np.nan_to_num(values_of("status")[~is_ok])) if has_status else []
    return {
        "summary": summary,
        "measures": measures,
        "paired": list(_paired(cells, main, [x for x in axes if x not in record["compared"]])),
        "slopes": list(_slopes(cells, main, [x for x in axes if x != "episodes"])),
        "failure_advice": " ".join(flag.advice for flag in Status if any(int(x) & flag for x in flags)),
    }


def _paired(cells: list[Cell], main: np.ndarray, context: list[str]) -> Iterator[Record]:
    """Compare each cell with the first that has the same data, replication by replication."""
    for first, *others in grouped(range(len(cells)), lambda index: coordinates(cells[index], context)).values():
        versus = label_of(cells[first], [axis for axis in cells[first] if axis not in context])
        for other in others:
            difference = main[other].astype(float) - main[first]
            found = _interval(difference := difference[~np.isnan(difference)], "difference")
            yield cells[other] | {"versus": versus, "pairs": len(difference)} | found


def _slopes(cells: list[Cell], main: np.ndarray, series: list[str]) -> Iterator[Record]:
    """Fit log mean against log episodes where the mean is above 0, with an interval by the delta method."""
    sized = [index for index, cell in enumerate(cells) if type(cell.get("episodes")) is int and cell["episodes"] > 0]
    for indices in grouped(sized, lambda index: coordinates(cells[index], series)).values():
        whole = np.all([np.isfinite(main[index]) for index in indices], axis=0)
        means = {index: mean for index in indices if whole.any() and (mean := main[index][whole].mean(dtype=float)) > 0}
        if len(means) < 2:
            continue
        weights = slope_weights([cells[index]["episodes"] for index in means])
        draws = weights @ np.log(list(means.values()))
        for weight, (index, mean) in zip(weights, means.items(), strict=True):
            draws = draws + weight * (main[index][whole].astype(float) / mean - 1)
        cell = {axis: value for axis, value in cells[indices[0]].items() if axis != "episodes"}
        yield cell | {"sizes": len(means)} | _interval(draws, "slope")


def slope_weights(sizes: ArrayLike) -> np.ndarray:
    """Return the weights on logarithms that give their least-squares slope against log size."""
    centred = np.log(sizes) - np.log(sizes).mean()
    return centred / (centred @ centred)


def _described(values: np.ndarray) -> Record:
    return _interval(values) | {"percentile_95": _finite(np.quantile(values, 0.95, method="inverted_cdf"))}


def _interval(values: np.ndarray, name: str = "mean") -> Record:
    """Return the mean with an approximate 95% interval (Student's t)."""
    from scipy.special import stdtrit  # slow to import, and not needed until a study has run

    count = len(values)
    with np.errstate(invalid="ignore"):
        mean = values.mean(dtype=float) if count else math.nan
        margin = stdtrit(count - 1, 0.975) * values.std(ddof=1, dtype=float) / count**0.5 if count > 1 else math.nan
        return {name: _finite(mean), f"{name}_low": _finite(mean - margin), f"{name}_high": _finite(mean + margin)}


def _tails(values: np.ndarray, better: Better | None) -> Record:
    """Return the mean of the worst 5%, or of both extremes if neither is known to be the worse."""
    count = math.ceil(len(values) / 20)

    def mean_of_top(sign: int) -> float | None:
        return _finite(sign * np.partition(sign * values, -count)[-count:].mean(dtype=float)) if count else None

    if better is None:
        return {"worst_5_percent": None, "lowest_5_percent": mean_of_top(-1), "highest_5_percent": mean_of_top(1)}
    return {"worst_5_percent": mean_of_top(-1 if better == "higher" else 1)}


def _finite(value: float | np.floating) -> float | None:
    return float(value) if np.isfinite(value) else None
