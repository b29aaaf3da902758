"""Build a spec's algorithm. Only what depends on the environment or on the log's size is worked out here."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.value import theory
from jaxrl_pess.core import MDP, InputError, Task
from jaxrl_pess.estimators import FeatureEstimator
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.registry import ALGORITHMS, ESTIMATORS, FEATURES, MODELS, Entry, Registry, call_with
from jaxrl_pess.registry.spelling import plain, take
from jaxrl_pess.study.spec.environments import Environment, Problem

_BETAS = Registry("beta", None, {"linear": theory.linear_beta, "kernel": theory.kernel_beta})


class Learner(NamedTuple):
    """An algorithm, and what it is told of the problem."""

    algorithm: Algorithm
    task: Task


def build_learner(entry: Entry, where: str, environment: Environment, episodes: int) -> Learner:
    told = {key: value for key, value in entry.items() if plain(key) in ("admissible", "rewards")}
    entry = {key: value for key, value in entry.items() if key not in told}
    name = plain(take(entry, "name")[0])
    if name == "pevi-refined" and not environment.is_hard_instance:
        raise InputError(f'{where} {name!r}: it is only for the hard-instance environment. Use "pevi".')
    if name == "pevi-paper":
        with jax.ensure_compile_time_eval():  # they depend on sizes alone, even where the model is traced
            entry = _with_formulas(entry, f"{where} {name!r}", environment, episodes)
    algorithm = ALGORITHMS.build(entry, where, {FEATURES: environment.features, MODELS: environment.model_class})
    return Learner(algorithm, call_with(_task, told, where, environment=environment))


def _task(
    environment: Environment, admissible: bool = False, rewards: Literal["known", "learned"] | None = None
) -> Task:
    """The settings that every algorithm's entry takes."""
    task = environment.problem.task
    if rewards == "learned":
        task = task.knowing(None)
    elif rewards == "known" and task.reward_function is None:
        task = task.knowing(environment.mdp.rewards)
    if not admissible:
        return task
    if environment.admissible is None:
        raise InputError("only the icu-sepsis environment lists admissible actions. Leave the setting out.")
    return task.restrict(environment.admissible)


def _with_formulas(entry: Entry, where: str, environment: Environment, episodes: int) -> Entry:
    """Replace a `ridge` or a `beta` that names one of the paper's formulas by its value for this size of log."""
    settings = {plain(key): value for key, value in entry.items()}
    sizes = {"horizon": environment.problem.task.horizon, "episodes": episodes}
    if isinstance(settings.get("ridge"), dict):
        settings["ridge"] = float(call_with(theory.kernel_ridge, settings["ridge"], f"{where}: ridge", **sizes))
    if isinstance(settings.get("beta"), str | dict):
        own_features = {FEATURES: environment.features}
        estimator = ESTIMATORS.build(settings.get("estimator", "table"), f"{where}: estimator", own_features)
        sizes["dimension"] = _dimension(environment.problem, estimator)
        ridge = settings["ridge"] if isinstance(settings.get("ridge"), int | float) else 1.0
        settings["beta"] = float(_BETAS.build(settings["beta"], f"{where}: beta", ridge=ridge, **sizes))
    return {key: settings[plain(key)] for key in entry}


def _dimension(problem: Problem, estimator: Estimator) -> int:
    """Return the length of the estimator's inputs: for the table, the number of pairs."""
    if not isinstance(estimator, FeatureEstimator):
        return problem.task.num_pairs
    if not callable(estimator.features):
        return estimator.features.shape[-1]
    state = jnp.int32(0) if isinstance(problem, MDP) else problem.reset(jax.random.key(0))
    return estimator.embed(state, jnp.int32(0), problem.task.num_actions).size
