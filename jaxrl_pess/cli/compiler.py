"""How commands compile. Only they set anything global; the library leaves that to its caller."""

import os

import jax

_MOST_BRIEF_WORK = 2**20


def is_brief(rows: int, horizon: int) -> bool:
    return rows * max(horizon, 32) <= _MOST_BRIEF_WORK


def configure(is_brief: bool = False) -> None:
    """Call this before the first computation. Optimising a brief job takes longer than running it."""
    if is_brief and "XLA_FLAGS" not in os.environ:
        older_emitters = " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
        os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0" + older_emitters
