"""What a picture of a study is to show, and which end of a measure it is to call the worst."""

from typing import Literal

from jaxrl_pess.core import InputError
from jaxrl_pess.registry import call_with
from jaxrl_pess.registry.spelling import one_of
from jaxrl_pess.study.results.cells import Record

Better = Literal["higher", "lower"]

AXIS_SETTINGS = ("x", "panels", "worst_over")
_SUFFIXES = ("", "_percentile_95")
_HIGHER = ("value", "return", "reward", "estimate", "lower", "estimate_holds", "lower_holds", "valid_quantifier")
_LOWER = ("suboptimality", "regret", "gap", "loss", "cost", "error", "worse_than_logger")


def usual_direction(measure: str) -> Better | None:
    """Return the direction that a measure's name leaves in no doubt, if it does."""
    return "higher" if measure.lower() in _HIGHER else "lower" if measure.lower() in _LOWER else None


def shown_tails(better: Better | None) -> list[str]:
    """Return the columns of a summary that describe the main measure's extremes."""
    return ["worst_5_percent"] if better else ["lowest_5_percent", "highest_5_percent"]


def checked(plot: Record | None) -> Record:
    """Return the settings of a `plot` that are given, each in its full form."""
    return call_with(_given, plot or {}, "plot")


def _given(
    x: str | None = None,
    y: list[list[str]] | None = None,
    panels: str | None = None,
    worst_over: str | None = None,
    log_y: bool | None = None,
) -> Record:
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


def resolved(plot: Record, axes: list[str], measures: list[str], better: Better | None) -> Record:
    """Return `checked` settings with their names as the study spells them, or name the nearest."""
    shown = [*shown_tails(better), *(name + suffix for suffix in _SUFFIXES for name in measures)]
    if better is None and any("worst_5_percent" in names for names in plot.get("y", [])):
        raise InputError('plot: y cannot be the worst 5% until the study is given better="higher" or "lower".')
    found: Record = {x: one_of(plot[x], axes, f"plot: {x} cannot be") for x in AXIS_SETTINGS if x in plot}
    if "y" in plot:
        found["y"] = [[one_of(name, shown, "plot: y cannot be") for name in names] for names in plot["y"]]
    return plot | found
