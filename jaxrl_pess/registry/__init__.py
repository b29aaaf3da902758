"""The names by which specs and commands choose algorithms and their parts."""

from jaxrl_pess.registry.building import Entry, Registry, added_names, call_with
from jaxrl_pess.registry.built_in import ALGORITHMS, ESTIMATORS, FEATURES, KERNELS, MODELS, PENALTIES

__all__ = [
    "ALGORITHMS",
    "ESTIMATORS",
    "FEATURES",
    "KERNELS",
    "MODELS",
    "PENALTIES",
    "Entry",
    "Registry",
    "added_names",
    "call_with",
]
