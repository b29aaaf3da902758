"""Options for XLA's CPU compiler."""

import jax

# Before jax 0.12 the barriers of `stored` are dropped before fusion. Kept, they cannot be in a loop that is hoisted.
_KEEP_BARRIERS = ["cse_barrier_expander", "small-while-loop-hoisting"] if jax.__version_info__ < (0, 12) else []

ALL_CORES_OPTIONS = {
    "xla_disable_hlo_passes": ",".join(_KEEP_BARRIERS),
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it
}

ONE_CORE_OPTIONS = ALL_CORES_OPTIONS | {
    "xla_disable_hlo_passes": ",".join(["cpu-parallel-task-assigner", *_KEEP_BARRIERS]),
    "xla_cpu_multi_thread_eigen": False,
}
"""For a program that every core runs at once, where splitting each operation across cores would only add hand-overs."""

_OLDER_EMITTERS = ["--xla_cpu_use_fusion_emitters=false"] if jax.__version_info__ < (0, 11) else []

QUICK_TO_COMPILE = " ".join(["--xla_backend_optimization_level=0", *_OLDER_EMITTERS])
"""`XLA_FLAGS` for a job that takes longer to optimise than to run."""
