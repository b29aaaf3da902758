"""A function of every two inputs, laid out so that it vectorises across them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend.arrays import matmul
from jaxrl_pess._backend.layout import in_order

# Up to this many coordinates, a distance is summed term by term: exact, and fused with what follows.
_UNROLLED = 16


def pairwise(
    function: Callable[[Array, Array], Array], left: Float[Array, "n d"], right: Float[Array, "m d"]
) -> Float[Array, "n m"]:
    """Return `function(left[i], right[j])`, as floats."""
    # With each coordinate's values side by side, its terms vectorise across inputs.
    on_all = jax.vmap(jax.vmap(function, (None, 1)), (0, None))
    return on_all(left, _by_coordinate(right)).astype(float)


def squared_distance(x: Float[Array, " d"], y: Float[Array, " d"]) -> Float[Array, ""]:
    if len(x) > _UNROLLED:
        return jnp.sum((x - y) ** 2)
    return sum(((x[i] - y[i]) ** 2 for i in range(1, len(x))), (x[0] - y[0]) ** 2)


def _by_coordinate(rows: Float[Array, "n d"]) -> Float[Array, "d n"]:
    """Transpose by a product, which no compiler fuses into the kernel. A plain transpose would make it run scalar."""
    return in_order(matmul(jnp.eye(rows.shape[1]), rows.T) if rows.shape[1] <= _UNROLLED and len(rows) > 1 else rows.T)
