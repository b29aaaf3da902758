"""Let a kernel choose how `vmap` lays out its batch."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from jaxrl_pess._backend.sharding import on_any_mesh

Results = TypeVar("Results")


def from_lanes(kernel: Callable[..., Results]) -> Callable[..., Results]:
    """Turn a kernel over a leading axis of independent lanes into a function of one example.

    Every enclosing `vmap` folds its axis into the lanes, so the kernel sees the whole batch at once
    and can flatten it into one scatter, or put it last for the vector units.
    """
    merging = custom_vmap(kernel)

    def fold_into_lanes(*arrays: Array) -> Results:
        size, lanes = arrays[0].shape[:2]
        if size * lanes == 0:  # kernels cannot reshape an empty batch
            shapes = jax.eval_shape(kernel, *(jax.ShapeDtypeStruct((1, *x.shape[2:]), x.dtype) for x in arrays))
            return jax.tree.map(lambda x: jnp.zeros((size, lanes, *x.shape[1:]), x.dtype), shapes)
        results = merging(*(jax.lax.collapse(x, 0, 2) for x in arrays))
        return jax.tree.map(lambda x: x.reshape(size, lanes, *x.shape[1:]), results)

    @merging.def_vmap
    def merge_axis(size: int, batched: list[bool], *arrays: Array) -> tuple[Results, Results]:
        spread = [x if has else jnp.broadcast_to(x, (size, *x.shape)) for x, has in zip(arrays, batched, strict=True)]
        results = fold_into_lanes(*spread)
        return results, jax.tree.map(lambda _: True, results)

    def on_one_lane(function: Callable[..., Results], *arrays: Array) -> Results:
        return jax.tree.map(lambda x: x[0], function(*(x[None] for x in arrays)))

    # `custom_vmap` has no reverse mode, so derivatives go through the plain kernel.
    single = jax.custom_jvp(partial(on_one_lane, merging))
    single.defjvp(lambda primals, tangents: jax.jvp(partial(on_one_lane, kernel), primals, tangents))
    return on_any_mesh(single)
