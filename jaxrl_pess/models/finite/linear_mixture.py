"""P = θ·ψ(s, a, s′) for known ψ (Uehara and Sun, Definitions 2 and 3), with θ on a product of simplices."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrl_pess._backend import Flags, Scalar, matmul, safe_divide, scan_steps
from jaxrl_pess.core import MDP, Dataset, RadiusKind, Route, Task, inputs
from jaxrl_pess.core.module import assemble
from jaxrl_pess.core.status import InputError, Status, first_cause, require
from jaxrl_pess.models.base import Draws, Fit, ModelClass, ParametricFit
from jaxrl_pess.models.finite.counted import count_for_class
from jaxrl_pess.models.finite.mixture_set import MixtureSet, mix, slopes_of
from jaxrl_pess.models.finite.tables import check_entries, read_distributions, true_model
from jaxrl_pess.ops import dirichlet, ridge_gram
from jaxrl_pess.ops.random.slice_sampler import slice_chain
from jaxrl_pess.ops.simplex import directions, interior_step

# Each Newton step halves the barrier, from the number of rows down to its last value.
_NEWTON_STEPS = 50
# With 99 draws, the quantile at any whole percentage is one of them.
_CALIBRATION_DRAWS = 99
# Sweeps of the slice sampler before a chain's first draw, and before each later one.
_FIRST_SWEEPS, _LATER_SWEEPS = 10, 3
# With this barrier, in nats, the estimate's likelihood is the greatest for every purpose.
_VANISHING_BARRIER = 1e-4


class LinearMixture(ModelClass):
    """An unknown mixture of known models.

    Args:
        bases: [d, S, A, S], the models.
        prior: The Dirichlet concentration of their weights, at least 1, which keeps the posterior log-concave.
    """

    is_shift_invariant = True
    bases: Float[Array, "groups d S S*A"]
    """Each group's weights sum to 1."""
    prior: Scalar
    status: Flags

    def __init__(self, bases: ArrayLike, prior: Scalar = 1.0) -> None:
        table, status = read_distributions("bases", bases, "d, S, A, S")
        self.bases, self.prior = jax.lax.collapse(table, 1, 3).mT[None], inputs.as_scalar("prior", prior)
        self.status = status | _check(self.bases.shape, self.prior)

    @staticmethod
    def bilinear(features: ArrayLike, emissions: ArrayLike, prior: Scalar = 1.0) -> "LinearMixture":
        """Return the class P(s′ | s, a) = Σᵢⱼ φᵢ(s, a)·θᵢⱼ·μⱼ(s′), in which each row of θ is a distribution.

        Args:
            features: φ, as [S, A, m], a distribution for each pair.
            emissions: μ, as [d, S], distributions of the next state.
        """
        phi, status = read_distributions("features", features, "S, A, m")
        mu, flags = read_distributions("emissions", emissions, "d, S")
        gates, mu = jax.lax.collapse(phi, 0, 2).T, inputs.as_shape("emissions", mu, (len(mu), len(phi)))
        prior = inputs.as_scalar("prior", prior)
        status |= flags | _check((len(gates), len(mu), len(phi), gates.shape[1]), prior)
        return assemble(LinearMixture, bases=gates[:, None, None] * mu[None, :, :, None], prior=prior, status=status)

    def fit(self, task: Task, data: Dataset, is_cautious: bool = True) -> Fit:
        groups, size, states, pairs = self.bases.shape
        log = count_for_class(task, data, is_cautious, (states, pairs // states))
        cells, slopes, counts = self.bases.reshape(groups * size, -1), slopes_of(self.bases), log.counts.T.ravel()

        def derivatives(point: Array) -> tuple[Array, Array]:
            """Return the negative log likelihood's gradient and Hessian, along moves that keep each group's sum."""
            inverse = jnp.where(counts > 0, safe_divide(1, matmul(point.ravel(), cells)), 0)
            gradient = -matmul(slopes, counts * inverse).reshape(point.shape)
            return gradient, ridge_gram(slopes.T * inverse[:, None], counts, 0)

        def maximise(barrier: Array) -> Array:
            def step(state: tuple[Array, Array], level: Array) -> tuple[tuple[Array, Array], None]:
                return interior_step(*state, *derivatives(state[0]), level), None

            levels = jnp.maximum(counts.sum() * 0.5 ** jnp.arange(_NEWTON_STEPS, dtype=float), barrier)
            start = jnp.full((groups, size), 1 / size)
            return scan_steps(step, (start, levels[0] / start), levels, _NEWTON_STEPS)[0][0]

        # The mode under a barrier of `prior` is well inside the posterior, and its curvature has the posterior's shape.
        best, mode = jax.vmap(maximise)(jnp.array([_VANISHING_BARRIER, self.prior]))
        # Equal weights are tilted apart, or rounding would choose the moves, and a key's draws with them.
        moves = directions(mode * jnp.linspace(1, 1.01, size)[None], derivatives(mode)[1], self.prior / mode**2)
        gradient = derivatives(best)[0]
        # The likelihood is concave, so no member's is greater by more than this gap, in nats.
        gap = jnp.sum(best * (gradient - gradient.min(axis=1, keepdims=True)))
        status = log.status | require((counts == 0) | (cells.sum(axis=0) > 0), Status.ZERO_LIKELIHOOD)
        status = first_cause(status, require(gap <= 0.1 + 1e-4 * counts.sum(), Status.NOT_CONVERGED))
        status = first_cause(self.status, status)
        return _MixtureFit(
            log.task, log.coverage, status, MixtureSet(0.0, log, self.bases, best), self.prior, mode, moves
        )

    def draw(self, key: Array, task: Task) -> MDP:
        weights = dirichlet(key, jnp.full(self.bases.shape[:2], self.prior, float))
        return true_model(task, mix(self.bases, weights).T[None], self.status)


def _check(shape: tuple[int, ...], prior: Scalar) -> Flags:
    if shape[1] < 2:
        raise InputError("A mixture needs at least 2 models to mix. With one, use plan.")
    check_entries(math.prod(shape))
    return require((prior >= 1) & (prior < jnp.inf), Status.BAD_SETTING, lambda: f"prior is {prior}; give at least 1.")


class _MixtureFit(ParametricFit[MixtureSet]):
    prior: Scalar
    mode: Float[Array, "groups d"]
    moves: Float[Array, "free n"]
    """Where the slice sampler starts, and the directions in which it moves."""

    @property
    def sampling_route(self) -> Route:
        return "mcmc"

    def sample(self, key: Array) -> MDP:
        return self.family.model(self._chain(key, 1)[0])

    def samples(self, key: Array, count: int) -> Draws:
        return Draws(self._chain(key, count), self.family.model)

    def _chain(self, key: Array, count: int) -> Float[Array, "count groups d"]:
        bases, counts = self.family.bases, self.family.log.counts.T
        inverse = jnp.where(counts > 0, safe_divide(1, mix(bases, self.mode)), 0)

        def log_density(offset: Array) -> Array:
            """Against the mode, the terms are small enough to add up in float32."""
            likelihood = matmul(counts.ravel(), jnp.log1p(mix(bases, offset) * inverse).ravel())
            return likelihood + (self.prior - 1) * jnp.log1p(offset / self.mode).sum()

        sweeps = jnp.full(count, _LATER_SWEEPS).at[0].set(_FIRST_SWEEPS)
        return slice_chain(key, self.mode, self.moves, log_density, sweeps)

    def radius(self, key: Array, failure_probability: Scalar) -> tuple[Array, RadiusKind]:
        """A quantile of the posterior's distance from the estimate, with an exponential tail beyond the draws."""
        draws = jax.vmap(self._chain, (0, None))(jax.random.split(key, _CALIBRATION_DRAWS), 1)[:, 0]
        distances = jnp.sort(jax.vmap(self.family.distance)(draws - self.family.best[None]))
        rank = jnp.ceil((1 - failure_probability) * (len(draws) + 1)).astype(jnp.int32)
        beyond = jnp.maximum(-jnp.log(failure_probability) / jnp.log(len(draws) + 1.0), 1)
        return beyond * distances[jnp.minimum(rank, len(draws)) - 1], "calibrated"

    def corollary_radius(self, failure_probability: Scalar, constant: Scalar) -> Array:
        """Corollary 2. Each group's weights have norm at most 1."""
        rows, norm = self.family.log.counts.sum(), len(self.mode) ** 0.5
        return constant * self.mode.size * jnp.log(rows * norm / failure_probability) ** 2 / rows
