"""The cheapest distributions within an L1 distance of given ones. Mass leaves the dearest outcomes for the cheapest."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from jaxrl_pess._backend import matmul, safe_divide, safe_sqrt, scan_steps
from jaxrl_pess.ops.induction import greedy

# Comparing every two outcomes beats a sort up to this many.
_FEW_OUTCOMES = 96
# The price is sought over this many doublings, and found to within 3% before the last step.
_OCTAVES, _BISECTIONS = 40.0, 10


def least_expectation(
    rows: Float[Array, "n outcomes"], values: Float[Array, " outcomes"], distance: Float[Array, " n"]
) -> Float[Array, " n"]:
    """Return the least expectation of `values` within each row's own L1 `distance`."""
    if len(values) > _FEW_OUTCOMES:
        order = jnp.argsort(-values)
        values, mass = values[order], rows.T[order]
        through = jnp.cumsum(mass, axis=0)
    else:
        mass, index = rows.T, jnp.arange(len(values))
        is_before = _comes_before(index[None], values[None], index[:, None], values[:, None])
        through = mass + matmul(is_before.astype(mass.dtype), mass)
    return values.min() + matmul(values - values.min(), jnp.clip(through - distance[None] / 2, 0, mass))


def worst_rows(
    rows: Float[Array, "n outcomes"], cost: Float[Array, "n outcomes"], weight: Float[Array, " n"], budget: ScalarLike
) -> Float[Array, "n outcomes"]:
    """Minimise Σ cost·P over distributions with Σ weight·‖P − rows‖₁² ≤ budget. A row of weight 0 moves for free.

    At a price on the budget, each row gives up mass until what it saves is the marginal price; the price is bisected.
    """
    negated, cheapest = greedy(-cost)
    mass, saving = rows.T, cost.T + negated[None]  # with rows as the last axis, everything below vectorises
    saving = safe_divide(saving, saving.max())
    before = _mass_before(mass, saving)
    rate, available = safe_divide(saving, weight[None]), jnp.where(saving > 0, before + mass, 0)

    def moved(log_scale: Array) -> Array:
        return jnp.minimum(rate * jnp.exp2(log_scale), available).max(axis=0)

    def size(amounts: Array) -> Array:
        return 2 * safe_sqrt(jnp.sum(weight * amounts**2))

    def halve(start: Array, width: Array) -> tuple[Array, None]:
        return jnp.where(size(moved(start + width)) <= limit, start + width, start), None

    # At this scale the budget is enough even if no row runs out of mass.
    limit = jnp.sqrt(jnp.asarray(budget, rows.dtype))
    least = jnp.log2(jnp.clip(safe_divide(limit, size(rate.max(axis=0))), 1e-30, 1e12))
    widths = _OCTAVES / 2 ** jnp.arange(1, _BISECTIONS + 1, dtype=rows.dtype)
    start, _ = scan_steps(halve, least, widths, _BISECTIONS)
    less, more = moved(start), moved(start + widths[-1])
    # The size is convex, so the chord between the two never overspends.
    amounts = less + jnp.clip(safe_divide(limit - size(less), size(more) - size(less)), 0, 1) * (more - less)
    taken = jnp.clip(jnp.where(weight > 0, amounts, available.max(axis=0))[None] - before, 0, mass)
    return (mass - taken + jnp.where(jnp.arange(len(mass))[:, None] == cheapest[None], taken.sum(axis=0)[None], 0)).T


def _comes_before(index: Array, saving: Array, other_index: Array, other_saving: Array) -> Array:
    """Outcomes give up their mass in order of what that saves, ties going to the lower index."""
    return jnp.where(index < other_index, saving >= other_saving, saving > other_saving)


def _mass_before(mass: Array, saving: Array) -> Array:
    """Return the mass of the outcomes that come before each."""
    if len(mass) > _FEW_OUTCOMES:
        order = jnp.argsort(-saving, axis=0)
        ranked = jnp.take_along_axis(mass, order, axis=0)
        return jnp.put_along_axis(mass, order, jnp.cumsum(ranked, axis=0) - ranked, axis=0, inplace=False)
    index = jnp.arange(len(mass))[:, None]

    def add(total: Array, other: tuple[Array, Array, Array]) -> tuple[Array, None]:
        is_before = _comes_before(other[0], other[1][None], index, saving)
        return total + jnp.where(is_before, other[2][None], 0), None

    return jax.lax.scan(add, jnp.zeros_like(mass), (index[:, 0], saving, mass))[0]
