"""Time `fit` and `study` as a user runs them: whole commands, with imports, compilation and the report."""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np

from benchmarks.cluster import local_cluster
from benchmarks.machine import peak_megabytes

COMMAND = sys.executable, "-c", "from jaxrl_pess.cli.main import app; app()"
_SPEC = """
replications = {replications}
episodes = {episodes}
env = {{ name = "random", states = {states}, actions = 4, horizon = {horizon} }}
behaviour = {{ name = "epsilon-optimal", epsilon = 0.3 }}
algorithms = [{{ name = "pevi", beta = {beta} }}]
"""
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_START = """
import time, jax, numpy as np
began = time.perf_counter()
import jaxrl_pess as jp
print(time.perf_counter() - began)
state, action, reached = np.random.default_rng(0).integers(4, size=(3, 256, 16))
data, began = jp.Dataset.from_episodes(state, action, state / 4, reached), time.perf_counter()
jp.solve(jp.PEVI(), jp.Task(16, 32, 4), data).check()
print(time.perf_counter() - began)
"""
_BARE = """
import sys, jax, jaxrl_pess as jp
mdp = jp.envs.random_tabular(jax.random.key(0), 32, 4, 16)
logger = jp.envs.epsilon_optimal(mdp, 0.3)
gap = lambda key: jp.suboptimality(mdp, jp.solve(jp.PEVI(), mdp.task, jp.collect(key, mdp, logger, 256)).policy)
jp.batch(gap)(jp.keys(0, int(sys.argv[1]))).block_until_ready()
"""


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    peak_megabytes: float | None = None


class Bench:
    """A scratch folder, and commands that compile everything anew unless told to keep a cache."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def environment(self, cached: bool = False) -> dict[str, str]:
        return os.environ | {"JAX_ENABLE_COMPILATION_CACHE": str(cached), "XDG_CACHE_HOME": str(self.folder / "cache")}

    def start(self, *command: object, cached: bool = False) -> subprocess.Popen:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(list(map(str, command)), env=self.environment(cached), **quiet)

    def run(self, *command: object, cached: bool = False) -> tuple[float, float]:
        """Return the seconds and the peak megabytes."""
        # A process inherits its parent's peak, so a small one stands in between.
        launch = sys.executable, "-c", _LAUNCHER, *map(str, command)
        seconds, peak = map(float, subprocess.check_output(launch, env=self.environment(cached)).split())
        return seconds, peak_megabytes(peak)

    def new_folder(self) -> str:
        return tempfile.mkdtemp(dir=self.folder)

    def spec(
        self, replications: int, episodes: int = 256, beta: object = 1, states: int = 32, horizon: int = 16
    ) -> Path:
        path = Path(self.new_folder(), "spec.toml")
        path.write_text(_SPEC.format(**locals()))
        return path

    def log(self, rows: int) -> Path:
        """Write a shuffled CSV of labelled episodes of 20 steps, with real rewards and no next state."""
        rng, states, actions, episodes = np.random.default_rng(0), min(300, rows // 100), 8, rows // 20
        leads_to, means = rng.integers(states, size=(states, actions, 30)), rng.random((states, actions))
        action, state = rng.integers(actions, size=(20, episodes)), [rng.integers(states, size=episodes)]
        for chosen in action[:-1]:
            state.append(leads_to[state[-1], chosen, rng.integers(30, size=episodes)])
        reward, order = rng.normal(means[state, action]).round(5), rng.permutation(rows)
        columns = dict(zip("tesar", (*np.indices(action.shape), state, action, reward), strict=True))
        path = self.folder / f"{rows}.csv"
        with duckdb.connect() as database:
            database.register("log", {name: np.ravel(column)[order] for name, column in columns.items()})
            names = "'user-' || e AS episode, t AS step, 'state ' || s AS state, 'do ' || a AS action, r AS reward"
            database.execute(f"COPY (SELECT {names}, 0.125 AS propensity FROM log) TO '{path}'")
        return path


def start(bench: Bench) -> Iterator[Figure]:
    runs = [subprocess.check_output([sys.executable, "-c", _START], env=bench.environment()).split() for _ in range(7)]
    importing, solving = np.median(np.array(runs, float), axis=0)
    yield Figure("import jaxrl_pess, after jax", importing, "s")
    yield Figure("a first PEVI solve", solving, "s")


def fit(bench: Bench) -> Iterator[Figure]:
    def timed(name: str, log: Path, repeats: int, cached: bool = False) -> Figure:
        runs = [bench.run(*COMMAND, "fit", log, "--out", bench.new_folder(), cached=cached) for _ in range(repeats)]
        seconds, megabytes = sorted(runs)[repeats // 2]
        return Figure(name, seconds, "s", megabytes)

    yield timed("fit, 1,000 rows", small := bench.log(1000), 3)
    yield timed("fit, 1,000 rows, with the cache", small, 4, cached=True)
    yield (million := timed("fit, 1,000,000 rows", bench.log(10**6), 1))
    yield (large := timed("fit, 10,000,000 rows", bench.log(10**7), 1))
    yield Figure("fit, ten times the rows", large.value / million.value, "× the time")


def _rate(spec: Path, client: str | None = None, skipped: float = 0.2) -> float:
    """Return the replications a second of a study, once it has compiled and its chunks have grown."""
    import jaxrl_pess as jp

    study, marks = jp.Study.from_toml(spec), []
    study.run(client=client, on_progress=lambda done, total: marks.append((time.perf_counter(), done / total)))
    (began, first), (ended, _) = next(mark for mark in marks if mark[1] >= skipped), marks[-1]
    return study.plan.replications * (1 - first) / (ended - began)


def study(bench: Bench) -> Iterator[Figure]:
    count = 2_500_000
    bare, _ = bench.run(sys.executable, "-c", _BARE, count)
    whole, megabytes = bench.run(*COMMAND, "study", bench.spec(count), "--out", bench.new_folder())
    yield Figure(f"study, {count:,} replications", whole, "s", megabytes)
    yield Figure("study, against a script with bare `jp.batch`", bare / whole, "× its throughput")
    betas = [0.25 * index for index in range(16)]
    yield Figure("study, 16 values of β", _rate(bench.spec(400_000)) / _rate(bench.spec(150_000, beta=betas)), "× one")
    yield Figure("study, K = 10⁷", _rate(bench.spec(3000, 10**5)) / _rate(bench.spec(3000, 10**7)), "× K = 10⁵")
    many = bench.spec(625_000, 4, betas, states=2, horizon=2)
    seconds, megabytes = bench.run(*COMMAND, "study", many, "--out", bench.new_folder())
    yield Figure("study, 10,000,000 result rows", seconds, "s", megabytes)


def cluster(bench: Bench) -> Iterator[Figure]:
    rates = []
    for workers in (1, 2):
        with local_cluster(workers, bench.environment()) as (address, _):
            rates.append(_rate(bench.spec(600_000 * workers), address))
    yield Figure("study, two one-core workers", rates[1] / rates[0], "× one")


def kills(bench: Bench) -> Iterator[Figure]:
    """Count the rows that differ from an uninterrupted study's."""
    spec, rng = bench.spec(1_200_000, beta=[0.5, 1]), random.Random(0)
    whole, killed = bench.new_folder(), bench.new_folder()
    bench.run(*COMMAND, "study", spec, "--out", whole, cached=True)
    landed = 0
    for _ in range(20):
        process = bench.start(*COMMAND, "study", spec, "--out", killed, cached=True)
        time.sleep(rng.uniform(1, 7))
        landed += process.poll() is None
        process.kill()
        process.wait()
    chunks = len(list(Path(killed).glob("chunks/*.npz")))
    bench.run(*COMMAND, "study", spec, "--out", killed, cached=True)
    first, second = (f"FROM '{folder}/results.parquet'" for folder in (whole, killed))
    differing = len(duckdb.sql(f"({first} EXCEPT ALL {second}) UNION ALL ({second} EXCEPT ALL {first})"))
    yield Figure(f"study, killed {landed} times over {chunks} chunks", differing, "rows differ")


PARTS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "start": start,
    "fit": fit,
    "study": study,
    "cluster": cluster,
    "kills": kills,
}


def figures(parts: list[str]) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        for part in parts or PARTS:
            yield from PARTS[part](Bench(Path(folder)))
