import jax
import numpy as np
import pytest

# Silent broadcasting between ranks hides axis mistakes, and users may have it turned off.
jax.config.update("jax_numpy_rank_promotion", "raise")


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
