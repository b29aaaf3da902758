"""Transition laws as operators, so that a sparse model is never made dense.

Every array has a leading axis of steps, of length H or 1. `scan_steps` removes it, and the methods that take
values expect it gone. Row state · A + action belongs to that pair, so a user's array is never reordered.
"""

import abc

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer

from jaxrl_pess._backend import lookup, lookup_or_zero, matmul
from jaxrl_pess._backend.layout import stored
from jaxrl_pess.core.module import Module, field
from jaxrl_pess.core.status import InputError
from jaxrl_pess.ops.induction import value_of

# Up to this many actions, one product for all of them is cheaper than gathering the chosen rows.
_FEW_ACTIONS = 4
# Up to this many states, a law is backed up faster as `Columns`.
_FEW_STATES = 40


class Operator(Module):
    """All that planning needs of a transition law."""

    num_states: int = field(static=True)

    @abc.abstractmethod
    def expect(self, values: Float[Array, " S"]) -> Float[Array, "S A"]:
        """Return each pair's expected next value, counting an ended episode as 0."""

    def backup_at(
        self, rewards: Float[Array, "S A"], values: Float[Array, " S"], action: Integer[Array, " S"]
    ) -> Float[Array, " S"]:
        """Return the reward plus the expected next value, for one action in each state."""
        # Fused into the lookup, the product is up to a third slower for a batch of models.
        return value_of(stored(rewards + self.expect(values)), action)

    def for_repeated_use(self) -> "Operator":
        """Return the same law in the form that backs up fastest, for a loop over steps."""
        return self

    def push(self, mass: Float[Array, "S A"]) -> Float[Array, " S"]:
        """Return where a distribution over pairs is one step later, less the episodes that end."""
        return jax.linear_transpose(self.expect, mass[:, 0])(mass)[0]

    def dense(self) -> Float[Array, "#H S*A S"]:
        """Return the probability of each next state."""
        raise InputError("This model has no table of transitions. Use plan, evaluate or occupancy on it.")


class Columns(Operator):
    """Each pair's probabilities over the states, and over ending if there is one more; or over hidden factors.

    With pairs as the last axis, a CPU backs up a small model twice as fast as from rows.
    """

    probability: Float[Array, "#H M S*A"]
    emission: Float[Array, "1 M S"] | None = None
    """Each factor's law of the next state."""

    def expect(self, values: Array) -> Array:
        return matmul(self.outcome_values(values), self.probability).reshape(self.num_states, -1)

    def outcome_values(self, values: Float[Array, " S"]) -> Float[Array, " M"]:
        if self.emission is None:
            return jnp.pad(values, (0, self.probability.shape[-2] - len(values)))
        return matmul(self.emission, values)

    def dense(self) -> Array:
        rows = self.probability.mT
        return rows[..., : self.num_states] if self.emission is None else matmul(rows, self.emission)


class Dynamics(Operator):
    """A law that can be sampled. Each pair leads to one of M outcomes: a next state, and whether the episode ends."""

    probability: Float[Array, "#H S*A M"]

    @abc.abstractmethod
    def outcome(self, row: Array, index: Array) -> tuple[Array, Array | None]:
        """Return the next state of these outcomes, and whether they end the episode (None if none can)."""

    def _chosen(self, rows: Array, action: Array) -> Array:
        return lookup(rows, jnp.arange(0, len(rows), len(rows) // self.num_states) + action)


class Dense(Dynamics):
    """Outcome m is state m, and entering a terminal state ends the episode."""

    terminal: Bool[Array, "1 S"] | None = None

    def expect(self, values: Array) -> Array:
        return matmul(self.probability, self._continuing(values)).reshape(self.num_states, -1)

    def backup_at(self, rewards: Array, values: Array, action: Array) -> Array:
        if len(self.probability) <= _FEW_ACTIONS * self.num_states:
            return super().backup_at(rewards, values, action)
        expected = matmul(self._chosen(self.probability, action), self._continuing(values))
        return self._chosen(rewards.ravel(), action) + expected

    def outcome(self, row: Array, index: Array) -> tuple[Array, Array | None]:
        return index, None if self.terminal is None else lookup(self.terminal, index)

    def dense(self) -> Array:
        return self.probability

    def for_repeated_use(self) -> Operator:
        if len(self.probability) > 1 or self.num_states > _FEW_STATES:
            return self
        rows = self.probability if self.terminal is None else self.probability * ~self.terminal[None]
        return Columns(self.num_states, rows.mT)

    def _continuing(self, values: Array) -> Array:
        return values if self.terminal is None else jnp.where(self.terminal, 0, values)


class Sparse(Dynamics):
    """Each pair lists its own outcomes."""

    successor: Integer[Array, "#H S*A M"]
    """The next state, plus S where the episode ends: one lookup answers both."""

    def expect(self, values: Array) -> Array:
        return _weigh(self.probability, self.successor, values).reshape(self.num_states, -1)

    def backup_at(self, rewards: Array, values: Array, action: Array) -> Array:
        expected = _weigh(self._chosen(self.probability, action), self._chosen(self.successor, action), values)
        return self._chosen(rewards.ravel(), action) + expected

    def outcome(self, row: Array, index: Array) -> tuple[Array, Array | None]:
        successor = lookup(self.successor.ravel(), row * self.successor.shape[1] + index)
        ended = successor >= self.num_states
        return jnp.where(ended, successor - self.num_states, successor), ended

    def dense(self) -> Array:
        def spread(successor: Array, probability: Array) -> Array:
            return jnp.zeros(self.num_states, probability.dtype).at[successor % self.num_states].add(probability)

        return jnp.vectorize(spread, signature="(m),(m)->(s)")(self.successor, self.probability)


def _weigh(probability: Array, successor: Array, values: Array) -> Array:
    return jnp.sum(probability * lookup_or_zero(values, successor), axis=-1)
