"""The inner problem of CPPO: Frank-Wolfe towards the model of a confidence set that gives a policy least."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, matmul, safe_divide
from jaxrl_pess.core import MDP, Policy
from jaxrl_pess.core.planning import expected_next, mass_under, value_under, values_under
from jaxrl_pess.models.on_task import SetOnTask

# Added to the occupancy, so that the gradient also points somewhere for pairs that the policy never reaches.
_TRACE = 1e-9


def value_in(models: SetOnTask, parameters: Array, table: Array) -> Float[Array, ""]:
    """Return the value of a policy's probabilities in one member of the set."""
    return value_under(models.model(parameters), Policy(table))


def linearised_value(mdp: MDP, v: Float[Array, "H S"], mass: Float[Array, "H S A"]) -> Float[Array, ""]:
    """Return a number that changes with the dynamics as the value does, of a policy with this V and occupancy."""
    return jnp.sum((mass + _TRACE) * mdp.task.discounts[:, None, None] * expected_next(mdp, v))


class _Walk(NamedTuple):
    """One descent through the set's parameters."""

    here: Array
    """The point to try next."""
    best: Array
    """The point of least value so far."""
    value: Float[Array, ""]
    """The policy's value at `best`."""
    gap: Float[Array, ""]
    """The Frank-Wolfe gap at `best`."""
    reach: Float[Array, ""]
    """The share of the way to the target that the next step looks along."""


def descend(
    models: SetOnTask, starts: Array, table: Array, least: Array, most: Array, tolerance: Scalar
) -> tuple[Array, Float[Array, ""]]:
    """Descend from every start, and return the worst model met with its gap.

    The gap is what going to the oracle's target would save if the value were linear, which is 0 at a local minimum.
    After `least` steps, it stops at `most`, or when that gap is within tolerance.
    """

    def linearised(parameters: Array) -> tuple[Array, Array]:
        fixed = jax.lax.stop_gradient(mdp := models.model(parameters))
        v, _ = values_under(fixed, Policy(table))
        return linearised_value(mdp, v, mass_under(fixed, Policy(table))), matmul(fixed.initial, v[0])

    def step(walk: _Walk) -> _Walk:
        """Go to the minimum of the parabola through the value here, its slope, and the value further on."""
        gradient, value = jax.grad(linearised, has_aux=True)(walk.here)
        target = models.members.oracle(walk.here, gradient)
        gap = jnp.sum(gradient * (walk.here - target))
        move, slope = walk.reach * (target - walk.here), walk.reach * jnp.maximum(gap, 0)
        curvature = value_in(models, walk.here + move, table) - value + slope
        length = jnp.where(2 * curvature > slope, safe_divide(slope, 2 * curvature), 1)
        onward = _Walk(walk.here + length * move, walk.here, value, gap, jnp.minimum(2 * walk.reach, 1))
        # If the value has risen by more than rounding, the last parabola misled: go back, and look less far ahead.
        back = walk._replace(here=walk.best, reach=walk.reach / 8)
        return jax.tree.map(partial(jnp.where, value <= walk.value + 0.01 * tolerance), onward, back)

    def goes_on(state: tuple[Array, _Walk]) -> Array:
        count, walks = state
        return (count < least) | ((count < most) & (walks.gap[walks.value.argmin()] > tolerance))

    unknown = jnp.full(len(starts), jnp.inf)
    start = jnp.int32(0), _Walk(starts, starts, unknown, unknown, jnp.ones(len(starts)))
    _, walks = jax.lax.while_loop(goes_on, lambda state: (state[0] + 1, jax.vmap(step)(state[1])), start)
    return walks.best[walks.value.argmin()], walks.gap[walks.value.argmin()]
