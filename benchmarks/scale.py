"""Long runs, each in a process of its own so that its peak memory is its own."""

import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax

import jaxrl_pess as jp
from benchmarks.machine import peak_megabytes


class Run(NamedTuple):
    name: str
    seconds: float
    """With set-up and compilation."""
    peak_host_megabytes: float
    mean_suboptimality: float


def _study(mdp: jp.MDP, behaviour: jp.Policy, datasets: int, episodes: int) -> Any:
    def gap(key: jax.Array) -> jax.Array:
        data = jp.collect(key, mdp, behaviour, episodes)
        return jp.suboptimality(mdp, jp.solve(jp.PEVI(), mdp.task, data).policy)

    return jp.batch(gap)(jp.keys(0, datasets)).mean()


def _many_logs() -> Any:
    mdp = jp.envs.random_tabular(jax.random.key(0), states=32, actions=4, horizon=16)
    return _study(mdp, jp.envs.uniform(mdp), 1_000_000, 256)


def _many_sepsis_logs() -> Any:
    return _study(*jp.envs.icu_sepsis(horizon=50), 1000, 10_000)


def _many_rows() -> Any:
    market = jp.envs.HouseSelling(horizon=8, dimension=4)
    # Selling ends an episode, so this logger rarely does, and nearly every row is real.
    data = jp.collect(jax.random.key(0), market, lambda step, state: jax.numpy.array([0.99, 0.01]), 130_000)
    assert data.length is not None and data.length.sum() >= 10**6
    policy = jp.solve(jp.PEVI(), market.task, data).check().policy
    return market.value() - jp.rollout(jax.random.key(1), market, policy, 10_000).value


def _sepsis_posterior() -> Any:
    mdp, clinicians = jp.envs.icu_sepsis(horizon=50)
    data = jax.block_until_ready(jp.collect(jax.random.key(0), mdp, clinicians, 10_000))
    start = time.perf_counter()
    policy = jp.solve(jp.PSPO(), mdp.task, data, key=jax.random.key(1)).check().policy
    print(f"(The next solve alone, with its compilation: {time.perf_counter() - start:.1f} s)", flush=True)
    return jp.suboptimality(mdp, policy)


_RUNS: dict[str, Callable[[], Any]] = {
    "PEVI on 1,000,000 logs at S 32, A 4, H 16, K 256": _many_logs,
    "PEVI on 1,000 ICU-Sepsis logs of 10,000 episodes, H 50": _many_sepsis_logs,
    "Kernel PEVI on 1,000,000 rows of 4 coordinates, H 8": _many_rows,
    "PS-PO on one ICU-Sepsis log of 10,000 episodes, H 50": _sepsis_posterior,
}


def runs() -> Iterator[Run]:
    for name in _RUNS:
        if "ICU" not in name or find_spec("icu_sepsis"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                yield pool.submit(_measure, name).result()


def _measure(name: str) -> Run:
    start = time.perf_counter()
    mean = float(_RUNS[name]())
    return Run(
        name, time.perf_counter() - start, peak_megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss), mean
    )
