"""What a job is: the product's public call on one example, and its peers on the same inputs."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

SIZES = ("small", "medium", "large")


class Peer(NamedTuple):
    name: str
    run: Callable[[int], Any]
    """Return the answers for the first n examples."""
    uses_every_core: bool = False
    most_datasets: int = 200
    """One-core peers are slow, so they run on the first examples only."""


class Case(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    """Its arguments, each with a leading axis of examples."""
    peers: list[Peer]
    agreement: Literal["same", "random", "search"] = "same"
    """With "random" each side makes its own draws, and with "search" finds its own local optimum."""


class Job(NamedTuple):
    build: Callable[..., Case]
    """From a generator, the number of examples, and the sizes."""
    shapes: list[tuple[int, ...]]
    """Small, medium and large."""
    ranges: list[tuple[int, int]] | None = None
    """From which further shapes are drawn; by default between the fixed ones."""

    def named(self, sizes: Any) -> dict[str, int]:
        return dict(zip(list(inspect.signature(self.build).parameters)[2:], map(int, sizes), strict=False))

    def drawn(self, rng: np.random.Generator) -> dict[str, int]:
        ranges = self.ranges or [(min(sizes), max(sizes)) for sizes in zip(*self.shapes, strict=True)]
        return self.named(np.exp(rng.uniform(*np.log(ranges).T)).round())


def real(array: Any) -> np.ndarray:
    """Return an array in the precision that is being measured."""
    return np.ascontiguousarray(array, jnp.result_type(float))


def with_numpy(
    function: Callable[..., Any], peer: Callable[..., Any], *inputs: Any, agreement: Any = "same", name: str = "NumPy"
) -> Case:
    """Return the case of a peer that takes the same inputs, all examples at once."""
    return Case(function, inputs, [Peer(name, lambda n: peer(*(x[:n] for x in inputs)), False, 1000)], agreement)
