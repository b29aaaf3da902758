"""Put a table's rows in order, and find where each episode starts and how it stops."""

from typing import NamedTuple

import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io.reading.layout import Layout
from jaxrl_pess.io.reading.states import StateColumns
from jaxrl_pess.io.reading.table import Sheet

# A step column is a counter if at least this share of its gaps are 1.
_COUNTING = 0.75


class Steps(NamedTuple):
    """A table's columns, in its own order."""

    states: StateColumns
    action: np.ndarray
    reward: np.ndarray
    ended: np.ndarray
    cut: np.ndarray
    action_names: list[str]
    times: list[np.ndarray]
    """Every way to read the step column."""
    are_times_numbers: bool

    @property
    def stops(self) -> np.ndarray:
        return self.ended | self.cut


class Ordered(NamedTuple):
    """The table's rows in the order of their episodes and steps."""

    table: Sheet
    order: np.ndarray
    is_first: np.ndarray
    episode_column: str | None

    @property
    def is_last(self) -> np.ndarray:
        return np.append(self.is_first[1:], True)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(np.flatnonzero(self.is_first), append=len(self.order))

    def place(self, position: int) -> str:
        return self.table.place(self.order[position])

    def episode(self, position: int) -> str:
        if self.episode_column is None:
            return f"The episode of {self.place(position)}"
        return f"Episode {self.table.text(self.episode_column, self.order[position])!r}"


def by_episode(table: Sheet, layout: Layout, episode: np.ndarray, times: list[np.ndarray]) -> Ordered:
    """Order rows by episode and step. `times` has every way to read the step column, and they must agree."""
    order, *others = [_sorted(episode, step) for step in times or [np.arange(len(table))]]
    rows = Ordered(table, order, np.diff(episode[order], prepend=-1) != 0, layout.episode)
    if layout.step is None:
        return rows
    for other in others:
        if (order != other).any():
            remedy = "It could have the day or the month first, and the order depends on it. Write dates as 2024-03-31."
            table.refuse(layout.step, order[(order != other).argmax()], remedy)
    if (is_repeat := (np.diff(times[0][order]) == 0) & ~rows.is_first[1:]).any():
        at = int(is_repeat.argmax())
        raise InputError(
            f"{rows.episode(at)} has {table.text(layout.step, order[at])!r} in column {layout.step!r} twice: in "
            f"{rows.place(at)} and {rows.place(at + 1)}. Remove one, name other columns with --episode and --step, "
            "or give --step none."
        )
    return rows


def by_copy(table: Sheet, copy: np.ndarray | None, step: np.ndarray | None = None) -> Ordered:
    """Return each copy's rows as one run: in the order of `step` if none has a step twice, or else in the table's."""
    copy = np.zeros(len(table), np.int8) if copy is None else copy
    order = np.argsort(copy, kind="stable")
    is_first = np.diff(copy[order], prepend=-1) != 0
    if step is not None:
        by_step = _sorted(copy, step)
        order = order if ((np.diff(step[by_step]) == 0) & ~is_first[1:]).any() else by_step
    return Ordered(table, order, is_first, None)


def by_row_order(
    runs: Ordered, layout: Layout, steps: Steps, horizon: int | None, had_resets: bool
) -> tuple[Ordered, str]:
    """Find the episodes of a table that does not name them, and say how."""
    table, order, times = runs.table, runs.order, steps.times
    each_alone = Ordered(table, np.arange(len(table)), np.ones(len(table), bool), None)
    goes_back = (np.diff(times[0][order]) <= 0) & ~runs.is_first[1:] if layout.counts_steps else np.zeros(0, bool)
    restarts, counts_by_copy = goes_back.any(), layout.counts_steps and runs.is_first[1:].any()
    has_links = layout.terminated or layout.truncated or layout.next_state or restarts or counts_by_copy
    if not has_links and (horizon == 1 or (horizon is None and not (layout.counts_steps and layout.state))):
        return each_alone, "Nothing links the rows, so each is a decision of its own."

    if times and not restarts:
        copy = np.empty(len(table), int)
        copy[order] = np.cumsum(runs.is_first)
        order = by_episode(table, layout, copy, times).order
    is_first = runs.is_first | np.append(True, steps.stops[order][:-1])
    if restarts:
        is_first[1:] |= goes_back
        # A reset may have been counted as a step.
        is_late = is_first & (times[0][order] > times[0].min() + had_resets)
        if is_late.any():
            remedy = (
                "An episode must start at the first step. If the column does not count steps, give --step none. If it "
                "does, name the episodes with --episode, or an environment's interleaved copies with --copy."
            )
            table.refuse(layout.step or "", order[is_late].min(), remedy)
    is_loose = not restarts and not (is_first[1:] | leads_on(steps.states, order)).all()
    if horizon is None and not restarts and (is_loose or not (steps.stops.any() or counts_by_copy)):
        raise InputError(
            "The rows do not say where episodes start and stop. Name the episodes with --episode, or an environment's "
            "interleaved copies with --copy; or give --horizon: the number of steps to plan for, which is 1 if each "
            "row is a decision of its own."
        )
    if is_loose:
        return each_alone, "The rows do not follow each other, so each is a transition from a possible start."
    note = f"With no episode column, the order of the rows gives {is_first.sum():,} episodes."
    return Ordered(table, order, is_first, None), note


def leads_on(states: StateColumns, order: np.ndarray) -> np.ndarray | bool:
    """Say of each row but the last whether its next state, if it gives one, is the state of the row after it."""
    if states.next_state is None:
        return True
    left, entered = states.next_state[order[:-1]], states.state[order[1:]]
    is_same = left == entered if states.vectors is None else (states.vectors[left] == states.vectors[entered]).all(1)
    return is_same | (left < 0)


def _sorted(episode: np.ndarray, step: np.ndarray) -> np.ndarray:
    advance = np.diff(episode)
    is_sorted = ((advance > 0) | ((advance == 0) & (np.diff(step) >= 0))).all()
    return np.arange(len(episode)) if is_sorted else np.lexsort((step, episode))


def first_count(rows: Ordered, step: np.ndarray, column: str | None) -> int | None:
    """Return the number at which a step column starts if it counts steps, and refuse a count that skips one."""
    step, within = step[rows.order], ~rows.is_first[1:]
    skips = (np.diff(step) != 1) & within
    if skips.sum() > (1 - _COUNTING) * within.sum():
        return None
    if skips.any():
        at = int(skips.argmax())
        raise InputError(
            f"{rows.episode(at)} jumps from {step[at]:g} to {step[at + 1]:g} in column {column!r} "
            f"({rows.place(at + 1)}). Add the missing rows, or give --uneven-steps if none is missing."
        )
    starts = step[rows.is_first]
    return int(starts[0]) if (starts == int(starts[0])).all() else None


def is_set_by_position(rows: Ordered, step: np.ndarray) -> bool:
    """Say whether all episodes have the same times, so that these tell no more than a row's place in its episode."""
    step, starts, lengths = step[rows.order], np.flatnonzero(rows.is_first), rows.lengths
    in_longest = np.arange(len(step)) + np.repeat(starts[lengths.argmax()] - starts, lengths)
    return bool((step == step[in_longest]).all())


def check_stops(rows: Ordered, flag: np.ndarray, column: str | None) -> None:
    if (goes_on := flag & ~rows.is_last).any():
        at = int(goes_on.argmax())
        raise InputError(
            f"{rows.episode(at)} goes on in {rows.place(at + 1)} after column {column!r} stopped it in "
            f"{rows.place(at)}. Remove the later rows, or give them an episode of their own."
        )
