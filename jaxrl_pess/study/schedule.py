"""Cut the missing replications into chunks that run at full speed, yet cost little if they are lost."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, Self

import jax

from jaxrl_pess._batch.batch import runs_on_cores
from jaxrl_pess._batch.cores import core_count
from jaxrl_pess.study.plan import Columns, Group, Plan

_LEAST_SECONDS, _MOST_SECONDS, _SHARE_OF_RUN = 2.0, 60.0, 1 / 20
_MOST_ROWS, _LARGEST_FIRST_CHUNK = 2**22, 2**17


class Chunk(NamedTuple):
    group: int
    start: int
    stop: int


class Done(NamedTuple):
    chunk: Chunk
    columns: Columns
    seconds: float
    device: str


class Workers(Protocol):
    def has_room(self) -> bool: ...

    def submit(self, chunk: Chunk, size: int) -> None: ...

    def collect(self) -> Done: ...


def compute(group: Group, seed: int, chunk: Chunk, size: int) -> Done:
    """Run one chunk. On an accelerator or several devices each size compiles anew, so a short one is run at `size`."""
    began, count, devices = time.perf_counter(), chunk.stop - chunk.start, jax.local_devices()
    columns = group.run(seed, chunk.start, count if runs_on_cores() else size)
    device = f"{len(devices)} × {devices[0].device_kind}" if len(devices) > 1 else devices[0].device_kind
    return Done(chunk, {name: x[:count] for name, x in columns.items()}, time.perf_counter() - began, device)


class Here:
    """This process, with all its cores or devices."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._waiting = plan, []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        pass

    def has_room(self) -> bool:
        return not self._waiting

    def submit(self, chunk: Chunk, size: int) -> None:
        self._waiting.append((chunk, size))

    def collect(self) -> Done:
        chunk, size = self._waiting.pop()
        return compute(self._plan.groups[chunk.group], self._plan.seed, chunk, size)


class Schedule:
    def __init__(self, plan: Plan, missing: list[tuple[int, int, int]]) -> None:
        self._plan, self._missing, self._sizes = plan, deque(Chunk(*gap) for gap in missing), {}
        self.rows_left = sum(map(self._rows, self._missing))

    def run(self, workers: Workers) -> Iterator[Done]:
        began, running = time.perf_counter(), 0
        while self._missing or running:
            while self._missing and workers.has_room():
                group, start, stop = self._missing.popleft()
                if group not in self._sizes:
                    self._sizes[group] = self._first_size(group)
                size = self._sizes[group]
                workers.submit(Chunk(group, start, min(start + size, stop)), size)
                running += 1
                if start + size < stop:
                    self._missing.appendleft(Chunk(group, start + size, stop))
            done = workers.collect()
            running, self.rows_left = running - 1, self.rows_left - self._rows(done.chunk)
            self._grow(done, min(max(_LEAST_SECONDS, _SHARE_OF_RUN * (time.perf_counter() - began)), _MOST_SECONDS))
            yield done

    def _first_size(self, group: int) -> int:
        """Every size is a multiple of what is vectorised at once, so a replication is always computed the same way."""
        lanes = core_count() if jax.default_backend() == "cpu" else jax.local_device_count()
        filling = self._plan.groups[group].footprint().chunk * max(lanes, jax.local_device_count())
        return min(filling, 1 << (self._plan.replications - 1).bit_length(), _LARGEST_FIRST_CHUNK)

    def _grow(self, done: Done, seconds: float) -> None:
        group, start, stop = done.chunk
        fitting = min((stop - start) * seconds / done.seconds, _MOST_ROWS / len(self._plan.groups[group].cells))
        while 4 * self._sizes[group] <= fitting and self._sizes[group] < self._plan.replications:
            self._sizes[group] *= 4

    def _rows(self, chunk: Chunk) -> int:
        return (chunk.stop - chunk.start) * len(self._plan.groups[chunk.group].cells)
