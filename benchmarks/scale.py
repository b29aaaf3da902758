"""Long runs, each in a process of its own so that its peak memory is its own."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from typing import NamedTuple

import jax

import jaxrl_pess as jp


class Run(NamedTuple):
    name: str
    seconds: float
    """With set-up and compilation."""
    peak_host_megabytes: float
    mean_suboptimality: float


def runs() -> Iterator[Run]:
    for is_sepsis in [False, True] if find_spec("icu_sepsis") else [False]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield pool.submit(_run, is_sepsis).result()


def _run(is_sepsis: bool) -> Run:
    start = time.perf_counter()
    if is_sepsis:
        name, datasets, episodes = "1,000 ICU-Sepsis logs of 10,000 episodes, H 50", 1000, 10_000
        mdp, behaviour = jp.envs.icu_sepsis(horizon=50)
    else:
        name, datasets, episodes = "1,000,000 logs at S 32, A 4, H 16, K 256", 1_000_000, 256
        mdp = jp.envs.random_tabular(jax.random.key(0), states=32, actions=4, horizon=16)
        behaviour = jp.envs.uniform(mdp)

    def gap(key: jax.Array) -> jax.Array:
        data = jp.collect(key, mdp, behaviour, episodes)
        return jp.suboptimality(mdp, jp.solve(jp.PEVI(), mdp.task, data).policy)

    mean = float(jp.batch(gap)(jp.keys(0, datasets)).mean())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(name, time.perf_counter() - start, peak / 1e6, mean)
