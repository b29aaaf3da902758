"""Random models. They are traceable, so a study can draw a new one in every replication."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, matmul
from jaxrl_pess.core import MDP, Noise, inputs


def random_tabular(
    key: Array,
    states: int,
    actions: int,
    horizon: int,
    *,
    concentration: Scalar = 0.1,
    stationary: bool = True,
    discount: Scalar = 1.0,
    noise: Noise | None = None,
) -> MDP:
    """Return a model with Dirichlet(`concentration`) transitions, mean rewards uniform on [0, 1] and start state 0."""
    shape = (*_steps(horizon, stationary), inputs.as_count("states", states), inputs.as_count("actions", actions))
    transition_key, reward_key = jax.random.split(key)
    transitions = _dirichlet(transition_key, concentration, (*shape, states))
    return _from_state_zero(transitions, jax.random.uniform(reward_key, shape), horizon, discount, noise)


def random_linear(
    key: Array,
    states: int,
    actions: int,
    horizon: int,
    *,
    dimension: int,
    concentration: Scalar = 0.1,
    stationary: bool = True,
    discount: Scalar = 1.0,
    noise: Noise | None = None,
) -> tuple[MDP, Float[Array, "S A d"]]:
    """Return a linear MDP (Jin et al., Definition 4.3) with start state 0, and its features.

    Each pair's features are Dirichlet weights over `dimension` hidden factors, each of which has its own
    Dirichlet next-state law and its own uniform reward.
    """
    pairs = inputs.as_count("states", states), inputs.as_count("actions", actions)
    factors = (*_steps(horizon, stationary), inputs.as_count("dimension", dimension))
    feature_key, transition_key, reward_key = jax.random.split(key, 3)
    features = _dirichlet(feature_key, concentration, (*pairs, dimension))

    def mix(by_factor: Array) -> Array:
        return matmul(features[None], by_factor.reshape(-1, 1, dimension, by_factor.shape[-1]))

    transitions = mix(_dirichlet(transition_key, concentration, (*factors, states)))
    rewards = jnp.clip(mix(jax.random.uniform(reward_key, (*factors, 1)))[..., 0], 0, 1)
    return _from_state_zero(transitions, rewards, horizon, discount, noise), features


def _steps(horizon: int, stationary: bool) -> tuple[int, ...]:
    return () if stationary else (inputs.as_count("horizon", horizon),)


def _dirichlet(key: Array, concentration: Scalar, shape: tuple[int, ...]) -> Array:
    alpha = inputs.as_positive("concentration", concentration)
    return jax.random.dirichlet(key, jnp.full(shape[-1], alpha), shape[:-1])


def _from_state_zero(transitions: Array, rewards: Array, horizon: int, discount: Scalar, noise: Noise | None) -> MDP:
    initial = jnp.arange(transitions.shape[-1]) == 0
    return MDP(transitions, rewards, initial, horizon, discount=discount, noise=noise, reward_range=(0, 1))
