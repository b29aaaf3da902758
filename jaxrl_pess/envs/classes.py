"""A random model class of each kind, with a true model drawn from its prior. Learners are told the rewards."""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Scalar, matmul
from jaxrl_pess.core import MDP, InputError, Task, inputs
from jaxrl_pess.estimators import RBF
from jaxrl_pess.models import GP, KNR, Finite, Grid, LinearMixture, LowRank, ModelClass, Regulator
from jaxrl_pess.models.continuous.grid import DEFAULT_SIZES
from jaxrl_pess.ops import dirichlet

Class = TypeVar("Class", bound=ModelClass)

# The concentration of each random law: below 1, most of its mass falls on a few states.
_SPARSE = 0.3
_START_STATES = 16
# The priors' scales are 0.5 and 0.7, so a mean seldom lies further from 0 than this.
_MEANS_WITHIN = 2.2
# The grid's spacing in noise scales, by dimension.
_SPACING = {1: 0.5, 2: 1.2, 3: 1.75}


def random_finite(
    key: Array, states: int, actions: int, horizon: int, members: int = 64, *, share: Scalar = 0.1
) -> tuple[MDP, Finite]:
    """Return variants of one random model, each with about `share` of its pairs drawn again, and one of them."""
    keys, count = jax.random.split(key, 4), inputs.as_count("members", members)
    pairs = inputs.as_count("states", states), inputs.as_count("actions", actions)
    differs = jax.random.bernoulli(keys[0], inputs.as_share("share", share), (count, *pairs, 1))
    common, own = _laws(keys[1], 1, states, actions, states), _laws(keys[2], count, states, actions, states)
    return _with_truth(keys[3], Finite(jnp.where(differs, own, common)), states, actions, horizon)


def random_mixture(
    key: Array, states: int, actions: int, horizon: int, dimension: int = 4
) -> tuple[MDP, LinearMixture]:
    """Return a mixture of `dimension` random models, and the class of their mixtures."""
    keys = jax.random.split(key)
    model = LinearMixture(_laws(keys[1], dimension, states, actions, states))
    return _with_truth(keys[0], model, states, actions, horizon)


def random_bilinear(
    key: Array, states: int, actions: int, horizon: int, dimension: int = 3
) -> tuple[MDP, LinearMixture]:
    """Return a model with `dimension` features of the pair and of the next state, and its bilinear class."""
    keys = jax.random.split(key, 3)
    model = LinearMixture.bilinear(_laws(keys[0], states, actions, dimension), _laws(keys[1], dimension, states))
    return _with_truth(keys[2], model, states, actions, horizon)


def random_low_rank(
    key: Array, states: int, actions: int, horizon: int, rank: int = 3, candidates: int = 8
) -> tuple[MDP, LowRank]:
    """Return a latent-variable model, and a class with this many `candidates` in each of Φ and Ψ."""
    keys = jax.random.split(key, 3)
    model = LowRank(_laws(keys[0], candidates, states, actions, rank), _laws(keys[1], candidates, rank, states))
    return _with_truth(keys[2], model, states, actions, horizon)


def random_knr(
    key: Array, dimension: int, actions: int, horizon: int, features: int = 4, *, noise: Scalar = 0.3
) -> tuple[Regulator, KNR]:
    """Return a regulator with `features` random cosines for each action, and its class."""
    keys, count = jax.random.split(key, 3), inputs.as_count("features", features)
    frequencies = jax.random.normal(keys[0], (inputs.as_count("dimension", dimension), count)) / dimension**0.5
    phases = jax.random.uniform(keys[1], (count,), maxval=2 * jnp.pi)
    cosines = jax.tree_util.Partial(_cosines, frequencies, phases, jnp.eye(inputs.as_count("actions", actions)))
    model = KNR(cosines, noise, scale=0.7, space=_box(dimension, noise))
    return _with_regulator(keys[2], model, dimension, actions, horizon)


def random_gp(
    key: Array, dimension: int, actions: int, horizon: int, *, lengthscale: Scalar | None = None, noise: Scalar = 0.3
) -> tuple[Regulator, GP]:
    """Return a regulator drawn from an RBF Gaussian process, and its class. The default lengthscale is √dim."""
    kernel = RBF(inputs.as_count("dimension", dimension) ** 0.5 if lengthscale is None else lengthscale)
    model = GP(kernel, noise, scale=0.5, space=_box(dimension, noise))
    return _with_regulator(key, model, dimension, actions, horizon)


def _laws(key: Array, *shape: int) -> Array:
    return dirichlet(key, jnp.full([inputs.as_count("Each size", size) for size in shape], _SPARSE, float))


def _with_truth(key: Array, model: Class, states: int, actions: int, horizon: int) -> tuple[Any, Class]:
    """Rewards depend mostly on the state, so that a good policy needs the dynamics. Episodes start in state 0."""
    keys = jax.random.split(key, 3)
    rewards = 0.9 * jax.random.uniform(keys[0], (states, 1)) + 0.1 * jax.random.uniform(keys[1], (states, actions))
    return model.draw(keys[2], Task(horizon, states, actions, rewards=rewards, initial=jnp.arange(states) == 0)), model


def _with_regulator(key: Array, model: Class, dimension: int, actions: int, horizon: int) -> tuple[Any, Class]:
    """The reward is a bump around a goal near 0, and episodes start near 0."""
    keys = jax.random.split(key, 3)
    goal = 0.5 * jax.random.normal(keys[0], (dimension,))
    starts = 0.5 * jax.random.normal(keys[1], (_START_STATES, dimension))
    task = Task(horizon, None, actions, rewards=jax.tree_util.Partial(_bump, goal), initial=starts)
    return model.draw(keys[2], task), model


def _box(dimension: int, noise: Scalar) -> Grid | None:
    """Cover the means and four noise scales more, finely enough for the noise unless that is traced."""
    if dimension not in DEFAULT_SIZES:
        return None
    noise = inputs.as_positive("noise", noise)
    reach = _MEANS_WITHIN + 4 * noise
    if not isinstance(noise, float):
        return Grid(-reach, reach)
    if not 1e-30 < noise < 1e30:
        raise InputError(f"noise is {noise}; states are of order 1, so give a noise nearer to that.")
    return Grid(-reach, reach, 1 + math.ceil(2 * reach / (_SPACING[dimension] * noise)))


def _cosines(frequencies: Array, phases: Array, actions: Array, state: Array, action: Array) -> Array:
    return jnp.kron(actions[action], jnp.cos(matmul(state, frequencies) + phases)) / len(phases) ** 0.5


def _bump(goal: Array, state: Array, action: Array) -> Array:
    return jnp.exp(-2 * jnp.mean((state - goal) ** 2))
