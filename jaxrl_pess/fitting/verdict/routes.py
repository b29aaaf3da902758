"""Choose the route to a verdict, from the propensities and the episodes that follow the advice."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxrl_pess.estimators import Table
from jaxrl_pess.fitting.arrays import sample_of
from jaxrl_pess.fitting.verdict import refutation
from jaxrl_pess.fitting.verdict.confounders import check_spare_columns
from jaxrl_pess.fitting.verdict.doubly_robust import Reweighting
from jaxrl_pess.fitting.verdict.finding import BoundKind, Finding, Split, WithheldError
from jaxrl_pess.fitting.verdict.following import Followed, advice_on
from jaxrl_pess.fitting.verdict.markov import MarkovModel
from jaxrl_pess.fitting.verdict.proved import with_proof
from jaxrl_pess.io.reading import names
from jaxrl_pess.io.reading.log import Log

LEAST_EPISODES = 20
"""That the weights must be worth, for a bound from reweighting."""
# Reweighting loses more to a model the longer the episodes are, so it is preferred only with this many for each step.
_EPISODES_PER_STEP, _AMPLE_EPISODES = 20, 200
# Up to this many steps, a regression on measurements is not trusted by itself.
_SHORT = 3
_MOST_SCREENED_ROWS = 2**18


class Candidates(NamedTuple):
    policy: Any
    rivals: list[Any]
    values: np.ndarray | None
    """Roughly the policy's [H, S], if states are labels."""


def judge(split: Split, candidates: Candidates, kind: BoundKind) -> Finding:
    """Return what the held-out episodes say of a policy, or raise `WithheldError`."""
    whole = split.whole
    prognostic = check_spare_columns(whole, split.discount) if whole.propensity is None else []
    # Where an adjusted column all but decides the action, no test can tell their effects apart.
    needs_overlap = whole.horizon == 1 or (whole.propensity is None and bool(whole.adjusted))
    is_short = whole.vectors is not None and whole.horizon <= _SHORT
    is_wanted = needs_overlap or is_short or _has_followers(split.held, candidates.policy)
    reweighting = Reweighting(split, candidates.policy) if is_wanted else None
    if reweighting and needs_overlap:
        reweighting.require_overlap()
    episodes = reweighting.held.effective_episodes() if reweighting else 0
    if kind == "proved":
        return _proved(split, candidates, reweighting if episodes >= LEAST_EPISODES else None)
    wanted = np.clip(_EPISODES_PER_STEP * (whole.horizon - 1), LEAST_EPISODES, _AMPLE_EPISODES)
    if reweighting is None or (episodes < wanted and not is_short):
        try:
            return _modelled(split, candidates)
        except WithheldError:
            if reweighting is None or episodes < LEAST_EPISODES:
                raise
    found = reweighting.finding(candidates.rivals)
    if episodes < LEAST_EPISODES:
        return found._replace(
            shortfall=f"The held-out episodes that follow the advice are worth only {episodes:.0f}, and a bound needs "
            f"{LEAST_EPISODES}. It takes a longer log, or a logger that tries each action more often."
        )
    return _either_way(found, split, candidates.policy, prognostic) if prognostic else found


def _has_followers(held: Log, policy: Any) -> bool:
    """Say whether enough episodes follow the advice to be worth fitting any model. Cut ones count as if whole."""
    log = sample_of(held, _MOST_SCREENED_ROWS).within_horizon()
    if log.padded_length < log.horizon and not log.terminated.any():
        return False
    followers = np.count_nonzero(Followed(log, advice_on(log, policy), np.ones(len(log))).weight[~log.goes_on])
    return int(followers) * len(held) / len(log) >= LEAST_EPISODES


def _modelled(split: Split, candidates: Candidates) -> Finding:
    policy, rivals, values = candidates
    pools_steps = split.may_pool_steps if values is None else refutation.check_table(split, policy, values)
    model = MarkovModel(split, pools_steps)
    if isinstance(split.estimator, Table):
        return model.finding(policy, rivals)
    log, start, error = model.errors(policy)
    if values is None:
        refutation.check_measured(log, policy, error)
    return model.corrected(model.finding(policy, rivals), policy, log, start, error)


def _proved(split: Split, candidates: Candidates, reweighting: Reweighting | None) -> Finding:
    policy, rivals, values = candidates
    if (unit := split.whole.unit) is not None:
        raise WithheldError(
            f"A proof needs independent episodes, and these are grouped by {unit.name!r}. Give --bound approximate, "
            "or --unit none if they are independent after all."
        )
    pools_steps = split.may_pool_steps
    if split.whole.propensity is None and values is not None:
        reweighting, pools_steps = None, refutation.check_table(split, policy, values)
    model = MarkovModel(split, pools_steps)
    found = reweighting.finding(rivals) if reweighting else model.finding(policy, rivals, with_bounds=False)
    return with_proof(found, model, policy)


def _either_way(found: Finding, split: Split, policy: Any, columns: list[str]) -> Finding:
    """Spare columns may confound too slightly to be caught, so the bounds must also hold if they are adjusted for."""

    def adjusting(log: Log) -> Log:
        return dataclasses.replace(log, adjusted=(*log.adjusted, *(x for x in log.spare if x.name in columns)))

    try:
        other = Reweighting(split.changing(adjusting), policy).finding([])
    except WithheldError:
        other = None
    if other is None or (other.gain.lower <= 0 < found.gain.lower and other.gain.estimate < found.gain.lower):
        raise WithheldError(
            f"The verdict depends on whether it allows for {names.listed(columns)}. Name what was known before the "
            "decision with --state or --adjust, and what came after it with --ignore."
        )
    return found._replace(value=found.value.capped(other.value.lower), gain=found.gain.capped(other.gain.lower))
