"""The steps of a fit: split the log, choose, learn, and weigh the evidence."""

import math
import zlib
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np

from jaxrl_pess.core import inputs
from jaxrl_pess.core.interfaces import Algorithm, Estimator
from jaxrl_pess.core.planning import plan
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.core.status import InputError
from jaxrl_pess.diagnostics import cross_validated_values
from jaxrl_pess.diagnostics.selection import LEAST_FOLDED_EPISODES
from jaxrl_pess.estimators import Table
from jaxrl_pess.fitting import policy_table, usage
from jaxrl_pess.fitting.arrays import episodes_of, sample_of
from jaxrl_pess.fitting.choices import Choice, Dynamics, EstimatorName, choose
from jaxrl_pess.fitting.evidence import FAILURE_PROBABILITY, Evidence
from jaxrl_pess.fitting.learning import BETAS, AlgorithmName, Learned, cloning, learn, pair_counts
from jaxrl_pess.fitting.result import FORMAT_VERSION, Fitted
from jaxrl_pess.io import Advisor, Log, read_log
from jaxrl_pess.io.models import KnownModel

BoundKind = Literal["approximate", "proved"]
LEAST_EPISODES = 20
_MOST_POLICY_ROWS, _MOST_TABLE_ENTRIES, _MOST_HORIZON, _MOST_COMPARED_ROWS = 2**25, 2**28, 100_000, 2**15


def fit(
    log: Any,
    *,
    algorithm: AlgorithmName | Algorithm = "pevi",
    discount: float = 1.0,
    dynamics: Dynamics = "auto",
    estimator: EstimatorName | Estimator = "auto",
    beta: float | Literal["auto"] = 1.0,
    holdout: float | None = None,
    bound: BoundKind = "approximate",
    seed: int = 0,
    **reading: Any,
) -> Fitted:
    """Fit a policy on some of a log's episodes, and bound its value on the others, as `jaxrl-pess fit` does.

    Args:
        log: A `Log`, or anything that `read_log` takes, with its options as `reading`.
        estimator: For PEVI, the plug-in and the bound. By default the table, or cross-validation's choice if states
            are numbers.
        beta: The multiplier on PEVI's penalty, or "auto" to cross-validate it.
        holdout: The share of episodes kept for the bound: by default half, or for the plug-in none.
    """
    inputs.check_choices(fit, locals())
    if isinstance(log, Log) and reading:
        raise InputError(f"{min(reading)} is an option of read_log, and this log has been read already.")
    share = inputs.as_share("holdout", 0.5 * (algorithm != "plug-in") if holdout is None else holdout)
    if share == 1 or not 0 <= seed < 2**32:
        raise InputError(f"Give a holdout below 1 and a seed from 0 to {2**32 - 1}, not {share:g} and {seed}.")
    if beta != "auto" and not 0 <= inputs.as_scalar("beta", beta) < math.inf:
        raise InputError(f"beta is {beta}; give a finite number of at least 0, or auto.")
    discount = inputs.as_share("discount", discount)
    log = log if isinstance(log, Log) else read_log(log, **reading)
    _check_size(log, as_table=log.vectors is None)

    log = _in_own_order(log)
    is_held, reason = _split(log, share, seed)
    if holdout is None and algorithm == "plug-in":
        reason = "The plug-in fits on every row unless it is given a holdout, so no bound is claimed."
    fitting = log if reason else log.only(~is_held)
    choice = choose(fitting, discount, estimator, dynamics)
    log, fitting = choice.view(log), choice.view(fitting)
    _check_size(log, as_table=choice.on_labels)
    if bound == "proved" and not choice.on_labels and log.propensity is None:
        raise InputError(
            "With continuous states a proved bound needs propensities. Give --propensity, or leave it out."
        )
    # A table is cheap in float64, where sums of any size are safe. A policy on features keeps the caller's precision.
    with jax.enable_x64(choice.on_labels or jax.config.read("jax_enable_x64")):
        run = _Run(log, fitting, choice, discount, jax.random.key(seed))
        return run.fitted(algorithm, beta, None if reason else log.only(is_held), bound, reason)


def _in_own_order(log: Log) -> Log:
    """Order episodes of one row, which may have no names, so that the table's order cannot matter."""
    if len(log.lengths) < len(log) or log.labels.states is None:
        return log
    order = np.lexsort((log.next_state, log.reward, log.action, log.state))
    # In sorted order, one seed would hold out the same ranks of every log, and so bias every bound the same way.
    levels = np.floor(16.618 * (log.reward[order] - log.reward.min()) / (np.ptp(log.reward) or 1) + 0.3)
    return log.rows(np.random.default_rng(zlib.crc32(levels.astype(np.int8))).permutation(order))


def _split(log: Log, share: float, seed: int) -> tuple[np.ndarray, str | None]:
    """Return which episodes are held out, and if none is, why."""
    count = len(log.lengths)
    held, is_held = int(share * count), np.zeros(count, bool)
    if share == 0:
        return is_held, "No episode was held out, so no bound is claimed."
    if min(held, count - held) < LEAST_EPISODES:
        return is_held, (
            f"The log is too small to split: each part needs {LEAST_EPISODES} episodes, and it has {count:,} in all. "
            "The policy is fitted on every row, and no bound is claimed."
        )
    is_held[np.random.default_rng(seed).permutation(count)[:held]] = True
    return is_held, None


def _check_size(log: Log, as_table: bool) -> None:
    rows = log.horizon * log.num_states if as_table else 0
    if log.horizon > _MOST_HORIZON or rows > _MOST_POLICY_ROWS or rows * len(log.labels.actions) > _MOST_TABLE_ENTRIES:
        raise InputError(
            f"A horizon of {log.horizon:,} with {log.num_states:,} states and {len(log.labels.actions):,} actions is "
            f"too large: the limits are {_MOST_HORIZON:,} steps, {_MOST_POLICY_ROWS:,} for steps × states, and "
            f"{_MOST_TABLE_ENTRIES:,} for that × actions. Give a shorter --horizon, or fewer states."
        )


@dataclass(frozen=True)
class _Run:
    log: Log
    fitting: Log
    choice: Choice
    discount: float
    key: Any

    def fitted(self, algorithm: Any, beta: Any, held: Log | None, kind: BoundKind, reason: str | None) -> Fitted:
        log, choice, notes = self.log, self.choice, [*self.log.notes, *self.choice.notes]
        task = self.fitting.task(self.discount, choice.stationary)
        episodes = episodes_of(self.fitting, task)
        if beta == "auto":
            beta = self.cross_validated_beta(task, episodes, notes)
        learned = learn(self.key, task, episodes.rows, algorithm, choice.estimator, float(beta))
        del episodes
        policy = learned.chosen.policy
        counts = pair_counts(self.fitting, choice.stationary) if choice.on_labels else None
        evidence = Evidence(self.key, held, self.discount, choice.pools_evidence, choice.estimator) if held else None
        followed = usage.follow(policy, log)

        summary = _blank(log.labels, log.horizon, self.discount, learned.chosen) | {
            "algorithm": algorithm if isinstance(algorithm, str) else type(algorithm).__name__,
            "reason": reason,
            "logged_return": float(log.returns(self.discount).mean()),
            "episodes": len(log.lengths),
            "transitions": len(log),
            "fitted_episodes": len(self.fitting.lengths),
            "held_out_episodes": len(evidence.log.lengths) if evidence else 0,
            "reward_range": list(log.reward_range),
            "dynamics": "stationary" if choice.stationary else "per-step",
            "estimator": choice.name,
            "beta": float(beta) if algorithm == "pevi" else None,
            "on_the_log": usage.tally(followed, log),
            **self.comparisons(learned, counts, evidence),
            "inferred": notes,
        }
        if evidence and choice.stationary and not choice.pools_evidence:
            notes.append("The dynamics do vary a little by step, so the bound treats each step apart.")
        if evidence:
            summary |= _verdict(evidence, policy, kind, summary["logged_return"])

        def details() -> tuple[dict[str, Any], dict[str, Any]]:
            if counts is None:
                return policy_table.on_examples(policy, log), usage.maps(followed, log)
            columns = policy_table.on_states(policy, np.asarray(learned.chosen.v), counts, log.labels)
            return columns, usage.maps(followed, log)

        return Fitted(Advisor(policy, log.labels), summary, details)

    def cross_validated_beta(self, task: Any, episodes: Any, notes: list[str]) -> float:
        if len(self.fitting.lengths) < LEAST_FOLDED_EPISODES:
            notes.append("Too few episodes to cross-validate β, so it is 1.")
            return 1.0
        values = np.nan_to_num(cross_validated_values(task, episodes, BETAS, self.choice.estimator), nan=-np.inf)
        beta = min(
            (x for x, value in zip(BETAS, values, strict=True) if value == values.max()), key=lambda x: abs(x - 1)
        )
        notes.append(f"Cross-validation chose β = {beta:g}.")
        return beta

    def comparisons(self, learned: Learned, counts: np.ndarray | None, evidence: Evidence | None) -> dict[str, Any]:
        sample = sample_of(self.log, _MOST_COMPARED_ROWS)
        advice = usage.follow(learned.chosen.policy, sample).action

        solutions = [learned.plug_in, *learned.by_beta.values()]
        policies = [solution.policy for solution in solutions] + ([] if counts is None else [cloning(counts)])
        estimates = list(map(_number, evidence.estimates(policies))) if evidence else [None] * len(policies)
        plug_in, *swept = (
            {
                "value": _number(solution.value),
                "held_out_estimate": estimate,
                "changed_share": float((usage.follow(solution.policy, sample).action != advice).mean()),
            }
            for solution, estimate in zip(solutions, estimates, strict=False)
        )
        return {
            "plug_in": plug_in,
            "cloning": {"held_out_estimate": None if counts is None else estimates[-1]},
            "sensitivity": [{"beta": beta} | row for beta, row in zip(learned.by_beta, swept, strict=True)],
        }


def _verdict(evidence: Evidence, policy: Any, kind: BoundKind, logged_return: float) -> dict[str, Any]:
    found = evidence.proved(policy) if kind == "proved" else evidence.approximate(policy)
    if not math.isfinite(found.lower):
        return {"reason": "The held-out regression was too ill-conditioned for a bound. Set JAX_ENABLE_X64=1."}
    rest = found.logged - evidence.log.returns(evidence.task.discount).mean()
    logged = logged_return if evidence.episodes.cut_at is None else float(logged_return + rest)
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


def plan_known(model: KnownModel) -> Fitted:
    """Return the optimal policy of a model from `read_mdp`, in the form that `fit` gives."""
    mdp, labels, notes = model
    solution = jax.device_get(plan(mdp)).check()
    summary = _blank(labels, mdp.horizon, mdp.task.discount, solution) | {
        "algorithm": "planning",
        "verdict": "optimal",
        "reason": "The model is known, so the policy is optimal in it and its value is exact.",
        "inferred": list(notes),
    }
    columns = policy_table.on_states(solution.policy, solution.v, None, labels)
    first = zip(labels.state_names()[:100], solution.policy.actions[0], solution.v[0].tolist(), strict=False)
    shown = {"first_step": [(state, labels.actions[action], value) for state, action, value in first]}
    return Fitted(Advisor(solution.policy, labels), summary, lambda: (columns, shown))


def _blank(labels: Any, horizon: int, discount: float, solution: Solution) -> dict[str, Any]:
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


def _number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None
