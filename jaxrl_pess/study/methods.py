"""The algorithms that a spec can name. Each function's keyword arguments are that entry's settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_pess.algorithms import theory
from jaxrl_pess.algorithms.baselines import BehaviourCloning, PlugIn
from jaxrl_pess.algorithms.pevi import PEVI
from jaxrl_pess.algorithms.refined import RefinedPEVI
from jaxrl_pess.core.interfaces import Algorithm, Estimator
from jaxrl_pess.core.status import InputError
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators import FeatureEstimator
from jaxrl_pess.study.parts import PENALTIES, estimator_from
from jaxrl_pess.study.settings import Part, call_named, call_with
from jaxrl_pess.study.worlds import World


class Setting(NamedTuple):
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


def _pevi(
    setting: Setting, *, estimator: Part | None = None, beta: float = 1.0, ridge: float = 1.0, admissible: bool = False
) -> Method:
    return Method(PEVI(estimator_from(estimator, setting.world), beta=beta, ridge=ridge), _task(setting, admissible))


def _paper_pevi(
    setting: Setting,
    *,
    estimator: Part | None = None,
    beta: float | Part | None = None,
    ridge: float | Part | None = None,
    penalty: Part | None = None,
    split: bool | None = None,
    admissible: bool = False,
) -> Method:
    regression = estimator_from(estimator, setting.world)
    ridge = call_with(_kernel_ridge, ridge, "ridge", setting) if isinstance(ridge, dict) else ridge
    beta = call_named(_BETAS, beta, "beta", setting, regression, ridge or 1.0) if isinstance(beta, dict) else beta
    part = None if penalty is None else call_named(PENALTIES, penalty, "penalty")
    return Method(PEVI.paper(regression, beta=beta, ridge=ridge, penalty=part, split=split), _task(setting, admissible))


def _refined(setting: Setting, *, failure_probability: float = 0.05) -> Method:
    if not setting.world.is_hard_instance:
        raise InputError('it is only for the hard-instance environment. Use "pevi".')
    return Method(RefinedPEVI(failure_probability), setting.task)


def _plug_in(setting: Setting, *, estimator: Part | None = None, admissible: bool = False) -> Method:
    return Method(PlugIn(estimator_from(estimator, setting.world)), _task(setting, admissible))


def _cloning(setting: Setting, *, admissible: bool = False) -> Method:
    return Method(BehaviourCloning(), _task(setting, admissible))


ALGORITHMS: dict[str, Callable[..., Method]] = {
    "pevi": _pevi,
    "pevi-paper": _paper_pevi,
    "pevi-refined": _refined,
    "plug-in": _plug_in,
    "cloning": _cloning,
}


def _task(setting: Setting, admissible: bool) -> Task:
    if not admissible:
        return setting.task
    if setting.world.admissible is None:
        raise InputError("only the icu-sepsis environment lists admissible actions. Leave the setting out.")
    return setting.task.restrict(setting.world.admissible)


def _linear_beta(
    setting: Setting, estimator: Estimator | None, _: float, *, constant: float = 1.0, failure_probability: float = 0.05
) -> float:
    options: Any = {"constant": constant, "failure_probability": failure_probability}
    return float(theory.linear_beta(_dimension(setting, estimator), setting.task.horizon, setting.episodes, **options))


def _kernel_beta(
    setting: Setting,
    estimator: Estimator | None,
    ridge: float,
    *,
    spectrum: theory.Spectrum,
    decay: float,
    constant: float = 1.0,
    failure_probability: float = 0.05,
) -> float:
    options: Any = {"constant": constant, "failure_probability": failure_probability}
    sizes = setting.task.horizon, setting.episodes
    return float(
        theory.kernel_beta(spectrum, decay, *sizes, ridge=ridge, dimension=_dimension(setting, estimator), **options)
    )


def _kernel_ridge(
    setting: Setting,
    *,
    spectrum: theory.Spectrum,
    decay: float,
    growth: float = 0.0,
    constant: float = 1.0,
    failure_probability: float = 0.05,
) -> float:
    options: Any = {"growth": growth, "constant": constant, "failure_probability": failure_probability}
    return float(theory.kernel_ridge(spectrum, decay, setting.task.horizon, setting.episodes, **options))


_BETAS: dict[str, Callable[..., float]] = {"linear": _linear_beta, "kernel": _kernel_beta}


def _dimension(setting: Setting, estimator: Estimator | None) -> int:
    """Return the length of the estimator's inputs: for the table, the number of pairs."""
    env: Any = setting.world.env
    if not isinstance(estimator, FeatureEstimator):
        return env.task.num_pairs
    if not callable(estimator.features):
        return estimator.features.shape[-1]
    state = env.reset(jax.random.key(0)) if env.task.is_continuous else jnp.int32(0)
    return estimator.embed(state, jnp.int32(0), env.task.num_actions).size
