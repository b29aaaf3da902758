import ctypes
import gc
import os
import platform
from unittest import mock

# Commands would keep their compiled programs in the user's cache, and later runs would then compile less.
os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
# Beside other workers, the threads of scikit-learn's boosting spend most of their time waiting for each other.
os.environ["OMP_NUM_THREADS"] = "1"

import jax
import numpy as np
import psutil
import pytest

from jaxrl_pess._backend.compiler import QUICK_TO_COMPILE

# Silent broadcasting between ranks hides axis mistakes, and users may have it turned off.
jax.config.update("jax_numpy_rank_promotion", "raise")

# The tests are nearly all compilation, which is four times quicker unoptimised, and quicker still in one part. Those
# that need the default compiler run in subprocesses, and everything gets it if XLA_FLAGS is set.
QUICK = {"XLA_FLAGS": f"{QUICK_TO_COMPILE} --xla_cpu_parallel_codegen_split_count=1"} | dict(os.environ)
with mock.patch.dict(os.environ, QUICK):
    jax.jit(lambda x: x + 1)(0)


MOST_GROWTH = 600 * 2**20


def slow(*values):
    """Put one case of a parametrised test in the slow tier."""
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="session")
def memory_after_release():
    return [psutil.Process().memory_info().rss]


@pytest.fixture(autouse=True)
def release_compiled_programs(memory_after_release):
    """Tests share programs for as long as memory allows. Each also holds mappings, of which Linux allows 65,530."""
    yield
    if psutil.Process().memory_info().rss > memory_after_release[-1] + MOST_GROWTH:
        jax.clear_caches()
        gc.collect()
        if platform.libc_ver()[0] == "glibc":  # which keeps freed memory until it is told not to
            ctypes.CDLL(None).malloc_trim(0)
        memory_after_release.append(psutil.Process().memory_info().rss)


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
