"""The reductions that check input, in forms that add little to the program they check."""

import jax
import numpy as np
from jaxtyping import Array, Float, Int32

from jaxrl_pess._backend.arrays import matmul


def union_of(flags: Int32[Array, "..."]) -> Int32[Array, ""]:
    """Return the bitwise or of all entries."""
    # A CPU stores the input of a plain reduction and reduces it in stages; one of two operands is fused instead.
    zero = np.int32(0)
    twice = jax.lax.reduce((flags, flags), (zero, zero), lambda a, b: (a[0] | b[0], a[1] | b[1]), range(flags.ndim))
    return twice[0] | twice[1]


def row_sums(probability: Float[Array, "steps S A M"]) -> Float[Array, "steps S A"]:
    """Return `probability.sum(-1)`."""

    # With ones of its own for each example, this is the product that planning does, and a batch shares one copy.
    def of_step(rows: Array) -> Array:
        return matmul(rows, 1 + 0 * rows[0])

    rows = jax.lax.collapse(probability, 1, 3)
    return (of_step(rows[0]) if len(rows) == 1 else jax.vmap(of_step)(rows)).reshape(probability.shape[:-1])
