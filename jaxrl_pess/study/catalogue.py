"""What a spec can name. Each function's keyword arguments are that entry's settings."""

import importlib
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Array

from jaxrl_pess import envs
from jaxrl_pess.algorithms.baselines import BehaviourCloning, PlugIn
from jaxrl_pess.algorithms.pevi import PEVI
from jaxrl_pess.core.interfaces import Algorithm, Estimator
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.noise import Bernoulli, Gaussian, Noise
from jaxrl_pess.core.policy import Policy, for_task
from jaxrl_pess.core.status import InputError
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators import Linear, Table

NoiseName = Literal["none", "bernoulli", "gaussian"]
EstimatorName = Literal["table", "linear"]


class World(NamedTuple):
    """A model, with whatever else its environment provides."""

    mdp: MDP
    features: Array | None = None
    clinicians: Policy | None = None
    admissible: np.ndarray | None = None


class Method(NamedTuple):
    """An algorithm, and what it is told."""

    algorithm: Algorithm
    task: Task


def _random(
    key: Array,
    *,
    states: int,
    actions: int,
    horizon: int,
    concentration: float = 0.1,
    stationary: bool = True,
    discount: float = 1.0,
    noise: NoiseName = "none",
) -> World:
    _check_size(states, actions, 1 if stationary else horizon)
    options: Any = {
        "concentration": concentration,
        "stationary": stationary,
        "discount": discount,
        "noise": _noise(noise),
    }
    return World(envs.random_tabular(key, states, actions, horizon, **options))


def _linear(
    key: Array,
    *,
    states: int,
    actions: int,
    dimension: int,
    horizon: int,
    concentration: float = 0.1,
    stationary: bool = True,
    discount: float = 1.0,
    noise: NoiseName = "none",
) -> World:
    _check_size(max(states, dimension), actions, 1 if stationary else horizon)
    options: Any = {
        "concentration": concentration,
        "stationary": stationary,
        "discount": discount,
        "noise": _noise(noise),
    }
    return World(*envs.random_linear(key, states, actions, dimension, horizon, **options))


def _bandit(key: Array, *, means: list[float], noise: NoiseName = "gaussian") -> World:
    return World(envs.bandit(np.array(means), _noise(noise)))


def _many_armed_bandit(key: Array, *, arms: int = 100, gap: float = 0.5) -> World:
    _check_size(1, arms, 1)
    return World(envs.many_armed_bandit(arms, gap))


def _river_swim(key: Array, *, horizon: int = 20, states: int = 6, discount: float = 1.0) -> World:
    _check_size(states, 2, 1)
    return World(envs.river_swim(horizon, states, discount))


def _gymnasium(
    key: Array, *, id: str, horizon: int, discount: float = 1.0, options: dict[str, Any] | None = None
) -> World:
    if find_spec("gymnasium") is None:
        raise InputError('Gymnasium is not installed. In the project\'s folder, run: pip install ".[gymnasium]"')
    if ":" in id:  # Gymnasium would import whatever module is named before the colon
        raise InputError(f"id is {id!r}; a spec cannot import modules. Build the model in Python with from_gymnasium.")
    gymnasium = importlib.import_module("gymnasium")
    try:
        env = gymnasium.make(id, **(options or {}))
    except (gymnasium.error.Error, TypeError, KeyError, ValueError) as error:
        raise InputError(f"Gymnasium cannot make {id!r} with these options: {error}") from None
    return World(envs.from_gymnasium(env, horizon, discount=discount))


def _icu_sepsis(key: Array, *, horizon: int = 50) -> World:
    mdp, clinicians = envs.icu_sepsis(horizon)
    return World(mdp, clinicians=clinicians, admissible=envs.icu_sepsis_admissible())


ENVIRONMENTS: dict[str, Callable[..., World]] = {
    "random": _random,
    "linear": _linear,
    "bandit": _bandit,
    "many-armed-bandit": _many_armed_bandit,
    "riverswim": _river_swim,
    "gymnasium": _gymnasium,
    "icu-sepsis": _icu_sepsis,
}


def _uniform(world: World) -> Policy:
    return envs.uniform(world.mdp)


def _epsilon_optimal(world: World, *, epsilon: float) -> Policy:
    return envs.epsilon_optimal(world.mdp, epsilon)


def _softmax(world: World, *, temperature: float) -> Policy:
    return envs.softmax(world.mdp, temperature)


def _given(world: World, *, probabilities: Any) -> Policy:
    return for_task(probabilities, world.mdp.task)[0]


def _clinicians(world: World) -> Policy:
    if world.clinicians is None:
        raise InputError("only the icu-sepsis environment has clinicians. Choose another behaviour.")
    return world.clinicians


BEHAVIOURS: dict[str, Callable[..., Policy]] = {
    "uniform": _uniform,
    "epsilon-optimal": _epsilon_optimal,
    "softmax": _softmax,
    "given": _given,
    "clinicians": _clinicians,
}


def _pevi(
    world: World, *, estimator: EstimatorName = "table", beta: float = 1.0, ridge: float = 1.0, admissible: bool = False
) -> Method:
    return Method(PEVI(_estimator(world, estimator), beta=beta, ridge=ridge), _task(world, admissible))


def _paper_pevi(
    world: World, *, beta: float, estimator: EstimatorName = "table", ridge: float = 1.0, admissible: bool = False
) -> Method:
    return Method(PEVI.paper(_estimator(world, estimator), beta=beta, ridge=ridge), _task(world, admissible))


def _plug_in(world: World, *, estimator: EstimatorName = "table", admissible: bool = False) -> Method:
    return Method(PlugIn(_estimator(world, estimator)), _task(world, admissible))


def _cloning(world: World, *, admissible: bool = False) -> Method:
    return Method(BehaviourCloning(), _task(world, admissible))


ALGORITHMS: dict[str, Callable[..., Method]] = {
    "pevi": _pevi,
    "pevi-paper": _paper_pevi,
    "plug-in": _plug_in,
    "cloning": _cloning,
}

_MOST_MODEL_ENTRIES = 2**27


def _check_size(states: int, actions: int, steps: int) -> None:
    entries = steps * states * actions * states
    if entries > _MOST_MODEL_ENTRIES:
        raise InputError(
            f"its transitions would have {entries:,} entries; the limit is {_MOST_MODEL_ENTRIES:,}. Shrink it."
        )


def _noise(name: NoiseName) -> Noise | None:
    return {"none": None, "bernoulli": Bernoulli(), "gaussian": Gaussian(1.0)}[name]


def _estimator(world: World, name: EstimatorName) -> Estimator:
    if name == "table":
        return Table()
    if world.features is None:
        raise InputError('this environment has no features. Use estimator = "table", or the "linear" environment.')
    return Linear(world.features)


def _task(world: World, admissible: bool) -> Task:
    if not admissible:
        return world.mdp.task
    if world.admissible is None:
        raise InputError("only the icu-sepsis environment lists admissible actions. Leave the setting out.")
    return world.mdp.task.restrict(world.admissible)
