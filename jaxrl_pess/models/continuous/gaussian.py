"""What KNR and GP share: s′ = Wᵀφ(s, a) + noise, with a Gaussian prior on W."""

import abc
import math
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Scalar, linalg, matmul
from jaxrl_pess.core import MDP, Dataset, Policy, RadiusKind, Route, Solution, Task, inputs
from jaxrl_pess.core.module import Module, field, replace
from jaxrl_pess.core.planning import mass_under
from jaxrl_pess.core.status import InputError, Status, first_cause, require
from jaxrl_pess.estimators import RBF, StateFeatures
from jaxrl_pess.estimators.nystrom import greedy_landmarks
from jaxrl_pess.models.base import Fit, ModelClass, ParametricFit
from jaxrl_pess.models.continuous.grid import DEFAULT_SIZES, Grid
from jaxrl_pess.models.continuous.regression import Posterior, regress
from jaxrl_pess.models.continuous.regulator import Regulator, starts_of
from jaxrl_pess.models.continuous.rollouts import Rollouts
from jaxrl_pess.models.continuous.shift_set import ShiftSet
from jaxrl_pess.models.continuous.space import NodePolicy, Nodes, PairFunction, Space, States

# A pair is covered once the log has removed this share of its prior variance.
_LEAST_EXPLAINED = 0.01
# Learned rewards vary over this many standard deviations of the states, for each √dim.
_REWARD_LENGTHSCALE = 0.5
# How many states stand for the region that a model from the prior visits.
_PRIOR_STATES = 1024


class ByAction(Module):
    """A map of the state, of which each action gets its own copy."""

    of_state: Callable[[Array], Array]
    num_actions: int = field(static=True)

    def __call__(self, state: Array, action: Array) -> Array:
        return jnp.kron(jax.nn.one_hot(action, self.num_actions), self.of_state(state))


class LinearMean(Module):
    """The mean next state Wᵀφ(s, a)."""

    features: PairFunction
    weights: Float[Array, "p dim"]

    def __call__(self, state: Array, action: Array) -> Array:
        return matmul(self.features(state, action), self.weights)


class GaussianClass(ModelClass):
    """A subclass supplies the features and the radii."""

    is_shift_invariant = True
    is_spectral: ClassVar[bool]
    """Whether the confidence set is the KNR's, in the spectral norm, or the GP's."""

    noise: Scalar | None
    scale: Scalar
    space: Space | None

    def __init__(self, noise: Scalar | None, scale: Scalar, space: Space | None) -> None:
        self.noise = None if noise is None else inputs.as_positive("noise", noise)
        self.scale, self.space = inputs.as_positive("scale", scale), space
        if not isinstance(space, Space | None):
            raise InputError(f"space is {space!r}; give Grid(low, high) or Rollouts().")

    @abc.abstractmethod
    def feature_map(self, seen: States, candidates: Array, num_actions: int) -> tuple[PairFunction, Scalar, Flags]:
        """Return φ(state, action), the largest share of the prior's variance that it misses, and its status."""

    @abc.abstractmethod
    def draw_mean(self, key: Array, points: Float[Array, "n dim"], num_actions: int) -> LinearMean:
        """Draw the mean next state from the prior, for use in the region that the points span."""

    @abc.abstractmethod
    def radius(self, posterior: Posterior, failure_probability: Scalar) -> Array:
        """Return the default radius, as `Fit.radius` does."""

    @abc.abstractmethod
    def corollary_radius(self, posterior: Posterior, failure_probability: Scalar) -> Array:
        """Return the corollary's radius, without its constant."""

    def fit(self, task: Task, data: Dataset, is_cautious: bool = True) -> Fit:
        if not task.is_continuous or not task.stationary:
            raise InputError(f"{type(self).__name__} needs continuous states, and one law for all steps.")
        data = data.without_junk()
        state, action, reward, reached, weight = (
            jax.lax.collapse(x, 0, 2) for x in (data.state, data.action, data.reward, data.next_state, data.row_weight)
        )
        starts = States(data.state[:, 0], data.row_weight[:, 0])
        if task.starts is not None:
            if task.starts.shape[1] != state.shape[1]:
                raise InputError(f"The task's start states must have the log's {state.shape[1]} coordinates.")
            starts = States(task.starts, jnp.ones(len(task.starts)))
        seen = jax.tree.map(lambda *x: jnp.concatenate(x), States(state, weight), States(reached, weight), starts)
        space = self.space or (Grid() if state.shape[1] in DEFAULT_SIZES else Rollouts())
        features, missed, status = self.feature_map(seen, space.candidates(seen), task.num_actions)
        posterior = regress(features, (state, action, reached, weight), self.scale, self.noise)
        nodes = space.nodes(seen, starts, task, LinearMean(features, posterior.mean), posterior.noise)

        on_nodes, table = nodes.task(task, starts), nodes.on_pairs(features, task.num_actions)
        basis = _in_fixed_orientation(matmul(table, posterior.root))
        covered, rewards = _is_covered(table, basis, posterior), on_nodes.rewards
        if rewards is None:
            rewards, is_known = _learn_rewards(task, nodes, (state, action, reward, weight), is_cautious)
            covered &= is_known

        status |= posterior.status | require(jnp.isfinite(table), Status.BAD_FEATURES) | on_nodes.status
        if data.terminated is not None:
            status |= require(~data.terminated | (data.row_weight == 0), Status.ZERO_LIKELIHOOD)
        placed = nodes.check_cover(seen, posterior.noise, missed) | nodes.check_cover(starts, posterior.noise, missed)
        means, coverage = matmul(table, posterior.mean), covered.reshape(rewards.shape).astype(float)
        family = ShiftSet(0.0, on_nodes, nodes, rewards, means, basis, posterior.noise, self.is_spectral)
        return _GaussianFit(on_nodes, coverage, first_cause(status, placed), family, self, posterior)

    def draw(self, key: Array, task: Task) -> Regulator:
        starts = starts_of(task)
        if self.noise is None:
            raise InputError("The prior is over the mean alone. Give the class its `noise`.")
        # Without a box, features are fitted to where a typical model leads: within a few `scale` of 0.
        grid = self.space if isinstance(self.space, Grid) and self.space.low is not None else None
        cloud = jax.random.normal(jax.random.key(0), (_PRIOR_STATES, starts.points.shape[1]))
        points = grid.candidates(starts) if grid else jnp.concatenate([starts.points, 2 * self.scale * cloud])
        return Regulator(task, self.draw_mean(key, points, task.num_actions), self.noise, grid)


def default_rank(dimension: int) -> int:
    """Return how many landmarks represent a kernel on states of this dimension."""
    return min(32 * dimension**2, 256)


def _in_fixed_orientation(basis: Float[Array, "N*A p"]) -> Float[Array, "N*A p"]:
    """Rotate B to a form that depends only on the covariance BBᵀ, so that a key draws the same model everywhere.

    The signs and order of singular vectors, and ties between landmarks, are settled by rounding, which differs between
    machines. Each only rotates B. The QR factor of its product with a fixed matrix rotates with it, and so undoes that.
    """
    probes = jax.random.normal(jax.random.key(0), basis.shape)
    rotation, triangle = linalg.qr(matmul(jax.lax.stop_gradient(basis).T, probes))
    return matmul(basis, jnp.where(jnp.diag(triangle)[None] < 0, -rotation, rotation))


def _is_covered(table: Array, basis: Array, posterior: Posterior) -> Array:
    """Compare each pair's posterior variance with its prior one."""
    return posterior.ridge * jnp.sum(basis**2, axis=1) <= (1 - _LEAST_EXPLAINED) * jnp.sum(table**2, axis=1)


def _learn_rewards(task: Task, nodes: Nodes, rows: tuple[Array, ...], is_cautious: bool) -> tuple[Array, Array]:
    """Return the rewards on the nodes, shrunk towards the least possible, and which pairs the log covers.

    They are regressed on RBF features of their own, as those of the dynamics need not describe the reward.
    """
    (state, action, reward, weight), (low, high), dimension = rows, task.reward_range, nodes.points.shape[1]
    standard = StateFeatures().scaled_to(state, weight)
    kernel = RBF(_REWARD_LENGTHSCALE * math.sqrt(dimension))
    landmarks = greedy_landmarks(kernel, jax.vmap(standard)(nodes.points), default_rank(dimension))[0]
    features = ByAction(lambda x: landmarks(standard(x)), task.num_actions)
    posterior = regress(features, (state, action, (reward[:, None] - low) / task.reward_span, weight), 1.0)
    table = nodes.on_pairs(features, task.num_actions)
    basis = matmul(table, posterior.root)
    penalty = is_cautious * math.sqrt(math.log(task.num_actions)) * posterior.noise * jnp.linalg.norm(basis, axis=1)
    rewards = jnp.clip(low + task.reward_span * (matmul(table, posterior.mean[:, 0]) - penalty), low, high)
    return rewards.reshape(1, -1, task.num_actions), _is_covered(table, basis, posterior)


class _GaussianFit(ParametricFit[ShiftSet]):
    extrapolates = True
    model: GaussianClass
    posterior: Posterior

    @property
    def route(self) -> Route:
        return self.family.nodes.route

    def sample(self, key: Array) -> MDP:
        return self.family.shifted(self.posterior.noise * jax.random.normal(key, self.posterior.mean.shape))

    def radius(self, key: Array, failure_probability: Scalar) -> tuple[Array, RadiusKind]:
        return self.model.radius(self.posterior, failure_probability), "calibrated"

    def corollary_radius(self, failure_probability: Scalar, constant: Scalar) -> Array:
        return constant * self.model.corollary_radius(self.posterior, failure_probability)

    def policy(self, probabilities: Array, scores: Array) -> NodePolicy:
        nodes = self.family.nodes
        return NodePolicy(nodes.extend(probabilities, scores), nodes, self.advised[0], jnp.bool_(True), len(scores))

    def publish(self, solution: Solution, probabilities: Array) -> Solution:
        mass = mass_under(self.estimate(), Policy(probabilities))
        escapes = self.family.nodes.check_escape(mass, self.family.means, self.posterior.noise)
        return replace(solution, v=None, q=None, status=solution.status | escapes)
