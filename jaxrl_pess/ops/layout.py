"""Shapes and orders in memory that suit a CPU's vector units."""

from jaxtyping import Array

from jaxrl_pess.ops.arrays import stored

# Loops and products run fastest over a last axis that is a multiple of the first, and may not vectorise at all
# unless it is one of the second.
VECTOR, HALF_VECTOR = 16, 8


def aligned_half(size: int) -> int:
    """Return about half of `size`, as a whole number of pairs of vectors, which is how products are tiled."""
    return (size + 2 * VECTOR) // (4 * VECTOR) * 2 * VECTOR


def in_order(x: Array) -> Array:
    """Store `x` with its last axis side by side. Alone, `stored` lets the compiler pick any order of the axes."""
    return stored(x.ravel()).reshape(x.shape)
