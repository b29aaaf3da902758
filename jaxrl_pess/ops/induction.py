"""Loops over the steps of an episode, and the greedy choice that closes each backup."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer

from jaxrl_pess._backend.arrays import lookup, max_along, min_along
from jaxrl_pess._backend.layout import stored
from jaxrl_pess._backend.loops import scan_steps


def backward_induction(
    backup: Callable[[Any, Any], tuple[Any, Any]], final_values: Any, per_step: Any, horizon: int
) -> tuple[Any, Any]:
    """Run `values, output = backup(next_values, step_inputs)` from step H − 1 down to 0 (Jin et al., Algorithm 1).

    Each leaf of `per_step` has a leading axis of length H, or of length 1 if all steps share it.
    Returns the values at step 0 and the outputs stacked in step order.
    """
    return scan_steps(backup, final_values, per_step, horizon, reverse=True)


@jax.custom_jvp
def greedy(q: Float[Array, "S A"]) -> tuple[Float[Array, " S"], Int[Array, " S"]]:
    """Return each state's largest value and the lowest action that attains it. A NaN makes the value +inf."""
    chex.assert_rank(q, 2)
    # With actions as the outer axis, both reductions vectorise across states. `argmax` does not.
    by_action, actions = stored(q.T), jnp.arange(q.shape[1], dtype=jnp.int32)[:, None]
    # Some CPU reductions would skip a NaN.
    best = stored(max_along(jnp.where(jnp.isnan(by_action), jnp.inf, by_action), 0))
    # The compiler may recompute q with other rounding, so that nothing equals `best`: take the nearest. A gap's bits
    # sort as it does, and its lowest ones carry the action.
    gap = jnp.abs(best[None] - by_action).astype(jnp.float32).view(jnp.int32)
    mask = (1 << (len(actions) - 1).bit_length()) - 1
    return best, min_along(gap & ~mask | actions, 0) & mask


@greedy.defjvp
def _greedy_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    """The derivative of `max` divides by the number of entries equal to it, which recomputing them can round to 0."""
    best, action = greedy(*primals)
    return (best, action), (value_of(tangents[0], action), np.zeros(len(best), jax.dtypes.float0))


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
