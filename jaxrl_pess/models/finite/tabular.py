"""Every pair has a transition law of its own (Uehara and Sun, Corollary 1)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, safe_divide
from jaxrl_pess.core import MDP, Dataset, RadiusKind, Task, inputs
from jaxrl_pess.core.dynamics import Columns, Dense
from jaxrl_pess.models.base import ConfidenceSet, Draws, Fit, ModelClass
from jaxrl_pess.models.finite.ball import RowBall, concentration_radius
from jaxrl_pess.models.finite.bootstrap import bootstrap_model, reweighted_model
from jaxrl_pess.models.finite.counted import learn_rewards, transition_counts
from jaxrl_pess.models.finite.tables import true_model
from jaxrl_pess.models.on_task import with_start
from jaxrl_pess.ops import dirichlet, log_gamma

# Draws are made all at once up to this many probabilities in one model, and this many in them all.
_TINY, _MOST_AT_ONCE = 200, 2**16


class Tabular(ModelClass):
    """All models on the task's states and actions. Episodes can end if any logged one does.

    Args:
        prior: A Dirichlet concentration on each next state. By default a pair's posterior is instead a Dirichlet over
            its logged outcomes, rewards included, and the worst outcome in the log. That learns from far less data.
        pseudo_counts: The weight of that worst outcome. By default 2·ln A and at least 2, as among more actions some
            look good by chance.
    """

    is_shift_invariant = True
    prior: Scalar | None
    pseudo_counts: Scalar | None

    def __init__(self, prior: Scalar | None = None, *, pseudo_counts: Scalar | None = None) -> None:
        self.prior = None if prior is None else inputs.as_positive("prior", prior)
        self.pseudo_counts = None if pseudo_counts is None else inputs.as_positive("pseudo_counts", pseudo_counts)

    def fit(self, task: Task, data: Dataset, is_cautious: bool = True) -> Fit:
        rewards, logged = learn_rewards(task, data, is_cautious)
        # A large model is refused here only if the posterior needs its table.
        counts = None if self.prior is None else transition_counts(task, data)
        return _TabularFit(with_start(task, data), logged, 0, self, data, rewards, counts)

    def draw(self, key: Array, task: Task) -> MDP:
        """Without a `prior`, the concentration is 1."""
        shape = 1 if task.stationary else task.horizon, task.num_pairs, task.num_states
        return true_model(task, dirichlet(key, jnp.full(shape, 1.0 if self.prior is None else self.prior, float)))

    def num_rivals(self, task: Task) -> int:
        return task.num_pairs

    def rival(self, key: Array, truth: MDP, index: Array) -> MDP:
        """Change one pair alone."""
        rows = truth.dynamics.dense()
        rows = rows.at[0, index].set(jax.nn.one_hot(rows[0, index].argmin(), truth.num_states))
        return MDP.of(truth.task, Dense(truth.num_states, rows), truth.mean_rewards)


class _TabularFit(Fit):
    model: Tabular
    data: Dataset
    rewards: Float[Array, "#H S A"]
    held_counts: Float[Array, "#H S*A outcomes"] | None

    @property
    def counts(self) -> Array:
        return transition_counts(self.task, self.data) if self.held_counts is None else self.held_counts

    def estimate(self) -> MDP:
        if self.model.prior is None:
            return reweighted_model(self.task, self.data)
        return self._with_columns(self._frequencies(self.counts))

    def sample(self, key: Array) -> MDP:
        if self.model.prior is None:
            given, default = self.model.pseudo_counts, 2 * max(math.log(self.task.num_actions), 1)
            return bootstrap_model(jax.random.split(key), self.task, self.data, default if given is None else given)
        return self._with_columns(self._draw_columns(key, 1)[0])

    def samples(self, key: Array, count: int) -> Draws:
        """Each call for gamma draws has a fixed cost, so a tiny model's are all made at once."""
        if self.model.prior is None or self.counts.size > _TINY or count * self.counts.size > _MOST_AT_ONCE:
            return super().samples(key, count)
        return Draws(self._draw_columns(key, count), self._with_columns)

    def _draw_columns(self, key: Array, count: int) -> Float[Array, "count #H outcomes S*A"]:
        assert self.model.prior is not None
        concentration = self.counts.mT + self.model.prior * self._possible(self.counts)[None, :, None]
        return jax.nn.softmax(log_gamma(key, jnp.broadcast_to(concentration, (count, *concentration.shape))), axis=2)

    def confidence_set(self, radius: Scalar) -> ConfidenceSet:
        counts = self.counts
        columns, share = Columns(self.task.num_states, self._frequencies(counts)), counts.sum(axis=-1) / counts.sum()
        return RowBall(radius, self.task, self.rewards, columns, share, self._possible(counts))

    def radius(self, key: Array, failure_probability: Scalar) -> tuple[Array, RadiusKind]:
        counts = self.counts
        return concentration_radius(counts.sum(axis=-1), self._possible(counts).sum(), failure_probability), self._kind

    def pair_radius(self, key: Array, failure_probability: Scalar) -> tuple[Array, RadiusKind]:
        """Hoeffding's inequality, for every set of outcomes of every pair."""
        counts = self.counts
        log_events = self._possible(counts).sum() * math.log(2) + math.log(counts[..., 0].size)
        return 2 * (log_events - jnp.log(failure_probability)) / counts.sum(), self._kind

    def corollary_radius(self, failure_probability: Scalar, constant: Scalar) -> Array:
        rows, pairs = self.data.row_weight.sum(), self.task.num_pairs
        return constant * self.task.num_states * pairs * jnp.log(rows * pairs / failure_probability) / rows

    @property
    def _kind(self) -> RadiusKind:
        # Within episodes, where the log goes depends on earlier next states, which the proofs do not allow.
        return "calibrated" if self.data.chained or self.data.weight is not None else "proved"

    def _possible(self, counts: Array) -> Array:
        """Mark the outcomes that a model may use: every state, and ending if some logged episode ended."""
        return (jnp.arange(counts.shape[-1]) < self.task.num_states) | (counts[..., -1].sum() > 0)

    def _frequencies(self, counts: Array) -> Float[Array, "#H outcomes S*A"]:
        """Any law is as likely as another for an unlogged pair, which is taken to stay where it is."""
        totals = counts.sum(axis=-1, keepdims=True)
        stays = jax.nn.one_hot(jnp.arange(self.task.num_pairs) // self.task.num_actions, counts.shape[-1])
        return jnp.where(totals > 0, safe_divide(counts, totals), stays[None]).mT

    def _with_columns(self, columns: Array) -> MDP:
        return MDP.of(self.task, Columns(self.task.num_states, columns), self.rewards)
