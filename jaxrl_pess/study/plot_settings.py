"""What a picture of a study is to show."""

from typing import Any

from jaxrl_pess.core.status import InputError
from jaxrl_pess.study.direction import Better, shown_tails
from jaxrl_pess.study.settings import call_with, one_of

AXIS_SETTINGS = ("x", "panels", "worst_over")
_SUFFIXES = ("", "_percentile_95")


def checked(plot: dict[str, Any] | None) -> dict[str, Any]:
    """Return the settings of a `plot` that are given, each in its full form."""
    return call_with(_given, plot or {}, "plot")


def _given(
    *,
    x: str | None = None,
    y: list[list[str]] | None = None,
    panels: str | None = None,
    worst_over: str | None = None,
    log_y: bool | None = None,
) -> dict[str, Any]:
    """The schema of a `plot`.

    Args:
        x: The axis along the bottom; by default `episodes`.
        y: Measures, each in a panel; those in an inner list share one.
        panels: An axis whose values each get a panel.
        worst_over: An axis over which only the worst mean is shown: the largest, unless higher is known to be better.
    """
    if y is not None and not (y and all(y)):
        raise InputError("y has an empty list. Name a measure, or leave it out.")
    given = {"x": x, "y": y, "panels": panels, "worst_over": worst_over, "log_y": log_y}
    return {name: value for name, value in given.items() if value is not None}


def resolved(plot: dict[str, Any], axes: list[str], measures: list[str], better: Better | None) -> dict[str, Any]:
    """Return `checked` settings with their names as the study spells them, or name the nearest."""
    shown = [*shown_tails(better), *(name + suffix for suffix in _SUFFIXES for name in measures)]
    if better is None and any("worst_5_percent" in names for names in plot.get("y", [])):
        raise InputError('plot: y cannot be the worst 5% until the study is given better="higher" or "lower".')
    found: Any = {x: one_of(plot[x], axes, f"plot: {x} cannot be") for x in AXIS_SETTINGS if x in plot}
    if "y" in plot:
        found["y"] = [[one_of(name, shown, "plot: y cannot be") for name in names] for names in plot["y"]]
    return plot | found
