"""Optimisation on a product of simplices: arrays [groups, d] whose rows are distributions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, ScalarLike

from jaxrl_pess._backend import matmul, safe_divide, sum_along
from jaxrl_pess.ops.ridge import whitener

# As a share of the largest cost or of the budget, this much counts as nothing.
_SLACK = 1e-4


def interior_step(
    point: Float[Array, "groups d"],
    dual: Float[Array, "groups d"],
    gradient: Float[Array, "groups d"],
    hessian: Float[Array, "n n"],
    barrier: ScalarLike,
) -> tuple[Float[Array, "groups d"], Float[Array, "groups d"]]:
    """Take a primal-dual Newton step towards the minimum of a convex function less barrier·Σ ln point."""
    basis = directions(point, hessian, dual / point)
    pull = barrier / point - (gradient - jnp.sum(point * gradient, axis=1, keepdims=True))
    move = matmul(matmul(basis, pull.ravel()), basis).reshape(point.shape)
    dual_move = (-dual * move + barrier) / point - dual
    point = point + jnp.minimum(0.95 * reach(point, move), 1) * move
    return point / point.sum(axis=1, keepdims=True), dual + jnp.minimum(0.95 * reach(dual, dual_move), 1) * dual_move


def directions(
    point: Float[Array, "groups d"],
    hessian: Float[Array, "n n"],
    diagonal: Float[Array, "groups d"],
    is_held: Bool[Array, "groups d"] | None = None,
) -> Float[Array, "free n"]:
    """Return a basis of the moves that keep each row's sum, orthonormal under hessian + diag(diagonal).

    Those that would change an entry that `is_held` are 0. A row's largest entry cannot be held.
    """
    groups, size = point.shape
    # Each move trades against its row's largest entry, so the huge curvature at tiny entries stays on the diagonal.
    largest, others = point.argmax(axis=1)[:, None], jnp.arange(size - 1)[None]
    raised = jax.nn.one_hot(others + (others >= largest), size)
    is_barred = jnp.zeros((groups, size - 1), bool) if is_held is None else sum_along(raised * is_held[:, None]) > 0
    trades = jnp.where(is_barred[..., None], 0, raised - jax.nn.one_hot(largest, size))
    trades = (jnp.eye(groups)[:, None, :, None] * trades[:, :, None]).reshape(-1, point.size)
    hessian = hessian + jnp.diag(diagonal.ravel())
    curvature = matmul(trades, matmul(hessian, trades.T))
    # Between two like entries the curvature cancels, and leaves rounding of either sign at the scale of their own.
    rounding = 100 * jnp.finfo(point.dtype).eps * sum_along(jnp.abs(trades) * jnp.diag(hessian)[None])
    return matmul(whitener(curvature + jnp.diag(rounding + is_barred.ravel())).T, trades)


class _Face(NamedTuple):
    steps: Int[Array, ""]
    move: Float[Array, "groups d"]
    pull: Float[Array, "groups d"]
    """The metric times the move."""
    is_held: Bool[Array, "groups d"]
    goes_on: Bool[Array, ""]


def least_in_ellipsoid(
    cost: Float[Array, "groups d"], centre: Float[Array, "groups d"], metric: Float[Array, "n n"], budget: ScalarLike
) -> Float[Array, "groups d"]:
    """Return the move x of least Σ cost·x that keeps `centre` on the simplices, with xᵀ·metric·x ≤ budget.

    On a face of the simplices the answer has a closed form. Each step goes there, unless an entry reaches 0 first and
    is held; once there, it lets go of the entry that most wants to rise. The metric may be singular.
    """
    cost = cost - cost.mean(axis=1, keepdims=True)
    cost, entries = safe_divide(cost, jnp.abs(cost).max()), jnp.arange(centre.size).reshape(centre.shape)

    def step(face: _Face) -> _Face:
        steps, move, pull, is_held, _ = face
        point = jnp.maximum(centre + move, 0)
        basis = directions(point, metric, jnp.full(centre.shape, _SLACK * budget), is_held)
        position, slope = matmul(basis, pull.ravel()), matmul(basis, cost.ravel())
        room = jnp.maximum(budget - jnp.sum(move * pull), _SLACK**2 * budget) + jnp.sum(position**2)
        price = jnp.sqrt(jnp.sum(slope**2) / room)
        change = -matmul(position + safe_divide(slope, price), basis).reshape(centre.shape) * (price > 0)
        reaches = jnp.where(change < 0, point / -change, jnp.inf)
        is_blocked, change = reaches.min() < 1, jnp.minimum(reaches.min(), 1) * change

        pull = matmul(metric, (move := move + change).ravel()).reshape(centre.shape)
        marginal = cost + price * pull
        marginal -= jnp.sum((centre + move) * marginal, axis=1, keepdims=True)
        marginal = jnp.where(is_held, marginal, 0)
        switches = is_blocked | (marginal.min() < -_SLACK)
        is_held ^= switches & (entries == jnp.where(is_blocked, reaches, marginal).argmin())
        # Along a direction that the metric hardly sees, damping keeps one step from spending the budget.
        falls_short = (jnp.sum(move * pull) < (1 - 10 * _SLACK) * budget) & (jnp.sum(cost * change) < -_SLACK * budget)
        return _Face(steps + 1, move, pull, is_held, switches | falls_short)

    zeros = jnp.zeros_like(centre)
    start = _Face(jnp.int32(0), zeros, zeros, zeros.astype(bool), jnp.bool_(True))
    return jax.lax.while_loop(lambda face: face.goes_on & (face.steps < 16 + 2 * centre.size), step, start).move


def reach(point: Float[Array, "*shape"], move: Float[Array, "*shape"]) -> Float[Array, ""]:
    """Return the largest multiple of `move` that leaves `point` at least 0."""
    return jnp.where(move < 0, point / -move, jnp.inf).min()
