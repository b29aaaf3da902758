"""Time one row of the matrix: a job at one shape, batch size and precision, beside its peers."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxrl_pess as jp
from benchmarks import machine
from benchmarks.jobs.base import Case, Job
from jaxrl_pess._batch.cores import core_count

Row = dict[str, Any]
REPEATS = 5
# A batch is cut down to about this much work and input on a CPU, so that each row takes seconds.
_MOST_OPERATIONS, _MOST_BYTES, _ENOUGH_SECONDS, _ACCELERATOR = 2e10, 3e8, 4.0, 16


def rows(job: Job, shape: dict[str, int], batches: list[int], limits: machine.Limits) -> Iterator[Row]:
    """Measure each batch size, as far as the budget allows."""
    one = job.build(np.random.default_rng(0), 1, *shape.values())
    work = machine.work_of(one.function, *jax.tree.map(lambda x: x[0], one.inputs))
    on_cpu = jax.default_backend() == "cpu"
    most = min(
        _MOST_OPERATIONS * (1 if on_cpu else _ACCELERATOR**2) / work.operations,
        _MOST_BYTES * (1 if on_cpu else 4) / work.bytes,
    )
    counts = sorted({min(count, max(int(most), 2 * core_count())) for count in batches}, reverse=True)
    case = job.build(np.random.default_rng(0), counts[0], *shape.values())
    for count in counts:
        row = _measure(case, count)
        share, limit = work.share(limits, row["microseconds"] / 1e6)
        yield row | {"share_of_limit": share, "limit": limit}


def _measure(case: Case, count: int) -> Row:
    run = jp.batch(lambda *example: case.function(*example))  # a new function, which compiles anew
    ours = partial(run, *jax.block_until_ready(jax.device_put(jax.tree.map(lambda x: x[:count], case.inputs))))
    with machine.watching_memory() as peak:
        first, answers = machine.timed(ours)
    counts = [min(count, 100_000 if peer.uses_every_core else peer.most_datasets) for peer in case.peers]
    peers = [partial(peer.run, each) for peer, each in zip(case.peers, counts, strict=True)]
    agrees = all([_agree(answers, peer(), case.agreement) for peer in peers]) and _last_agrees(
        case, run, count, answers
    )

    # Taking turns spreads a noisy neighbour's effect over all sides.
    rounds, spin = [], 0.05 * any(peer.uses_every_core for peer in case.peers)
    while len(rounds) < REPEATS and (len(rounds) < 2 or np.sum(rounds) < _ENOUGH_SECONDS):
        rounds.append([_seconds(side, spin) for side in (ours, *peers)])
    seconds, *peer_seconds = map(statistics.median, zip(*rounds, strict=True))
    # A one-core peer is credited with every core that has an example to work on.
    theirs = {
        peer.name: total / each / (1 if peer.uses_every_core else min(core_count(), count))
        for peer, total, each in zip(case.peers, peer_seconds, counts, strict=True)
    }
    return {
        "datasets": count,
        "microseconds": 1e6 * seconds / count,
        "speedups": {name: each * count / seconds for name, each in theirs.items()},
        "agrees": agrees,
        "compile_seconds": max(first - seconds, 0),
        "peak_megabytes": peak[0],
    }


def _seconds(run: Any, spin: float) -> float:
    time.sleep(spin)  # Numba's threads spin for a while before they sleep
    times = [machine.timed(run)[0]]
    while sum(times) < 0.02:
        times.append(machine.timed(run)[0])
    return statistics.median(times)


def _last_agrees(case: Case, run: Any, count: int, answers: Any) -> bool:
    """Peers see only the first examples, so the last is checked against the same call on a CPU, or else by itself."""
    last, found = (jax.tree.map(lambda x: x[count - 1 : count], tree) for tree in (case.inputs, answers))
    if jax.default_backend() == "cpu":
        again = run(*last)
    else:
        with jax.default_device(cpu := jax.devices("cpu")[0]):
            again = jax.jit(jax.vmap(case.function))(*jax.device_put(last, cpu))
    return _agree(found, again, "same" if case.agreement == "same" else "search")


def _agree(our_tree: Any, their_tree: Any, agreement: str) -> bool:
    def close(ours: np.ndarray, theirs: np.ndarray) -> bool:
        ours, theirs = (np.asarray(x, float).reshape(len(x), -1) for x in (ours[: len(theirs)], theirs))
        if agreement == "same":
            return np.allclose(ours, theirs, rtol=2e-3, atol=1e-3)
        if agreement == "search":
            return abs(ours - theirs).mean() <= 0.02 * abs(theirs).mean() + 1e-3
        gaps = (ours - theirs)[:, 0]
        return bool(np.isfinite(gaps).all()) and (
            len(gaps) < 16 or abs(gaps.mean()) <= 5 * gaps.std() / len(gaps) ** 0.5 + 1e-4
        )

    return all(close(*pair) for pair in zip(jax.tree.leaves(our_tree), jax.tree.leaves(their_tree), strict=True))
