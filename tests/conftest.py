import os
from unittest import mock

# Commands would keep their compiled programs in the user's cache, and later runs would then compile less.
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")

import jax
import numpy as np
import pytest

# Silent broadcasting between ranks hides axis mistakes, and users may have it turned off.
jax.config.update("jax_numpy_rank_promotion", "raise")

# The tests are nearly all compilation, which is four times quicker unoptimised. The README's examples, the built-in
# study and the quality check run in subprocesses with the default compiler, and so does everything if XLA_FLAGS is set.
older_emitters = " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
QUICK = {"XLA_FLAGS": "--xla_backend_optimization_level=0" + older_emitters} | dict(os.environ)
with mock.patch.dict(os.environ, QUICK):
    jax.jit(lambda x: x + 1)(0)


@pytest.fixture(scope="module", autouse=True)
def release_compiled_programs():
    """Each program keeps some memory mappings, and Linux allows a process only 65,530 by default."""
    yield
    jax.clear_caches()


@pytest.fixture(params=["float32", "float64"])
def tolerance(request):
    """Run the test in both precisions, and give the error that each is allowed."""
    with jax.enable_x64(request.param == "float64"):
        yield {"float32": 1e-4, "float64": 1e-9}[request.param]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    seen = []

    def listen(event, _seconds, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
