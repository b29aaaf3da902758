"""The transition law of a learned model, which is backed up hundreds of times once it is built."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess.core.dynamics import Operator
from jaxrl_pess.ops.arrays import matmul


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
