"""Mirror descent on the simplex."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess._backend.arrays import max_along, sum_along


def mirror_step(
    log_policy: Float[Array, "*states A"], advantage: Float[Array, "*states A"], step_size: ScalarLike
) -> Float[Array, "*states A"]:
    """Return log π′ for π′ ∝ π·exp(step_size·advantage) (Uehara and Sun, Algorithm 2).

    Logarithms keep a small probability from rounding to 0 for good. An action at −inf stays there.
    """
    logits = raise_logits(log_policy, advantage, step_size)
    return logits - jnp.log(sum_along(jnp.exp(logits)))[..., None]


def raise_logits(
    logits: Float[Array, "*states A"], advantage: Float[Array, "*states A"], step_size: ScalarLike
) -> Float[Array, "*states A"]:
    """Like `mirror_step`, up to a constant that makes each state's largest 0. A loop then needs no logarithm."""
    chex.assert_equal_shape([logits, advantage])
    raised = logits + step_size * advantage
    return raised - jax.lax.stop_gradient(max_along(raised))[..., None]


def to_probabilities(logits: Float[Array, "*states A"]) -> Float[Array, "*states A"]:
    """Return the softmax of logits whose largest is near 0."""
    weights = jnp.exp(logits)
    return weights / sum_along(weights)[..., None]
