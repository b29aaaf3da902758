"""The three protocols of a model class: `ModelClass` turns a log into a `Fit`, which gives a `ConfidenceSet`.

They are all that the model-based algorithms know of a class. Every model is an `MDP`, on nodes if states are
continuous. Every method runs under `jit` and `vmap`, so no shape or branch may depend on an array's values.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_pess._backend import Flags, Scalar
from jaxrl_pess.core import MDP, AbstractPolicy, Dataset, Policy, RadiusKind, Route, Solution, Task
from jaxrl_pess.core.module import Module, replace
from jaxrl_pess.core.status import InputError
from jaxrl_pess.simulate.simulator import Simulator


class Draws(NamedTuple):
    """Many models in little memory: draw i is `model_of(seeds[i])`."""

    seeds: Array
    model_of: Callable[[Array], MDP]


class ConfidenceSet(Module):
    """The models within `radius` of the estimate. Each is given by one array of parameters, which sets its dynamics.

    A subclass supplies `centre`, `model`, `relaxed` and `deviation`. A convex set adds `oracle`. A finite set instead
    sets `is_finite`, and lists its members with `num_starts` and `start`.

    | algorithm | calls, besides `centre` and `model` |
    |---|---|
    | `CPPO` | `relaxed`, `num_starts` and `start`; if the set is convex, `oracle` and the gradient of `model` |
    | `RobustValueIteration` | `relaxed` |
    | `RewardPenalty` | `deviation` |

    Laws:
        - `centre`, `start` and `oracle` return members, all of one shape and dtype. Unless the set is finite, every
          weighted mean of members is a member too.
        - Members are valid models that differ only in their dynamics.
        - `oracle(x, gradient)` has no larger a sum of gradient·parameters than any member, or is near that.
        - No policy is worth more in `relaxed()` than in any member.
        - No member's law at a pair is farther from the centre's than `deviation()`, in L1.
    """

    is_finite: ClassVar[bool] = False
    """If so, `start` gives every member in turn. If not, the parameters form a convex set."""

    radius: Scalar

    @abc.abstractmethod
    def centre(self) -> Array:
        """Return the parameters of the estimate."""

    @abc.abstractmethod
    def model(self, parameters: Array) -> MDP:
        """Return the model that has these parameters."""

    def oracle(self, parameters: Array, gradient: Array) -> Array:
        """Return the member that minimises Σ gradient·parameters. An inexact oracle starts from `parameters`."""
        return parameters

    @property
    def num_starts(self) -> int:
        """How many members `start` offers."""
        return 8

    def start(self, key: Array, index: Int[Array, ""]) -> Array:
        """Return one of `num_starts` members from which to search: by default, the farthest in a random direction."""
        return self.oracle(self.centre(), jax.random.normal(jax.random.fold_in(key, index), self.centre().shape))

    @abc.abstractmethod
    def relaxed(self) -> MDP:
        """Return a model whose every backup is at most that of every member, each pair taking its own worst."""

    @abc.abstractmethod
    def deviation(self) -> Float[Array, "#H S A"]:
        """Return, for each pair, a bound on the L1 distance from the estimate to any member."""


class Fit(Module):
    """What a model class makes of one log: an estimate, a posterior and, if it can, confidence sets.

    A subclass supplies `estimate` and `sample`, and keeps what they need in fields after `task`, `coverage` and
    `status`. For the algorithms that use a set, it adds `confidence_set` and a radius.

    | algorithm | calls | for a radius that is not given |
    |---|---|---|
    | `PSPO` | `samples`, which by default calls `sample` | |
    | `OneSample` | `sample` | |
    | `PolicyGradient` | `estimate` | |
    | `CPPO` | `confidence_set` | `radius`; for `CPPO.paper`, `corollary_radius` |
    | `RobustValueIteration`, `RewardPenalty` | `confidence_set` | `pair_radius`, which by default calls `radius` |

    Each then hands out its result through `policy` and `publish`, which only a fit on nodes overrides.

    Laws:
        - Every model is valid, has the task's states and actions, and allows each action that the task does. Its
          horizon, discount and start, and its rewards if the task knows them, are replaced by the task's.
        - `sample` depends on its key alone, and gives the same shapes for every key.
        - Each of the `samples` is distributed as a `sample` is, though they need not be independent.
        - The centre of `confidence_set(radius)` is a model of greatest likelihood, and a larger radius loses no member.
        - A radius is finite and at least 0, and does not shrink as `failure_probability` falls.
    """

    extrapolates: ClassVar[bool] = False
    """Whether an unlogged pair falls back on a prior mean that may look good. `PSPO()` then shuns uncertain values."""

    task: Task
    """The task on finitely many states or nodes, with a start distribution, and known rewards if it has them."""
    coverage: Float[Array, "#H S A"]
    """How much the log says about each pair, roughly in rows: 0 if nothing."""
    status: Flags
    """0, or the `Status` flags that say why the fit is of no use."""

    @property
    def route(self) -> Route:
        """The approximation behind the estimate and the sets, which a solution reports."""
        return "exact"

    @property
    def sampling_route(self) -> Route:
        """The approximation behind the posterior's draws."""
        return self.route

    @abc.abstractmethod
    def estimate(self) -> MDP:
        """Return the model of greatest likelihood."""

    @abc.abstractmethod
    def sample(self, key: Array) -> MDP:
        """Draw a model from the posterior."""

    def samples(self, key: Array, count: int) -> Draws:
        """Draw many models from the posterior. A class that needs a Markov chain can run one for them all."""
        return Draws(jax.random.split(key, count), self.sample)

    def confidence_set(self, radius: Scalar) -> ConfidenceSet:
        """Return the models within `radius` of the estimate, by the class's own measure of distance."""
        raise self._lacks("confidence_set")

    def radius(self, key: Array, failure_probability: Scalar) -> tuple[Array, RadiusKind]:
        """Return a radius from the data, meant to reach the true model except with this probability."""
        raise self._lacks("radius")

    def pair_radius(self, key: Array, failure_probability: Scalar) -> tuple[Array, RadiusKind]:
        """Like `radius`, where it is enough that `relaxed` and `deviation` hold for the true model."""
        return self.radius(key, failure_probability)

    def corollary_radius(self, failure_probability: Scalar, constant: Scalar) -> Array:
        """Return the ξ of the class's theorem or corollary in Uehara and Sun."""
        raise self._lacks("corollary_radius")

    def policy(self, probabilities: Float[Array, "H S A"], scores: Float[Array, "H S A"]) -> AbstractPolicy:
        """Return the policy to hand out. `scores` are the probabilities' logarithms, which can be extrapolated."""
        return Policy(probabilities, advised=jnp.broadcast_to(self.advised, probabilities.shape[:2]))

    def publish(self, solution: Solution, probabilities: Float[Array, "H S A"]) -> Solution:
        """Finish a solution that was found on the nodes, where its policy has these probabilities."""
        return solution

    @property
    def advised(self) -> Bool[Array, "#H S"]:
        """The states in which the log covers some feasible action."""
        return ((self.coverage > 0) & jnp.broadcast_to(self.task.allowed, self.coverage.shape)).any(axis=-1)

    def _lacks(self, method: str) -> InputError:
        return InputError(f"{type(self).__name__} has no `{method}`, which this algorithm needs. Add it, or use PSPO.")


Family = TypeVar("Family", bound=ConfidenceSet)


class ParametricFit(Fit, Generic[Family]):
    """A fit whose confidence set already knows the estimate, and how parameters make a model."""

    family: Family
    """The set at radius 0."""

    def estimate(self) -> MDP:
        return self.family.model(self.family.centre())

    def confidence_set(self, radius: Scalar) -> Family:
        return replace(self.family, radius=radius)


class ModelClass(Module):
    """A set of transition models, with a prior on it. Its real-valued settings are leaves.

    A subclass supplies `fit`, which is all that an algorithm calls. `diagnostics.bayesian_gap` needs `draw`, and
    `diagnostics.concentrability` needs `rival`, which by default calls `draw`.

    Laws:
        - `fit` counts each row `data.row_weight` times. A row of weight 0 may hold anything, and changes nothing.
        - A log that the class cannot have produced sets the fit's `status`. A task whose shape it cannot serve
          raises `InputError`.
        - A fit's `sample` is from the posterior of the prior that `draw` draws from, unless the class says otherwise.
    """

    is_shift_invariant: ClassVar[bool] = False
    """Whether `fit` may be given the task and log with a constant taken from every reward, which keeps precision.

    It may if it assumes nothing about the size of a reward, and its models end no episode unless the log does.
    """

    @abc.abstractmethod
    def fit(self, task: Task, data: Dataset, is_cautious: bool = True) -> Fit:
        """Learn from one log. Rewards that the task lacks are learned: with caution, less a penalty for their noise."""

    def draw(self, key: Array, task: Task) -> MDP | Simulator:
        """Draw a true model from the prior. The task gives its rewards and its start."""
        raise InputError(f"{type(self).__name__} has no prior to draw from. Give it a method `draw`.")

    def num_rivals(self, task: Task) -> int | None:
        """Return how many rivals attain the concentrability coefficient, if finitely many do."""
        return None

    def rival(self, key: Array, truth: Any, index: Int[Array, ""]) -> MDP | Simulator:
        """Return a member to compare with the true model, which is of whatever type `draw` returns."""
        return self.draw(jax.random.fold_in(key, index), truth.task)
