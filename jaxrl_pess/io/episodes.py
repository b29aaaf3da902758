"""Put a table's rows in order, and find where each episode starts and how it stops."""

from typing import Literal, NamedTuple

import numpy as np

from jaxrl_pess.core.status import InputError
from jaxrl_pess.io.table import Table

ShortEpisodes = Literal["ended", "cut"]
# A step column is a counter if at least this share of its gaps are 1.
_COUNTING = 0.75


class Ordered(NamedTuple):
    """The table's rows in the order of their episodes and steps."""

    table: Table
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


def by_episode(table: Table, episode: np.ndarray, steps: list[np.ndarray], columns: tuple[str, str | None]) -> Ordered:
    """Order rows by episode and step. `steps` has every way to read the step column, and they must agree."""
    order, *others = [_sorted(episode, step) for step in steps or [np.arange(len(table))]]
    for other in others:
        remedy = "It could have the day or the month first, and the order depends on it. Write dates as 2024-03-31."
        if (order != other).any():
            table.refuse(columns[1] or "", order[(order != other).argmax()], remedy)
    rows = Ordered(table, order, np.diff(episode[order], prepend=-1) != 0, columns[0] or None)
    if steps and (is_repeat := (np.diff(steps[0][order]) == 0) & ~rows.is_first[1:]).any():
        at, column = int(is_repeat.argmax()), columns[1] or ""
        raise InputError(
            f"{rows.episode(at)} has {table.text(column, order[at])!r} in column {column!r} twice: in {rows.place(at)} "
            f"and {rows.place(at + 1)}. Remove one, or name other columns with --episode and --step."
        )
    return rows


def _sorted(episode: np.ndarray, step: np.ndarray) -> np.ndarray:
    advance = np.diff(episode)
    is_sorted = ((advance > 0) | ((advance == 0) & (np.diff(step) >= 0))).all()
    return np.arange(len(episode)) if is_sorted else np.lexsort((step, episode))


def first_count(rows: Ordered, step: np.ndarray, column: str, may_skip: bool) -> int | None:
    """Return the number at which a step column starts if it counts steps, and refuse a count that skips one."""
    step, within = step[rows.order], ~rows.is_first[1:]
    skips = (np.diff(step) != 1) & within
    if may_skip or skips.sum() > (1 - _COUNTING) * within.sum():
        return None
    if skips.any():
        at = int(skips.argmax())
        raise InputError(
            f"{rows.episode(at)} jumps from {step[at]:g} to {step[at + 1]:g} in column {column!r} "
            f"({rows.place(at + 1)}). Add the missing rows, or give --uneven-steps if none is missing."
        )
    starts = step[rows.is_first]
    return int(starts[0]) if (starts == int(starts[0])).all() else None


def check_stops(rows: Ordered, flag: np.ndarray, column: str) -> None:
    if (goes_on := flag & ~rows.is_last).any():
        at = int(goes_on.argmax())
        raise InputError(
            f"{rows.episode(at)} goes on in {rows.place(at + 1)} after column {column!r} stopped it in "
            f"{rows.place(at)}. Remove the later rows, or give them an episode of their own."
        )


def ask_about_short(rows: Ordered, is_short: np.ndarray, horizon: int) -> InputError:
    return InputError(
        f"{rows.episode(int(is_short.argmax()))} stops before the horizon of {horizon} steps, and no column says why. "
        "Give --short-episodes ended if nothing follows such episodes, or --short-episodes cut if only their logging "
        "stopped."
    )
