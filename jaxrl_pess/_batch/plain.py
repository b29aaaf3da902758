"""What `batch` means: which arguments are mapped, and a loop over them that the fast forms must equal."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxrl_pess._backend import Numbers, PyTreeDef

Axes = int | Sequence[int | None] | None
Results = TypeVar("Results")


class Signature(NamedTuple):
    """How a call's arguments are put together again from its shared and its mapped leaves."""

    structure: PyTreeDef
    is_mapped: tuple[bool, ...]

    def call(self, function: Callable[..., Results], shared: Sequence[object], mapped: Sequence[object]) -> Results:
        next_shared, next_mapped = iter(shared), iter(mapped)
        leaves = [next(next_mapped if flag else next_shared) for flag in self.is_mapped]
        arguments, keywords = self.structure.unflatten(leaves)
        return function(*arguments, **keywords)


def one_by_one(
    function: Callable[..., Results], signature: Signature, shared: Sequence[ArrayLike], mapped: Sequence[Numbers]
) -> Results:
    """Run the function on each example in turn."""
    return jax.lax.map(partial(signature.call, function, shared), mapped)


def separate(
    in_axes: Axes, arguments: tuple[object, ...], keywords: Mapping[str, object]
) -> tuple[Signature, list[ArrayLike], list[Numbers]]:
    """Return a call's signature, its shared leaves and its mapped ones. As with `vmap`, keywords are mapped."""
    axes = tuple(in_axes) if isinstance(in_axes, tuple | list) else (in_axes,) * len(arguments)
    if len(axes) != len(arguments) or any(axis not in (0, None) for axis in axes):
        raise ValueError(
            f"in_axes is {in_axes}; give 0 (mapped) or None (shared) for each of {len(arguments)} arguments."
        )
    leaves, structure = jax.tree.flatten((arguments, keywords))
    parts = zip((*axes, 0), (*arguments, keywords), strict=True)
    is_mapped = tuple(axis == 0 for axis, part in parts for _ in jax.tree.leaves(part))
    shared = [x for x, flag in zip(leaves, is_mapped, strict=True) if not flag]
    mapped = [_as_jax_dtype(x) for x, flag in zip(leaves, is_mapped, strict=True) if flag]
    lengths = {x.shape[:1] for x in mapped}
    if len(lengths) != 1 or () in lengths:
        shapes = [x.shape for x in mapped]
        raise ValueError(f"Mapped arguments need one common leading axis, but have shapes {shapes}; see in_axes.")
    return Signature(structure, is_mapped), shared, mapped


def _as_jax_dtype(x: ArrayLike) -> Numbers:
    """Narrow a NumPy array to the precision in use, refusing integers that would wrap."""
    if isinstance(x, jax.Array):
        return x
    wide = np.asarray(x)
    narrow = wide.astype(jax.dtypes.canonicalize_dtype(wide.dtype), copy=False)
    if narrow is not wide and wide.dtype.kind in "iu" and not np.array_equal(narrow, wide):
        raise ValueError(f"An argument holds integers too large for {narrow.dtype}; renumber them, or enable x64.")
    return narrow
