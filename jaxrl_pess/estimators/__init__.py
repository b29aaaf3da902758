"""Regressions that turn a log into a one-step Bellman estimate and its width."""

from jaxrl_pess.core.experience import Targets
from jaxrl_pess.core.interfaces import Estimate, Estimator
from jaxrl_pess.estimators.linear import Linear
from jaxrl_pess.estimators.table import Table

__all__ = ["Estimate", "Estimator", "Linear", "Table", "Targets"]
