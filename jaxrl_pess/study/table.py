"""The summary as text cells, shared by the terminal and the page."""

from jaxrl_pess.study.summary import Summary

HEADINGS = ("algorithm", "episodes", "mean", "95% interval", "worst 5%", "worse than logger", "failures")


def cells(row: Summary) -> tuple[str, ...]:
    return (
        row.algorithm,
        f"{row.episodes:,}",
        number(row.mean),
        "–" if row.mean_low is None else f"{number(row.mean_low)} to {number(row.mean_high)}",
        number(row.worst_5_percent),
        "–" if row.worse_than_logger is None else f"{row.worse_than_logger:.1%}",
        f"{row.failures:,}",
    )


def number(value: float | None) -> str:
    if value is None:
        return "–"
    if abs(value) >= 1000 or value == 0:
        return f"{value:,.0f}"
    return f"{value:#.4g}" if abs(value) >= 1 else f"{value:#.3g}"
