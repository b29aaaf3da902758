"""What this machine can do, and how much of it a job asks for."""

import contextlib
import platform
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import psutil

from jaxrl_pess._batch.cores import core_count
from jaxrl_pess._batch.staging import split

# These only rename or rearrange, and a compiler mostly removes them.


class Limits(NamedTuple):
    operations: float
    """A second, in a large matrix product."""
    bytes: float
    """A second, in reading a large array."""


class Work(NamedTuple):
    """Of one example. It is approximate: a loop of unknown length counts once, and a factorisation as n³."""

    operations: float
    bytes: float
    """Of inputs and outputs, which must cross the memory bus."""

    def share(self, limits: Limits, seconds: float) -> tuple[float, str]:
        """Return the share of whichever limit this work comes closest to."""
        return max(
            (self.operations / limits.operations / seconds, "compute"),
            (self.bytes / limits.bytes / seconds, "bandwidth"),
        )


def describe() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    devices = jax.local_devices()
    return {
        "processor": named[1] if named else platform.processor(),
        "cores": core_count(),
        "device": f"{len(devices)} × {devices[0].device_kind}",
        "jax": jax.__version__,
    }


def measure_limits() -> Limits:
    size = 1024 if jax.default_backend() == "cpu" else 8192
    matrix, tall = jnp.ones((size, size)), jnp.ones((64 * 1024, size))

    def best(function: Callable[..., Any], *arrays: jax.Array) -> float:
        return min(timed(lambda: function(*arrays))[0] for _ in range(8))

    product, total = jax.jit(lambda x, y: jnp.matmul(x, y, precision="highest")), jax.jit(jnp.sum)
    reading = min(best(product, tall, matrix[0]), best(total, tall))
    return Limits(
        jax.local_device_count() * 2 * size**3 / best(product, matrix, matrix),
        jax.local_device_count() * tall.nbytes / reading,
    )


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(run())
    return time.perf_counter() - start, result


def work_of(function: Callable[..., Any], *example: Any) -> Work:
    traced = jax.make_jaxpr(function)(*example)
    cost = split(traced, [True] * len(traced.in_avals)).cost
    return Work(cost.operations, cost.input_bytes + cost.output_bytes)


@contextlib.contextmanager
def watching_memory() -> Iterator[list[float]]:
    """Yield a list whose one entry ends as the most megabytes added meanwhile: on the device, if there is one."""
    device, process, stop, peak = jax.local_devices()[0], psutil.Process(), threading.Event(), [0.0]

    def in_use() -> int:
        return process.memory_info().rss if device.platform == "cpu" else device.memory_stats()["bytes_in_use"]

    def watch(before: int) -> None:
        while not stop.wait(0.002):
            peak[0] = max(peak[0], (in_use() - before) / 1e6)

    (thread := threading.Thread(target=watch, args=(in_use(),))).start()
    try:
        yield peak
    finally:
        stop.set()
        thread.join()


def peak_megabytes(maxrss: float) -> float:
    return maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
