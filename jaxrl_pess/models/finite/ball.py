"""The paper's confidence set when every pair has a law of its own: Σ share·‖P − P̂‖₁² ≤ radius."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrl_pess._backend import Scalar, safe_divide, safe_sqrt
from jaxrl_pess.core import MDP, Task, replace
from jaxrl_pess.core.dynamics import Columns, Operator
from jaxrl_pess.models.base import ConfidenceSet
from jaxrl_pess.models.finite.tables import check_entries
from jaxrl_pess.ops import least_expectation, worst_rows

# A search holds dozens of tables at once, so its limit is below that of a single table.
_MOST_SEARCHED_ENTRIES = 2**21
# Each start costs a search, so traps are built at only this many of the poorest states.
_MOST_TRAPS = 60


class _Robust(Operator):
    """Each pair takes its worst law within an L1 distance of the centre's."""

    centre: Columns
    distance: Float[Array, "#H S*A"]
    possible: Bool[Array, "1 M"]

    def expect(self, values: Array) -> Array:
        worth = _never_chosen(self.centre.outcome_values(values), self.possible)
        return least_expectation(self.centre.probability.T, worth, self.distance).reshape(self.num_states, -1)


class RowBall(ConfidenceSet):
    """The parameters are the probabilities themselves, as `Columns` holds them."""

    task: Task
    rewards: Float[Array, "#H S A"]
    columns: Columns
    """The estimate's dynamics."""
    share: Float[Array, "#H S*A"]
    """Each pair's share of the logged rows."""
    possible: Bool[Array, " M"]
    """The outcomes that a member may use."""

    def centre(self) -> Array:
        return self.columns.probability

    def model(self, parameters: Array) -> MDP:
        return MDP.of(self.task, replace(self.columns, probability=parameters), self.rewards)

    def oracle(self, parameters: Array, gradient: Array) -> Array:
        check_entries(parameters.size, _MOST_SEARCHED_ENTRIES)
        rows, cost = (jax.lax.collapse(x.mT, 0, 2) for x in (self.centre(), gradient))
        worst = worst_rows(rows, _never_chosen(cost, self.possible), self.share.ravel(), self.radius)
        return worst.reshape(parameters.mT.shape).mT

    @property
    def num_starts(self) -> int:
        """The traps, and about as many random starts."""
        return self._num_traps + max(self._num_traps - 4, 4)

    @property
    def _num_traps(self) -> int:
        return min(self.task.num_states, _MOST_TRAPS)

    def start(self, key: Array, index: Array) -> Array:
        """Local minima are traps: a poor state that is made hard to leave. A start builds one, or is random."""
        states, (_, outcomes, pairs) = self.task.num_states, self.centre().shape
        trap = jnp.argsort(self.rewards.max(axis=(0, 2)))[index % states]
        one_step = jax.tree.map(lambda x: x[0], self.columns)
        leads_in = one_step.outcome_values(jax.nn.one_hot(trap, states))
        # Most of the budget goes to the trap's own pairs, and a little to drawing the others in.
        pull = jnp.where(jnp.arange(pairs) // (pairs // states) == trap, 1, 0.03)[:, None] * leads_in[None]
        noise = jax.random.normal(jax.random.fold_in(key, index), (pairs, outcomes))
        cost = jnp.where(index < self._num_traps, -pull, noise)
        return self.oracle(self.centre(), jnp.broadcast_to(cost.T, self.centre().shape))

    def relaxed(self) -> MDP:
        robust = _Robust(self.task.num_states, self.columns, l1_reach(self.share, self.radius), self.possible[None])
        return MDP.of(self.task, robust, self.rewards)

    def deviation(self) -> Array:
        return l1_reach(self.share, self.radius).reshape(len(self.share), self.task.num_states, -1)


def l1_reach(share: Array, radius: Scalar) -> Array:
    """Return how far one pair can move if it spends the whole budget."""
    return jnp.where(share > 0, jnp.minimum(safe_sqrt(safe_divide(radius, share)), 2), 2)


def concentration_radius(count: Array, outcomes: Array | int, failure_probability: Scalar) -> Array:
    """Return a radius that holds if next states are independent given the pairs; docs/model-based.md derives it."""
    mean_square = jnp.minimum(outcomes - 1, 4 * count).sum()
    return (jnp.sqrt(mean_square) + jnp.sqrt(-8 * jnp.log(failure_probability))) ** 2 / count.sum()


def _never_chosen(cost: Array, possible: Array) -> Array:
    """Only the last outcome, ending, can be impossible. At the first one's cost it loses every tie."""
    return jnp.where(jnp.broadcast_to(possible, cost.shape), cost, cost[..., :1])
