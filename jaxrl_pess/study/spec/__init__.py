"""Turn a TOML spec, or a trial function and its axes, into a plan."""

from jaxrl_pess.study.spec.reading import load, named_studies

__all__ = ["load", "named_studies"]
