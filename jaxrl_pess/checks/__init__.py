"""Contract checks for classes of your own. Call them in your tests: each returns None, or raises `ContractError`."""

from jaxrl_pess.checks.contract import ContractError
from jaxrl_pess.checks.learning import algorithm, estimator, penalty
from jaxrl_pess.checks.modelling import confidence_set, model_class, simulator

__all__ = ["ContractError", "algorithm", "confidence_set", "estimator", "model_class", "penalty", "simulator"]
