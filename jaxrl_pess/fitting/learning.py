"""Fit the policy that was asked for, and those that it is compared with."""

from operator import itemgetter
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxrl_pess._batch.batch import batch
from jaxrl_pess.algorithms.model_based.cppo import CPPO
from jaxrl_pess.algorithms.model_based.pspo import PSPO
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.algorithms.value.pevi import PEVI
from jaxrl_pess.core.acting import Mixture
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.module import assemble, replace
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.core.status import InputError
from jaxrl_pess.core.task import Task
from jaxrl_pess.diagnostics.off_policy.held_out import TOGETHER
from jaxrl_pess.estimators import Table
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.fitting.habits import shares

AlgorithmName = Literal["pevi", "pspo", "cppo", "plug-in"]
BETAS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)
# The written policy drops actions that are less likely than this.
_LEAST_PROBABILITY = 1e-3


class Learned(NamedTuple):
    chosen: Solution
    swept: list[Solution]
    """It starts with the plug-in, and ends with PEVI for each of `betas`."""
    betas: list[float]


def learn(
    key: Array, task: Task, rows: Dataset, algorithm: AlgorithmName | Algorithm, estimator: Estimator, beta: float
) -> Learned:
    betas = sorted({*BETAS, beta})
    swept = _sweep(betas, task, rows, estimator)
    if algorithm == "pevi":
        chosen = swept[betas.index(beta) - len(betas)].check()
    elif algorithm == "plug-in":
        chosen = replace(swept[0], kind="estimate").check()
    else:
        method = algorithm if isinstance(algorithm, Algorithm) else PSPO() if algorithm == "pspo" else CPPO()
        solution = jax.device_get(solve(method, task, rows, key=key)).check()
        if isinstance(solution.policy, Mixture):
            raise InputError("A mixture of policies cannot be written as advice. Leave out `mixture`.")
        chosen = replace(solution, policy=_trimmed(solution.policy))
    return Learned(chosen, swept, betas)


def _sweep(betas: list[float], task: Task, rows: Dataset, estimator: Estimator) -> list[Solution]:
    """With β = 0, and for the table no ridge, PEVI is the plug-in. So one compiled program gives them all."""
    if isinstance(estimator, Table):
        betas, ridge, ridge_axis = [0.0, *betas], np.array([1e-30] + [1.0] * len(betas)), 0
    else:  # with one ridge, the solves share their factorisations and widths
        ridge, ridge_axis = 1.0, None
    sweep = batch(_solve_with, (0, ridge_axis, None, None, None), chunk=TOGETHER if task.is_continuous else None)
    swept = jax.device_get(sweep(np.array(betas), ridge, task, rows, estimator))
    return [jax.tree.map(itemgetter(index), swept) for index in range(len(betas))]


def _solve_with(beta: Array, ridge: Array, task: Task, rows: Dataset, estimator: Estimator) -> Solution:
    return replace(solve(PEVI(estimator, beta=beta, ridge=ridge), task, rows), q=None, estimate=None, penalty=None)


def _trimmed(policy: Any) -> Any:
    if not isinstance(policy, Policy) or policy.probabilities is None:
        return policy
    table = np.asarray(policy.probabilities)
    table = table * (table >= np.minimum(_LEAST_PROBABILITY, table.max(axis=-1, keepdims=True)))
    return replace(policy, probabilities=shares(table))


def cloning(counts: np.ndarray) -> Policy:
    """Return the policy of `BehaviourCloning`, from counts that are at hand, which saves compiling its solve."""
    table, advised = shares(counts), counts.any(axis=-1)
    return assemble(Policy, probabilities=table, actions=None, advised=advised, num_actions=table.shape[-1])
