"""Low-rank models whose factors are learned by gradient ascent (Uehara and Sun, Definition 6). It is approximate."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, matmul, scan_steps
from jaxrl_pess.core import MDP, Dataset, RadiusKind, Route, Status, Task, field, inputs, require
from jaxrl_pess.core.dynamics import Columns
from jaxrl_pess.models.base import Fit, ModelClass, ParametricFit
from jaxrl_pess.models.finite.ball import RowBall, concentration_radius
from jaxrl_pess.models.finite.counted import count_for_class
from jaxrl_pess.models.finite.tables import true_model
from jaxrl_pess.ops import dirichlet

# The likelihood has local maxima, so several ascents run side by side.
_RESTARTS, _LEARNING_RATE = 4, 0.2
# Pseudo-counts that keep the logits finite, and the gain in nats a row below which a fit has converged.
_SMOOTHING, _TOLERANCE = 0.01, 1e-3

Factors = tuple[Float[Array, "S*A d"], Float[Array, "d S"]]


class LearnedLowRank(ModelClass):
    """Each pair is an unknown mixture of `rank` hidden factors, each with an unknown law of the next state.

    The fit is a local maximum. The posterior treats the expected hidden counts as if they had been seen, and the
    confidence set varies only the mixtures, so both are too narrow.

    Args:
        prior: The Dirichlet concentration of both kinds of factor.
        steps: How many steps of Adam to take.
    """

    is_shift_invariant = True
    rank: int = field(static=True)
    prior: Scalar
    steps: int = field(static=True)

    def __init__(self, rank: int, prior: Scalar = 0.3, *, steps: int = 500) -> None:
        self.rank, self.steps = inputs.as_count("rank", rank), inputs.as_count("steps", steps)
        self.prior = inputs.as_positive("prior", prior)

    def fit(self, task: Task, data: Dataset, is_cautious: bool = True) -> Fit:
        import optax  # importing it takes longer than the rest of the package

        log = count_for_class(task, data, is_cautious, None)
        optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, self.steps, alpha=0.02), b2=0.99)

        def loss(factors: Factors) -> Array:
            smoothing = _SMOOTHING * sum(jnp.log(x).sum() for x in factors)
            return -(jnp.sum(log.counts * jnp.log(matmul(*factors))) + smoothing) / log.counts.sum()

        def step(
            carry: tuple[optax.Params, optax.OptState], _: None
        ) -> tuple[tuple[optax.Params, optax.OptState], None]:
            logits, state = carry
            updates, state = optimiser.update(jax.grad(lambda x: loss(jax.tree.map(jax.nn.softmax, x)))(logits), state)
            return (optax.apply_updates(logits, updates), state), None

        def ascend(key: Array) -> Factors:
            logits = jnp.zeros((task.num_pairs, self.rank)), jax.random.normal(key, (self.rank, task.num_states))
            (logits, _), _ = scan_steps(step, (logits, optimiser.init(logits)), None, self.steps)
            return jax.tree.map(jax.nn.softmax, logits)

        tries = jax.vmap(ascend)(jax.random.split(jax.random.key(0), _RESTARTS))
        # Tries that tie number their factors differently. The first is taken, so that rounding does not choose.
        losses = jax.vmap(loss)(tries)
        weights, laws = jax.tree.map(lambda x: x[(losses <= losses.min() + _TOLERANCE / 10).argmax()], tries)
        ratio = log.counts / matmul(weights, laws)
        hidden = weights * matmul(ratio, laws.T), laws * matmul(weights.T, ratio)
        # A step of expectation-maximisation gains nothing at a maximum.
        improved = jax.tree.map(lambda x: (x + _SMOOTHING) / (x + _SMOOTHING).sum(axis=1, keepdims=True), hidden)
        status = log.status | require(loss((weights, laws)) - loss(improved) < _TOLERANCE, Status.NOT_CONVERGED)
        logged = log.counts.sum(axis=1).reshape(log.coverage.shape)
        # Mixing cannot lengthen an L1 distance, so a ball on the mixtures lies inside the paper's set.
        ball = RowBall(0.0, log.task, log.rewards, _columns(weights, laws), log.share[None], jnp.ones(self.rank, bool))
        return _LearnedFit(log.task, logged, status, ball, self.prior, log.counts, hidden)

    def draw(self, key: Array, task: Task) -> MDP:
        empty = jnp.zeros((task.num_pairs, self.rank)), jnp.zeros((self.rank, task.num_states))
        return true_model(task, matmul(*_draw_factors(key, empty, self.prior))[None])


def _draw_factors(key: Array, counts: Factors, prior: Scalar) -> Factors:
    first, second = jax.random.split(key)
    return dirichlet(first, counts[0] + prior), dirichlet(second, counts[1] + prior)


def _columns(weights: Float[Array, "S*A d"], laws: Float[Array, "d S"]) -> Columns:
    return Columns(laws.shape[1], weights.T[None], laws[None])


class _LearnedFit(ParametricFit[RowBall]):
    prior: Scalar
    counts: Float[Array, "S*A S"]
    hidden_counts: Factors

    @property
    def route(self) -> Route:
        return "learned"

    def sample(self, key: Array) -> MDP:
        return MDP.of(self.task, _columns(*_draw_factors(key, self.hidden_counts, self.prior)), self.family.rewards)

    def radius(self, key: Array, failure_probability: Scalar) -> tuple[Array, RadiusKind]:
        count, rank = self.counts.sum(axis=1), len(self.hidden_counts[1])
        return concentration_radius(count, rank, failure_probability), "approximate"

    def corollary_radius(self, failure_probability: Scalar, constant: Scalar) -> Array:
        """Theorem 2, with ln |Φ||Ψ| replaced by the number of parameters."""
        size = sum(x.size for x in self.hidden_counts)
        return constant * (size - jnp.log(failure_probability)) / self.counts.sum()
