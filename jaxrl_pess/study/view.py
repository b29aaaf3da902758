"""What a picture of a study is to show."""

from typing import Any

from jaxrl_pess.study.plan import Plan
from jaxrl_pess.study.settings import one_of

SUFFIXES = ("", "_percentile_95")


def picture(
    *,
    x: str | None = None,
    y: list[list[str]] | None = None,
    panels: str | None = None,
    worst_over: str | None = None,
    log_y: bool | None = None,
) -> dict[str, Any]:
    """Check the settings of a `plot`.

    Args:
        x: The axis along the bottom; by default `episodes`.
        y: Measures, each in a panel; those in an inner list share one.
        panels: An axis whose values each get a panel.
        worst_over: An axis over which only the largest mean is shown.
    """
    given = {"x": x, "y": y, "panels": panels, "worst_over": worst_over, "log_y": log_y}
    return {name: value for name, value in given.items() if value is not None}


def resolved(plot: dict[str, Any], axes: list[str], measures: list[str]) -> dict[str, Any]:
    """Return a `picture` with its names as the study spells them, or name the nearest."""
    shown = ["worst_5_percent", *(name + suffix for suffix in SUFFIXES for name in measures)]
    found = {x: one_of(plot[x], axes, f"plot: {x} cannot be") for x in ("x", "panels", "worst_over") if x in plot}
    if "y" in plot:
        return (
            plot | found | {"y": [[one_of(name, shown, "plot: y cannot be") for name in names] for names in plot["y"]]}
        )
    return plot | found


def check_picture(plan: Plan) -> None:
    """Trace every trial, which finds what cannot run before anything has."""
    measures = [name for group in plan.groups for name in group.footprint().traced.out_info]
    resolved(plan.plot, [*dict.fromkeys(axis for cell in plan.cells for axis in cell)], [*dict.fromkeys(measures)])
