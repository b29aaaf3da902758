"""Array primitives with the precision, indexing and gradients that the kernels rely on."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Integer, Shaped

_FEW = 12


def matmul(left: ArrayLike, right: ArrayLike) -> Array:
    """Return `left @ right` at full precision. A plain `@` rounds to TF32 on recent GPUs."""
    highest = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)
    if jax.__version_info__ < (0, 11) or jnp.result_type(left, right) != jnp.float32:
        return highest(left, right)
    # Under HIGHEST, newer CPU compilers do not vectorise a matrix-vector product, which is then 10 times slower.
    return jax.lax.platform_dependent(left, right, cpu=partial(jnp.matmul, precision="F32_F32_F32"), default=highest)


def lookup(table: Shaped[Array, "rows *entry"], index: Integer[Array, "..."]) -> Array:
    """Return `table[index]` for indices that are known to be in range, skipping the bounds arithmetic."""
    return table.at[index.astype(jnp.uint32)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def lookup_or_zero(values: Float[Array, " n"], index: Integer[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return `values[index]`, and 0 for an index past the end."""
    return jnp.where(index < len(values), lookup(values, jnp.minimum(index, len(values) - 1)), 0)


def _reduce(
    combine: Callable[[Array, Array], Array], reduction: Callable[..., Array], x: Array, axis: int = -1
) -> Array:
    """Return `reduction(x, axis)`. Over a few entries a CPU is several times faster combining them one by one."""
    return reduction(x, axis=axis) if x.shape[axis] > _FEW else reduce(combine, jnp.unstack(x, axis=axis))


sum_along = partial(_reduce, jnp.add, jnp.sum)
max_along = partial(_reduce, jnp.maximum, jnp.max)
min_along = partial(_reduce, jnp.minimum, jnp.min)


def safe_sqrt(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return √max(x, 0), with gradient 0 rather than NaN at 0. NaN stays NaN."""
    vanishes = x <= 0
    return jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, x)))


def safe_divide(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Return the ratio, or 0 where the denominator is 0, with finite gradients."""
    vanishes = denominator == 0
    return jnp.where(vanishes, 0, jnp.divide(numerator, jnp.where(vanishes, 1, denominator)))


def weighted_mean(values: Float[Array, " n"], weight: Float[Array, " n"]) -> Float[Array, ""]:
    return safe_divide(matmul(weight, values), weight.sum())
