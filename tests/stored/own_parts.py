"""The code of a user's own that some stored policies need, and the `own` list for each of them."""

import equinox as eqx
import jax
import jax.numpy as jnp

import jaxrl_pess as jp
from jaxrl_pess import estimators


def pair_features(state, action):
    return jnp.array([1.0, state[0], action, action * state[0], action * state[1]])


def known_rewards(state, action):
    return action * state[0]


class Cauchy(estimators.KernelFunction):
    lengthscale: float

    def __call__(self, x, y):
        return 1 / (1 + jnp.sum((x - y) ** 2) / self.lengthscale**2)


class Diagonal(estimators.FeatureEstimator):
    def factorise(self, inputs, count, ridge):
        return count @ inputs**2 + ridge

    def solve(self, factor, inputs, total):
        return total @ inputs / factor

    def width(self, factor, inputs):
        return jnp.sqrt(inputs**2 @ (1 / factor))


class Waves(estimators.StateFeatures):
    def transform(self, x):
        return jnp.concatenate([jnp.sin(x), jnp.cos(x)])


class Squared(jp.penalties.Penalty):
    weight: float

    def __call__(self, step):
        return self.weight * step.estimate.width**2


class Threshold(eqx.Module):
    level: float

    def __call__(self, step, states):
        return jax.nn.one_hot(jnp.int32(states[..., 0] > self.level), 2)


def network(seed):
    return eqx.nn.MLP(2, 3, 4, 1, key=jax.random.key(seed))


def own_for(name):
    """Return the parts with other numbers than were saved, so that a test sees whether those are put back."""
    return {
        "pair-kernel": [pair_features],
        "pair-landmarks": [pair_features],
        "pair-linear": [pair_features],
        "every-own-part": [network(1), Cauchy(9.0), Squared(9.0), known_rewards],
        "own-estimator": [Diagonal(estimators.TileFeatures(3, 1))],
        "own-map": [Waves()],
        "own-policy": [Threshold(9.0)],
        "known-rewards": [network(1), known_rewards],
    }.get(name, [])
