"""The inner problem of CPPO: Frank-Wolfe towards the model of a confidence set that gives a policy least."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess.core.planning import mass_under, value_under, values_under
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.models import ConfidenceSet
from jaxrl_pess.ops.arrays import matmul, safe_divide
from jaxrl_pess.ops.induction import scan_steps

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


def values_in(models: ConfidenceSet, pool: Array, table: Array) -> Float[Array, " pool"]:
    return jax.vmap(value_in, (None, 0, None))(models, pool, table)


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


def step_down(models: ConfidenceSet, parameters: Array, table: Array, limit: Array) -> tuple[Array, Response]:
    """Go to the minimum of the parabola through the value here, its slope, and the value `limit` of the way there."""
    response = respond(models, parameters, table)
    move, gap = limit * (response.target - parameters), limit * jnp.maximum(response.gap, 0)
    curvature = value_in(models, parameters + move, table) - response.value + gap
    return parameters + jnp.where(2 * curvature > gap, safe_divide(gap, 2 * curvature), 1) * move, response


def descend(models: ConfidenceSet, pool: Array, table: Array, steps: int) -> Array:
    """Take some steps from each model of a pool."""
    if models.is_finite:
        return pool
    step = jax.vmap(lambda parameters: step_down(models, parameters, table, jnp.ones(()))[0])
    return scan_steps(lambda pool, _: (step(pool), None), pool, None, steps)[0]


def polish(models: ConfidenceSet, parameters: Array, table: Array, tolerance: Any, steps: int) -> tuple[Array, Array]:
    """Descend until the gap is within tolerance, and return the best model met with the least gap met."""
    if models.is_finite:
        return parameters, jnp.zeros(())

    def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, here, best, least, gap, limit = state
        moved, response = step_down(models, here, table, limit)
        # A parabola can mislead. Then go back, and look less far ahead.
        is_better = response.value <= least + 0.01 * tolerance
        kept = moved, here, response.value, response.gap, jnp.minimum(2 * limit, 1)
        undone = best, best, least, gap, limit / 8
        return count + 1, *(jnp.where(is_better, a, b) for a, b in zip(kept, undone, strict=True))

    start = 0, parameters, parameters, jnp.full((), jnp.inf), jnp.full((), jnp.inf), jnp.ones(())
    _, _, best, _, gap, _ = jax.lax.while_loop(lambda x: (x[0] < steps) & (x[4] > tolerance), improve, start)
    return best, gap
