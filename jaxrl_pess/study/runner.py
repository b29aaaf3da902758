"""Run a study's trials: log, solve with every method, and score each policy exactly."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core.collect import collect
from jaxrl_pess.core.planning import evaluate, plan
from jaxrl_pess.ops import batch, keys
from jaxrl_pess.study.spec import Spec

_FIRST_ROUND = 8
_ROUND_SECONDS = 0.5


class Cell(NamedTuple):
    """One method at one log size. Each array has an entry for every replication."""

    algorithm: str
    episodes: int
    value: np.ndarray
    """The policy's exact value; NaN if the solve failed."""
    estimate: np.ndarray
    """The value that the method itself reported."""
    status: np.ndarray


@dataclass(frozen=True)
class Results:
    optimal_value: float
    behaviour_value: float
    rounding: float
    """Values closer than this are equal as far as the precision can tell."""
    cells: list[Cell]

    def suboptimality(self, cell: Cell) -> np.ndarray:
        return np.maximum(self.optimal_value - cell.value.astype(float), 0)  # below 0 only by rounding


def run(spec: Spec, on_progress: Callable[[int, int], None] = lambda episodes, done: None) -> Results:
    """Run every cell. Within a replication, all methods see one log, and a smaller log is a prefix of a larger."""
    all_keys = keys(spec.seed, spec.replications)
    words = np.asarray(jax.random.key_data(all_keys))  # slicing these on the host compiles nothing
    cells = []
    for episodes in spec.episodes:
        trials = batch(partial(_trial, spec, episodes, all_keys.dtype))
        rounds, done, size = [], 0, _FIRST_ROUND
        while done < spec.replications:
            start = time.perf_counter()
            rounds.append(jax.device_get(trials(words[done : done + size])))
            done = min(done + size, spec.replications)
            on_progress(episodes, done)
            # Rounds grow until they are long enough to run at full speed, and short enough to show progress.
            size *= 4 if time.perf_counter() - start < _ROUND_SECONDS or len(rounds) == 1 else 1
        columns = jax.tree.map(lambda *parts: np.concatenate(parts), *rounds)
        cells += [Cell(label, episodes, *column) for label, column in zip(spec.methods, columns, strict=True)]

    optimal, logger = plan(spec.mdp).value, evaluate(spec.mdp, spec.behaviour)
    rounding = 8 * np.finfo(optimal.dtype).eps * spec.mdp.horizon**0.5 * max(abs(optimal), abs(logger))
    return Results(float(optimal), float(logger), float(rounding), cells)


def _trial(spec: Spec, episodes: int, key_type: Any, words: Array) -> list[tuple[Array, Array, Array]]:
    data = collect(jax.random.wrap_key_data(words, dtype=key_type), spec.mdp, spec.behaviour, episodes)
    solutions = [solve(method.algorithm, method.task, data) for method in spec.methods.values()]
    return [(evaluate(spec.mdp, solution.policy), solution.value, solution.status) for solution in solutions]
