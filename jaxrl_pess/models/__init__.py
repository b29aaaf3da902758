"""Classes of transition models: each turns a log into an estimate, a posterior and a confidence set."""

from jaxrl_pess.models.base import ConfidenceSet, Fit, ModelClass
from jaxrl_pess.models.continuous.gp import GP
from jaxrl_pess.models.continuous.grid import Grid
from jaxrl_pess.models.continuous.knr import KNR
from jaxrl_pess.models.continuous.regulator import Regulator
from jaxrl_pess.models.continuous.rollouts import Rollouts
from jaxrl_pess.models.finite.learned import LearnedLowRank
from jaxrl_pess.models.finite.linear_mixture import LinearMixture
from jaxrl_pess.models.finite.listed import Finite, LowRank
from jaxrl_pess.models.finite.tabular import Tabular

__all__ = [
    "GP",
    "KNR",
    "ConfidenceSet",
    "Finite",
    "Fit",
    "Grid",
    "LearnedLowRank",
    "LinearMixture",
    "LowRank",
    "ModelClass",
    "Regulator",
    "Rollouts",
    "Tabular",
]
