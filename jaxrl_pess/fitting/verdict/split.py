"""What the verdict is given: a log in two parts."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxrl_pess.fitting.arrays import pair_counts
from jaxrl_pess.fitting.choices import Selection
from jaxrl_pess.fitting.habits import Habits, TableHabits, TreeHabits
from jaxrl_pess.fitting.verdict.logger import LoggerModel
from jaxrl_pess.io import Log


class Split(NamedTuple):
    """A log in two parts, and what was learned on the first."""

    whole: Log
    fitting: Log
    held: Log
    """The fitting log itself, if nothing is held out."""
    discount: float
    selection: Selection
    seed: int
    habits: Habits
    counts: np.ndarray | None
    """The fitting rows of each pair, if states are labels."""
    logger_of: Callable[[Log], LoggerModel]
    """Fits each log's model once, as the policy's weights and the verdict may both need it."""
    notes: tuple[str, ...]
    refusal: str | None = None
    """Why there can be no verdict, if that is known already."""

    @staticmethod
    def of(log: Log, is_held: np.ndarray, discount: float, selection: Selection, seed: int) -> "Split":
        fitting, held = part(log, ~is_held), part(log, is_held)
        habits = TableHabits(fitting) if selection.on_labels else TreeHabits(fitting)
        counts = pair_counts(fitting, selection.stationary) if selection.on_labels else None
        notes = *log.notes, *selection.notes
        return Split(log, fitting, held, discount, selection, seed, habits, counts, cache(LoggerModel), notes)

    def changing(self, change: Callable[[Log], Log]) -> "Split":
        return self._replace(whole=change(self.whole), fitting=change(self.fitting), held=change(self.held))


def part(log: Log, episodes: np.ndarray) -> Log:
    """Return one part of a split. If nothing is held out, either part is the whole log."""
    return log.only(episodes) if episodes.any() and not episodes.all() else log
