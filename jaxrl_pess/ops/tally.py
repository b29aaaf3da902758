"""Grouped sums: the step that turns logged rows into counts."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Integer

from jaxrl_pess.ops.lanes import from_lanes

# From this many rows, a CPU does better with a scatter for each example than with one for the whole chunk.
_MANY_ROWS = 512


def sum_by(group: Integer[Array, " n"], value: Float[Array, " n"], size: int) -> Float[Array, " groups"]:
    """Return Σ value for each of `size` groups. Groups must lie in [0, size)."""
    on_lanes = partial(jax.lax.platform_dependent, cpu=partial(_on_cpu, size=size), default=partial(_flat, size=size))
    return from_lanes(on_lanes)(group.astype(jnp.int32), value)


def tally(
    group: Integer[Array, " n"], weight: Float[Array, " n"], value: Float[Array, " n"], size: int
) -> tuple[Float[Array, " groups"], Float[Array, " groups"]]:
    """Return Σ weight and Σ weight·value for each of `size` groups. Groups must lie in [0, size)."""

    def as_complex(group: Array, weight: Array, amount: Array) -> tuple[Array, Array]:
        # A CPU scatter costs the same per row whatever it adds, so the second sum comes free.
        sums = _on_cpu(group, jax.lax.complex(weight, amount), size)
        return sums.real, sums.imag

    def separately(group: Array, weight: Array, amount: Array) -> tuple[Array, Array]:
        return _flat(group, weight, size), _flat(group, amount, size)

    on_lanes = partial(jax.lax.platform_dependent, cpu=as_complex, default=separately)
    return from_lanes(on_lanes)(group.astype(jnp.int32), weight, weight * value)


def least_by(group: Integer[Array, " n"], value: Float[Array, " n"], size: int) -> Float[Array, " groups"]:
    """Return the least value in each of `size` groups, or inf if there is none."""
    return from_lanes(partial(_flat, size=size, least=True))(group.astype(jnp.int32), value)


def _on_cpu(group: Array, updates: Array, size: int) -> Array:
    if len(group) == 1 or group.shape[1] < _MANY_ROWS:
        return _flat(group, updates, size)
    return jax.lax.map(lambda lane: _flat(lane[0], lane[1], size), (group[:, None], updates[:, None]))[:, 0]


def _flat(group: Array, updates: Array, size: int, least: bool = False) -> Array:
    """Reduce all lanes in one scatter."""
    lanes = len(group)
    slot = (group + jnp.arange(lanes, dtype=jnp.int32)[:, None] * size).ravel()
    places = jnp.full(lanes * size, jnp.inf if least else 0, updates.dtype).at[slot]
    scatter = places.min if least else places.add
    return scatter(updates.ravel(), mode="promise_in_bounds", wrap_negative_indices=False).reshape(lanes, size)
