"""How often the bound and the verdict of `jp.fit` are right, over many simulated logs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxrl_pess as jp
from benchmarks import quality


class Problem(NamedTuple):
    env: jp.MDP | jp.Simulator
    logger: Any
    episodes: int
    estimator: Any = "auto"


def _varying() -> Problem:
    mdp = jp.envs.random_tabular(jax.random.key(1), 6, 3, horizon=5, stationary=False, noise=jp.Bernoulli())
    return Problem(mdp, jp.envs.epsilon_optimal(mdp, 0.5), 300)


def _linear() -> Problem:
    mdp, features = jp.envs.random_linear(jax.random.key(2), 40, 6, horizon=6, dimension=5, noise=jp.Bernoulli())
    return Problem(mdp, jp.envs.uniform(mdp), 2000, jp.estimators.Linear(features))


def _nothing_to_gain() -> Problem:
    """Every policy is worth the same, so every "shown better" is wrong."""
    mdp = jp.envs.bandit([0.5] * 3, jp.Bernoulli())
    return Problem(mdp, jp.envs.uniform(mdp), 400)


def _selling() -> Problem:
    market = jp.envs.HouseSelling(horizon=4)
    return Problem(market, market.epsilon_optimal(1.0), 400)


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "random, stationary": lambda: Problem(*quality.problem("random")[:2], 1000),
    "random, varying by step": _varying,
    "100 arms": lambda: Problem(*quality.problem("bandit")[:2], 2000),
    "3 equal arms": _nothing_to_gain,
    "FrozenLake 8x8": lambda: Problem(*quality.problem("FrozenLake 8x8")[:2], 1000),
    "linear features": _linear,
    "house selling, continuous": _selling,
}


class Record(NamedTuple):
    """Shares of the logs, and the mean distance from the bound up to the truth."""

    holds: float
    shown_better: float
    wrongly_shown: float
    slack: float


def record(problem: Problem, logs: int) -> Record:
    env, logger, episodes, estimator = problem
    logged, outcomes = _value(env, logger), []
    for key in jp.keys(0, logs):
        fitted = jp.fit(jp.Log.from_dataset(env.task, jp.collect(key, env, logger, episodes)), estimator=estimator)
        value, bound, is_shown = (
            _value(env, fitted.advisor.policy),
            *map(fitted.summary.get, ("lower_bound", "shown_better")),
        )
        outcomes.append((bound <= value + 1e-6, is_shown, is_shown and value <= logged + 1e-6, value - bound))
    return Record(*np.mean(outcomes, axis=0))


def _value(env: Any, policy: Any) -> float:
    if isinstance(env, jp.MDP):
        return float(jp.evaluate(env, policy))
    return float(jp.rollout(jax.random.key(0), env, policy, 50_000).value)


def table(logs: int) -> Iterator[tuple[str, int, Record]]:
    for name, build in PROBLEMS.items():
        problem = build()
        yield name, problem.episodes, record(problem, logs)
