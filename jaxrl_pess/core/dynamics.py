"""Transition laws as operators, so that a sparse model is never made dense.

Every array has a leading axis of steps, of length H or 1. `scan_steps` removes it, and the methods that take
values expect it gone.
"""

import abc

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer

from jaxrl_pess.core.module import Module
from jaxrl_pess.ops.arrays import lookup, matmul
from jaxrl_pess.ops.induction import value_of

# Up to this many actions, one product for all of them is cheaper than gathering the chosen rows.
_FEW_ACTIONS = 4


class Dynamics(Module):
    """Each pair leads to one of M outcomes: a next state, and whether the episode ends."""

    probability: Float[Array, "#H S A M"]

    @abc.abstractmethod
    def expect(self, values: Float[Array, " S"]) -> Float[Array, "S A"]:
        """Return each pair's expected next value, counting an ended episode as 0."""

    @abc.abstractmethod
    def expect_at(self, values: Float[Array, " S"], action: Integer[Array, " S"]) -> Float[Array, " S"]:
        """Return the expected next value for one action in each state."""

    @abc.abstractmethod
    def outcome(self, pair: Array, index: Array) -> tuple[Array, Array | None]:
        """Return the next state of these outcomes, and whether they end the episode (None if none can)."""

    @abc.abstractmethod
    def dense(self) -> Float[Array, "#H S A S"]:
        """Return the probability of each next state."""

    def push(self, mass: Float[Array, "S A"]) -> Float[Array, " S"]:
        """Return where a distribution over pairs is one step later, less the episodes that end."""
        return jax.linear_transpose(self.expect, mass[:, 0])(mass)[0]


class Dense(Dynamics):
    """Outcome m is state m, and entering a terminal state ends the episode."""

    terminal: Bool[Array, "1 S"] | None = None

    def expect(self, values: Array) -> Array:
        states, actions, _ = self.probability.shape
        return matmul(self._rows(), self._continuing(values)).reshape(states, actions)

    def expect_at(self, values: Array, action: Array) -> Array:
        states, actions, _ = self.probability.shape
        if actions <= _FEW_ACTIONS:
            return value_of(self.expect(values), action)
        return matmul(lookup(self._rows(), jnp.arange(states) * actions + action), self._continuing(values))

    def outcome(self, pair: Array, index: Array) -> tuple[Array, Array | None]:
        return index, None if self.terminal is None else lookup(self.terminal, index)

    def dense(self) -> Array:
        return self.probability

    def _rows(self) -> Array:
        return jax.lax.collapse(self.probability, 0, 2)

    def _continuing(self, values: Array) -> Array:
        return values if self.terminal is None else jnp.where(self.terminal, 0, values)


class Sparse(Dynamics):
    """Each pair lists its own outcomes."""

    successor: Integer[Array, "#H S A M"]
    """The next state, plus S where the episode ends: one lookup answers both."""

    def expect(self, values: Array) -> Array:
        return _weigh(self.probability, self.successor, values)

    def expect_at(self, values: Array, action: Array) -> Array:
        states, actions, _ = self.probability.shape
        chosen = jnp.arange(states) * actions + action
        probability, successor = (lookup(jax.lax.collapse(x, 0, 2), chosen) for x in (self.probability, self.successor))
        return _weigh(probability, successor, values)

    def outcome(self, pair: Array, index: Array) -> tuple[Array, Array | None]:
        states, _, outcomes = self.successor.shape
        successor = lookup(self.successor.ravel(), pair * outcomes + index)
        return jnp.where(successor >= states, successor - states, successor), successor >= states

    def dense(self) -> Array:
        states = self.probability.shape[-3]
        spread = jnp.vectorize(
            lambda to, p: jnp.zeros(states, p.dtype).at[to % states].add(p), signature="(m),(m)->(s)"
        )
        return spread(self.successor, self.probability)


def _weigh(probability: Array, successor: Array, values: Array) -> Array:
    return jnp.sum(probability * lookup(jnp.pad(values, (0, len(values))), successor), axis=-1)
