"""Regressions that turn a log into a one-step Bellman estimate and its width; their feature maps and kernels."""

from jaxrl_pess.estimators.base import FeatureEstimator
from jaxrl_pess.estimators.features import (
    FourierFeatures,
    NetworkFeatures,
    PolynomialFeatures,
    StateFeatures,
    TileFeatures,
)
from jaxrl_pess.estimators.kernel import Kernel
from jaxrl_pess.estimators.kernels import RBF, DeltaKernel, KernelFunction, LinearKernel, Matern, PolynomialKernel
from jaxrl_pess.estimators.linear import Linear
from jaxrl_pess.estimators.table import Table

__all__ = [
    "RBF",
    "DeltaKernel",
    "FeatureEstimator",
    "FourierFeatures",
    "Kernel",
    "KernelFunction",
    "Linear",
    "LinearKernel",
    "Matern",
    "NetworkFeatures",
    "PolynomialFeatures",
    "PolynomialKernel",
    "StateFeatures",
    "Table",
    "TileFeatures",
]
