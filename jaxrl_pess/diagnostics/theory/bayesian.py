"""Averages over a class's prior (Uehara and Sun, section 3 and Eq. 2)."""

from collections.abc import Callable

import jax
from jaxtyping import Array

from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core import MDP, Dataset, Task, inputs, suboptimality
from jaxrl_pess.models import ModelClass
from jaxrl_pess.ops import batch
from jaxrl_pess.simulate.simulator import Return, Simulator, mean_of, rollout


def bayesian_average(
    key: Array, model: ModelClass, task: Task, quantity: Callable[[Array, MDP | Simulator], Array], draws: int = 1000
) -> Return:
    """Estimate the mean of `quantity(key, truth)` over the prior, such as the Bayesian coefficients of Eq. 2."""

    def one(key: Array) -> Array:
        truth_key, own_key = jax.random.split(key)
        return quantity(own_key, model.draw(truth_key, task))

    return mean_of(batch(one)(jax.random.split(key, inputs.as_count("draws", draws))))


def bayesian_gap(
    key: Array,
    algorithm: Algorithm,
    model: ModelClass,
    task: Task,
    logger: Callable[[Array, MDP | Simulator], Dataset],
    draws: int = 1000,
) -> Return:
    """Estimate the Bayesian suboptimality gap: draw a truth, log it with `logger(key, truth)`, learn, and score."""

    def gap(key: Array, truth: MDP | Simulator) -> Array:
        log_key, solve_key, rollout_key = jax.random.split(key, 3)
        policy = solve(algorithm, task, logger(log_key, truth), key=solve_key).policy
        if isinstance(truth, MDP):
            return suboptimality(truth, policy)
        return truth.value() - rollout(rollout_key, truth, policy).value

    return bayesian_average(key, model, task, gap, draws)
