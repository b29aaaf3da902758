"""Reduce each cell's replications to a few numbers."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxrl_pess.core.status import Status
from jaxrl_pess.study.runner import Cell, Results


class Summary(NamedTuple):
    """The suboptimality of one cell. Failed replications are counted apart; what cannot be computed is None."""

    algorithm: str
    episodes: int
    replications: int
    failures: int
    mean: float | None = None
    mean_low: float | None = None
    mean_high: float | None = None
    """With `mean_low`, an approximate 95% interval for the mean (Student's t)."""
    worst_5_percent: float | None = None
    """The mean of the worst 5% of replications."""
    worse_than_logger: float | None = None
    """The share of replications whose policy is worth less than the one that wrote the log."""


def summarise(results: Results) -> list[Summary]:
    return [_summarise(results, cell) for cell in results.cells]


class Diagnostic(NamedTuple):
    """One diagnostic of one cell, over the replications that did not fail."""

    algorithm: str
    episodes: int
    name: str
    mean: float | None
    percentile_95: float | None
    """With `mean`, None if it is not finite."""


def summarise_diagnostics(results: Results) -> list[Diagnostic]:
    def finite(value: Any) -> float | None:
        return float(value) if np.isfinite(value) else None

    return [
        Diagnostic(*cell[:2], name, finite(kept.mean()), finite(np.quantile(kept, 0.95, method="inverted_cdf")))
        for cell in results.cells
        for name, column in cell.diagnostics.items()
        if len(kept := column[cell.status == 0].astype(float))
    ]


def failure_advice(results: Results) -> str:
    """Return the cause and the remedy of every kind of failure in the study, or nothing."""
    return Status(int(np.bitwise_or.reduce([np.bitwise_or.reduce(cell.status) for cell in results.cells]))).advice


def _summarise(results: Results, cell: Cell) -> Summary:
    ok = cell.status == 0
    gaps = results.suboptimality(cell)[ok]
    summary = Summary(cell.algorithm, cell.episodes, len(ok), len(ok) - len(gaps))
    if len(gaps) == 0:
        return summary
    mean, tail = float(gaps.mean()), math.ceil(len(gaps) / 20)
    summary = summary._replace(mean=mean, worst_5_percent=float(np.partition(gaps, -tail)[-tail:].mean()))
    if results.behaviour_value is not None:
        is_worse = cell.value[ok] < results.behaviour_value - results.rounding
        summary = summary._replace(worse_than_logger=float(is_worse.mean()))
    if len(gaps) == 1:
        return summary
    from scipy.special import stdtrit  # slow to import, and only studies need it

    margin = float(stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1)) / math.sqrt(len(gaps))
    return summary._replace(
        mean_low=max(mean - margin, -math.inf if results.rollouts else 0.0), mean_high=mean + margin
    )
