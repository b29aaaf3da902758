"""What PS-PO and CPPO know of a model class. Every model is an `MDP`, on nodes if states are continuous."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import Module
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.solution import RadiusKind, Route, Solution
from jaxrl_pess.core.status import InputError
from jaxrl_pess.core.task import Task
from jaxrl_pess.simulate.simulator import Simulator


class Draws(NamedTuple):
    """Many models, in little memory."""

    seeds: Array
    model_of: Callable[[Array], MDP]


class ConfidenceSet(Module):
    """The models within `radius` of the estimate, each given by an array of parameters that sets its dynamics."""

    is_finite: ClassVar[bool] = False
    """If so, `start` gives every member in turn. If not, the parameters form a convex set."""

    radius: Float[Array, ""]

    @abc.abstractmethod
    def centre(self) -> Array:
        """Return the parameters of the estimate."""

    @abc.abstractmethod
    def model(self, parameters: Array) -> MDP: ...

    def oracle(self, parameters: Array, gradient: Array) -> Array:
        """Return the member that minimises Σ gradient·parameters. An inexact oracle starts from `parameters`."""
        return parameters

    @property
    def num_starts(self) -> int:
        return 8

    def start(self, key: Array, index: Int[Array, ""]) -> Array:
        """Return one of `num_starts` members from which to search."""
        return self.oracle(self.centre(), jax.random.normal(jax.random.fold_in(key, index), self.centre().shape))

    @abc.abstractmethod
    def relaxed(self) -> MDP:
        """Return a model whose every backup is at most that of every member, each pair taking its own worst."""

    @abc.abstractmethod
    def deviation(self) -> Float[Array, "#H S A"]:
        """Return, for each pair, a bound on the L1 distance from the estimate to any member."""


class Fit(Module):
    """What a class makes of one log."""

    extrapolates: ClassVar[bool] = False
    """Whether an unlogged pair falls back on a prior mean that may look good. `PSPO()` then shuns uncertain values."""

    task: Task
    """The task on finitely many states or nodes, with a start distribution, and known rewards if it has them."""
    coverage: Float[Array, "#H S A"]
    """How much the log says about each pair, roughly in rows: 0 if nothing."""
    status: Any

    @property
    def route(self) -> Route:
        return "exact"

    @property
    def sampling_route(self) -> Route:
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

    def confidence_set(self, radius: Any) -> ConfidenceSet:
        raise self._lacks("confidence_set")

    def radius(self, key: Array, failure_probability: Any) -> tuple[Array, RadiusKind]:
        """Return a radius from the data, meant to reach the true model except with this probability."""
        raise self._lacks("radius")

    def pair_radius(self, key: Array, failure_probability: Any) -> tuple[Array, RadiusKind]:
        """Like `radius`, where it is enough that `relaxed` and `deviation` hold for the true model."""
        return self.radius(key, failure_probability)

    def corollary_radius(self, failure_probability: Any, constant: Any) -> Array:
        """Return the ξ of the class's theorem or corollary in Uehara and Sun."""
        raise self._lacks("corollary_radius")

    def policy(self, probabilities: Float[Array, "H S A"], scores: Float[Array, "H S A"]) -> Any:
        """Return the policy to hand out. `scores` are the probabilities' logarithms, which can be extrapolated."""
        return Policy(probabilities, advised=jnp.broadcast_to(self.advised, probabilities.shape[:2]))

    def publish(self, solution: Solution, probabilities: Float[Array, "H S A"]) -> Solution:
        """Finish a solution that was found on the nodes."""
        return solution

    @property
    def advised(self) -> Bool[Array, "#H S"]:
        return ((self.coverage > 0) & self._feasible).any(axis=-1)

    def preference(self, is_cautious: bool) -> Float[Array, "H S A"]:
        """Return the logits from which to start, and so to break ties; −inf bars an action.

        Caution prefers better covered actions. Unless rewards are known it keeps to covered ones, and where there is
        none, to the one that is best covered overall.
        """
        task, weight = self.task, jnp.ones_like(self.coverage)
        if is_cautious and task.rewards is None:
            overall = jnp.where(self._feasible, self.coverage.sum(axis=1, keepdims=True), -1)
            weight = jnp.where(
                self.advised[..., None], self.coverage, overall >= 0.999 * overall.max(-1, keepdims=True)
            )
        elif is_cautious:
            weight += self.coverage
        return jnp.broadcast_to(jnp.log(weight * self._feasible), (task.horizon, task.num_states, task.num_actions))

    def _lacks(self, method: str) -> InputError:
        return InputError(f"{type(self).__name__} has no `{method}`, which this algorithm needs. Add it, or use PSPO.")

    @property
    def _feasible(self) -> Any:
        return True if self.task.feasible is None else self.task.feasible[None]


class ModelClass(Module):
    """A set of transition models, with a prior on it."""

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
        """Return a member to compare with the true model."""
        return self.draw(jax.random.fold_in(key, index), truth.task)
