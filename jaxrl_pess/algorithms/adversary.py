"""The inner problem of CPPO: Frank-Wolfe towards the model of a confidence set that gives a policy least."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess.core.planning import mass_under, value_under, values_under
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.models import ConfidenceSet
from jaxrl_pess.ops.arrays import matmul, safe_divide

# Pairs that the policy never reaches still get a direction.
_TRACE = 1e-9


class Response(NamedTuple):
    """How a policy fares in one model, and where the adversary would go from there."""

    value: Float[Array, ""]
    advantage: Float[Array, "H S A"]
    mass: Float[Array, "H S A"]
    target: Array
    gap: Float[Array, ""]
    """What going to the target would save if the value were linear. It is 0 at a local minimum."""


def value_in(models: ConfidenceSet, parameters: Array, table: Array) -> Float[Array, ""]:
    return value_under(models.model(parameters), Policy(table))


@jax.jit
def respond(models: ConfidenceSet, parameters: Array, table: Float[Array, "H S A"]) -> Response:
    mdp = models.model(parameters)
    (v, q), mass = values_under(mdp, Policy(table)), mass_under(mdp, Policy(table))
    value, discount = matmul(mdp.initial, v[0]), mdp.task.discount
    if models.is_finite:
        return Response(value, q - v[..., None], mass, parameters, jnp.zeros(()))
    weight = (mass + _TRACE) * (discount ** jnp.arange(1, len(v) + 1, dtype=float))[:, None, None]

    def linearised(parameters: Array) -> Array:
        dynamics, axis = models.model(parameters).dynamics, 0
        if all(len(leaf) == 1 for leaf in jax.tree.leaves(dynamics)):
            dynamics, axis = jax.tree.map(lambda x: x[0], dynamics), None
        return jnp.sum(weight * jax.vmap(type(dynamics).expect, (axis, 0))(dynamics, jnp.pad(v[1:], [(0, 1), (0, 0)])))

    gradient = jax.grad(linearised)(parameters)
    target = models.oracle(parameters, gradient)
    return Response(value, q - v[..., None], mass, target, jnp.sum(gradient * (parameters - target)))


class _Walk(NamedTuple):
    here: Array
    best: Array
    value: Float[Array, ""]
    gap: Float[Array, ""]
    """These two are `best`'s."""
    reach: Float[Array, ""]
    """The share of the way to the target that the next step looks along."""


def descend(
    models: ConfidenceSet, starts: Array, table: Array, least: Any, most: Any, tolerance: Any
) -> tuple[Array, Float[Array, ""]]:
    """Descend from every start, and return the worst model met with its gap.

    After `least` steps, it stops at `most`, or when that gap is within tolerance.
    """
    if models.is_finite:
        return starts[jax.vmap(value_in, (None, 0, None))(models, starts, table).argmin()], jnp.zeros(())

    def step(walk: _Walk) -> _Walk:
        """Go to the minimum of the parabola through the value here, its slope, and the value further on."""
        value, _, _, target, gap = respond(models, walk.here, table)
        move, slope = walk.reach * (target - walk.here), walk.reach * jnp.maximum(gap, 0)
        curvature = value_in(models, walk.here + move, table) - value + slope
        length = jnp.where(2 * curvature > slope, safe_divide(slope, 2 * curvature), 1)
        onward = _Walk(walk.here + length * move, walk.here, value, gap, jnp.minimum(2 * walk.reach, 1))
        # A parabola can mislead. Then go back, and look less far ahead.
        back = walk._replace(here=walk.best, reach=walk.reach / 8)
        return jax.tree.map(partial(jnp.where, value <= walk.value + 0.01 * tolerance), onward, back)

    def goes_on(state: tuple[Array, _Walk]) -> Array:
        count, walks = state
        return (count < least) | ((count < most) & (walks.gap[walks.value.argmin()] > tolerance))

    unknown = jnp.full(len(starts), jnp.inf)
    start = jnp.int32(0), _Walk(starts, starts, unknown, unknown, jnp.ones(len(starts)))
    _, walks = jax.lax.while_loop(goes_on, lambda state: (state[0] + 1, jax.vmap(step)(state[1])), start)
    return walks.best[walks.value.argmin()], walks.gap[walks.value.argmin()]
