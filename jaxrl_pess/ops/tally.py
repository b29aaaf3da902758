"""Grouped sums: the step that turns logged rows into counts."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Integer

from jaxrl_pess.ops.lanes import from_lanes


def tally(
    group: Integer[Array, " n"], weight: Float[Array, " n"], value: Float[Array, " n"], size: int
) -> tuple[Float[Array, " groups"], Float[Array, " groups"]]:
    """Return Σ weight and Σ weight·value for each of `size` groups. Groups must lie in [0, size)."""
    return from_lanes(partial(_tally_lanes, size=size))(group.astype(jnp.uint32), weight, weight * value)


def _tally_lanes(group: Array, weight: Array, amount: Array, size: int) -> tuple[Array, Array]:
    lanes = len(group)
    slot = (group + jnp.arange(lanes, dtype=jnp.uint32)[:, None] * size).ravel()

    def scatter(updates: Array) -> Array:
        sums = jnp.zeros(lanes * size, updates.dtype).at[slot]
        return sums.add(updates.ravel(), mode="promise_in_bounds", wrap_negative_indices=False).reshape(lanes, size)

    def as_one_complex_sum() -> tuple[Array, Array]:
        # A CPU scatter costs the same per row whatever it adds, so the second sum comes free.
        sums = scatter(jax.lax.complex(weight, amount))
        return sums.real, sums.imag

    return jax.lax.platform_dependent(cpu=as_one_complex_sum, default=lambda: (scatter(weight), scatter(amount)))
