"""The steps of a fit: split the log, choose, learn, and weigh the evidence."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np

from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.core import inputs
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.status import InputError
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.fitting import policy_table, splitting, summary, usage
from jaxrl_pess.fitting.arrays import episodes_of, pair_counts
from jaxrl_pess.fitting.choices import Choice, Dynamics, EstimatorName, choose, choose_beta
from jaxrl_pess.fitting.habits import habits_of
from jaxrl_pess.fitting.learning import AlgorithmName, Learned, cloning, learn
from jaxrl_pess.fitting.origin import Origin
from jaxrl_pess.fitting.result import Fitted
from jaxrl_pess.fitting.verdict.balancing import balancing_weights
from jaxrl_pess.fitting.verdict.finding import BoundKind, Finding, Split, WithheldError
from jaxrl_pess.fitting.verdict.propensities import with_checked_propensities
from jaxrl_pess.fitting.verdict.routes import Candidates, judge
from jaxrl_pess.fitting.verdict.units import with_unit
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
    """Fit a policy on some of a log's episodes, and bound its gain on the others, as `jaxrl-pess fit` does.

    Args:
        log: A `Log`, or anything that `read_log` takes, with its options as `reading`.
        estimator: For PEVI, the plug-in and the bound. By default the table, or cross-validation's choice if states
            are numbers.
        beta: The multiplier on PEVI's penalty, or "auto" to cross-validate it.
        holdout: The share of episodes kept for the bound: by default half, or for the plug-in none.
    """
    inputs.check_choices(fit, locals())
    for name, given, kind in (("algorithm", algorithm, Algorithm), ("estimator", estimator, Estimator)):
        if not isinstance(given, str | kind):
            remedy = f"call it, as in {given.__name__}()" if isinstance(given, type) else f"give a name or an {name}"
            raise InputError(f"{name} is {given!r}; {remedy}.")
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

    if bound == "proved" and not log.is_range_given:
        raise InputError(
            "A proved bound needs the least and the most that a step can pay, which a log cannot show. "
            "Give --reward-range, or --bound approximate."
        )

    log = with_unit(splitting.in_own_order(log))
    # Only the library's own methods are sure not to depend on where a measurement's zero lies.
    may_move = log.vectors is not None and isinstance(algorithm, str) and isinstance(estimator, str)
    origin, is_held = Origin.of(log, discount) if may_move else Origin(), splitting.held_out(log, share, seed)
    choice = choose(origin.subtracted_from(log.only(~is_held) if is_held.any() else log), discount, estimator, dynamics)
    log, origin = choice.view(log), Origin() if choice.on_labels else origin
    _check_size(log, as_table=choice.on_labels)
    if bound == "proved" and not choice.on_labels and log.propensity is None:
        raise InputError(
            "With continuous states a proved bound needs propensities. Give --propensity, or --bound approximate."
        )
    whole = origin.subtracted_from(log)
    fitting, held = (whole.only(~is_held), whole.only(is_held)) if is_held.any() else (whole, whole)
    split = Split(whole, fitting, held, discount, habits_of(fitting), choice.estimator, choice.pools_evidence, seed)
    split, note, refusal = with_checked_propensities(split)
    refusal = refusal if is_held.any() else splitting.why_none_is_held(log, share)
    notes = (*log.notes, *choice.notes, *filter(None, [note]))
    # A table is cheap in float64, where sums of any size are safe. A policy on features keeps the caller's precision.
    with jax.enable_x64(choice.on_labels or jax.config.read("jax_enable_x64")):
        return _Fit(log, origin, choice, split, refusal, notes).run(algorithm, beta, bound)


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
    """A log in its own units, its parts as measured from `origin`, and the choices made on the fitting one."""

    log: Log
    origin: Origin
    choice: Choice
    split: Split
    refusal: str | None
    """Why there can be no verdict, if that is known already."""
    notes: tuple[str, ...]

    def run(self, algorithm: AlgorithmName | Algorithm, beta: Beta, bound: BoundKind) -> Fitted:
        log, choice, split = self.log, self.choice, self.split
        beta, learned, beta_notes = self.learn(algorithm, beta)
        counts = pair_counts(split.fitting, choice.stationary) if choice.on_labels else None
        logged_return, notes, rivals = float(log.returns(split.discount).mean()), [*self.notes, *beta_notes], []
        try:
            found = self.weigh(learned, counts, bound)
        except WithheldError as withheld:
            verdict = {"reason": str(withheld)}
        else:
            verdict, rivals = summary.verdict(found, log, bound, logged_return), found.rivals
            if found.route == "Markov model" and choice.stationary and not found.pools_steps:
                notes.append("The dynamics or the logger vary by step, so the bound treats each step apart.")

        chosen = self.origin.restored_to(learned.chosen)
        followed = usage.follow(chosen.policy, log)
        record = summary.blank(log.labels, log.horizon, split.discount, chosen) | {
            "algorithm": algorithm if isinstance(algorithm, str) else type(algorithm).__name__,
            "logged_return": logged_return,
            "episodes": len(log.lengths),
            "transitions": len(log),
            "fitted_episodes": len(split.fitting.lengths),
            "held_out_episodes": len(log.lengths) - len(split.fitting.lengths),
            **verdict,
            "reward_range": list(log.reward_range),
            "dynamics": "stationary" if choice.stationary else "per-step",
            "estimator": choice.name,
            "beta": beta if algorithm == "pevi" else None,
            "on_the_log": usage.tally(followed, log),
            **summary.comparisons(split.whole, learned, rivals, self.origin.values[0]),
            "inferred": notes,
        }

        def details() -> tuple[dict[str, Any], dict[str, Any]]:
            if counts is None:
                return policy_table.on_examples(chosen.policy, log), usage.maps(followed, log)
            return policy_table.on_states(chosen.policy, chosen.v, counts, log.labels), usage.maps(followed, log)

        return Fitted(Advisor(chosen.policy, log.labels), record, details)

    def learn(self, algorithm: AlgorithmName | Algorithm, beta: Beta) -> tuple[float, Learned, list[str]]:
        """Return β, the policies, and how β was chosen."""
        split, fitting, notes = self.split, self.split.fitting, []
        task = fitting.task(split.discount, self.choice.stationary)
        episodes = episodes_of(fitting.completed(task.stationary), task, balancing_weights(fitting))
        if beta == "auto":
            beta, *notes = choose_beta(task, episodes, split.estimator)
        learned = learn(jax.random.key(split.seed), task, episodes.rows, algorithm, split.estimator, float(beta))
        chosen, *swept = (replace(x, policy=split.habits.guard(x.policy)) for x in (learned.chosen, *learned.swept))
        return float(beta), Learned(chosen, swept, learned.betas), notes

    def weigh(self, learned: Learned, counts: np.ndarray | None, bound: BoundKind) -> Finding:
        if self.refusal:
            raise WithheldError(self.refusal)
        rivals, values = [solution.policy for solution in learned.swept], None
        if counts is not None:
            rivals, values = [*rivals, self.split.habits.guard(cloning(counts))], np.asarray(learned.swept[0].v)
        found = judge(self.split, Candidates(learned.chosen.policy, rivals, values), bound)
        return found.raised_by(float(self.origin.values[0]))
