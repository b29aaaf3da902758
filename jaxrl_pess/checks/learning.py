"""The laws of algorithms, and of the penalties and estimators that plug into value iteration."""

from collections.abc import Callable
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_pess._backend import matmul
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.value.backup import Choice, Step, choose_clipped
from jaxrl_pess.algorithms.value.iteration import FittedIteration
from jaxrl_pess.algorithms.value.penalties import Penalty
from jaxrl_pess.algorithms.value.pevi import PEVI
from jaxrl_pess.checks.contract import TOLERANCE, Contract, Results, Trial, is_close
from jaxrl_pess.checks.problem import problem
from jaxrl_pess.core import AbstractPolicy, Dataset, Mixture, Solution, Status, Task, inputs
from jaxrl_pess.estimators import FeatureEstimator, StateFeatures
from jaxrl_pess.estimators.base import ridge_unit
from jaxrl_pess.estimators.protocol import Estimator, Logged

T = TypeVar("T")

# Continuous states are asked about at this many of the log's.
_ASKED = 32


def algorithm(subject: Algorithm, *, task: Task | None = None, data: Dataset | None = None) -> None:
    """Check an algorithm: it is traceable and pure, respects weights and padding, and returns a valid policy.

    Args:
        task: By default a tiny one with finitely many states.
        data: A log of that task. By default a random one.

    >>> algorithm(PEVI())
    """
    _check_solutions(Contract(subject, Algorithm), lambda own: own, *problem(task, data))


def penalty(subject: Penalty, *, task: Task | None = None, data: Dataset | None = None) -> None:
    """Check a penalty, on finitely many states: it is traceable and pure, and gives [S, A] finite numbers from 0 up."""
    contract, (task, data) = Contract(subject, Penalty), problem(task, data)
    pairs = task.num_states, task.num_actions

    class Recording(FittedIteration):
        """Report the penalty without using it, so that a bad one spoils no other step."""

        is_literal: ClassVar[bool] = True
        own: Penalty

        def choose(self, step: Step) -> Choice:
            found = self.own(step)
            contract.require_shape("The penalty", found, pairs)
            return choose_clipped(step, step.estimate.mean)._replace(penalty=found)

    def compute(own: Penalty, trial: Trial) -> Results:
        return {"penalty": jnp.asarray(Recording(own, ridge=float(not own.uses_counts)).run(*trial).penalty)}

    found = contract.run(compute, (task, data, jax.random.key(0)))[0]["penalty"]
    remedy = "Allow for pairs that were never logged, where step.estimate.coverage is 0."
    contract.require(np.isfinite(found), "penalties are finite", remedy)
    contract.require(found >= 0, "penalties are at least 0", f"One is {found.min():.3g}. Return what to subtract.")


def estimator(subject: Estimator, *, task: Task | None = None, data: Dataset | None = None) -> None:
    """Check an estimator: it is a linear regression whose widths shrink with data, and PEVI with it is an algorithm.

    Args:
        task: By default a tiny one: of the sizes of a table of features, or continuous for a `StateFeatures`.
        data: A log of that task. By default a random one.
    """
    contract, features = Contract(subject, Estimator), getattr(subject, "features", None)
    if task is None and data is None and isinstance(features, StateFeatures | Array):
        task = Task(3, len(features), features.shape[1]) if isinstance(features, Array) else Task(3, None, 2)
    task, data = problem(task, data)
    if isinstance(subject, FeatureEstimator):
        _check_regression(Contract(subject, FeatureEstimator), task, data)
    _check_solutions(contract, PEVI, task, data)


def _check_solutions(contract: Contract[T], build: Callable[[T], Algorithm], task: Task, data: Dataset) -> None:
    states = data.without_junk().state[:_ASKED, 0] if task.is_continuous else jnp.arange(task.num_states)
    table = task.horizon, len(states), task.num_actions

    def compute(own: T, trial: Trial) -> Results:
        solution = build(own).run(*trial)
        is_solution = isinstance(solution, Solution) and isinstance(solution.policy, AbstractPolicy)
        contract.require(is_solution, "returns a Solution", "Return jp.Solution, with a policy such as jp.Policy.")
        contract.require_shape("value", jnp.asarray(solution.value), ())
        for name, array, shape in ("v", solution.v, table[:2]), ("q", solution.q, table):
            if array is not None:
                contract.require_shape(name, array, shape)
        policy = solution.policy.draw(trial[2]) if isinstance(solution.policy, Mixture) else solution.policy
        chances = jax.vmap(policy, (0, None))(jnp.arange(task.horizon), states)
        contract.require_shape("The policy at all steps and states", chances, table)
        status = solution.status | jnp.where(jnp.isfinite(solution.value), 0, int(Status.NOT_FINITE))
        is_valid = inputs.is_distribution(chances.sum(axis=-1), chances.min(axis=-1)).all()
        is_feasible = (jnp.where(task.allowed, 0, chances.max(axis=0)) == 0).all()
        # Rounding may break a tie between actions either way, so runs are compared by their values if there are any.
        compared = {"policy": chances} if solution.q is None else {"q": solution.q}
        verdicts = {"validity": is_valid, "support": is_feasible, "approximate": jnp.array(solution.route != "exact")}
        return {"value": solution.value, **compared, "status": status, **verdicts}

    results = contract.learn(compute, task, data)
    remedy = "Give probabilities that sum to 1 at every step and state, also where nothing was logged."
    contract.require(results["validity"], "the policy is a distribution", remedy)
    contract.require(results["support"], "the policy is feasible", "Choose only where task.allowed is true.")


def _check_regression(contract: Contract[FeatureEstimator], task: Task, data: Dataset) -> None:
    def compute(own: FeatureEstimator, log: Dataset) -> Results:
        logged = Logged.of(log, pooled=True)
        own, _ = own.prepare(task, logged)
        rows = own.features
        if task.is_continuous:
            rows = jax.vmap(own.embed, (0, 0, None))(logged.state[:_ASKED], logged.action[:_ASKED], task.num_actions)
        rng, variance = np.random.default_rng(0), own.variance(rows)
        ridge = 0.3 * ridge_unit(variance)  # not 1, so that leaving it out shows
        # A prepared estimator may have room for no more inputs than the log has rows.
        count, more = rng.integers(3, size=(2, len(variance))) * (np.arange(len(variance)) < log.action.size)

        def regress(times: Array, targets: Array) -> tuple[Array, Array]:
            factor = own.factorise(rows, times, ridge)
            basis, width = own.basis_and_width(factor, rows)
            coefficients = own.solve(factor, rows, times * targets)
            contract.require_shape("The result of `width`", width, (len(variance),))
            contract.require_shape("The result of `solve`", coefficients, basis.shape[1:])
            return matmul(basis, coefficients), width

        first, second = rng.normal(size=(2, len(variance)))
        cases = [
            (0 * count, first),
            (count + more, first),
            (count, first),
            (count, second),
            (count, first - 2 * second),
        ]
        means, widths = jax.lax.map(lambda case: regress(*case), jnp.asarray(np.array(cases), float))
        return {"width": widths, "prediction": means, "prior width": jnp.sqrt(variance / ridge)}

    results = contract.run(compute, data)[0]
    (of_none, of_more, of_some, *_), (*_, first, second, combined) = results["width"], results["prediction"]
    remedy = (
        "Add the ridge in `factorise`, return a square root from `width`, and override `variance` if it is not ‖φ‖²."
    )
    contract.require(is_close(results["prior width"], of_none), "with no data, width is sqrt(variance / ridge)", remedy)
    slack = TOLERANCE * of_none
    shrinks = (of_more >= 0) & (of_more <= of_some + slack) & (of_some <= of_none + slack)
    contract.require(shrinks, "widths never grow with data", "A larger `count` must give a width that is no larger.")
    remedy = "Neither clip nor shift in `solve`. To treat rows by their targets, override `weights`."
    contract.require(is_close(first - 2 * second, combined), "coefficients are linear in the targets", remedy)
