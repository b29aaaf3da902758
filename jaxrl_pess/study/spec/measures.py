"""The diagnostics that a spec can name. Each gives columns for the algorithms to which it applies."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess import diagnostics
from jaxrl_pess._backend import safe_sqrt
from jaxrl_pess.algorithms.value.penalties import Elliptical
from jaxrl_pess.algorithms.value.pevi import PEVI, PaperPEVI
from jaxrl_pess.core import MDP, Dataset, InputError, Mixture, Policy, Solution, occupancy, plan, replace
from jaxrl_pess.estimators import StateFeatures
from jaxrl_pess.models import KNR, Regulator, Tabular
from jaxrl_pess.registry import Registry
from jaxrl_pess.simulate.collect import collect
from jaxrl_pess.study.spec.behaviours import Behaviour
from jaxrl_pess.study.spec.environments import Environment
from jaxrl_pess.study.spec.learners import Learner

_COMPARATOR_EPISODES = 500


class Solved(NamedTuple):
    learner: Learner
    data: Dataset
    solution: Solution


Measure = Callable[[Solved], dict[str, Array]]


def _decomposition(environment: Environment) -> Measure:
    mdp = environment.mdp

    def measure(trial: Solved) -> dict[str, Array]:
        if isinstance(trial.solution.policy, Mixture):
            return {}
        error = jnp.abs(diagnostics.evaluation_error(mdp, trial.solution)).max()
        return diagnostics.decompose(mdp, trial.solution)._asdict() | {"largest_evaluation_error": error}

    return measure


def _quantifier(environment: Environment) -> Measure:
    mdp = environment.mdp

    def measure(trial: Solved) -> dict[str, Array]:
        if trial.solution.penalty is None:
            return {}
        return {
            "valid_quantifier": diagnostics.is_valid_quantifier(mdp, trial.solution),
            "pessimism_bound": diagnostics.pessimism_bound(mdp, trial.solution),
        }

    return measure


def _smallest_beta(environment: Environment) -> Measure:
    mdp = environment.mdp

    def measure(trial: Solved) -> dict[str, Array]:
        algorithm = trial.learner.algorithm
        if not isinstance(algorithm, PEVI | PaperPEVI) or not isinstance(algorithm.penalty, Elliptical):
            return {}
        beta = diagnostics.smallest_valid_beta(mdp, trial.data, lambda b: replace(algorithm, penalty=Elliptical(b)))
        return {"smallest_beta": beta, "beta_used": jnp.asarray(algorithm.penalty.beta)}

    return measure


def _coverage(environment: Environment, behaviour: Behaviour, every_start: bool = False) -> Measure:
    mdp, features = environment.mdp, environment.features

    def measure(trial: Solved) -> dict[str, Array]:
        counts = diagnostics.log_counts(mdp.task, trial.data)
        found = {"sufficient_coverage": diagnostics.sufficient_coverage(mdp, counts, features, every_start=every_start)}
        if isinstance(behaviour.policy, Policy):
            found["exploration"] = diagnostics.exploration(mdp, behaviour.policy, features)
        return found

    return measure


def _information(environment: Environment, behaviour: Behaviour) -> Measure:
    mdp = environment.mdp

    def measure(trial: Solved) -> dict[str, Array]:
        algorithm = trial.learner.algorithm
        if not isinstance(algorithm, PaperPEVI) or not isinstance(algorithm.penalty, Elliptical):
            return {}
        estimator, ridge, split = algorithm.estimator_for(mdp.task), algorithm.ridge, algorithm.splits(mdp.task)
        rows = len(trial.data.action) // (mdp.horizon if split else 1)
        width = diagnostics.widths(
            mdp.task, diagnostics.log_counts(mdp.task, trial.data, split=split), estimator, ridge
        )
        found = {
            "expected_width": diagnostics.expected_width(mdp, width),
            "information_quantity": diagnostics.information_quantity(mdp, width),
            "effective_dimension": diagnostics.effective_dimension(mdp, width),
            "greedy_information_gain": diagnostics.maximal_information_gain(mdp.task, rows, estimator, ridge)[0],
        }
        if isinstance(behaviour.policy, Policy):
            width = diagnostics.widths(mdp.task, rows * occupancy(mdp, behaviour.policy), estimator, ridge)
            found["population_effective_dimension"] = diagnostics.effective_dimension(mdp, width)
        return found

    return measure


def _partial_coverage(environment: Environment) -> Measure:
    """Of the optimal policy by this log."""
    problem, model, key = environment.problem, environment.model_class or Tabular(), jax.random.key(0)
    if isinstance(problem, MDP):
        best = diagnostics.visitation(problem, plan(problem).policy)
    elif isinstance(problem, Regulator):
        best = collect(key, problem, problem.epsilon_optimal(0.0), _COMPARATOR_EPISODES)
    else:
        raise InputError("it needs an environment with finitely many states, or knr or gp.")
    features = model.features if isinstance(model, KNR) else environment.features

    def measure(trial: Solved) -> dict[str, Array]:
        value, is_exact = diagnostics.concentrability(key, model, problem, best, trial.data)
        found = {"concentrability" if is_exact else "concentrability_at_least": value}
        if not isinstance(best, Dataset):
            logged = Tabular().fit(problem.task, trial.data).coverage[0]
            found["density_ratio"] = diagnostics.density_ratio(best, logged / logged.sum())
        if not isinstance(features, StateFeatures | None):
            found["relative_condition_number"] = diagnostics.relative_condition_number(features, best, trial.data)
        return found

    return measure


def _lower_bound(environment: Environment) -> Measure:
    if not environment.is_hard_instance:
        raise InputError("it is only for the hard-instance environment.")
    return jax.tree_util.Partial(_two_points, environment.mdp)


def _two_points(mdp: MDP, trial: Solved) -> dict[str, Array]:
    """With these pulls, no algorithm's mean is below this both here and with `second` mirrored about `first`.

    That is Le Cam's method with Pinsker's inequality. The other actions must not be logged, as they differ too.
    """
    (first, second), pulls = mdp.transitions[0, :2, 1], diagnostics.log_counts(mdp.task, trial.data)[0, 0]
    gap, mirrored = second - first, 2 * first - second
    divergence = second * jnp.log1p(2 * gap / mirrored) + (1 - second) * jnp.log1p(-2 * gap / (1 - mirrored))
    bound = (mdp.horizon - 1) * abs(gap) / 2 * jnp.maximum(1 - safe_sqrt(pulls[1] * divergence / 2), 0)
    return {"two_point_bound": jnp.where(pulls[2:].sum() == 0, bound, jnp.nan)}


MEASURES: Registry[Measure] = Registry(
    "diagnostic",
    None,
    {
        "decomposition": _decomposition,
        "quantifier": _quantifier,
        "smallest-beta": _smallest_beta,
        "coverage": _coverage,
        "information": _information,
        "partial-coverage": _partial_coverage,
        "lower-bound": _lower_bound,
    },
)
"""Build these with `environment=` and `behaviour=`."""
