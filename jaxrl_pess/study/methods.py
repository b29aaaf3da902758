"""The algorithms that a spec can name. Each function's keyword arguments are that entry's settings."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_pess.algorithms.model_based.cppo import CPPO, RewardPenalty, RobustValueIteration
from jaxrl_pess.algorithms.model_based.pspo import PSPO, OneSample, PolicyGradient
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.value import theory
from jaxrl_pess.algorithms.value.baselines import BehaviourCloning, PlugIn
from jaxrl_pess.algorithms.value.pevi import PEVI
from jaxrl_pess.algorithms.value.refined import RefinedPEVI
from jaxrl_pess.core.status import InputError
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators import FeatureEstimator
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.study.parts import PENALTIES, estimator_from, model_from
from jaxrl_pess.study.settings import Part, call_named, call_with, take
from jaxrl_pess.study.worlds import World


class Context(NamedTuple):
    """What an algorithm's settings may depend on."""

    world: World
    episodes: int

    @property
    def task(self) -> Task:
        return self.world.env.task


class Method(NamedTuple):
    """An algorithm, and what it is told."""

    algorithm: Algorithm
    task: Task


def _pevi(context: Context, *, estimator: Part | None = None, beta: float = 1.0, ridge: float = 1.0) -> Algorithm:
    return PEVI(estimator_from(estimator, context.world), beta=beta, ridge=ridge)


def _paper_pevi(
    context: Context,
    *,
    estimator: Part | None = None,
    beta: float | Part | None = None,
    ridge: float | Part | None = None,
    penalty: Part | None = None,
    split: bool | None = None,
) -> Algorithm:
    regression = estimator_from(estimator, context.world)
    ridge = call_with(_kernel_ridge, ridge, "ridge", context) if isinstance(ridge, dict) else ridge
    beta = call_named(_BETAS, beta, "beta", context, regression, ridge or 1.0) if isinstance(beta, dict) else beta
    part = None if penalty is None else call_named(PENALTIES, penalty, "penalty")
    return PEVI.paper(regression, beta=beta, ridge=ridge, penalty=part, split=split)


def _refined(context: Context, *, failure_probability: float = 0.05) -> Algorithm:
    if not context.world.is_hard_instance:
        raise InputError('it is only for the hard-instance environment. Use "pevi".')
    return RefinedPEVI(failure_probability)


def _plug_in(context: Context, *, estimator: Part | None = None) -> Algorithm:
    return PlugIn(estimator_from(estimator, context.world))


def _cloning(context: Context) -> Algorithm:
    return BehaviourCloning()


def _pspo(
    context: Context,
    *,
    model: Part | None = None,
    iterations: int = 100,
    step_size: float | None = None,
    draws: int = 1,
    mixture: bool = False,
) -> Algorithm:
    return PSPO(
        model_from(model, context.world), iterations=iterations, step_size=step_size, draws=draws, mixture=mixture
    )


def _paper_pspo(
    context: Context,
    *,
    iterations: int,
    step_size: float,
    model: Part | None = None,
    draws: int = 1,
    mixture: bool = False,
) -> Algorithm:
    return PSPO.paper(
        model_from(model, context.world), iterations=iterations, step_size=step_size, draws=draws, mixture=mixture
    )


def _one_sample(context: Context, *, model: Part | None = None) -> Algorithm:
    return OneSample(model_from(model, context.world))


def _policy_gradient(
    context: Context, *, model: Part | None = None, iterations: int = 100, step_size: float | None = None
) -> Algorithm:
    return PolicyGradient(model_from(model, context.world), iterations=iterations, step_size=step_size)


def _on_confidence_set(kind: Callable[..., Algorithm]) -> Callable[..., Algorithm]:
    def build(
        context: Context, *, model: Part | None = None, radius: float | None = None, failure_probability: float = 0.05
    ) -> Algorithm:
        return kind(model_from(model, context.world), radius, failure_probability=failure_probability)

    return build


def _paper_cppo(
    context: Context,
    *,
    model: Part | None = None,
    radius: float | None = None,
    constant: float = 1.0,
    failure_probability: float = 0.05,
) -> Algorithm:
    return CPPO.paper(
        model_from(model, context.world), radius, constant=constant, failure_probability=failure_probability
    )


ALGORITHMS: dict[str, Callable[..., Algorithm]] = {
    "pevi": _pevi,
    "pevi-paper": _paper_pevi,
    "pevi-refined": _refined,
    "pspo": _pspo,
    "pspo-paper": _paper_pspo,
    "cppo": _on_confidence_set(CPPO),
    "cppo-paper": _paper_cppo,
    "one-sample": _one_sample,
    "robust": _on_confidence_set(RobustValueIteration),
    "reward-penalty": _on_confidence_set(RewardPenalty),
    "policy-gradient": _policy_gradient,
    "plug-in": _plug_in,
    "cloning": _cloning,
}


def method_from(entry: Part, context: Context, where: str) -> Method:
    """Build an entry's algorithm. Two settings, which every entry takes, say what it is told."""
    admissible, rest = take(entry, "admissible")
    rewards, rest = take(rest, "rewards")
    told = {name: value for name, value in (("admissible", admissible), ("rewards", rewards)) if value is not None}
    return Method(call_named(ALGORITHMS, rest, where, context), call_with(_task, told, where, context.world))


def _task(world: World, *, admissible: bool = False, rewards: Literal["known", "learned"] | None = None) -> Task:
    task = world.env.task
    if rewards == "learned":
        task = task.knowing(None)
    elif rewards == "known" and task.reward_function is None:
        task = task.knowing(world.mdp.rewards)
    if admissible and world.admissible is None:
        raise InputError("only the icu-sepsis environment lists admissible actions. Leave the setting out.")
    return task.restrict(world.admissible) if admissible and world.admissible is not None else task


def _linear_beta(
    context: Context, estimator: Estimator | None, _: float, *, constant: float = 1.0, failure_probability: float = 0.05
) -> float:
    options: Any = {"constant": constant, "failure_probability": failure_probability}
    return float(theory.linear_beta(_dimension(context, estimator), context.task.horizon, context.episodes, **options))


def _kernel_beta(
    context: Context,
    estimator: Estimator | None,
    ridge: float,
    *,
    spectrum: theory.Spectrum,
    decay: float,
    constant: float = 1.0,
    failure_probability: float = 0.05,
) -> float:
    options: Any = {"constant": constant, "failure_probability": failure_probability}
    sizes = context.task.horizon, context.episodes
    return float(
        theory.kernel_beta(spectrum, decay, *sizes, ridge=ridge, dimension=_dimension(context, estimator), **options)
    )


def _kernel_ridge(
    context: Context,
    *,
    spectrum: theory.Spectrum,
    decay: float,
    growth: float = 0.0,
    constant: float = 1.0,
    failure_probability: float = 0.05,
) -> float:
    options: Any = {"growth": growth, "constant": constant, "failure_probability": failure_probability}
    return float(theory.kernel_ridge(spectrum, decay, context.task.horizon, context.episodes, **options))


_BETAS: dict[str, Callable[..., float]] = {"linear": _linear_beta, "kernel": _kernel_beta}


def _dimension(context: Context, estimator: Estimator | None) -> int:
    """Return the length of the estimator's inputs: for the table, the number of pairs."""
    env: Any = context.world.env
    if not isinstance(estimator, FeatureEstimator):
        return env.task.num_pairs
    if not callable(estimator.features):
        return estimator.features.shape[-1]
    state = env.reset(jax.random.key(0)) if env.task.is_continuous else jnp.int32(0)
    return estimator.embed(state, jnp.int32(0), env.task.num_actions).size
