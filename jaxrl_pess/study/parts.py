"""The estimators, features, kernels, penalties and model classes that an algorithm in a spec can name."""

from collections.abc import Callable
from typing import Any

import jax

from jaxrl_pess import estimators, models
from jaxrl_pess.algorithms.value import penalties
from jaxrl_pess.core.status import InputError
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.study.settings import Part, call_named
from jaxrl_pess.study.worlds import World


def estimator_from(entry: Part | None, world: World) -> Estimator | None:
    return None if entry is None else call_named(_ESTIMATORS, entry, "estimator", world)


def _table(world: World) -> Estimator:
    return estimators.Table()


def _linear(world: World, *, features: Part | None = None) -> Estimator:
    chosen = _features(features, world)
    if chosen is None:
        raise InputError(f"this environment has no features. Give features, one of: {', '.join(_FEATURES)}.")
    return estimators.Linear(chosen)


def _kernel(
    world: World, *, kernel: Part | None = None, features: Part | None = None, rank: int | None = None
) -> Estimator:
    function = None if kernel is None else call_named(_KERNELS, kernel, "kernel")
    return estimators.Kernel(function, _features(features, world), rank=rank)


def _features(entry: Part | None, world: World) -> Any:
    return world.features if entry is None else call_named(_FEATURES, entry, "features")


def model_from(entry: Part | None, world: World) -> models.ModelClass | None:
    return world.model if entry is None else call_named(_MODELS, entry, "model")


def _tabular(*, prior: float | None = None, pseudo_counts: float | None = None) -> models.ModelClass:
    return models.Tabular(prior, pseudo_counts=pseudo_counts)


def _learned_low_rank(*, rank: int, prior: float = 0.3, steps: int = 500) -> models.ModelClass:
    return models.LearnedLowRank(rank, prior, steps=steps)


def _knr(
    *, features: Part, noise: float | None = None, scale: float = 1.0, space: Part | None = None
) -> models.ModelClass:
    return models.KNR(call_named(_FEATURES, features, "features"), noise, scale=scale, space=_space(space))


def _gp(
    *,
    kernel: Part | None = None,
    noise: float | None = None,
    scale: float = 1.0,
    rank: int | None = None,
    space: Part | None = None,
) -> models.ModelClass:
    function = None if kernel is None else call_named(_KERNELS, kernel, "kernel")
    return models.GP(function, noise, scale=scale, rank=rank, space=_space(space))


def _space(entry: Part | None) -> Any:
    def grid(*, low: float | None = None, high: float | None = None, size: int | None = None) -> Any:
        return models.Grid(low, high, size)

    def rollouts(*, features: Part | None = None, size: int = 1024) -> Any:
        return models.Rollouts(None if features is None else call_named(_FEATURES, features, "features"), size)

    return None if entry is None else call_named({"grid": grid, "rollouts": rollouts}, entry, "space")


def _monomials(*, degree: int = 2) -> estimators.StateFeatures:
    return estimators.PolynomialFeatures(degree)


def _tiles(*, tiles: int = 8, tilings: int = 4) -> estimators.StateFeatures:
    return estimators.TileFeatures(tiles, tilings)


def _fourier(*, count: int = 128, lengthscale: float | None = None) -> estimators.StateFeatures:
    return estimators.FourierFeatures(jax.random.key(0), count, lengthscale)


def _rbf(*, lengthscale: float | None = None) -> estimators.KernelFunction:
    return estimators.RBF(lengthscale)


def _matern(*, lengthscale: float | None = None, smoothness: float = 2.5) -> estimators.KernelFunction:
    return estimators.Matern(lengthscale, smoothness)


def _polynomial(*, degree: int = 2, offset: float = 1.0) -> estimators.KernelFunction:
    return estimators.PolynomialKernel(degree, offset)


def _hoeffding(*, scale: float | None = None, failure_probability: float = 0.05) -> penalties.Penalty:
    return penalties.Hoeffding(scale, failure_probability=failure_probability)


def _bernstein(*, scale: float | None = None, failure_probability: float = 0.05) -> penalties.Penalty:
    return penalties.Bernstein(scale, failure_probability=failure_probability)


_ESTIMATORS: dict[str, Callable[..., Estimator]] = {"table": _table, "linear": _linear, "kernel": _kernel}
_FEATURES: dict[str, Callable[..., estimators.StateFeatures]] = {
    "state": lambda: estimators.StateFeatures(),
    "polynomial": _monomials,
    "tile": _tiles,
    "fourier": _fourier,
}
_MODELS: dict[str, Callable[..., models.ModelClass]] = {
    "tabular": _tabular,
    "learned-low-rank": _learned_low_rank,
    "knr": _knr,
    "gp": _gp,
}
_KERNELS: dict[str, Callable[..., estimators.KernelFunction]] = {
    "rbf": _rbf,
    "matern": _matern,
    "linear": estimators.LinearKernel,
    "polynomial": _polynomial,
    "delta": estimators.DeltaKernel,
}
PENALTIES: dict[str, Callable[..., penalties.Penalty]] = {"hoeffding": _hoeffding, "bernstein": _bernstein}
