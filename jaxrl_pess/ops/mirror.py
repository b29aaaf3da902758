"""Mirror descent on the simplex."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess.ops.arrays import max_last, sum_last


def mirror_step(
    log_policy: Float[Array, "*states A"], advantage: Float[Array, "*states A"], step_size: ScalarLike
) -> Float[Array, "*states A"]:
    """Return log π′ for π′ ∝ π·exp(step_size·advantage) (Uehara and Sun, Algorithm 2).

    Logarithms keep a small probability from rounding to 0 for good. An action at −inf stays there.
    """
    chex.assert_equal_shape([log_policy, advantage])
    logits = log_policy + step_size * advantage
    shifted = logits - jax.lax.stop_gradient(max_last(logits))[..., None]
    return shifted - jnp.log(sum_last(jnp.exp(shifted)))[..., None]
