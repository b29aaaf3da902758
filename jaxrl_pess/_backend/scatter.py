"""Grouped reductions in which a whole batch is one scatter, with the groups of all lanes laid end to end."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend.lanes import from_lanes
from jaxrl_pess._backend.layout import stored

_ONE_PLACE_A_ROW = jax.lax.ScatterDimensionNumbers((1,), (), (0,))
_MOST_SLOTS = 2**31 - 1  # they are numbered in int32


def scatter(group: Array, values: Array, size: int, *, least: bool = False) -> Array:
    """Return the sum of each group's values, or the least of them."""
    return from_lanes(partial(_scatter_lanes, size=size, least=least))(group.astype(jnp.int32), values)


def scatter_two(group: Array, first: Array, second: Array, size: int) -> tuple[Array, Array]:
    """Return each group's sums of two kinds of value."""

    def as_complex(group: Array, first: Array, second: Array) -> tuple[Array, Array]:
        # On a CPU one scatter of two numbers is cheaper than two of one.
        sums = _scatter_lanes(group, jax.lax.complex(first, second), size)
        return stored(sums.real), stored(sums.imag)

    def separately(group: Array, first: Array, second: Array) -> tuple[Array, Array]:
        return _scatter_lanes(group, first, size), _scatter_lanes(group, second, size)

    on_lanes = partial(jax.lax.platform_dependent, cpu=as_complex, default=separately)
    return from_lanes(on_lanes)(group.astype(jnp.int32), first, second)


def _scatter_lanes(group: Array, values: Array, size: int, least: bool = False) -> Array:
    if len(group) * size > _MOST_SLOTS and len(group) > 1:
        halves = zip(jnp.array_split(group, 2), jnp.array_split(values, 2), strict=True)
        return jnp.concatenate([_scatter_lanes(*half, size, least) for half in halves])
    slots = group + jax.lax.broadcasted_iota(group.dtype, group.shape, 0) * size
    # Computed in the shape that they have, and with the scatter's last axis, the rows vectorise and are not copied.
    slots, values = (stored(x[..., None]).reshape(-1, 1) for x in (slots, values))
    combine, start = (jax.lax.scatter_min, jnp.inf) if least else (jax.lax.scatter_add, 0)
    blank = jnp.full(len(group) * size, start, values.dtype)
    return combine(blank, slots, values, _ONE_PLACE_A_ROW, mode="promise_in_bounds").reshape(-1, size)
