"""Reduce replications to a few numbers. Failed ones are counted apart, and what is not finite is None."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxrl_pess.core.status import Status
from jaxrl_pess.study.direction import Better
from jaxrl_pess.study.plan import Cell
from jaxrl_pess.study.results import Results

Row = dict[str, Any]
# The means of these are also columns of the summary.
_SHARES = ("worse_than_logger", "estimate_holds")


def summarise(results: Results, has_status: bool) -> dict[str, Any]:
    """Return the tables `summary`, `measures`, `paired` and `slopes`, holding one measure in memory at a time."""
    cells, record, is_ok = results.cells, results.record, results.values("ok") > 0
    names = record["summarised"]
    measures = [
        cell | {"measure": name} | _described(kept)
        for name in names
        for cell, values, ok in zip(cells, results.values(name), is_ok, strict=True)
        if len(kept := values[ok & ~np.isnan(values)])
    ]
    main = results.values(record["main"])
    main[~is_ok] = np.nan
    facts = [{x: group[x] for x in group if x != "cells"} for group in record["groups"] for _ in group["cells"]]
    shares = {(coordinates(row, results.axes), row["measure"]): row["mean"] for row in measures}
    summary = [
        cell
        | {"replications": len(ok), "failures": int((~ok).sum())}
        | _interval(kept := values[~np.isnan(values)])
        | _tails(kept, results.better)
        | {name: shares.get((coordinates(cell, results.axes), name)) for name in _SHARES if name in names}
        | fact
        for cell, values, ok, fact in zip(cells, main, is_ok, facts, strict=True)
    ]
    flags = np.unique(np.nan_to_num(results.values("status")[~is_ok])) if has_status else []
    return {
        "summary": summary,
        "measures": measures,
        "paired": list(_paired(cells, main, [x for x in results.axes if x not in record["compared"]])),
        "slopes": list(_slopes(cells, main, [x for x in results.axes if x != "episodes"])),
        "failure_advice": " ".join(flag.advice for flag in Status if any(int(x) & flag for x in flags)),
    }


def coordinates(cell: Cell, axes: list[str]) -> tuple[Any, ...]:
    return tuple(cell.get(axis) for axis in axes)


def grouped(rows: list[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def label_of(cell: Cell, axes: list[str]) -> str:
    """Name a cell by some of its axes: a label stands alone, and a number follows its axis."""
    return ", ".join(_named(axis, cell[axis]) for axis in axes if cell.get(axis) is not None)


def _named(axis: str, value: Any) -> str:
    formats: dict[type, str] = {int: ",", float: "g"}
    return value if isinstance(value, str) else f"{axis} = {value:{formats.get(type(value), '')}}"


def _paired(cells: list[Cell], main: np.ndarray, context: list[str]) -> Iterator[Row]:
    """Compare each cell with the first that has the same data, replication by replication."""
    for first, *others in grouped(list(range(len(cells))), lambda index: coordinates(cells[index], context)).values():
        versus = label_of(cells[first], [axis for axis in cells[first] if axis not in context])
        for other in others:
            difference = main[other].astype(float) - main[first]
            found = _interval(difference := difference[~np.isnan(difference)], "difference")
            yield cells[other] | {"versus": versus, "pairs": len(difference)} | found


def _slopes(cells: list[Cell], main: np.ndarray, series: list[str]) -> Iterator[Row]:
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


def slope_weights(sizes: Any) -> np.ndarray:
    """Return the weights on logarithms that give their least-squares slope against log size."""
    centred = np.log(sizes) - np.log(sizes).mean()
    return centred / (centred @ centred)


def _described(values: np.ndarray) -> Row:
    return _interval(values) | {"percentile_95": _finite(np.quantile(values, 0.95, method="inverted_cdf"))}


def _interval(values: np.ndarray, name: str = "mean") -> Row:
    """Return the mean with an approximate 95% interval (Student's t)."""
    from scipy.special import stdtrit  # slow to import, and not needed until a study has run

    count = len(values)
    with np.errstate(invalid="ignore"):
        mean = values.mean(dtype=float) if count else math.nan
        margin = stdtrit(count - 1, 0.975) * values.std(ddof=1, dtype=float) / count**0.5 if count > 1 else math.nan
        return {name: _finite(mean), f"{name}_low": _finite(mean - margin), f"{name}_high": _finite(mean + margin)}


def _tails(values: np.ndarray, better: Better | None) -> Row:
    """Return the mean of the worst 5%, or of both extremes if neither is known to be the worse."""
    count = math.ceil(len(values) / 20)

    def mean_of_top(sign: int) -> float | None:
        return _finite(sign * np.partition(sign * values, -count)[-count:].mean(dtype=float)) if count else None

    if better is None:
        return {"worst_5_percent": None, "lowest_5_percent": mean_of_top(-1), "highest_5_percent": mean_of_top(1)}
    return {"worst_5_percent": mean_of_top(-1 if better == "higher" else 1)}


def _finite(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None
