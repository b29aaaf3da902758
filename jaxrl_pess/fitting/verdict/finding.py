"""What the routes to a verdict return."""

from typing import Literal, NamedTuple

FAILURE_PROBABILITY = 0.05
BoundKind = Literal["approximate", "proved"]
Route = Literal["doubly robust", "Markov model", "importance sampling"]


class WithheldError(Exception):
    """The log cannot support a verdict. The message names the cause and the remedy."""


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
    baselines: list[float]
    """The estimates of the policies that it is compared with."""
    episodes: int
    pools_steps: bool = False
    shortfall: str | None = None
    """Why there are estimates but no bounds."""

    def capped(self, value: float, gain: float) -> "Finding":
        """Return the finding with lower bounds that are at most these."""
        return self._replace(value=self.value.capped(value), gain=self.gain.capped(gain))
