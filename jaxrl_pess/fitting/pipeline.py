"""The steps of a fit: split the log, choose, learn, and weigh the evidence."""

import math
from typing import Any, Literal

import jax

from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.core import InputError, inputs
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.fitting import policy_table, splitting, summary, usage
from jaxrl_pess.fitting.arrays import episodes_of
from jaxrl_pess.fitting.choices import Dynamics, EstimatorName, choose, choose_beta
from jaxrl_pess.fitting.learning import learn, needs_estimator
from jaxrl_pess.fitting.origin import Origin
from jaxrl_pess.fitting.result import Fitted
from jaxrl_pess.fitting.verdict.finding import BoundKind, WithheldError
from jaxrl_pess.fitting.verdict.logger import balancing_weights
from jaxrl_pess.fitting.verdict.propensities import with_checked_propensities
from jaxrl_pess.fitting.verdict.routes import judge
from jaxrl_pess.fitting.verdict.split import Split, part
from jaxrl_pess.fitting.verdict.units import with_unit
from jaxrl_pess.io import Advisor, Log, read_log
from jaxrl_pess.registry import ALGORITHMS, added_names
from jaxrl_pess.registry.spelling import one_of, plain

Beta = float | Literal["auto"]
_MOST_POLICY_ROWS, _MOST_TABLE_ENTRIES, _MOST_HORIZON = 2**25, 2**28, 100_000


def fit(
    log: object,
    *,
    algorithm: str | Algorithm = "pevi",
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
        algorithm: An algorithm, or the registered name of one that needs no setting. Your own sees the log in its own
            units. But if it takes `estimator`, numbers that float32 could not hold, such as timestamps, are centred.
        estimator: For the bound, the baselines, and a value iteration that has no estimator of its own. By default
            the table, or cross-validation's choice if states are numbers.
        beta: The multiplier on PEVI's penalty, or "auto" to cross-validate it.
        holdout: The share of episodes kept for the bound: by default half, or for the plug-in none.
    """
    inputs.check_choices(fit, locals())
    for role, given, kind in (("algorithm", algorithm, Algorithm), ("estimator", estimator, Estimator)):
        if not isinstance(given, str | kind):
            remedy = f"call it, as in {given.__name__}()" if isinstance(given, type) else f"give a name or an {role}"
            raise InputError(f"{role} is {given!r}; {remedy}.")
    if isinstance(algorithm, str):
        name = one_of(algorithm, ALGORITHMS.names, "algorithm cannot be")
        algorithm, is_built_in = ALGORITHMS.build(name), plain(name) not in added_names()
    else:
        name, is_built_in = type(algorithm).__name__, False
    if isinstance(log, Log) and reading:
        raise InputError(f"{min(reading)} is an option of read_log, and this log has been read already.")
    share = float(inputs.as_share("holdout", 0.5 * (name != "plug-in") if holdout is None else holdout))
    if share == 1:
        raise InputError("holdout is 1, which leaves nothing to fit on. Give a share below 1.")
    if not 0 <= seed < 2**32:
        raise InputError(f"seed is {seed}; choose one from 0 to {2**32 - 1}.")
    if beta != "auto" and not 0 <= inputs.as_scalar("beta", beta) < math.inf:
        raise InputError(f"beta is {beta}; give a finite number of at least 0, or auto.")
    discount = float(inputs.as_share("discount", discount))
    log = log if isinstance(log, Log) else read_log(log, **reading)
    _check_size(log, as_table=log.vectors is None)
    if bound == "proved" and not log.is_range_given:
        raise InputError(
            "A proved bound needs the least and the most that a step can pay, which a log cannot show. "
            "Give --reward-range, or --bound approximate."
        )

    log = with_unit(splitting.in_own_order(log))
    is_held, origin = splitting.held_out(log, share, seed), Origin()
    # Only the library's own code is sure not to depend on where a measurement's zero lies.
    if log.vectors is not None and isinstance(estimator, str) and (is_built_in or needs_estimator(algorithm)):
        origin = Origin.of(log, discount, only_if_far=not is_built_in)
    selection = choose(origin.subtracted_from(part(log, ~is_held)), discount, estimator, dynamics)
    log, origin = selection.view(log), Origin() if selection.on_labels else origin
    _check_size(log, as_table=selection.on_labels)
    if bound == "proved" and not selection.on_labels and log.propensity is None:
        raise InputError(
            "With continuous states a proved bound needs propensities. Give --propensity, or --bound approximate."
        )
    split = with_checked_propensities(Split.of(origin.subtracted_from(log), is_held, discount, selection, seed))
    if not is_held.any():
        split = split._replace(refusal=splitting.why_none_is_held(log, share))
    # A table is cheap in float64, where sums of any size are safe. A policy on features keeps the caller's precision.
    with jax.enable_x64(selection.on_labels or jax.config.read("jax_enable_x64")):
        return _learn_and_judge(log, origin, split, name, algorithm, beta, bound)


def _check_size(log: Log, as_table: bool) -> None:
    rows = log.horizon * log.num_states if as_table else 0
    if log.horizon > _MOST_HORIZON or rows > _MOST_POLICY_ROWS or rows * len(log.labels.actions) > _MOST_TABLE_ENTRIES:
        raise InputError(
            f"A horizon of {log.horizon:,} with {log.num_states:,} states and {len(log.labels.actions):,} actions is "
            f"too large: the limits are {_MOST_HORIZON:,} steps, {_MOST_POLICY_ROWS:,} for steps × states, and "
            f"{_MOST_TABLE_ENTRIES:,} for that × actions. Give a shorter --horizon, or fewer states."
        )


def _learn_and_judge(
    log: Log, origin: Origin, split: Split, name: str, algorithm: Algorithm, beta: Beta, bound: BoundKind
) -> Fitted:
    """`log` is in its own units, and `split` is measured from `origin`."""
    fitting, selection, counts, notes = split.fitting, split.selection, split.counts, list(split.notes)
    task = fitting.task(split.discount, selection.stationary)
    episodes = episodes_of(fitting.completed(task.stationary), task, balancing_weights(fitting, split.logger_of))
    if beta == "auto":
        beta, note = choose_beta(task, episodes, selection.estimator)
        notes.append(note)
    candidates = learn(split, task, episodes.rows, name, algorithm, float(beta))

    logged_return, offset = float(log.returns(split.discount).mean()), float(origin.values[0])
    try:
        found = judge(split, candidates, bound)
    except WithheldError as withheld:
        verdict, baselines = {"reason": str(withheld)}, []
    else:
        verdict, baselines = summary.verdict(found, log, bound, logged_return, offset), found.baselines
        if found.route == "Markov model" and selection.stationary and not found.pools_steps:
            notes.append("The dynamics or the logger vary by step, so the bound treats each step apart.")

    chosen, within = origin.restored_to(candidates.chosen), log.within_horizon()
    advised = usage.likeliest_actions(chosen.policy, within)
    record = summary.blank(log.labels, log.horizon, split.discount, chosen) | {
        "algorithm": name,
        "logged_return": logged_return,
        "episodes": len(log.lengths),
        "transitions": len(log),
        "fitted_episodes": len(fitting.lengths),
        "held_out_episodes": len(log.lengths) - len(fitting.lengths),
        **verdict,
        "reward_range": list(log.reward_range),
        "dynamics": "stationary" if selection.stationary else "per-step",
        "estimator": selection.name,
        "beta": float(beta) if name == "pevi" else None,
        "on_the_log": usage.tally(advised, within),
        **summary.comparisons(split.whole, candidates, baselines, offset),
        "inferred": notes,
    }

    def details() -> tuple[policy_table.Columns, dict[str, object]]:
        if counts is None:
            return policy_table.on_examples(chosen.policy, within), usage.maps(advised, within)
        return policy_table.on_states(chosen, counts, within.labels), usage.maps(advised, within)

    return Fitted(Advisor(chosen.policy, log.labels), record, details)
