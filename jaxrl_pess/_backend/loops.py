"""A `scan` that shares what all of its steps have in common."""

from collections.abc import Callable
from typing import Any, TypeVar

import chex
import jax
from jaxtyping import Array

Carry = TypeVar("Carry")


def scan_steps(
    step: Callable[..., tuple[Carry, object]], carry: Carry, per_step: object, length: int, *, reverse: bool = False
) -> tuple[Carry, Any]:
    """Like `lax.scan`, but a leaf with a leading axis of length 1 is shared by every step, never copied."""
    leaves, structure = jax.tree.flatten(per_step)
    for leaf in leaves:
        chex.assert_shape(leaf, ({1, length}, ...))
    shared = [leaf[0] if len(leaf) == 1 else None for leaf in leaves]
    scanned = [None if len(leaf) == 1 else leaf for leaf in leaves]

    def body(carry: Carry, sliced: list[Array | None]) -> tuple[Carry, object]:
        return step(carry, structure.unflatten([b if a is None else a for a, b in zip(shared, sliced, strict=True)]))

    if jax.sharding.get_abstract_mesh().manual_axes:
        first = jax.tree.map(lambda leaf: leaf[0], scanned)
        for _ in jax.tree.leaves(carry):
            carry = jax.tree.map(_vary_like, carry, jax.eval_shape(body, carry, first)[0])
    return jax.lax.scan(body, carry, scanned, length=length, reverse=reverse)


def _vary_like(start: Array, result: jax.ShapeDtypeStruct) -> Array:
    """Under `shard_map` a loop's carry must start out varying over the same devices as its result."""
    if result.manual_axis_type is None:  # with `check_vma=False`
        return start
    missing = result.manual_axis_type.varying - jax.typeof(start).manual_axis_type.varying
    return jax.lax.pcast(start, tuple(missing), to="varying") if missing else start
