"""The steps of a fit: split the log, choose, learn, and weigh the evidence."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array

from jaxrl_pess.core import inputs
from jaxrl_pess.core.interfaces import Algorithm, Estimator
from jaxrl_pess.core.status import InputError
from jaxrl_pess.fitting import policy_table, splitting, summary, usage
from jaxrl_pess.fitting.arrays import episodes_of
from jaxrl_pess.fitting.choices import Choice, Dynamics, EstimatorName, choose, choose_beta
from jaxrl_pess.fitting.evidence import BoundKind, Evidence
from jaxrl_pess.fitting.learning import AlgorithmName, Learned, learn, pair_counts
from jaxrl_pess.fitting.result import Fitted
from jaxrl_pess.io import Advisor, Log, read_log

Beta = float | Literal["auto"]
_MOST_POLICY_ROWS, _MOST_TABLE_ENTRIES, _MOST_HORIZON = 2**25, 2**28, 100_000


def fit(
    log: Any,
    *,
    algorithm: AlgorithmName | Algorithm = "pevi",
    discount: float = 1.0,
    dynamics: Dynamics = "auto",
    estimator: EstimatorName | Estimator = "auto",
    beta: Beta = 1.0,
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
    if share == 1:
        raise InputError("holdout is 1, which leaves nothing to fit on. Give a share below 1.")
    if not 0 <= seed < 2**32:
        raise InputError(f"seed is {seed}; choose one from 0 to {2**32 - 1}.")
    if beta != "auto" and not 0 <= inputs.as_scalar("beta", beta) < math.inf:
        raise InputError(f"beta is {beta}; give a finite number of at least 0, or auto.")
    discount = inputs.as_share("discount", discount)
    log = log if isinstance(log, Log) else read_log(log, **reading)
    _check_size(log, as_table=log.vectors is None)

    log = splitting.in_own_order(log)
    is_held = splitting.held_out(log, share, seed)
    fitting = log.only(~is_held) if is_held.any() else log
    choice = choose(fitting, discount, estimator, dynamics)
    log, fitting = choice.view(log), choice.view(fitting)
    _check_size(log, as_table=choice.on_labels)
    if bound == "proved" and not choice.on_labels and log.propensity is None:
        raise InputError(
            "With continuous states a proved bound needs propensities. Give --propensity, or --bound approximate."
        )
    held = log.only(is_held) if is_held.any() else None
    # A table is cheap in float64, where sums of any size are safe. A policy on features keeps the caller's precision.
    with jax.enable_x64(choice.on_labels or jax.config.read("jax_enable_x64")):
        return _Fit(log, fitting, held, choice, discount, jax.random.key(seed)).run(algorithm, beta, bound, share)


def _check_size(log: Log, as_table: bool) -> None:
    rows = log.horizon * log.num_states if as_table else 0
    if log.horizon > _MOST_HORIZON or rows > _MOST_POLICY_ROWS or rows * len(log.labels.actions) > _MOST_TABLE_ENTRIES:
        raise InputError(
            f"A horizon of {log.horizon:,} with {log.num_states:,} states and {len(log.labels.actions):,} actions is "
            f"too large: the limits are {_MOST_HORIZON:,} steps, {_MOST_POLICY_ROWS:,} for steps × states, and "
            f"{_MOST_TABLE_ENTRIES:,} for that × actions. Give a shorter --horizon, or fewer states."
        )


@dataclass(frozen=True)
class _Fit:
    """A log that has been split, and the choices made on its fitting part."""

    log: Log
    fitting: Log
    held: Log | None
    choice: Choice
    discount: float
    key: Array

    def run(self, algorithm: AlgorithmName | Algorithm, beta: Beta, bound: BoundKind, share: float) -> Fitted:
        log, choice = self.log, self.choice
        beta, learned, beta_notes = self.learn(algorithm, beta)
        policy, notes = learned.chosen.policy, [*log.notes, *choice.notes, *beta_notes]
        counts = pair_counts(self.fitting, choice.stationary) if choice.on_labels else None
        followed, logged_return = usage.follow(policy, log), float(log.returns(self.discount).mean())
        if self.held is None:
            evidence, verdict = None, {"reason": splitting.why_none_is_held(log, share)}
        else:
            evidence = Evidence(self.key, self.held, self.discount, choice.pools_evidence, choice.estimator)
            verdict = summary.verdict(evidence, policy, bound, logged_return)
            if choice.stationary and not choice.pools_evidence:
                notes.append("The dynamics do vary a little by step, so the bound treats each step apart.")

        record = summary.blank(log.labels, log.horizon, self.discount, learned.chosen) | {
            **verdict,
            "algorithm": algorithm if isinstance(algorithm, str) else type(algorithm).__name__,
            "logged_return": logged_return,
            "episodes": len(log.lengths),
            "transitions": len(log),
            "fitted_episodes": len(self.fitting.lengths),
            "held_out_episodes": len(evidence.log.lengths) if evidence else 0,
            "reward_range": list(log.reward_range),
            "dynamics": "stationary" if choice.stationary else "per-step",
            "estimator": choice.name,
            "beta": beta if algorithm == "pevi" else None,
            "on_the_log": usage.tally(followed, log),
            **summary.comparisons(log, learned, counts, evidence),
            "inferred": notes,
        }

        def details() -> tuple[dict[str, Any], dict[str, Any]]:
            if counts is None:
                return policy_table.on_examples(policy, log), usage.maps(followed, log)
            columns = policy_table.on_states(policy, np.asarray(learned.chosen.v), counts, log.labels)
            return columns, usage.maps(followed, log)

        return Fitted(Advisor(policy, log.labels), record, details)

    def learn(self, algorithm: AlgorithmName | Algorithm, beta: Beta) -> tuple[float, Learned, list[str]]:
        """Return β, the policies, and how β was chosen."""
        task, estimator, notes = self.fitting.task(self.discount, self.choice.stationary), self.choice.estimator, []
        episodes = episodes_of(self.fitting.completed(task.stationary), task)
        if beta == "auto":
            beta, *notes = choose_beta(task, episodes, estimator)
        return float(beta), learn(self.key, task, episodes.rows, algorithm, estimator, float(beta)), notes
