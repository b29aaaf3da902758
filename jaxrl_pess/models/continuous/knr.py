"""Kernelised nonlinear regulators with finitely many features (Uehara and Sun, Corollary 3)."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Flags, Scalar, linalg
from jaxrl_pess.core import InputError, as_pytree
from jaxrl_pess.estimators import StateFeatures
from jaxrl_pess.models.continuous.gaussian import ByAction, GaussianClass, LinearMean
from jaxrl_pess.models.continuous.regression import Posterior
from jaxrl_pess.models.continuous.space import PairFunction, Space, States


class KNR(GaussianClass):
    """s′ = Wφ(s, a) + noise·N(0, I), for known features and a N(0, scale²) prior on each entry of W.

    Args:
        features: A function of state and action; or a `StateFeatures`, of which each action gets its own copy.
        noise: Estimated from the residuals if left out. The paper's ridge λ is (noise / scale)².
        space: `Grid()` by default, or `Rollouts()` beyond three dimensions.
    """

    is_spectral = True
    features: StateFeatures | PairFunction

    def __init__(
        self,
        features: StateFeatures | PairFunction,
        noise: Scalar | None = None,
        *,
        scale: Scalar = 1.0,
        space: Space | None = None,
    ) -> None:
        if not callable(features):
            raise InputError("features must be a function of state and action, or a map such as PolynomialFeatures().")
        self.features = features if isinstance(features, StateFeatures) else as_pytree(features)
        super().__init__(noise, scale, space)

    def feature_map(self, seen: States, candidates: Array, num_actions: int) -> tuple[PairFunction, Scalar, Flags]:
        if isinstance(self.features, StateFeatures):
            return ByAction(self.features.scaled_to(*seen), num_actions), 0.0, 0
        return jax.tree_util.Partial(_as_vector, self.features), 0.0, 0

    def draw_mean(self, key: Array, points: Array, num_actions: int) -> LinearMean:
        features, _, _ = self.feature_map(States(points, jnp.ones(len(points))), points, num_actions)
        shape = jax.eval_shape(features, points[0], jnp.int32(0)).size, points.shape[1]
        return LinearMean(features, self.scale * jax.random.normal(key, shape))

    def radius(self, posterior: Posterior, failure_probability: Scalar) -> Array:
        """Under the posterior the distance is the spectral norm of a Gaussian matrix, which concentrates."""
        typical = sum(map(math.sqrt, posterior.mean.shape))
        return posterior.noise * (typical + jnp.sqrt(-2 * jnp.log(failure_probability)))

    def corollary_radius(self, posterior: Posterior, failure_probability: Scalar) -> Array:
        """The estimate's norm stands in for that of the true W."""
        bias = posterior.ridge * linalg.spectral_norm(posterior.mean) ** 2
        spread = posterior.mean.shape[1] * math.log(5) - jnp.log(failure_probability) + posterior.information()
        return jnp.sqrt(2 * bias + 8 * posterior.noise**2 * spread)


def _as_vector(features: PairFunction, state: Array, action: Array) -> Array:
    return jnp.ravel(jnp.asarray(features(state, action), float))
