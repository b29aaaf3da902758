"""What the routes to a verdict are given, and what they return."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.fitting.habits import Habits
from jaxrl_pess.io.reading.log import Log

FAILURE_PROBABILITY = 0.05
BoundKind = Literal["approximate", "proved"]
Route = Literal["doubly robust", "Markov model", "importance sampling"]


class WithheldError(Exception):
    """The log cannot support a verdict. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Split:
    """A log in two parts, and what was learned on the first."""

    whole: Log
    fitting: Log
    held: Log
    """The fitting log itself, if nothing is held out."""
    discount: float
    habits: Habits
    estimator: Estimator
    may_pool_steps: bool
    seed: int

    def changing(self, change: Callable[[Log], Log]) -> "Split":
        fitting = change(self.fitting)
        held = fitting if self.held is self.fitting else change(self.held)
        return replace(self, whole=change(self.whole), fitting=fitting, held=held)


class Interval(NamedTuple):
    estimate: float
    lower: float

    def capped(self, lower: float) -> "Interval":
        return Interval(self.estimate, min(self.lower, lower))


class Finding(NamedTuple):
    route: Route
    value: Interval
    gain: Interval
    """The policy's value less the logged behaviour's."""
    unlogged: float
    """What the logged behaviour would have gone on to earn, on average, had no episode been cut."""
    estimates: dict[str, float]
    """The value by each method."""
    rivals: list[float]
    """The estimates of the policies that it is compared with."""
    episodes: int
    pools_steps: bool = False
    shortfall: str | None = None
    """Why there are estimates but no bounds."""

    def raised_by(self, amount: float) -> "Finding":
        """Return the finding for a log in which every policy earns this much more."""
        return self._replace(
            value=Interval(self.value.estimate + amount, self.value.lower + amount),
            estimates={name: value + amount for name, value in self.estimates.items()},
            rivals=[value + amount for value in self.rivals],
        )
