"""How often the bound and the verdict of `jp.fit` are right, over many simulated logs."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_pess as jp
from benchmarks import designs, quality, verdicts
from benchmarks.verdicts import Outcome
from jaxrl_pess._batch.cores import core_count
from jaxrl_pess.core.acting import AbstractPolicy, Rule
from jaxrl_pess.estimators.protocol import Estimator


class Problem(NamedTuple):
    env: jp.MDP | jp.Simulator
    logger: jp.Policy | Rule
    episodes: int
    estimator: Estimator | Literal["auto"] = "auto"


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


def problem_outcome(name: str, number: int, seed: int) -> Outcome:
    env, logger, episodes, estimator = _problem(name)
    data = jp.collect(jp.keys(seed, 1, start=number)[0], env, logger, episodes)
    fitted = jp.fit(jp.Log.from_dataset(env.task, data), estimator=estimator)
    logged = _logged_value(name)
    return Outcome.of(fitted.summary, logged, _value(env, fitted.advisor.policy, logger) - logged)


@cache
def _problem(name: str) -> Problem:
    return PROBLEMS[name]()


@cache
def _logged_value(name: str) -> float:
    env, logger, _, _ = _problem(name)
    return float(jp.evaluate(env, logger) if isinstance(env, jp.MDP) else env.value(1.0))


def _value(env: jp.MDP | jp.Simulator, policy: AbstractPolicy, logger: jp.Policy | Rule) -> float:
    """Where the policy has no advice, the logger acts."""
    if isinstance(env, jp.MDP):
        return float(jp.evaluate(env, policy.or_else(logger)))
    return float(jp.rollout(jax.random.key(0), env, jax.tree_util.Partial(_or_else, policy, logger), 20_000).value)


def _or_else(policy: AbstractPolicy, logger: Rule, step: jax.Array, state: jax.Array) -> jax.Array:
    advice = policy.advice(step, state)
    return jnp.where(advice.any(), advice, logger(step, state))


def report(names: list[str], logs: int, seed: int) -> Iterator[str]:
    """Yield a line for each design and problem, from a process on each core."""
    if unknown := set(names) - designs.ALL.keys() - PROBLEMS.keys():
        raise SystemExit(f"There is no design {min(unknown)!r}. They are: {'; '.join([*designs.ALL, *PROBLEMS])}.")
    yield f"{'':28}{'bounded':>8}{'holds':>8}{'of gain':>8}{'shown':>8}{'wrongly':>8}{'true gain':>10}"
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(core_count(), multiprocessing.get_context("spawn")) as pool:

        def mean(function: Callable[[str, int, int], bool | tuple[float, ...]], name: str) -> np.ndarray:
            return np.mean(list(pool.map(partial(function, name, seed=seed), range(logs))), axis=0)

        for name in names or [*designs.ALL, *PROBLEMS]:
            *shares, gain = mean(problem_outcome if name in PROBLEMS else verdicts.outcome, name)
            line = f"{name:28}{''.join(f'{share:8.1%}' for share in shares)}{gain:10.3f}"
            if name in designs.ANSWERS:
                line += f"   given {designs.ANSWERS[name]}; without, shown {mean(verdicts.is_shown_unasked, name):.1%}"
            if name in designs.GAINS:
                line += "   scikit-learn: shown {:.1%}, true gain {:.3f}".format(*mean(verdicts.peer_outcome, name))
            yield line
