"""How good the defaults are, on six problems at three log sizes each."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxrl_pess as jp

PROBLEMS = ("ICU-Sepsis", "FrozenLake 8x8", "CliffWalking", "Taxi", "random", "bandit")


class Problem(NamedTuple):
    mdp: jp.MDP
    logger: Any
    episodes: tuple[int, int, int]


def problem(name: str) -> Problem:
    rng = np.random.default_rng(0)
    if name == "ICU-Sepsis":
        return Problem(*jp.envs.icu_sepsis(horizon=50), (1000, 10_000, 100_000))
    if name == "random":
        mdp = jp.envs.random_tabular(jax.random.key(0), 30, 8, horizon=10, noise=jp.Bernoulli())
        return Problem(mdp, rng.dirichlet(np.full(8, 0.3), 30), (30, 300, 3000))
    if name == "bandit":
        mdp = jp.envs.bandit([*rng.uniform(0.3, 0.5, 99), 0.6], jp.Bernoulli())
        return Problem(mdp, np.array([[0.5 / 99] * 99 + [0.5]]), (200, 2000, 20_000))

    import gymnasium

    env, horizon, epsilon, least = {
        "FrozenLake 8x8": ("FrozenLake8x8-v1", 100, 0.3, 100),
        "CliffWalking": ("CliffWalkingSlippery-v1", 100, 0.1, 30),
        "Taxi": ("Taxi-v4", 50, 0.3, 100),
    }[name]
    mdp = jp.envs.from_gymnasium(gymnasium.make(env), horizon)
    return Problem(mdp, jp.envs.epsilon_optimal(mdp, epsilon), (least, 10 * least, 100 * least))


def scores(problem: Problem, episodes: int, algorithms: Sequence[jp.Algorithm], replications: int) -> np.ndarray:
    """Return (optimal − policy) / (optimal − logger), by algorithm and replication: 0 is optimal, above 1 is harm."""
    mdp, logger, _ = problem

    def score(key: jax.Array) -> list[jax.Array]:
        data = jp.collect(key, mdp, logger, episodes)
        gaps = [
            jp.suboptimality(mdp, jp.solve(algorithm, mdp.task, data, key=jax.random.fold_in(key, 1)).policy)
            for algorithm in algorithms
        ]
        return [gap / jp.suboptimality(mdp, logger) for gap in gaps]

    return np.array(jp.batch(score)(jp.keys(0, replications)))


def table(
    algorithms: Sequence[jp.Algorithm], replications: int, sizes: slice = slice(None)
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each problem's scores, by log size, algorithm and replication."""
    for name in PROBLEMS:
        built = problem(name)
        yield name, np.array([scores(built, episodes, algorithms, replications) for episodes in built.episodes[sizes]])
