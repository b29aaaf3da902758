"""A problem with continuous states whose optimal value has a closed form."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import Rule, Task, field, inputs
from jaxrl_pess.simulate.simulator import Simulator

_SELL = 1


class HouseSelling(Simulator):
    """Each step brings an offer, uniform on [0, 1]: wait (action 0), or sell (action 1), be paid the offer and stop.

    The offer is the state's first coordinate; the others are irrelevant noise. With n steps to go the optimal value is
    Vₙ = (1 + Vₙ₋₁²) / 2, by selling at any offer above Vₙ₋₁.
    """

    dimension: int = field(static=True)

    def __init__(self, horizon: int = 8, dimension: int = 1) -> None:
        self.task, self.dimension = Task(horizon, None, 2), inputs.as_count("dimension", dimension)

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (self.dimension,))

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array]:
        return self.reset(key), jnp.where(action == _SELL, state[0], 0), action == _SELL

    def value(self, epsilon: Scalar = 0.0) -> Float[Array, ""]:
        """Return the exact value of `epsilon_optimal(epsilon)`: by default, the optimal value."""
        value, epsilon = jnp.zeros(()), inputs.as_share("epsilon", epsilon)
        for threshold in self._thresholds()[::-1]:
            value = (1 - epsilon) * (threshold * value + (1 - threshold**2) / 2) + epsilon * (value + 0.5) / 2
        return value

    def epsilon_optimal(self, epsilon: Scalar) -> Rule:
        share = inputs.as_share("epsilon", epsilon)
        return jax.tree_util.Partial(_sell_above, jnp.array(self._thresholds()), share)

    def _thresholds(self) -> list[float]:
        values = [0.0]
        while len(values) < self.task.horizon:
            values.append((1 + values[-1] ** 2) / 2)
        return values[::-1]


def _sell_above(thresholds: Array, epsilon: Scalar, step: Array, state: Array) -> Array:
    return (1 - epsilon) * jax.nn.one_hot(jnp.int32(state[0] > thresholds[step]), 2) + epsilon / 2
