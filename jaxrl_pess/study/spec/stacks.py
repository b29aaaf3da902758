"""Run values of one shape through one `vmap`, so that they share a compilation and all work that ignores them."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_pess.core import Module, field, inputs

T = TypeVar("T")
R = TypeVar("R")

# A larger stack would share little more, and multiply a trial's memory.
_MOST_TOGETHER = 32


class Stack(Module, Generic[T]):
    """Pytrees that differ only in their floats and arrays. Their other leaves, such as integers, are static."""

    shared: list[object]
    stacked: list[Array | None]
    static: tuple[object, ...] = field(static=True)
    """Each leaf is in one of these three, and None in the others."""
    structure: Any = field(static=True)
    count: int = field(static=True)

    def map(self, function: Callable[[T], R]) -> R:
        """Return the results for all values, along a leading axis."""

        def of_one(own: list[Array | None]) -> R:
            places = zip(own, self.shared, self.static, strict=True)
            return function(self.structure.unflatten([next(x for x in each if x is not None) for each in places]))

        if self.count == 1:
            return jax.tree.map(lambda x: jnp.expand_dims(x, 0), of_one(self.stacked))
        return jax.vmap(of_one, axis_size=self.count)(self.stacked)


def stack_by_shape(values: Sequence[T]) -> list[tuple[list[int], Stack[T]]]:
    """Return as few stacks as can hold the values, each with the indices of those that it holds."""
    by_shape = {}
    for index, (leaves, structure) in enumerate(map(jax.tree.flatten, values)):
        shapes = tuple((np.shape(x), getattr(x, "dtype", None)) if _is_traced(x) else (type(x), x) for x in leaves)
        by_shape.setdefault((structure, shapes), []).append(index)
    sets = [x[at : at + _MOST_TOGETHER] for x in by_shape.values() for at in range(0, len(x), _MOST_TOGETHER)]
    return [(indices, stack_of([values[index] for index in indices])) for indices in sets]


def stack_of(values: list[T]) -> Stack[T]:
    """Stack values of one shape."""
    shared, stacked, static = [], [], []
    for first, *others in zip(*map(jax.tree.leaves, values), strict=True):
        varies = _is_traced(first) and not all(_is_same(x, first) for x in others)
        stacked.append(jnp.array([first, *others]) if varies else None)
        shared.append(first if _is_traced(first) and not varies else None)
        static.append(None if _is_traced(first) else first)
    return Stack(shared, stacked, tuple(static), jax.tree.structure(values[0]), len(values))


def _is_same(leaf: object, other: object) -> bool:
    return leaf is other or (not inputs.is_traced(leaf, other) and bool(np.all(leaf == other)))


def _is_traced(leaf: object) -> bool:
    return isinstance(leaf, float | np.floating | np.ndarray | jax.Array)
