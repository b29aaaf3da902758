"""Grouped sums: the step that turns logged rows into counts."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Integer

from jaxrl_pess._backend.arrays import lookup
from jaxrl_pess._backend.lanes import from_lanes
from jaxrl_pess._backend.layout import stored

_ONE_PLACE_A_ROW = jax.lax.ScatterDimensionNumbers((1,), (), (0,))


def sum_by(group: Integer[Array, "*rows"], value: Float[Array, "*rows"], size: int) -> Float[Array, " groups"]:
    """Return Σ value for each of `size` groups. Groups must lie in [0, size)."""
    return from_lanes(partial(_scatter, size=size))(group.astype(jnp.int32), value)


def tally(
    group: Integer[Array, "*rows"], weight: Float[Array, "*rows"], value: Float[Array, "*rows"], size: int
) -> tuple[Float[Array, " groups"], Float[Array, " groups"]]:
    """Return Σ weight and Σ weight·value for each of `size` groups. Groups must lie in [0, size)."""

    def as_complex(group: Array, weight: Array, amount: Array) -> tuple[Array, Array]:
        # On a CPU one scatter of two numbers is cheaper than two of one.
        sums = _scatter(group, jax.lax.complex(weight, amount), size)
        return stored(sums.real), stored(sums.imag)

    def separately(group: Array, weight: Array, amount: Array) -> tuple[Array, Array]:
        return _scatter(group, weight, size), _scatter(group, amount, size)

    on_lanes = partial(jax.lax.platform_dependent, cpu=as_complex, default=separately)
    return from_lanes(on_lanes)(group.astype(jnp.int32), weight, weight * value)


def least_by(group: Integer[Array, "*rows"], value: Float[Array, "*rows"], size: int) -> Float[Array, " groups"]:
    """Return the least value in each of `size` groups, or inf if there is none."""
    return from_lanes(partial(_scatter, size=size, least=True))(group.astype(jnp.int32), value)


def spread_by(group: Integer[Array, "*rows"], values: Float[Array, " groups"]) -> Float[Array, "*rows"]:
    """Return `values[group]`. It is faster than `lookup` where each example of a batch has values of its own."""
    return from_lanes(lambda group, values: lookup(values.ravel(), _slots(group, values.shape[1])))(group, values)


def _slots(group: Array, size: int) -> Array:
    """Return each row's place once the groups of all lanes are laid end to end."""
    return group + jax.lax.broadcasted_iota(group.dtype, group.shape, 0) * size


def _scatter(group: Array, updates: Array, size: int, least: bool = False) -> Array:
    """Reduce all lanes in one scatter."""
    # Computed in the shape that they have, and with the scatter's last axis, the rows vectorise and are not copied.
    slots, updates = (stored(x[..., None]).reshape(-1, 1) for x in (_slots(group, size), updates))
    scatter, start = (jax.lax.scatter_min, jnp.inf) if least else (jax.lax.scatter_add, 0)
    blank = jnp.full(len(group) * size, start, updates.dtype)
    return scatter(blank, slots, updates, _ONE_PLACE_A_ROW, mode="promise_in_bounds").reshape(-1, size)
