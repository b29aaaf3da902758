"""Gaussian-process dynamics: regulators in a reproducing kernel Hilbert space (Uehara and Sun, Corollary 4)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Scalar, linalg
from jaxrl_pess.core import InputError, field, inputs
from jaxrl_pess.estimators import RBF, KernelFunction
from jaxrl_pess.estimators.nystrom import greedy_landmarks
from jaxrl_pess.models.continuous.gaussian import ByAction, GaussianClass, LinearMean, default_rank
from jaxrl_pess.models.continuous.regression import Posterior
from jaxrl_pess.models.continuous.space import PairFunction, Space, States

_MOST_RANK = 1024
# As a share of the kernel's variance. It keeps rounding from moving a draw by more than about 10⁻³ of its scale.
_JITTER = 1e-3
_GOLDEN = (5**0.5 - 1) / 2


class GP(GaussianClass):
    """s′ = g(s, a) + noise·N(0, I). Each coordinate of g, for each action, has a GP prior of mean 0.

    Args:
        kernel: On states, times scale². `RBF()` by default, with its lengthscale from the data.
        noise: Estimated from the residuals if left out.
        rank: The number of landmarks that represent the kernel; by default 32·dim², at most 256.
        space: `Grid()` by default, or `Rollouts()` beyond three dimensions.
    """

    is_spectral = False
    kernel: KernelFunction
    rank: int | None = field(static=True)

    def __init__(
        self,
        kernel: KernelFunction | None = None,
        noise: Scalar | None = None,
        *,
        scale: Scalar = 1.0,
        rank: int | None = None,
        space: Space | None = None,
    ) -> None:
        rank = None if rank is None else inputs.as_count("rank", rank)
        if not isinstance(kernel, KernelFunction | None) or (rank or 0) > _MOST_RANK:
            raise InputError(f"GP takes a kernel such as RBF(), and a rank of at most {_MOST_RANK:,}.")
        super().__init__(noise, scale, space)
        self.kernel, self.rank = kernel or RBF(), rank

    def feature_map(self, seen: States, candidates: Array, num_actions: int) -> tuple[PairFunction, Scalar, Flags]:
        rank = min(self.rank or default_rank(candidates.shape[1]), len(candidates))
        landmarks, missed, status = greedy_landmarks(self.kernel.adapted(*seen), candidates, rank)
        return ByAction(landmarks, num_actions), missed, status

    def draw_mean(self, key: Array, points: Array, num_actions: int) -> LinearMean:
        """Draw values at fixed points with a Cholesky factor, and interpolate.

        Eigenvectors and greedy landmarks would not do: rounding chooses among them, differently on each machine.
        """
        kernel, anchors = self.kernel.adapted(points, jnp.ones(len(points))), _spread_over(points)
        gram = kernel.gram(anchors, anchors)
        factor = linalg.cholesky(gram + _JITTER * jnp.diag(gram).mean() * jnp.eye(len(gram)))
        normals = self.scale * jax.random.normal(key, (len(anchors), num_actions * points.shape[1]))
        weights = linalg.solve_lower(factor, normals, transpose=True)
        by_action = weights.reshape(len(anchors), num_actions, -1).swapaxes(0, 1)
        features = ByAction(jax.tree_util.Partial(_similarities, kernel, anchors), num_actions)
        return LinearMean(features, jax.lax.collapse(by_action, 0, 2))

    def radius(self, posterior: Posterior, failure_probability: Scalar) -> Array:
        """The bias, if each coordinate has norm at most `scale`, plus the noise in the directions learned."""
        dimension, learned = posterior.mean.shape[1], posterior.eigenvalues / (posterior.eigenvalues + posterior.ridge)
        return dimension**0.5 * (1 + jnp.sqrt(learned.sum())) + jnp.sqrt(-2 * jnp.log(failure_probability))

    def corollary_radius(self, posterior: Posterior, failure_probability: Scalar) -> Array:
        dimension = posterior.mean.shape[1]
        logarithm = jnp.log(dimension * posterior.rows / failure_probability)
        return jnp.sqrt(dimension * (2 + 150 * logarithm**3 * posterior.information()))


def _similarities(kernel: KernelFunction, anchors: Float[Array, "n dim"], state: Array) -> Float[Array, " n"]:
    return kernel.gram(state[None], anchors)[0]


def _spread_over(points: Float[Array, "n dim"]) -> Float[Array, "count dim"]:
    """Return all the points, or if they are too many, those at golden-ratio places in their order."""
    if len(points) <= _MOST_RANK:
        return points
    return points[np.unique((_GOLDEN * np.arange(_MOST_RANK) % 1 * len(points)).astype(int))]
