"""Time a job beside its peers, and check that they agree."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numba
import numpy as np

from benchmarks.jobs import Job

_REPEATS = 5


@dataclass(frozen=True)
class Row:
    job: str
    shape: dict[str, int]
    datasets: int
    compile_seconds: float
    microseconds: float
    peer_microseconds: dict[str, float]
    """For each dataset on the whole machine: a one-core peer's time is divided by the number of cores."""
    agrees: bool

    def speedup(self, peer: str) -> float:
        return self.peer_microseconds[peer] / self.microseconds


def measure(job: Job) -> Row:
    first, ours = _timed(job.run)
    counts = [job.datasets if peer.uses_every_core else min(job.datasets, peer.most_datasets) for peer in job.peers]
    peers = [partial(peer.run, count) for peer, count in zip(job.peers, counts, strict=True)]
    agrees = all([_agree(np.asarray(ours), run(), job) for run in peers])
    # Taking turns spreads a noisy neighbour's effect over all sides.
    rounds = [[_timed(run)[0] for run in (job.run, *peers)] for _ in range(_REPEATS)]
    seconds, *peer_seconds = map(statistics.median, zip(*rounds, strict=True))
    each = {
        peer.name: 1e6 * total / count / (1 if peer.uses_every_core else numba.get_num_threads())
        for peer, total, count in zip(job.peers, peer_seconds, counts, strict=True)
    }
    return Row(job.name, job.shape, job.datasets, first - seconds, 1e6 * seconds / job.datasets, each, agrees)


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    time.sleep(0.05)  # the previous side's worker threads spin for a while before they sleep
    start = time.perf_counter()
    result = jax.block_until_ready(run())
    return time.perf_counter() - start, result


def _agree(ours: np.ndarray, theirs: np.ndarray, job: Job) -> bool:
    if job.is_search:
        return bool(np.abs(ours[: len(theirs)] - theirs).mean() <= 2e-3)
    if not job.is_random:
        return bool(np.allclose(ours[: len(theirs)], theirs, rtol=1e-3, atol=1e-3))
    standard_error = ours.std(dtype=float) * np.sqrt(1 / len(ours) + 1 / len(theirs))
    return bool(abs(ours.mean(dtype=float) - theirs.mean()) <= 5 * standard_error + 1e-4)


def peak_megabytes(usage: Any) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
