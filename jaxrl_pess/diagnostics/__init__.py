"""The quantities in both papers' theorems, in a known model; and a policy's value from a log. All are traceable."""

from jaxrl_pess.diagnostics.off_policy.fitted_q import fitted_q_value, model_based_value
from jaxrl_pess.diagnostics.off_policy.held_out import held_out_bound
from jaxrl_pess.diagnostics.off_policy.importance import doubly_robust, weighted_importance_sampling
from jaxrl_pess.diagnostics.off_policy.proved import proved_bound
from jaxrl_pess.diagnostics.off_policy.selection import bellman_targets, cross_validated_values, prediction_errors
from jaxrl_pess.diagnostics.theory.bayesian import bayesian_average, bayesian_gap
from jaxrl_pess.diagnostics.theory.coverage import exploration, log_counts, sufficient_coverage
from jaxrl_pess.diagnostics.theory.decomposition import Decomposition, decompose, evaluation_error
from jaxrl_pess.diagnostics.theory.information import (
    effective_dimension,
    expected_width,
    information_gain,
    information_quantity,
    maximal_information_gain,
    widths,
)
from jaxrl_pess.diagnostics.theory.partial_coverage import (
    concentrability,
    density_ratio,
    relative_condition_number,
    visitation,
)
from jaxrl_pess.diagnostics.theory.quantifier import is_valid_quantifier, pessimism_bound, smallest_valid_beta

__all__ = [
    "Decomposition",
    "bayesian_average",
    "bayesian_gap",
    "bellman_targets",
    "concentrability",
    "cross_validated_values",
    "decompose",
    "density_ratio",
    "doubly_robust",
    "effective_dimension",
    "evaluation_error",
    "expected_width",
    "exploration",
    "fitted_q_value",
    "held_out_bound",
    "information_gain",
    "information_quantity",
    "is_valid_quantifier",
    "log_counts",
    "maximal_information_gain",
    "model_based_value",
    "pessimism_bound",
    "prediction_errors",
    "proved_bound",
    "relative_condition_number",
    "smallest_valid_beta",
    "sufficient_coverage",
    "visitation",
    "weighted_importance_sampling",
    "widths",
]
