"""Loops over the steps of an episode, and the greedy choice that closes each backup."""

from collections.abc import Callable
from typing import TypeVar

import chex
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Integer

from jaxrl_pess._backend import lookup, scan_steps
from jaxrl_pess._backend.search import max_and_argmax

Values = TypeVar("Values")
Inputs = TypeVar("Inputs")
Output = TypeVar("Output")


def backward_induction(
    backup: Callable[[Values, Inputs], tuple[Values, Output]], final_values: Values, per_step: Inputs, horizon: int
) -> tuple[Values, Output]:
    """Run a backup from the last step down to the first (Jin et al., Algorithm 1).

        Vₕ, outputₕ = backup(Vₕ₊₁, per_stepₕ),  for h = H − 1, …, 0

    Args:
        backup: From the next step's values and this step's inputs, to this step's values and any output.
        final_values: The values after the last step: any pytree.
        per_step: A pytree. Each leaf has a leading axis of length H, or of length 1 if all steps share it.
        horizon: H.

    Returns:
        V₀, and the outputs stacked in step order.

    Examples:
        >>> def backup(next_value, reward):
        ...     return reward + 0.5 * next_value, next_value
        >>> value, next_values = backward_induction(backup, 0.0, jnp.array([1.0, 2.0, 4.0]), horizon=3)
        >>> float(value), next_values.tolist()
        (3.0, [4.0, 4.0, 0.0])
    """
    return scan_steps(backup, final_values, per_step, horizon, reverse=True)


def greedy(q: Float[Array, "S A"]) -> tuple[Float[Array, " S"], Int[Array, " S"]]:
    """Choose each state's best action.

        V(s) = maxₐ Q(s, a),  π(s) = argmaxₐ Q(s, a)

    Args:
        q: [S, A].

    Returns:
        V, which is +inf for a state with a NaN; and π, with ties to the lowest action. V's derivative is Q's at π.

    Examples:
        >>> values, actions = greedy(jnp.array([[1.0, 3.0], [2.0, 2.0]]))
        >>> values.tolist(), actions.tolist()
        ([3.0, 2.0], [1, 0])
    """
    chex.assert_rank(q, 2)
    return max_and_argmax(q)


def greedy_among(
    eligible: Bool[Array, "S A"], q: Float[Array, "S A"], preference: Float[Array, "S A"], magnitude: Float[Array, ""]
) -> tuple[Float[Array, " S"], Int[Array, " S"]]:
    """Return each state's best eligible value and its action, with ties to the preferred."""
    values, _ = greedy(jnp.where(eligible, q, -jnp.inf))
    # Equal values differ by rounding, which must not decide: the policy would change with the unit of reward.
    rounding = 16 * jnp.finfo(q.dtype).eps * jnp.maximum(jnp.abs(values), jnp.abs(magnitude))
    return values, greedy(jnp.where(eligible & (q >= (values - rounding)[:, None]), preference, -jnp.inf))[1]


def value_of(q: Float[Array, "S A"], action: Integer[Array, " S"]) -> Float[Array, " S"]:
    """Return q[s, action[s]] for each state s."""
    return lookup(q.ravel(), jnp.arange(0, q.size, q.shape[1], dtype=action.dtype) + action)
