"""Choose the route to a verdict, from the propensities and the episodes that follow the advice."""

import dataclasses

import numpy as np

from jaxrl_pess.estimators import Table
from jaxrl_pess.fitting.arrays import sample_of
from jaxrl_pess.fitting.candidates import Candidates
from jaxrl_pess.fitting.verdict import refutation
from jaxrl_pess.fitting.verdict.confounders import check_spare_columns
from jaxrl_pess.fitting.verdict.doubly_robust import DoublyRobust
from jaxrl_pess.fitting.verdict.finding import BoundKind, Finding, WithheldError
from jaxrl_pess.fitting.verdict.markov import MarkovModel
from jaxrl_pess.fitting.verdict.proved import with_proof
from jaxrl_pess.fitting.verdict.split import Split
from jaxrl_pess.fitting.verdict.weights import WeightedEpisodes
from jaxrl_pess.io import Log
from jaxrl_pess.io.reading import names

LEAST_EPISODES = 20
"""That the weights must be worth, for a bound from reweighting."""
# Reweighting loses more to a model the longer the episodes are, so it is preferred only with this many for each step.
_EPISODES_PER_STEP, _AMPLE_EPISODES = 20, 200
# Up to this many steps, a regression on measurements is not trusted by itself.
_SHORT = 3
_MOST_SCREENED_ROWS = 2**18


def judge(split: Split, candidates: Candidates, kind: BoundKind) -> Finding:
    """Return what the held-out episodes say of a policy, or raise `WithheldError`."""
    if split.refusal:
        raise WithheldError(split.refusal)
    whole = split.whole
    prognostic = check_spare_columns(whole, split.discount) if whole.propensity is None else []
    # Where an adjusted column all but decides the action, no test can tell their effects apart.
    needs_overlap = whole.horizon == 1 or (whole.propensity is None and bool(whole.adjusted))
    is_short = whole.vectors is not None and whole.horizon <= _SHORT
    is_wanted = needs_overlap or is_short or _has_followers(split.held, candidates)
    reweighting = DoublyRobust(split, candidates) if is_wanted else None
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
    found = reweighting.finding(candidates.baselines)
    if episodes < LEAST_EPISODES:
        return found._replace(
            shortfall=f"The held-out episodes that follow the advice are worth only {episodes:.0f}, and a bound needs "
            f"{LEAST_EPISODES}. It takes a longer log, or a logger that tries each action more often."
        )
    return _also_adjusted(found, split, candidates, prognostic) if prognostic else found


def _has_followers(held: Log, candidates: Candidates) -> bool:
    """Say whether enough episodes follow the advice to be worth fitting any model. Cut ones count as if whole."""
    log = sample_of(held, _MOST_SCREENED_ROWS).within_horizon()
    if log.padded_length < log.horizon and not log.terminated.any():
        return False
    followers = np.count_nonzero(WeightedEpisodes(log, candidates.advice_on(log)).weight[~log.goes_on])
    return int(followers) * len(held) / len(log) >= LEAST_EPISODES


def _modelled(split: Split, candidates: Candidates) -> Finding:
    selection = split.selection
    pools_steps = refutation.check_table(split, candidates) if selection.on_labels else selection.bound_may_pool_steps
    model = MarkovModel(split, candidates, pools_steps)
    if isinstance(selection.estimator, Table):
        return model.finding()
    log, start, error = model.errors()
    if not selection.on_labels:
        refutation.check_measured(log, candidates, error)
    return model.corrected(model.finding(), log, start, error)


def _proved(split: Split, candidates: Candidates, reweighting: DoublyRobust | None) -> Finding:
    if (unit := split.whole.unit) is not None:
        raise WithheldError(
            f"A proof needs independent episodes, and these are grouped by {unit.name!r}. Give --bound approximate, "
            "or --unit none if they are independent after all."
        )
    pools_steps = split.selection.bound_may_pool_steps
    if split.whole.propensity is None and split.selection.on_labels:
        reweighting, pools_steps = None, refutation.check_table(split, candidates)
    model = MarkovModel(split, candidates, pools_steps)
    found = reweighting.finding(candidates.baselines) if reweighting else model.finding(with_bounds=False)
    return with_proof(found, model)


def _also_adjusted(found: Finding, split: Split, candidates: Candidates, columns: list[str]) -> Finding:
    """Spare columns may confound too slightly to be caught, so the bounds must also hold if they are adjusted for."""

    def adjusting(log: Log) -> Log:
        return dataclasses.replace(log, adjusted=(*log.adjusted, *(x for x in log.spare if x.name in columns)))

    try:
        other = DoublyRobust(split.changing(adjusting), candidates).finding([])
    except WithheldError:
        other = None
    if other is None or (other.gain.lower <= 0 < found.gain.lower and other.gain.estimate < found.gain.lower):
        raise WithheldError(
            f"The verdict depends on whether it allows for {names.listed(columns)}. Name what was known before the "
            "decision with --state or --adjust, and what came after it with --ignore."
        )
    return found.capped(other.value.lower, other.gain.lower)
