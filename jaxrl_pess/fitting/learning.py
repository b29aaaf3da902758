"""Fit the policy that was asked for, and those that it is compared with."""

from functools import lru_cache, partial
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Array

from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.algorithms.value.continuous import FittedPolicy
from jaxrl_pess.algorithms.value.iteration import FittedIteration
from jaxrl_pess.algorithms.value.pevi import PEVI
from jaxrl_pess.core import AbstractPolicy, Dataset, InputError, Mixture, Policy, Solution, Task, assemble, replace
from jaxrl_pess.diagnostics.off_policy.held_out import TOGETHER
from jaxrl_pess.estimators import Table
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.fitting.candidates import Candidates
from jaxrl_pess.fitting.choices import BETAS
from jaxrl_pess.fitting.habits import shares
from jaxrl_pess.fitting.verdict.split import Split
from jaxrl_pess.fitting.verdict.weights import advice_on
from jaxrl_pess.ops import batch

# The written policy drops actions that are less likely than this.
_LEAST_PROBABILITY = 1e-3


def learn(split: Split, task: Task, rows: Dataset, name: str, algorithm: Algorithm, beta: float) -> Candidates:
    """Return every policy, each with no advice where the logger seldom does as it says."""
    betas, estimator = sorted({*BETAS, beta}), split.selection.estimator
    swept = _sweep(betas, task, rows, estimator)
    if name == "pevi":
        chosen = swept[betas.index(beta) - len(betas)].check()
    elif name == "plug-in":
        chosen = replace(swept[0], kind="estimate").check()
    else:
        chosen = _solved(algorithm, estimator, task, rows, jax.random.key(split.seed))

    chosen, *swept = (replace(x, policy=split.habits.guard(x.policy)) for x in (chosen, *swept))
    baselines: list[AbstractPolicy] = [solution.policy for solution in swept]
    if split.counts is not None and not split.refusal:
        baselines.append(split.habits.guard(cloning(split.counts)))
    # The verdict asks about the same rows several times running.
    return Candidates(chosen, swept, betas, baselines, lru_cache(1)(partial(advice_on, chosen.policy)))


def needs_estimator(algorithm: Algorithm) -> bool:
    return isinstance(algorithm, FittedIteration) and algorithm.estimator is None


def cloning(counts: np.ndarray) -> Policy:
    """Return the policy of `BehaviourCloning`, from counts that are at hand, which saves compiling its solve."""
    table, advised = shares(counts), counts.any(axis=-1)
    return assemble(Policy, probabilities=table, actions=None, advised=advised, num_actions=table.shape[-1])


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


def _solved(algorithm: Algorithm, estimator: Estimator, task: Task, rows: Dataset, key: Array) -> Solution:
    """Solve with any algorithm, and make its policy one that can be written out."""
    complete = replace(algorithm, estimator=estimator) if needs_estimator(algorithm) else algorithm
    solution = jax.device_get(solve(complete, task, rows, key=key)).check()
    policy = solution.policy
    if isinstance(policy, Mixture):
        raise InputError("A mixture of policies cannot be written as advice. Leave out `mixture`.")
    if isinstance(policy, FittedPolicy) and complete is not algorithm:
        policy = replace(policy, method=algorithm)  # `load_policy` is given a user's method as they built it
    if isinstance(policy, Policy) and policy.probabilities is not None:
        table = np.asarray(policy.probabilities)
        is_kept = table >= np.minimum(_LEAST_PROBABILITY, table.max(axis=-1, keepdims=True))
        policy = replace(policy, probabilities=shares(table * is_kept))
    return replace(solution, policy=policy)
