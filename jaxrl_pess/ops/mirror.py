"""Mirror ascent on the simplex."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess._backend import max_along, sum_along


def mirror_step(
    log_policy: Float[Array, "*states A"],
    advantage: Float[Array, "*states A"],
    step_size: ScalarLike,
    *,
    normalise: bool = True,
) -> Float[Array, "*states A"]:
    """Take one step of multiplicative weights (Uehara and Sun, Algorithm 2).

        π′(a | s) ∝ π(a | s) · exp(step_size · advantage(s, a))

    Logarithms keep a small probability from rounding to 0 for good. An action at −inf stays there.

    Args:
        log_policy: ln π, up to a constant in each state.
        advantage: Of each action, up to a constant in each state, so Q will do.
        step_size: How far to move. At 0 the policy stays as it is.
        normalise: If false, each state's largest entry is 0 instead. A loop that takes the softmax anyway saves an
            exponential and a logarithm.

    Returns:
        ln π′.

    Examples:
        >>> log_policy = mirror_step(jnp.log(jnp.array([0.5, 0.5])), jnp.array([0.0, 1.0]), jnp.log(3))
        >>> print(jnp.exp(log_policy).round(2))
        [0.25 0.75]
    """
    chex.assert_equal_shape([log_policy, advantage])
    logits = log_policy + step_size * advantage
    logits = logits - jax.lax.stop_gradient(max_along(logits))[..., None]
    return logits - jnp.log(sum_along(jnp.exp(logits)))[..., None] if normalise else logits


def to_probabilities(logits: Float[Array, "*states A"]) -> Float[Array, "*states A"]:
    """Return the softmax of logits whose largest is near 0."""
    weights = jnp.exp(logits)
    return weights / sum_along(weights)[..., None]
