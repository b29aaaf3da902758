"""Logs written step by step from copies of an environment, which may hold rows that only reset one.

By default, Gymnasium's vector environments answer the step after a flag with a reset: they ignore the action, pay 0,
and go from the last episode's final state to a new start. Older ones, and SAME_STEP, put the new start in the flagged
row instead. Where first steps pay 0 the two look alike, and only a run's start, which has no reset, tells them apart.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io.reading.covariates import Covariate
from jaxrl_pess.io.reading.episodes import Ordered, Steps, leads_on

ResetRows = Literal["drop", "keep"]
# Runs may have been joined, so not every flag is followed by a reset.
_MOSTLY = 0.75
# With fewer rows than this that look like resets, the likeness or any one sign could be chance.
_ENOUGH = 5
_UNLIKELY = 0.02
# What a state counts for where it was never seen.
_UNSEEN = 0.05
_MOST_COPIES, _LEAST_ROWS_OF_COPY = 4096, 20


def find_resets(runs: Ordered, steps: Steps, choice: ResetRows | None, has_episodes: bool) -> np.ndarray:
    """Return the table's rows that only reset the environment. Each of `runs` has one copy's rows in their order."""
    none, stops = np.zeros(0, int), steps.stops[runs.order]
    follows_flag = np.append(False, stops[:-1]) & ~runs.is_first
    if choice == "keep" or not follows_flag.any():
        return none
    is_like = follows_flag & ~stops & (steps.reward[runs.order] == 0)
    if choice is None and is_like.sum() < _MOSTLY * follows_flag.sum():
        return none
    is_linked = np.append(False, np.broadcast_to(leads_on(steps.states, runs.order), len(stops) - 1))
    is_like &= is_linked
    if choice == "drop":
        return runs.order[is_like]
    if is_like.sum() < _MOSTLY * follows_flag.sum():
        return none

    evidence = _Evidence(runs.order, steps, is_like, (runs.is_first | follows_flag) & ~is_like)
    extra_steps = evidence.extra_steps()
    if extra_steps == 0 or (extra_steps is None and (follows_flag & is_linked & ~is_like).any()):
        return none
    signs = int(extra_steps == 1) + evidence.starts_pay() + evidence.starts_only_follow()
    is_few = is_like.sum() < _ENOUGH
    is_shown = signs >= (2 if is_few else 1)
    if is_shown and steps.states.next_state is not None:
        return runs.order[is_like]
    if (has_episodes and not is_shown) or (not signs and (is_few or evidence.look_real())):
        return none
    raise InputError(
        f"The rows after a flag, such as {runs.place(int(is_like.argmax()))}, pay 0, as when Gymnasium's vector "
        "environments spend a step on resetting. Give --reset-rows drop if their actions were ignored, or "
        "--reset-rows keep if they are decisions."
    )


class _Evidence(NamedTuple):
    order: np.ndarray
    steps: Steps
    is_like: np.ndarray
    """The rows that look like resets."""
    is_start: np.ndarray
    """The first rows of episodes that surely have none."""

    def extra_steps(self) -> int | None:
        """Under a time limit, say whether episodes that start with such a row are longer by 0 or by 1."""
        first = np.flatnonzero(self.is_like | self.is_start)
        lengths, cut = np.diff(first, append=len(self.order)), self.steps.cut
        is_timed = (cut if cut.any() else self.steps.ended)[self.order[first + lengths - 1]]
        doubted, sure = lengths[is_timed & self.is_like[first]], lengths[is_timed & self.is_start[first]]
        if not len(doubted) or not len(sure):
            return None
        limit = np.median(doubted)
        if (doubted == limit).mean() < (_MOSTLY if cut.any() else 1):
            return None
        return next((extra for extra in (0, 1) if (sure == limit - extra).all()), None)

    def starts_pay(self) -> bool:
        """Say whether a sure start pays, while too many of such rows pay nothing for that to be chance."""
        is_paid, count = self.steps.reward[self.order] != 0, self.is_like.sum()
        chance = min(1 / count, (1 - is_paid[~self.is_like].mean()) ** count)
        return bool(is_paid[self.is_start].any() and chance < _UNLIKELY)

    def starts_only_follow(self) -> bool:
        """Say whether a sure start is a state that such rows lead to, and too rare among their own to be chance."""
        start, own, after = self._states()
        is_new = np.isin(start, after) & ~np.isin(start, own)
        # The share of states that were seen once estimates the chance of a new one.
        return bool(is_new.all() and (np.bincount(own) == 1).sum() < _UNLIKELY * len(own))

    def look_real(self) -> bool:
        """Say whether the log is far likelier if such rows are decisions than if they are resets.

        A decision would be in a start state, and turn out as others do after the same state and action. A reset would
        lead to a start state, whatever came before.
        """
        start, own, after = self._states()
        steps = self.steps
        state, action, reward, stops = (
            x[self.order] for x in (steps.states.state, steps.action, steps.reward, steps.stops)
        )
        if reward[self.is_start].any() or self.steps.states.names is None:
            return False
        as_own, as_after = (np.bincount(x, minlength=self.steps.states.size) for x in (own, after))
        pair = state.astype(np.int64) * (action.max() + 1) + action
        outcome = pair * self.steps.states.size + np.roll(state, -1)
        is_other = ~self.is_like & ~self.is_start
        seen = _counts(pair[self.is_like], pair[is_other])
        alike = _counts(outcome[self.is_like], outcome[is_other & ~stops & (reward == 0)])
        if_reset = as_after[np.roll(state, -1)[self.is_like]].clip(1) / len(own)
        odds = [(as_own[start] + _UNSEEN) / (as_after[start] + _UNSEEN), (alike + if_reset) / (seen + 1) / if_reset]
        return bool(np.log(np.concatenate(odds)).sum() > -np.log(_UNLIKELY))

    def _states(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        state = self.steps.states.state[self.order]
        return state[self.is_start], state[self.is_like], state[1:][self.is_like[:-1]]


def _counts(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    among = np.sort(among)
    return np.searchsorted(among, wanted, "right") - np.searchsorted(among, wanted, "left")


def count_copies(steps: Steps) -> int:
    """Return how many rows on each row's next state turns up, if that is always the same number; or else 1."""
    states, stops, rows = steps.states, steps.stops, np.arange(len(steps.action))

    def holds(lag: int, most: int) -> bool:
        chains = (rows[first:most:lag] for first in range(lag))
        return all(np.all(stops[chain[:-1]] | leads_on(states, chain)) for chain in chains)

    if states.next_state is None or ((states.next_state < 0) | stops).mean() > _MOSTLY:
        return 1
    lags = range(1, min(_MOST_COPIES, len(rows) // _LEAST_ROWS_OF_COPY) + 1)
    return next((lag for lag in lags if holds(lag, lag * _LEAST_ROWS_OF_COPY) and holds(lag, len(rows))), 1)


def check_one_copy(rows: Ordered, steps: Steps, spare: Sequence[Covariate]) -> None:
    """Refuse to chain rows by their order if a column goes round and round, as an environment's number would."""
    stops = steps.stops[rows.order]
    if steps.states.next_state is not None and np.all(stops[:-1] | leads_on(steps.states, rows.order)):
        return
    for name, values, is_label, is_whole in spare:
        period = int((values[1 : _MOST_COPIES + 1] == values[0]).argmax()) + 1
        if not (is_label or is_whole) or not 2 <= period <= len(values) / 3:
            continue
        is_cycle = len(np.unique(values[:period])) == period and (values[period:] == values[:-period]).all()
        counts_steps = stops.any() and (np.flatnonzero(stops) % period == period - 1).all()
        if is_cycle and not counts_steps:
            raise InputError(
                f"Column {name!r} goes through {period} values in turn, as if the rows came from {period} copies of an "
                f"environment. Give --copy {name} if they do, or --copy none if each row follows the one above it."
            )
