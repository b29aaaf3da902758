"""The quantities in the theorems of both papers, computed in a known model. All are traceable."""

from jaxrl_pess.diagnostics.coverage import exploration, log_counts, sufficient_coverage
from jaxrl_pess.diagnostics.decomposition import Decomposition, decompose, evaluation_error
from jaxrl_pess.diagnostics.information import (
    effective_dimension,
    expected_width,
    information_gain,
    information_quantity,
    maximal_information_gain,
    widths,
)
from jaxrl_pess.diagnostics.partial_coverage import (
    bayesian_average,
    bayesian_gap,
    concentrability,
    density_ratio,
    relative_condition_number,
    visitation,
)
from jaxrl_pess.diagnostics.quantifier import is_valid_quantifier, pessimism_bound, smallest_valid_beta

__all__ = [
    "Decomposition",
    "bayesian_average",
    "bayesian_gap",
    "concentrability",
    "decompose",
    "density_ratio",
    "effective_dimension",
    "evaluation_error",
    "expected_width",
    "exploration",
    "information_gain",
    "information_quantity",
    "is_valid_quantifier",
    "log_counts",
    "maximal_information_gain",
    "pessimism_bound",
    "relative_condition_number",
    "smallest_valid_beta",
    "sufficient_coverage",
    "visitation",
    "widths",
]
