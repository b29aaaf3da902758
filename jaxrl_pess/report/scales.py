"""Scales for the charts that a page draws itself, which spares a short command the import of a plotting package."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Axis(NamedTuple):
    ticks: list[float]
    start: float
    stop: float

    @staticmethod
    def over(values: Iterable[float | None], start: float, stop: float) -> "Axis":
        """Return an axis with round ticks that cover the values, drawn from `start` to `stop`."""
        known = [value for value in values if value is not None] or [0.0]
        span = max(max(known) - min(known), 1e-3 * max(map(abs, known))) or 1.0
        power = 10 ** math.floor(math.log10(span / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 5)
        first, last = math.floor(min(known) / step - 0.05), math.ceil(max(known) / step + 0.05)
        return Axis([float(f"{index * step:.12g}") for index in range(first, last + 1)], start, stop)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.stop - self.start), 1)


def shade(count: int, most: int) -> float:
    """Return how dark a count is, from 0 to 1, on a logarithmic scale."""
    return round(0.08 + 0.92 * math.log(count) / math.log(max(most, 2)), 2) if count else 0
