"""The paper's confidence set for a linear mixture. It is convex in θ but has corners, so ellipsoids stand in."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import matmul, safe_divide, safe_sqrt
from jaxrl_pess.core import MDP
from jaxrl_pess.core.dynamics import Columns, Operator
from jaxrl_pess.models.base import ConfidenceSet
from jaxrl_pess.models.finite.ball import l1_reach
from jaxrl_pess.models.finite.counted import Counted
from jaxrl_pess.ops import explained_variance, ridge_gram, whitener
from jaxrl_pess.ops.simplex import least_in_ellipsoid, reach

# How much the inner ellipsoid rounds off the set's corners, which would otherwise hold a search.
_ROUNDING = 0.02


def mix(bases: Float[Array, "groups d S S*A"], weights: Float[Array, "groups d"]) -> Float[Array, "S S*A"]:
    return matmul(weights.ravel(), bases.reshape(weights.size, -1)).reshape(bases.shape[2:])


def slopes_of(bases: Float[Array, "groups d S S*A"]) -> Float[Array, "n cells"]:
    """Return how each probability changes with θ, along moves that keep each group's sum."""
    return (bases - bases.mean(axis=1, keepdims=True)).reshape(-1, bases[0, 0].size)


class _WithinEllipsoid(Operator):
    """Each pair takes its worst θ in an ellipsoid around the set, but does no worse than on the whole simplex."""

    bases: Float[Array, "1 groups d S S*A"]
    best: Float[Array, "1 groups d"]
    axes: Float[Array, "1 n n"]

    def expect(self, values: Array) -> Array:
        each = matmul(values, self.bases)
        slopes = (each - each.mean(axis=1, keepdims=True)).reshape(self.best.size, -1)
        inside = jnp.sum(self.best[..., None] * each, (0, 1)) - safe_sqrt(explained_variance(self.axes, slopes.T))
        return jnp.maximum(inside, each.min(axis=1).sum(axis=0)).reshape(self.num_states, -1)


class MixtureSet(ConfidenceSet):
    """The parameters are θ, and `best` is the estimate's."""

    log: Counted
    bases: Float[Array, "groups d S S*A"]
    best: Float[Array, "groups d"]

    def centre(self) -> Array:
        return self.best

    def model(self, parameters: Array) -> MDP:
        return MDP.of(self.log.task, Columns(self.bases.shape[2], mix(self.bases, parameters)[None]), self.log.rewards)

    def distance(self, move: Float[Array, "groups d"]) -> Float[Array, ""]:
        """Return what the radius limits, for a move away from the estimate."""
        return matmul(self.log.share, jnp.abs(mix(self.bases, move)).sum(axis=0) ** 2)

    def oracle(self, parameters: Array, gradient: Array) -> Array:
        """Solve on an ellipsoid inside the set that nearly touches it along `parameters`, then go out to the edge."""
        move = least_in_ellipsoid(gradient, self.best, self._inner_metric(parameters), jnp.maximum(self.radius, 1e-12))
        length = jnp.minimum(self._to_edge(move), 2)
        straight = jnp.minimum(length, reach(self.best, move)) * move
        # An entry that is already 0 ends the straight way at once, so also try going on along its face.
        bent = jnp.maximum(self.best + length * move, 0)
        bent = bent / bent.sum(axis=1, keepdims=True) - self.best
        bent *= jnp.minimum(self._to_edge(bent), 1)
        return jnp.maximum(self.best + jnp.where(jnp.sum(gradient * (bent - straight)) < 0, bent, straight), 0)

    def relaxed(self) -> MDP:
        dynamics = _WithinEllipsoid(self.bases.shape[2], self.bases[None], self.best[None], self._outer_axes()[None])
        return MDP.of(self.log.task, dynamics, self.log.rewards)

    def deviation(self) -> Array:
        each = safe_sqrt(explained_variance(self._outer_axes(), self._slopes)).reshape(self.bases.shape[2:])
        return jnp.minimum(each.sum(axis=0), l1_reach(self.log.share, self.radius)).reshape(self.log.coverage.shape)

    @property
    def _slopes(self) -> Float[Array, "cells n"]:
        return slopes_of(self.bases).T

    def _to_edge(self, move: Array) -> Array:
        """Return the multiple of a move that spends the whole budget."""
        spent = self.distance(move)
        return jnp.where(spent > 0, safe_sqrt(safe_divide(self.radius, spent)), 1)

    def _inner_metric(self, parameters: Array) -> Array:
        """‖Δ‖₁² ≤ Σ Δ²/a for any distribution a, with equality where a is proportional to |Δ|."""

        def shares(sizes: Array) -> Array:
            return safe_divide(sizes, sizes.sum(axis=0, keepdims=True))

        typical = shares(jnp.abs(self._slopes).sum(axis=1).reshape(self.bases.shape[2:]))
        spread = shares(shares(jnp.abs(mix(self.bases, parameters - self.best))) + _ROUNDING * typical)
        return ridge_gram(self._slopes, safe_divide(self.log.share[None], spread).ravel(), 0.0)

    def _outer_axes(self) -> Array:
        """Return the axes of an ellipsoid around the set: ‖Δ‖₁² ≥ 2‖Δ‖₂², and no move is longer than √(2·groups)."""
        metric = ridge_gram(self._slopes, jnp.tile(2 * self.log.share, self.bases.shape[2]), 0.0)
        longest = 2 * len(self.best)
        # The ridge bounds the directions that the log does not see, and costs about a tenth more radius.
        ridge = 0.1 * self.radius / longest + 1e-5 * jnp.trace(metric) + 1e-12
        return jnp.sqrt(self.radius + ridge * longest) * whitener(metric + ridge * jnp.eye(len(metric)))
