"""Optimisation and sampling on a product of simplices: arrays [groups, d] whose rows are distributions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess.ops.arrays import matmul
from jaxrl_pess.ops.induction import scan_steps
from jaxrl_pess.ops.ridge import whitener

# A slice is sought in a window this many standard deviations wide, which is shrunk at most so often.
_WINDOW, _MOST_SHRINKS = 12.0, 24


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
    point: Float[Array, "groups d"], hessian: Float[Array, "n n"], diagonal: Float[Array, "groups d"]
) -> Float[Array, "free n"]:
    """Return a basis of the moves that keep each row's sum, orthonormal under hessian + diag(diagonal)."""
    groups, size = point.shape
    # Each move trades against its row's largest entry, so the huge curvature at tiny entries stays on the diagonal.
    largest, others = point.argmax(axis=1)[:, None], jnp.arange(size - 1)[None]
    trades = jax.nn.one_hot(others + (others >= largest), size) - jax.nn.one_hot(largest, size)
    trades = (jnp.eye(groups)[:, None, :, None] * trades[:, :, None]).reshape(-1, point.size)
    curvature = matmul(trades, matmul(hessian + jnp.diag(diagonal.ravel()), trades.T))
    damping = 100 * jnp.finfo(point.dtype).eps * jnp.diag(jnp.diag(curvature))
    return matmul(whitener(curvature + damping).T, trades)


def reach(point: Float[Array, "*shape"], move: Float[Array, "*shape"]) -> Float[Array, ""]:
    """Return the largest multiple of `move` that leaves `point` at least 0."""
    return jnp.where(move < 0, point / -move, jnp.inf).min()


def slice_sample(
    key: Array,
    point: Float[Array, "groups d"],
    moves: Float[Array, "free n"],
    along: Callable[[Array, Array], Callable[[Array], Array]],
    sweeps: int,
) -> Float[Array, "groups d"]:
    """Run Neal's slice sampler along each of `moves` in turn, and return where it ends.

    Args:
        along: `along(point, move)(t)` is the change in log density from point to point + t·move.
    """

    def update(point: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        move, uniforms = inputs[0].reshape(point.shape), inputs[1]
        change, level, left = along(point, move), jnp.log1p(-uniforms[-1]), -_WINDOW * uniforms[-2]

        def shrink(state: tuple[Any, ...]) -> tuple[Any, ...]:
            tries, low, high, _, _ = state
            t = low + uniforms[tries] * (high - low)
            is_inside = (change(t) >= level) & jnp.all(point + t * move > 0)
            return tries + 1, jnp.where(t < 0, t, low), jnp.where(t < 0, high, t), jnp.where(is_inside, t, 0), is_inside

        window = jnp.maximum(left, -reach(point, -move)), jnp.minimum(left + _WINDOW, reach(point, move))
        start = 0, *window, jnp.zeros((), point.dtype), False
        t = jax.lax.while_loop(lambda state: ~state[4] & (state[0] < _MOST_SHRINKS), shrink, start)[3]
        return jnp.maximum(point + t * move, jnp.finfo(point.dtype).tiny), None

    count = sweeps * len(moves)
    uniforms = jax.random.uniform(key, (count, _MOST_SHRINKS + 2))
    point = scan_steps(update, point, (jnp.tile(moves, (sweeps, 1)), uniforms), count)[0]
    return point / point.sum(axis=1, keepdims=True)
