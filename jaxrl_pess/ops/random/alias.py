"""Walker's alias method: a draw from any finite distribution for one random word and one lookup."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Integer, UInt32

from jaxrl_pess._backend import lookup
from jaxrl_pess._backend.search import count_below

_TOTAL_MASS = 2**31


def alias_width(outcomes: int) -> int:
    """Return the width of a table for this many outcomes: the next power of two."""
    return 1 << (outcomes - 1).bit_length()


def alias_table(probabilities: Float[Array, "*rows outcomes"]) -> UInt32[Array, "*rows width"]:
    """Return a table for each distribution along the last axis.

    Each must sum to about 1. It is rounded to multiples of 2⁻³¹, and an impossible outcome is never drawn.
    A slot is one word: the chance of keeping the slot in the high bits, its alias in the low ones.
    """
    return jnp.vectorize(_build, signature="(outcomes)->(width)")(probabilities)


def alias_draw(
    table: UInt32[Array, "rows width"], row: Integer[Array, "*#shape"], bits: UInt32[Array, "*#shape"]
) -> UInt32[Array, "*shape"]:
    """Return one outcome for each word of `bits`, from the distribution in its `row` of the table."""
    width = table.shape[1]
    slot = bits & (width - 1)
    entry = lookup(table.ravel(), row.astype(jnp.uint32) * width + slot)
    return jnp.where((bits | (width - 1)) < entry, slot, entry & (width - 1))


def _build(probabilities: Array) -> Array:
    """Lay all deficits end to end, and all surpluses: a slot is topped up by the surplus where its deficit starts."""
    width = alias_width(len(probabilities))
    if width == 1:
        return jnp.zeros(1, jnp.uint32)
    capacity = jnp.uint32(_TOTAL_MASS // width)
    mass = jnp.pad(_integer_mass(probabilities), (0, width - len(probabilities)))
    deficit, surplus = capacity - jnp.minimum(mass, capacity), jnp.maximum(mass, capacity) - capacity
    deficit_end, surplus_end = jnp.cumsum(deficit, dtype=jnp.uint32), jnp.cumsum(surplus, dtype=jnp.uint32)

    # A donor pays its last deficit in full, and what it overpays becomes a deficit of its own.
    overpaid = lookup(deficit_end, count_below(deficit_end, surplus_end)) - surplus_end
    missing = jnp.where(surplus > 0, overpaid, deficit)
    donor = count_below(surplus_end, jnp.where(surplus > 0, surplus_end, deficit_end - deficit) + 1)
    alias = jnp.where(missing > 0, donor, jnp.arange(width, dtype=jnp.uint32))
    return (capacity - missing) * (2 * width) | alias


def _integer_mass(probabilities: Array) -> Array:
    """Round to whole units that sum to the total.

    There is no float sum here: its rounding would depend on the compiler, and one unit can change many aliases.
    """
    mass = jnp.round(probabilities * float(_TOTAL_MASS)).astype(jnp.uint32)

    def shortfall(mass: Array) -> Array:
        return (jnp.uint32(_TOTAL_MASS) - mass.sum(dtype=jnp.uint32)).astype(jnp.int32)

    # Unsigned sums wrap, so adding a negative correction works.
    mass += jnp.floor(mass * (shortfall(mass) / float(_TOTAL_MASS))).astype(jnp.int32).astype(jnp.uint32)
    possible = probabilities > 0
    mass += possible & (jnp.cumsum(possible, dtype=jnp.int32) <= shortfall(mass))
    return mass.at[probabilities.argmax()].add(shortfall(mass).astype(jnp.uint32))
