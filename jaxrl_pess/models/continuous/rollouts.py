"""Nodes from rollouts, for more dimensions than a grid can cover. Between them, values and advantages are fitted."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, matmul, scan_steps
from jaxrl_pess.core import InputError, Module, Rule, Task, field, inputs
from jaxrl_pess.core.dynamics import Operator
from jaxrl_pess.estimators import FourierFeatures, Linear, StateFeatures
from jaxrl_pess.estimators.base import ridge_unit
from jaxrl_pess.estimators.nystrom import spread_rows
from jaxrl_pess.models.continuous.space import Nodes, PairFunction, Space, States
from jaxrl_pess.ops import ridge_solve

# Of the nodes, an eighth are start states, a quarter are logged, and the rest are rolled out.
_START_PARTS, _LOGGED_PARTS = 8, 4
# As a share of the largest ‖φ‖². Values at the nodes have no noise, so it need only keep the fit stable.
_RIDGE = 0.01


class Rollouts(Space):
    """Start states, logged states, and states that random actions reach in the estimated model.

    Args:
        features: The map on which values and advantages are regressed. By default 128 Fourier features.
        size: The number of nodes.
    """

    features: StateFeatures | None
    size: int = field(static=True)

    def __init__(self, features: StateFeatures | None = None, size: int = 1024) -> None:
        if not isinstance(features, StateFeatures | None) or inputs.as_count("size", size) < _START_PARTS:
            raise InputError("Rollouts takes a StateFeatures, such as PolynomialFeatures(2), and a size of at least 8.")
        self.features, self.size = features, size

    def candidates(self, seen: States) -> Array:
        return spread_rows(*seen, self.size)

    def nodes(self, seen: States, starts: States, task: Task, mean: PairFunction, noise: Scalar) -> Nodes:
        # These draws only place the nodes, like the points of a quadrature rule, so they are the same every time.
        feature_key, walk_key, shake_key = jax.random.split(jax.random.key(0), 3)
        first, logged = spread_rows(*starts, self.size // _START_PARTS), spread_rows(*seen, self.size // _LOGGED_PARTS)
        count = self.size - len(first) - len(logged)

        def advance(states: Array, key: Array) -> tuple[Array, Array]:
            action_key, noise_key = jax.random.split(key)
            actions = jax.random.randint(action_key, (len(states),), 0, task.num_actions)
            reached = jax.vmap(mean)(states, actions) + noise * jax.random.normal(noise_key, states.shape)
            return reached, reached

        walkers, keys = spread_rows(*starts, -(-count // task.horizon)), jax.random.split(walk_key, task.horizon)
        walked = jax.lax.collapse(scan_steps(advance, walkers, keys, task.horizon)[1], 0, 2)[:count]
        points, ones = jnp.concatenate([first, logged, walked]), jnp.ones(self.size)

        features = (self.features or FourierFeatures(feature_key)).scaled_to(points, ones)
        rows, regression = jax.vmap(features)(points), Linear(features)
        factor = regression.factorise(rows, ones, _RIDGE * ridge_unit(regression.variance(rows)))
        # The mean is fitted apart, so that constants are kept exactly and far from the nodes values fall back to it.
        slopes = jax.vmap(ridge_solve, (None, 0), 1)(factor, rows)
        fit = jnp.concatenate([slopes - slopes.mean(axis=1, keepdims=True), ones[None] / self.size])
        return RolloutNodes(points, features, fit, jax.random.normal(shake_key, (self.size, points.shape[1])))


class _Regressed(Operator):
    """Values are regressed on features, so a backup needs only each pair's expected next features."""

    expected_features: Float[Array, "1 N*A p"]
    fit: Float[Array, "1 p N"]

    def expect(self, values: Array) -> Array:
        return matmul(self.expected_features, matmul(self.fit, values)).reshape(self.num_states, -1)


class RolloutNodes(Nodes):
    """The nodes of `Rollouts`."""

    route = "rollouts"
    states: Float[Array, "N dim"]
    features: StateFeatures
    fit: Float[Array, "p N"]
    """From values at the nodes to their coefficients."""
    shake: Float[Array, "N dim"]
    """A standard normal draw for each node."""

    @property
    def points(self) -> Array:
        return self.states

    def initial(self, starts: States) -> Array:
        count = len(self.states) // _START_PARTS
        return (jnp.arange(len(self.states)) < count) / float(count)

    def operator(self, means: Array, noise: Scalar) -> Operator:
        """Step from each node with a noise and its opposite, the same for every action."""
        shake = noise * jnp.repeat(self.shake, len(means) // len(self.states), axis=0)
        reached = jax.vmap(jax.vmap(lambda x: _embed(self.features, x)))(jnp.stack([means + shake, means - shake]))
        return _Regressed(len(self.states), reached.mean(axis=0)[None], self.fit[None])

    def extend(self, probabilities: Array, scores: Array) -> Rule:
        advantages = scores - scores.mean(axis=-1, keepdims=True)
        return RolloutRule(self.features, matmul(self.fit[None], advantages))

    def is_near(self, marked: Array, state: Array) -> Array:
        """Near is within one standard deviation on average over the coordinates."""
        squares = jnp.mean(((self.states - state[None]) / jnp.atleast_2d(self.features.scale)) ** 2, axis=1)
        return marked[squares.argmin()] & (squares.min() <= 1)


def _embed(features: StateFeatures, state: Array) -> Array:
    return jnp.append(features(state), 1)


class RolloutRule(Module):
    """At any state, the softmax of advantages that were regressed on the features."""

    features: StateFeatures
    coefficients: Float[Array, "H d A"]

    def __call__(self, step: Array, state: Array) -> Array:
        return jax.nn.softmax(matmul(_embed(self.features, state), self.coefficients[step]))
