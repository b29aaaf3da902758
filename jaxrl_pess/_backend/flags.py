"""Combine the flags of many rows in one pass."""

import jax
import numpy as np
from jaxtyping import Array, Int32


def union_of(flags: Int32[Array, "..."]) -> Int32[Array, ""]:
    """Return the bitwise or of all entries."""
    # A CPU stores the input of a plain reduction and reduces it in stages; one of two operands is fused instead.
    zero = np.int32(0)
    twice = jax.lax.reduce((flags, flags), (zero, zero), lambda a, b: (a[0] | b[0], a[1] | b[1]), range(flags.ndim))
    return twice[0] | twice[1]
