"""The parts of `summary.json`: what a fit claims, and what it is compared with."""

import math
from typing import Any

import numpy as np

from jaxrl_pess.core.solution import Solution
from jaxrl_pess.estimators import Table
from jaxrl_pess.fitting import usage
from jaxrl_pess.fitting.arrays import sample_of
from jaxrl_pess.fitting.evidence import FAILURE_PROBABILITY, BoundKind, Evidence
from jaxrl_pess.fitting.learning import Learned, cloning
from jaxrl_pess.fitting.result import FORMAT_VERSION
from jaxrl_pess.io import Labels, Log

_MOST_COMPARED_ROWS = 2**15


def blank(labels: Labels, horizon: int, discount: float, solution: Solution) -> dict[str, Any]:
    """Return a summary that claims nothing."""
    return {
        "format_version": FORMAT_VERSION,
        "verdict": "not shown",
        "shown_better": False,
        "reason": None,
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


def verdict(evidence: Evidence, policy: Any, kind: BoundKind, logged_return: float) -> dict[str, Any]:
    """Return the bound on a policy's value, and whether that shows it to be better than the logged behaviour."""
    found = evidence.proved(policy) if kind == "proved" else evidence.approximate(policy)
    if not math.isfinite(found.lower):
        return {"reason": "The held-out regression was too ill-conditioned for a bound. Set JAX_ENABLE_X64=1."}
    rest = found.logged - evidence.log.returns(evidence.task.discount).mean() if evidence.has_cuts else 0
    logged = float(logged_return + rest)
    is_better = found.is_better and found.lower > logged
    method = "model_based" if isinstance(evidence.estimator, Table) else "fitted_q"
    estimates = {method: found.estimate} | evidence.reweighted(policy)
    if is_better:
        reason = "The held-out episodes put the policy's value above that of the logged behaviour."
    elif found.lower > logged:
        reason = "The bound is above the logged behaviour's value, but that value is itself too uncertain."
    else:
        reason = "The bound does not clear the logged behaviour. If the policy is better, this log cannot show it."
    return {
        "verdict": "shown better" if is_better else "not shown",
        "shown_better": is_better,
        "reason": reason,
        "lower_bound": found.lower,
        "bound_kind": kind,
        "confidence": 1 - FAILURE_PROBABILITY,
        "logged_value": logged,
        "held_out_estimate": _number(found.estimate),
        "estimates": {name: _number(value) for name, value in estimates.items()},
    }


def comparisons(log: Log, learned: Learned, counts: np.ndarray | None, evidence: Evidence | None) -> dict[str, Any]:
    """Set the plug-in, cloning and PEVI with each β beside the chosen policy."""
    sample = sample_of(log, _MOST_COMPARED_ROWS)
    advice = usage.follow(learned.chosen.policy, sample).action
    policies = [solution.policy for solution in learned.swept] + ([] if counts is None else [cloning(counts)])
    estimates = list(map(_number, evidence.estimates(policies))) if evidence else [None] * len(policies)
    rows = [
        {
            "value": _number(solution.value),
            "held_out_estimate": estimate,
            "changed_share": float((usage.follow(solution.policy, sample).action != advice).mean()),
        }
        for solution, estimate in zip(learned.swept, estimates, strict=False)
    ]
    return {
        "plug_in": rows[0],
        "cloning": {"held_out_estimate": None if counts is None else estimates[-1]},
        "sensitivity": [
            {"beta": beta} | row for beta, row in zip(learned.betas, rows[-len(learned.betas) :], strict=True)
        ],
    }


def _number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None
