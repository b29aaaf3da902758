"""The confidence sets of KNR and GP: a ball of shifts to the mean next state (Uehara and Sun, section 4.2)."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import linalg
from jaxrl_pess._backend.arrays import matmul, safe_divide, safe_sqrt
from jaxrl_pess.core.dynamics import Operator
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import Module, field, replace
from jaxrl_pess.core.task import Task
from jaxrl_pess.models.base import ConfidenceSet
from jaxrl_pess.models.continuous.space import Nodes


class Shifts(Module):
    """The models whose mean next states are `means + basis @ Z`."""

    task: Task
    nodes: Nodes
    rewards: Float[Array, "1 N A"]
    means: Float[Array, "N*A dim"]
    basis: Float[Array, "N*A p"]
    noise: Float[Array, ""]

    def model(self, shift: Float[Array, "p dim"]) -> MDP:
        return MDP.of(self.task, self.nodes.operator(self.means + matmul(self.basis, shift), self.noise), self.rewards)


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
        by_variance = safe_sqrt(jnp.expm1(jnp.minimum(self.separation, 8) ** 2) * variance)
        cost = jnp.where(self.separation < 3, jnp.minimum(by_range, by_variance), by_range)
        return values.min() + jnp.maximum(mean - cost, 0)


class ShiftSet(ConfidenceSet):
    """KNR limits the spectral norm of Z. GP limits its Frobenius norm, in units of the noise."""

    shifts: Shifts
    is_spectral: bool = field(static=True)

    @property
    def _unit(self) -> Any:
        return 1.0 if self.is_spectral else self.shifts.noise

    def centre(self) -> Array:
        return jnp.zeros((self.shifts.basis.shape[1], self.shifts.means.shape[1]))

    def model(self, parameters: Array) -> MDP:
        return self.shifts.model(self._unit * parameters)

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
        reach = self.radius * self._unit * jnp.linalg.norm(self.shifts.basis, axis=1)
        return (reach / self.shifts.noise).reshape(self.shifts.rewards.shape)
