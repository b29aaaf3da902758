"""Classes of transition models: each turns a log into an estimate, a posterior and a confidence set."""

from jaxrl_pess.models.base import ConfidenceSet, Fit, ModelClass
from jaxrl_pess.models.finite import Finite, LowRank
from jaxrl_pess.models.gp import GP
from jaxrl_pess.models.grid import Grid
from jaxrl_pess.models.knr import KNR
from jaxrl_pess.models.learned import LearnedLowRank
from jaxrl_pess.models.linear_mixture import LinearMixture
from jaxrl_pess.models.regulator import Regulator
from jaxrl_pess.models.rollouts import Rollouts
from jaxrl_pess.models.tabular import Tabular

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
