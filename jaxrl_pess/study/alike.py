"""Run values of one shape through one `vmap`, so that they share a compilation and all work that ignores them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl_pess.core.module import Module, field

_MOST_TOGETHER = 32


class Alike(Module):
    """Pytrees that differ only in their floats and arrays. Their other leaves, such as integers, are static."""

    shared: list[Any]
    stacked: list[Any]
    static: tuple[Any, ...] = field(static=True)
    """Each leaf is in one of these three, and None in the others."""
    structure: Any = field(static=True)
    count: int = field(static=True)

    def map(self, function: Callable[[Any], Any]) -> Any:
        """Return the results for all values, along a leading axis."""

        def of_one(own: list[Any]) -> Any:
            places = zip(own, self.shared, self.static, strict=True)
            return function(self.structure.unflatten([next(x for x in each if x is not None) for each in places]))

        if self.count == 1:
            return jax.tree.map(lambda x: jax.numpy.expand_dims(x, 0), of_one(self.stacked))
        return jax.vmap(of_one, axis_size=self.count)(self.stacked)


def sorted_by_shape(values: Sequence[Any]) -> list[tuple[list[int], Alike]]:
    """Return the indices of each set of values that are alike, and the set."""
    flat, sets = [jax.tree.flatten(value) for value in values], {}
    for index, (leaves, structure) in enumerate(flat):
        shapes = tuple((np.shape(x), getattr(x, "dtype", None)) if _is_traced(x) else (type(x), x) for x in leaves)
        sets.setdefault((structure, shapes), []).append(index)
    parts = [x[at : at + _MOST_TOGETHER] for x in sets.values() for at in range(0, len(x), _MOST_TOGETHER)]
    return [(indices, _together([flat[index][0] for index in indices], flat[indices[0]][1])) for indices in parts]


def _together(leaves: list[list[Any]], structure: Any) -> Alike:
    shared, stacked, static = [], [], []
    for first, *others in zip(*leaves, strict=True):
        varies = _is_traced(first) and not all(x is first or np.all(x == first) for x in others)
        stacked.append(jax.numpy.array([first, *others]) if varies else None)
        shared.append(first if _is_traced(first) and not varies else None)
        static.append(None if _is_traced(first) else first)
    return Alike(shared, stacked, tuple(static), structure, len(leaves))


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf, float | np.floating | np.ndarray | jax.Array)
