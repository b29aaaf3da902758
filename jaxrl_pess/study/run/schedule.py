"""Cut the missing replications into chunks that run at full speed, yet cost little if they are lost."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import jax

from jaxrl_pess._batch.batch import runs_on_cores
from jaxrl_pess._batch.cores import core_count
from jaxrl_pess.study.results.folder import Columns
from jaxrl_pess.study.run.plan import Group, Plan

# A chunk grows until it takes this share of the time so far, within these limits.
_LEAST_SECONDS, _MOST_SECONDS, _SHARE_OF_RUN = 2.0, 60.0, 1 / 20
_MOST_ROWS, _LARGEST_FIRST_CHUNK = 2**22, 2**17


class Chunk(NamedTuple):
    """The replications of a group from `start` up to `stop`."""

    group: int
    start: int
    stop: int


class Done(NamedTuple):
    chunk: Chunk
    columns: Columns
    seconds: float
    device: str


def compute(group: Group, seed: int, chunk: Chunk, size: int) -> Done:
    """Run one chunk. On an accelerator or several devices each size compiles anew, so a short one is run at `size`."""
    began, count, devices = time.perf_counter(), chunk.stop - chunk.start, jax.local_devices()
    columns = group.run(seed, chunk.start, count if runs_on_cores() else size)
    device = f"{len(devices)} × {devices[0].device_kind}" if len(devices) > 1 else devices[0].device_kind
    return Done(chunk, {name: x[:count] for name, x in columns.items()}, time.perf_counter() - began, device)


class Schedule:
    """Hands out chunks. Their size follows the speed of those that have been reported as finished."""

    def __init__(self, plan: Plan, missing: list[Chunk]) -> None:
        self._plan, self._missing, self._sizes, self._began = plan, missing, {}, time.perf_counter()
        self.rows_left = sum(map(self._rows, missing))

    def __iter__(self) -> Iterator[tuple[Chunk, int]]:
        """Yield each chunk with its full size, which the last of a run may fall short of."""
        for group, start, stop in self._missing:
            self._sizes.setdefault(group, self._first_size(group))
            while start < stop:
                size = self._sizes[group]
                yield Chunk(group, start, min(start + size, stop)), size
                start += size

    def finish(self, done: Done) -> None:
        group, start, stop = done.chunk
        self.rows_left -= self._rows(done.chunk)
        seconds = min(max(_LEAST_SECONDS, _SHARE_OF_RUN * (time.perf_counter() - self._began)), _MOST_SECONDS)
        fitting = min((stop - start) * seconds / done.seconds, _MOST_ROWS / len(self._plan.groups[group].cells))
        while 4 * self._sizes[group] <= fitting and self._sizes[group] < self._plan.replications:
            self._sizes[group] *= 4

    def _first_size(self, group: int) -> int:
        """Every size is a multiple of what is vectorised at once, so a replication is always computed the same way."""
        lanes = core_count() if runs_on_cores() else jax.local_device_count()
        filling = self._plan.groups[group].footprint().chunk * lanes
        return min(filling, 1 << (self._plan.replications - 1).bit_length(), _LARGEST_FIRST_CHUNK)

    def _rows(self, chunk: Chunk) -> int:
        return (chunk.stop - chunk.start) * len(self._plan.groups[chunk.group].cells)
