"""Mirror descent on the simplex."""

import chex
import jax
from jaxtyping import Array, Float, ScalarLike


def mirror_step(
    log_policy: Float[Array, "*states A"], advantage: Float[Array, "*states A"], step_size: ScalarLike
) -> Float[Array, "*states A"]:
    """Return log π′ for π′ ∝ π·exp(step_size·advantage) (Uehara and Sun, Algorithm 2).

    Logarithms keep a small probability from rounding to 0 for good. An action at −inf stays there.
    """
    chex.assert_equal_shape([log_policy, advantage])
    return jax.nn.log_softmax(log_policy + step_size * advantage, axis=-1)
