"""Fit the policy that was asked for, and those that it is compared with."""

from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxrl_pess.algorithms.cppo import CPPO
from jaxrl_pess.algorithms.pevi import PEVI
from jaxrl_pess.algorithms.pspo import PSPO
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.interfaces import Algorithm, Estimator
from jaxrl_pess.core.module import assemble, replace
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.core.status import InputError
from jaxrl_pess.core.task import Task
from jaxrl_pess.diagnostics.held_out import TOGETHER
from jaxrl_pess.estimators import Table
from jaxrl_pess.io.log import Log
from jaxrl_pess.ops import batch

AlgorithmName = Literal["pevi", "pspo", "cppo", "plug-in"]
BETAS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)
# The written policy drops actions that are less likely than this.
_LEAST_PROBABILITY = 1e-3


class Learned(NamedTuple):
    chosen: Solution
    plug_in: Solution
    by_beta: dict[float, Solution]


def learn(
    key: Array, task: Task, rows: Dataset, algorithm: AlgorithmName | Algorithm, estimator: Estimator, beta: float
) -> Learned:
    betas = sorted({*BETAS, beta})
    # With no penalty, and for the table no ridge, PEVI is the plug-in: one compiled program gives them all.
    ridges = [1.0] * len(betas) + [1e-30 if isinstance(estimator, Table) else 1.0]
    sweep = batch(_solve_with, (0, 0, None, None, None), chunk=TOGETHER if task.is_continuous else None)
    swept = jax.device_get(sweep(np.array([*betas, 0.0]), np.array(ridges), task, rows, estimator))
    *solutions, plug_in = (jax.tree.map(lambda x, index=index: x[index], swept) for index in range(len(ridges)))
    by_beta, plug_in = dict(zip(betas, solutions, strict=True)), replace(plug_in, kind="estimate")
    if algorithm in ("pevi", "plug-in"):
        return Learned((by_beta[beta] if algorithm == "pevi" else plug_in).check(), plug_in, by_beta)
    method = algorithm if isinstance(algorithm, Algorithm) else PSPO() if algorithm == "pspo" else CPPO()
    solution = jax.device_get(solve(method, task, rows, key=key)).check()
    if not hasattr(solution.policy, "advised"):
        raise InputError("A mixture of policies cannot be written as advice. Leave out `mixture`.")
    return Learned(replace(solution, policy=_trimmed(solution.policy)), plug_in, by_beta)


def _solve_with(beta: Array, ridge: Array, task: Task, rows: Dataset, estimator: Estimator) -> Solution:
    return replace(solve(PEVI(estimator, beta=beta, ridge=ridge), task, rows), q=None, estimate=None, penalty=None)


def _trimmed(policy: Any) -> Any:
    if not isinstance(policy, Policy) or policy.probabilities is None:
        return policy
    table = np.asarray(policy.probabilities)
    table = table * (table >= np.minimum(_LEAST_PROBABILITY, table.max(axis=-1, keepdims=True)))
    return replace(policy, probabilities=table / table.sum(axis=-1, keepdims=True))


def pair_counts(log: Log, stationary: bool) -> np.ndarray:
    """Return how many rows each pair has [1 or H, S, A]."""
    shape = 1 if stationary else log.horizon, log.num_states + log.has_extra_state, len(log.labels.actions)
    step = np.zeros(len(log), np.int64) if stationary else log.step.astype(np.int64)
    cell = (step * shape[1] + log.state) * shape[2] + log.action
    return np.bincount(cell[step < shape[0]], minlength=np.prod(shape)).reshape(shape)


def cloning(counts: np.ndarray) -> Policy:
    """Return the policy of `BehaviourCloning`, from counts that are at hand."""
    total = counts.sum(axis=-1, keepdims=True)
    table = counts / np.maximum(total, 1)
    return assemble(Policy, probabilities=table, actions=None, advised=total[..., 0] > 0, num_actions=table.shape[-1])
