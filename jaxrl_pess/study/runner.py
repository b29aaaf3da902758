"""Run a study's trials: log, solve with every method, and score each policy."""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.planning import evaluate, plan
from jaxrl_pess.core.simulator import rollout
from jaxrl_pess.core.status import InputError
from jaxrl_pess.ops import batch, keys
from jaxrl_pess.study.measures import Trial
from jaxrl_pess.study.spec import Spec

_FIRST_ROUND = 8
_ROUND_SECONDS = 0.5
_LOGGER_ROLLOUTS = 100_000


class Cell(NamedTuple):
    """One method at one log size. Each array has an entry for every replication."""

    algorithm: str
    episodes: int
    value: np.ndarray
    """The policy's value; NaN if the solve failed."""
    estimate: np.ndarray
    """The value that the method itself reported."""
    status: np.ndarray
    diagnostics: dict[str, np.ndarray]


@dataclass(frozen=True)
class Results:
    optimal_value: float
    behaviour_value: float | None
    """None if no one policy wrote the logs."""
    rounding: float
    """Values closer than this are equal as far as the precision can tell."""
    cells: list[Cell]
    rollouts: int | None = None
    """The episodes behind each value, or None if values are exact."""

    def suboptimality(self, cell: Cell) -> np.ndarray:
        gaps = self.optimal_value - cell.value.astype(float)
        # An exact gap is below 0 only by rounding. Clipping a simulated one would bias its mean.
        return gaps if self.rollouts else np.maximum(gaps, 0)


def run(spec: Spec, on_progress: Callable[[int, int], None] = lambda episodes, done: None) -> Results:
    """Run every cell. Within a replication, all methods see one log, and a smaller log is a prefix of a larger."""
    all_keys = keys(spec.seed, spec.replications)
    words = np.asarray(jax.random.key_data(all_keys))  # slicing these on the host compiles nothing
    by_size = {episodes: batch(partial(_trial, spec, episodes, all_keys.dtype)) for episodes in spec.episodes}
    for trials in by_size.values():  # tracing finds what no size can do before any size runs
        jax.eval_shape(inspect.unwrap(trials), words[0])
    optimal, logger = _reference_values(spec, all_keys[0])
    cells = []
    for episodes, trials in by_size.items():
        rounds, done, size = [], 0, _FIRST_ROUND
        while done < spec.replications:
            start = time.perf_counter()
            rounds.append(jax.device_get(trials(words[done : done + size])))
            done = min(done + size, spec.replications)
            on_progress(episodes, done)
            # Rounds grow until they are long enough to run at full speed, and short enough to show progress.
            size *= 4 if time.perf_counter() - start < _ROUND_SECONDS or len(rounds) == 1 else 1
        columns = jax.tree.map(lambda *parts: np.concatenate(parts), *rounds)
        cells += [Cell(label, episodes, *column) for label, column in zip(spec.methods[episodes], columns, strict=True)]

    env = spec.world.env
    rounding = 8 * np.finfo(optimal.dtype).eps * env.task.horizon**0.5 * max(abs(optimal), abs(logger or 0))
    return Results(float(optimal), logger, float(rounding), cells, None if isinstance(env, MDP) else spec.rollouts)


def _reference_values(spec: Spec, key: Array) -> tuple[Array, float | None]:
    """Return the optimal value, and the logger's if it is one policy."""
    env, policy = spec.world.env, spec.logger.policy
    if isinstance(env, MDP):
        return plan(env).value, None if policy is None else float(evaluate(env, policy))
    if np.isnan(optimal := env.value()):
        raise InputError("The environment leaves the grid on which its optimum is found. Try another seed.")
    return optimal, float(rollout(key, env, policy, _LOGGER_ROLLOUTS).value)


def _trial(spec: Spec, episodes: int, key_type: Any, words: Array) -> list[tuple[Any, ...]]:
    key, env = jax.random.wrap_key_data(words, dtype=key_type), spec.world.env
    data = spec.logger.draw(key, episodes)
    # Far above any episode's number, which a simulator folds into the same key.
    solve_key, rollout_key = jax.random.split(jax.random.fold_in(key, np.uint32(2**32 - 1)))
    rows = []
    for label, method in spec.methods[episodes].items():
        try:
            solution = solve(method.algorithm, method.task, data, key=solve_key)
        except InputError as error:
            raise InputError(f"{label} on {episodes:,} episodes: {error}") from None
        measured = {name: x for name in ("lower", "upper", "radius") if (x := getattr(solution, name)) is not None}
        if isinstance(env, MDP):
            value = evaluate(env, solution.policy)
        else:
            value, measured["standard_error"] = rollout(rollout_key, env, solution.policy, spec.rollouts)
        for measure in spec.measures:
            measured |= measure(Trial(method, data, solution))
        rows.append((value, solution.value, solution.status, measured))
    return rows
