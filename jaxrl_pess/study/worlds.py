"""The environments that a spec can name. Each function's keyword arguments are that entry's settings."""

import importlib
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Array

from jaxrl_pess import envs
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.noise import Bernoulli, Gaussian, Noise
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.status import InputError
from jaxrl_pess.models import ModelClass
from jaxrl_pess.simulate.simulator import Simulator

NoiseName = Literal["none", "bernoulli", "gaussian"]
# A study needs the optimal value, which is found on a grid.
Dimension = Literal[1, 2, 3]


class World(NamedTuple):
    """A model, with whatever else its environment provides."""

    env: MDP | Simulator
    features: Array | None = None
    clinicians: Policy | None = None
    admissible: np.ndarray | None = None
    is_hard_instance: bool = False
    model: ModelClass | None = None
    """The class that the model was drawn from."""

    @property
    def mdp(self) -> MDP:
        if not isinstance(self.env, MDP):
            raise InputError("this needs finitely many states, and the environment's are continuous. Choose another.")
        return self.env


def _random(
    key: Array,
    *,
    states: int = 32,
    actions: int = 4,
    horizon: int = 16,
    concentration: float = 0.1,
    stationary: bool = True,
    discount: float = 1.0,
    noise: NoiseName = "none",
) -> World:
    _check_size(states, actions, 1 if stationary else horizon)
    options: Any = {"concentration": concentration, "stationary": stationary, "discount": discount}
    return World(envs.random_tabular(key, states, actions, horizon, noise=_noise(noise), **options))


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
    options: Any = {"concentration": concentration, "stationary": stationary, "discount": discount}
    return World(
        *envs.random_linear(key, states, actions, horizon, dimension=dimension, noise=_noise(noise), **options)
    )


def _bandit(key: Array, *, means: list[float], noise: NoiseName = "gaussian") -> World:
    return World(envs.bandit(np.array(means), _noise(noise)))


def _many_armed_bandit(key: Array, *, arms: int = 100, gap: float = 0.5) -> World:
    _check_size(1, arms, 1)
    return World(envs.many_armed_bandit(arms, gap))


def _river_swim(key: Array, *, horizon: int = 20, states: int = 6, discount: float = 1.0) -> World:
    _check_size(states, 2, 1)
    return World(envs.river_swim(horizon, states, discount))


def _hard_instance(key: Array, *, first: float, second: float, actions: int = 3, horizon: int = 2) -> World:
    _check_size(3, actions * actions, 1)
    return World(*envs.hard_instance(first, second, actions, horizon), is_hard_instance=True)


def _gambler(key: Array, *, goal: int = 50, heads: float = 0.45, horizon: int = 100) -> World:
    _check_size(goal, 1, 1)
    return World(envs.gambler(goal, heads, horizon))


def _house_selling(key: Array, *, horizon: int = 8, dimension: int = 1) -> World:
    _check_limits(horizon=horizon, dimension=dimension)
    return World(envs.HouseSelling(horizon, dimension))


def _from_class(drawn: tuple[MDP | Simulator, ModelClass]) -> World:
    return World(drawn[0], model=drawn[1])


def _finite(key: Array, *, states: int, actions: int, horizon: int, members: int = 64, share: float = 0.1) -> World:
    _check_size(states, actions, members)
    return _from_class(envs.random_finite(key, states, actions, horizon, members, share=share))


def _mixture(key: Array, *, states: int, actions: int, horizon: int, dimension: int = 4) -> World:
    _check_size(states, actions, dimension)
    return _from_class(envs.random_mixture(key, states, actions, horizon, dimension))


def _bilinear(key: Array, *, states: int, actions: int, horizon: int, dimension: int = 3) -> World:
    _check_size(states, actions, dimension**2)
    return _from_class(envs.random_bilinear(key, states, actions, horizon, dimension))


def _low_rank(key: Array, *, states: int, actions: int, horizon: int, rank: int = 3, candidates: int = 8) -> World:
    _check_size(max(states, rank), actions, candidates**2)
    return _from_class(envs.random_low_rank(key, states, actions, horizon, rank, candidates))


def _knr(
    key: Array, *, dimension: Dimension, actions: int, horizon: int, features: int = 4, noise: float = 0.3
) -> World:
    _check_limits(horizon=horizon, actions=actions, features=features)
    return _from_class(envs.random_knr(key, dimension, actions, horizon, features, noise=noise))


def _gp(
    key: Array,
    *,
    dimension: Dimension,
    actions: int,
    horizon: int,
    lengthscale: float | None = None,
    noise: float = 0.3,
) -> World:
    _check_limits(horizon=horizon, actions=actions)
    return _from_class(envs.random_gp(key, dimension, actions, horizon, lengthscale=lengthscale, noise=noise))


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
    except Exception as error:  # each environment fails in its own way on options that it does not expect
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
    "hard-instance": _hard_instance,
    "gambler": _gambler,
    "house-selling": _house_selling,
    "finite": _finite,
    "mixture": _mixture,
    "bilinear": _bilinear,
    "low-rank": _low_rank,
    "knr": _knr,
    "gp": _gp,
    "gymnasium": _gymnasium,
    "icu-sepsis": _icu_sepsis,
}

_MOST_MODEL_ENTRIES = 2**27
_MOST_WITH_CONTINUOUS_STATES = 10**6


def _check_size(states: int, actions: int, steps: int) -> None:
    entries = steps * states * actions * states
    if entries > _MOST_MODEL_ENTRIES:
        raise InputError(
            f"its transitions would have {entries:,} entries; the limit is {_MOST_MODEL_ENTRIES:,}. Shrink it."
        )


def _check_limits(**sizes: int) -> None:
    for name, size in sizes.items():
        if size > _MOST_WITH_CONTINUOUS_STATES:
            raise InputError(f"{name} is {size:,}; the limit is {_MOST_WITH_CONTINUOUS_STATES:,}. Shrink it.")


def _noise(name: NoiseName) -> Noise | None:
    return {"none": None, "bernoulli": Bernoulli(), "gaussian": Gaussian(1.0)}[name]
