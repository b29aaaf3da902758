"""Shapes and orders in memory that suit a CPU's vector units."""

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

# Loops and products run fastest over a last axis that is a multiple of the first, and may not vectorise at all
# unless it is one of the second.
VECTOR, HALF_VECTOR = 16, 8


def aligned_half(size: int) -> int:
    """Return about half of `size`, as a whole number of pairs of vectors, which is how products are tiled."""
    return (size + 2 * VECTOR) // (4 * VECTOR) * 2 * VECTOR


def spare_rows(count: int) -> int:
    """Return how many rows to add to `count`, so that loops and products over them run fastest."""
    return -count % VECTOR


def stored(x: Array) -> Array:
    """Make a CPU compute `x` in a loop of its own. Fused into its users it may be repeated, or not vectorise."""
    return _barrier.bind(x)


def in_order(x: Array) -> Array:
    """Store `x` with its last axis side by side. Alone, `stored` lets the compiler pick any order of the axes."""
    return stored(x.ravel()).reshape(x.shape)


# The identity, compiled to a barrier on a CPU only. `platform_dependent` would trace two branches at every use.
_barrier = Primitive("optimization_barrier")
_barrier.def_impl(lambda x: x)
_barrier.def_abstract_eval(lambda x: x)
ad.deflinear2(_barrier, lambda cotangent, _: [stored(cotangent)])
batching.defvectorized(_barrier)
mlir.register_lowering(_barrier, lambda _, x: [x])
mlir.register_lowering(_barrier, mlir.lower_fun(jax.lax.optimization_barrier, multiple_results=False), platform="cpu")
