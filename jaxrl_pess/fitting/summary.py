"""The parts of `summary.json`: what a fit claims, and what it is compared with."""

import math

import numpy as np

from jaxrl_pess.core import Solution
from jaxrl_pess.fitting import usage
from jaxrl_pess.fitting.arrays import sample_of
from jaxrl_pess.fitting.candidates import Candidates, probabilities_of_each
from jaxrl_pess.fitting.result import FORMAT_VERSION
from jaxrl_pess.fitting.verdict import wording
from jaxrl_pess.fitting.verdict.finding import FAILURE_PROBABILITY, BoundKind, Finding
from jaxrl_pess.io import Labels, Log

_MOST_COMPARED_ROWS, _MOST_COMPARED_ENTRIES = 2**13, 2**20
_ROUNDING = 1e-5  # of the reward range


def blank(labels: Labels, horizon: int, discount: float, solution: Solution) -> dict[str, object]:
    """Return a summary that claims nothing."""
    return {
        "format_version": FORMAT_VERSION,
        "verdict": "not shown",
        "shown_better": False,
        "reason": None,
        "route": None,
        "assumes": [],
        "rests_on": None,
        "gain": {"estimate": None, "lower": None},
        "value": float(solution.value),
        "value_kind": solution.kind,
        **dict.fromkeys(["lower_bound", "bound_kind", "confidence", "held_out_estimate"]),
        "estimates": {},
        **dict.fromkeys(["logged_return", "logged_value", "episodes", "transitions"]),
        "states": len(labels.state_names()) if labels.categories is None else None,
        "actions": len(labels.actions),
        "horizon": horizon,
        "discount": discount,
    }


def verdict(found: Finding, log: Log, kind: BoundKind, logged_return: float, origin: float) -> dict[str, object]:
    """Return the bounds on a policy's value and gain, and whether they show it to be better than the logger.

    Args:
        origin: What the finding's values are measured from.
    """
    has_bounds = found.shortfall is None
    bound = {"lower_bound": origin + found.value.lower, "bound_kind": kind, "confidence": 1 - FAILURE_PROBABILITY}
    # A gain within rounding is none: with one action, the policy is the logged behaviour.
    is_better = has_bounds and found.gain.lower > _ROUNDING * (log.reward_range[1] - log.reward_range[0] or 1)
    return {
        "verdict": "shown better" if is_better else "not shown",
        "shown_better": is_better,
        "reason": found.shortfall or wording.reason(found, is_better),
        "route": found.route,
        "assumes": wording.assumptions(log, found, kind == "proved", has_cuts=found.unlogged != 0),
        "rests_on": wording.rests_on(log, found),
        "gain": {"estimate": found.gain.estimate, "lower": found.gain.lower if has_bounds else None},
        **(bound if has_bounds else {}),
        "logged_value": logged_return + found.unlogged,
        "held_out_estimate": origin + found.value.estimate,
        "estimates": {name: _number(origin + value) for name, value in found.estimates.items()},
        "held_out_episodes": found.episodes,
    }


def comparisons(log: Log, candidates: Candidates, estimates: list[float], origin: float) -> dict[str, object]:
    """Set the plug-in, cloning and PEVI with each β beside the chosen policy.

    Args:
        estimates: Those of the swept policies and then of cloning, as far as there are any.
        origin: What those and the solutions' values are measured from.
    """
    most = min(_MOST_COMPARED_ROWS, _MOST_COMPARED_ENTRIES // len(log.labels.actions))
    sample, swept = sample_of(log, most).within_horizon(), len(candidates.swept)
    advice = usage.likeliest_actions(candidates.chosen.policy, sample)
    others = map(usage.likeliest, probabilities_of_each([x.policy for x in candidates.swept], sample))
    held_out = [_number(origin + value) for value in estimates] + [None] * (swept + 1)
    rows = [
        {
            "value": _number(float(solution.value) + origin),
            "held_out_estimate": estimate,
            "changed_share": float(np.mean(own != advice)),
        }
        for solution, estimate, own in zip(candidates.swept, held_out, others, strict=False)
    ]
    by_beta = zip(candidates.betas, rows[-len(candidates.betas) :], strict=True)
    sensitivity = [{"beta": beta} | row for beta, row in by_beta]
    return {"plug_in": rows[0], "cloning": {"held_out_estimate": held_out[swept]}, "sensitivity": sensitivity}


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
