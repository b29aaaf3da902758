"""A tabular posterior that lives on the logged rows, and so needs no table of transitions."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, safe_divide
from jaxrl_pess.core import MDP, Dataset, Task, replace
from jaxrl_pess.core.dynamics import Operator
from jaxrl_pess.estimators.experience import Experience, arrange, is_pooled
from jaxrl_pess.estimators.pairs import from_pairs
from jaxrl_pess.ops import log_gamma, random_bits, to_uniform


class _Reweighted(Operator):
    """Each pair leads to one of its logged outcomes, rewards included, or to the worst that was logged anywhere."""

    rows: Experience
    worst_mass: Float[Array, "#H pairs"]
    low: Float[Array, " H"]
    high: Float[Array, " H"]

    def expect(self, values: Array) -> Array:
        least = jnp.minimum(self.rows.least(values), self.high)
        mass, total, _ = self.rows.targets(values, least)
        return from_pairs(
            jnp.where(mass > 0, least + safe_divide(total, mass + self.worst_mass), self.low), len(values)
        )


def reweighted_model(task: Task, data: Dataset, worst_mass: Array | None = None) -> MDP:
    """Return the model of the log's weighted rows. An unlogged pair is worth the least that is possible."""
    learns_rewards = task.rewards is None
    data = data if learns_rewards else replace(data, reward=jnp.zeros_like(data.reward))
    rows = arrange(task, data, pooled=is_pooled(task, data))
    low, high = task.target_range(with_rewards=learns_rewards)
    dynamics = _Reweighted(task.num_states, rows, jnp.zeros((1, 1)) if worst_mass is None else worst_mass, low, high)
    return MDP.of(task, dynamics, jnp.zeros((1, 1, 1)) if task.rewards is None else task.rewards)


def bootstrap_model(keys: Array, task: Task, data: Dataset, pseudo_counts: Scalar) -> MDP:
    """Draw each pair's law from a Dirichlet over its rows and the worst outcome: a gamma weight for each."""
    if data.weight is None:  # Gamma(1) is the exponential, which needs no rejection
        bits = random_bits(keys[0], 1, data.action.size).reshape(data.in_memory_order(data.action).shape)
        weight = data.in_memory_order(-jnp.log(to_uniform(bits, data.row_weight.dtype)))
    else:
        weight = jnp.exp(log_gamma(keys[0], data.row_weight))
    shape = 1 if is_pooled(task, data) else task.horizon, task.num_pairs
    worst_mass = jnp.exp(log_gamma(keys[1], jnp.full(shape, pseudo_counts, weight.dtype)))
    return reweighted_model(task, replace(data, weight=weight), worst_mass)
