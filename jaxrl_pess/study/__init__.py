"""Monte Carlo studies that sweep, resume, and run on every device or on a cluster."""

from jaxrl_pess.study.results.loading import Results, load_study
from jaxrl_pess.study.study import Study

__all__ = ["Results", "Study", "load_study"]
