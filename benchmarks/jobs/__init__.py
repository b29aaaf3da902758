"""Every job of the matrix, by group and name."""

from benchmarks.jobs import diagnostics, kernels, learning, model_based
from benchmarks.jobs.base import Job

GROUPS: dict[str, dict[str, Job]] = {
    "headline": learning.HEADLINE,
    "estimators": learning.ESTIMATORS,
    "ops": kernels.JOBS,
    "model-based": model_based.JOBS,
    "diagnostics": diagnostics.JOBS,
}
JOBS = {name: job for group in GROUPS.values() for name, job in group.items()}
