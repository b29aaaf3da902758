"""Let a kernel choose how `vmap` lays out its batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap


def from_lanes(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a kernel over a leading axis of independent lanes into a function of one example.

    Every enclosing `vmap` folds its axis into the lanes, so the kernel sees the whole batch at once
    and can flatten it into one scatter, or put it last for the vector units.
    """
    merging = custom_vmap(kernel)

    @merging.def_vmap
    def merge_axis(size: int, batched: list[bool], *arrays: jax.Array) -> tuple[Any, Any]:
        spread = [x if has else jnp.broadcast_to(x, (size, *x.shape)) for x, has in zip(arrays, batched, strict=True)]
        results = merging(*(jax.lax.collapse(x, 0, 2) for x in spread))
        results = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    def on_one_lane(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays: jax.tree.map(lambda x: x[0], function(*(x[None] for x in arrays)))

    # `custom_vmap` has no reverse mode, so derivatives go through the plain kernel.
    single = jax.custom_jvp(on_one_lane(merging))
    single.defjvp(lambda primals, tangents: jax.jvp(on_one_lane(kernel), primals, tangents))
    return single
