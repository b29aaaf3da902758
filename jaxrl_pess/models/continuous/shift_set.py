"""The confidence sets of KNR and GP: a ball of shifts to the mean next state (Uehara and Sun, section 4.2)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, linalg, matmul, safe_divide, safe_sqrt
from jaxrl_pess.core import MDP, Task, field, replace
from jaxrl_pess.core.dynamics import Operator
from jaxrl_pess.models.base import ConfidenceSet
from jaxrl_pess.models.continuous.space import Nodes


def gaussian_l1(separation: Array) -> Array:
    """Return the L1 distance between two normal laws whose means are this many noise scales apart."""
    return 2 * jax.lax.erf(separation / 8**0.5)


class _AnyShift(Operator):
    """The better of two bounds on what a shift can cost: from the values' range, and from their variance."""

    centre: Operator
    separation: Float[Array, "1 N A"]

    def expect(self, values: Array) -> Array:
        excess = values - values.min()
        mean, square = self.centre.expect(excess), self.centre.expect(excess**2)
        by_range = gaussian_l1(self.separation) / 2 * excess.max()
        # The allowance keeps a variance that cancelled in rounding from passing for 0.
        variance = square - mean**2 + 8 * jnp.finfo(mean.dtype).eps * square
        # exp(separation²) − 1 is the χ² divergence of the two laws. The cap keeps the unused branch finite.
        by_variance = safe_sqrt(jnp.expm1(jnp.minimum(self.separation, 8) ** 2) * variance)
        cost = jnp.where(self.separation < 3, jnp.minimum(by_range, by_variance), by_range)
        return values.min() + jnp.maximum(mean - cost, 0)


class ShiftSet(ConfidenceSet):
    """The models whose mean next states are `means + basis @ Z`, for Z within a ball.

    KNR limits the spectral norm of Z. GP limits its Frobenius norm, and its parameters are Z in units of the noise.
    """

    task: Task
    nodes: Nodes
    rewards: Float[Array, "1 N A"]
    means: Float[Array, "N*A dim"]
    basis: Float[Array, "N*A p"]
    noise: Float[Array, ""]
    is_spectral: bool = field(static=True)

    @property
    def _unit(self) -> Scalar:
        return 1.0 if self.is_spectral else self.noise

    def centre(self) -> Array:
        return jnp.zeros((self.basis.shape[1], self.means.shape[1]))

    def model(self, parameters: Array) -> MDP:
        return self.shifted(self._unit * parameters)

    def shifted(self, shift: Float[Array, "p dim"]) -> MDP:
        return MDP.of(self.task, self.nodes.operator(self.means + matmul(self.basis, shift), self.noise), self.rewards)

    def oracle(self, parameters: Array, gradient: Array) -> Array:
        gradient = safe_divide(gradient, jnp.abs(gradient).max())
        if not self.is_spectral or min(gradient.shape) == 1:
            return -self.radius * safe_divide(gradient, jnp.linalg.norm(gradient))
        left, _, right = linalg.svd(gradient)
        return -self.radius * matmul(left, right)

    def relaxed(self) -> MDP:
        estimate = self.model(self.centre())
        return replace(estimate, dynamics=_AnyShift(estimate.num_states, estimate.dynamics, self._separation()))

    def deviation(self) -> Array:
        return gaussian_l1(self._separation())

    def _separation(self) -> Array:
        """Return the farthest that each pair's mean can move, in noise scales."""
        reach = self.radius * self._unit * jnp.linalg.norm(self.basis, axis=1)
        return (reach / self.noise).reshape(self.rewards.shape)
