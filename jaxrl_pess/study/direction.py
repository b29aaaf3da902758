"""Whether more or less of a measure is better, which decides what its worst cases are."""

from typing import Literal

Better = Literal["higher", "lower"]

_HIGHER = ("value", "return", "reward", "estimate", "lower", "estimate_holds", "lower_holds", "valid_quantifier")
_LOWER = ("suboptimality", "regret", "gap", "loss", "cost", "error", "worse_than_logger")


def usual_direction(measure: str) -> Better | None:
    """Return the direction that a measure's name leaves in no doubt, if it does."""
    return "higher" if measure.lower() in _HIGHER else "lower" if measure.lower() in _LOWER else None


def shown_tails(better: Better | None) -> list[str]:
    """Return the columns of a summary that describe the main measure's extremes."""
    return ["worst_5_percent"] if better else ["lowest_5_percent", "highest_5_percent"]
