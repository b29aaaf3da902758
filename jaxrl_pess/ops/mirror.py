"""Mirror descent on the simplex."""

from functools import reduce

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

# A reduction over so short an axis does not vectorise, so it is written out.
_FEW_ACTIONS = 8


def mirror_step(
    log_policy: Float[Array, "*states A"], advantage: Float[Array, "*states A"], step_size: ScalarLike
) -> Float[Array, "*states A"]:
    """Return log π′ for π′ ∝ π·exp(step_size·advantage) (Uehara and Sun, Algorithm 2).

    Logarithms keep a small probability from rounding to 0 for good. An action at −inf stays there.
    """
    chex.assert_equal_shape([log_policy, advantage])
    logits = log_policy + step_size * advantage
    if logits.shape[-1] > _FEW_ACTIONS:
        return jax.nn.log_softmax(logits, axis=-1)
    shifted = logits - jax.lax.stop_gradient(reduce(jnp.maximum, jnp.unstack(logits, axis=-1)))[..., None]
    return shifted - jnp.log(reduce(jnp.add, jnp.unstack(jnp.exp(shifted), axis=-1)))[..., None]
