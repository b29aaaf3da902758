"""How a problem with continuous states is put on finitely many nodes."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_pess._backend import Flags, Scalar
from jaxrl_pess.core import ArrayOrList, ContinuousPolicy, Route, Rule, Task, inputs
from jaxrl_pess.core.dynamics import Operator
from jaxrl_pess.core.module import Module, field, replace
from jaxrl_pess.core.status import Status, require

PairFunction = Callable[[Array, Array], Array]
"""A function of a state and an action, such as their features or the mean next state."""


class States(NamedTuple):
    """Weighted states."""

    points: Float[Array, "n dim"]
    weight: Float[Array, " n"]


class Nodes(Module):
    """The states at which values are kept."""

    route: ClassVar[Route]

    @property
    @abc.abstractmethod
    def points(self) -> Float[Array, "N dim"]:
        """The nodes' coordinates."""

    @abc.abstractmethod
    def initial(self, starts: States) -> Float[Array, " N"]:
        """Return the distribution on the nodes that stands for these start states."""

    @abc.abstractmethod
    def operator(self, means: Float[Array, "N*A dim"], noise: Scalar) -> Operator:
        """Return the law of the next state, which is normal about each pair's mean."""

    @abc.abstractmethod
    def extend(self, probabilities: Float[Array, "H N A"], scores: Float[Array, "H N A"]) -> Rule:
        """Return a pytree that gives the probabilities at any step and state."""

    @abc.abstractmethod
    def is_near(self, marked: Bool[Array, " N"], state: Float[Array, " dim"]) -> Bool[Array, ""]:
        """Say whether the state is among the nodes, and its nearest one is marked."""

    def check_escape(self, mass: Float[Array, "H N A"], means: Float[Array, "N*A dim"], noise: Scalar) -> Flags:
        """Flag an occupancy that too often leads, before its last step, to where the nodes cannot follow."""
        return 0

    def check_cover(self, seen: States, noise: Scalar, missed_variance: Scalar) -> Flags:
        """Flag nodes that do not reach these states, or are too coarse for the noise or for a kernel's landmarks."""
        return 0

    def on_pairs(self, function: PairFunction, num_actions: int) -> Float[Array, "N*A ..."]:
        """Evaluate a function at every node and action."""
        actions = jnp.arange(num_actions, dtype=jnp.int32)
        return jax.lax.collapse(jax.vmap(jax.vmap(function, (None, 0)), (0, None))(self.points, actions), 0, 2)

    def task(self, task: Task, starts: States) -> Task:
        """Return the same task on the nodes."""
        finite = Task(task.horizon, len(self.points), task.num_actions)
        known, status = None, task.status
        if task.reward_function is not None:
            known = self.on_pairs(task.reward_function, task.num_actions).astype(float)
            known = known.reshape(1, len(self.points), task.num_actions)
            status |= require(task.allows_reward(known), Status.BAD_MODEL)
        finite = replace(finite, reward_range=task.reward_range, discount=task.discount)
        return replace(finite, initial=self.initial(starts), rewards=known, status=status)


class Space(Module):
    """A way to choose nodes."""

    @abc.abstractmethod
    def candidates(self, seen: States) -> Float[Array, "n dim"]:
        """Return states that span the region of interest, before any model is fitted."""

    @abc.abstractmethod
    def nodes(self, seen: States, starts: States, task: Task, mean: PairFunction, noise: Scalar) -> Nodes:
        """Return the nodes, given the estimated model's mean next state and noise."""


class NodePolicy(ContinuousPolicy):
    """A randomised policy that acts at any state. Methods take one state [dim], or states [..., dim].

    If the solve failed, the step is out of range or the state is not finite, probabilities are NaN.
    """

    rule: Rule
    nodes: Nodes
    covered: Bool[Array, " N"]
    ok: Bool[Array, ""]
    steps: int = field(static=True)

    @property
    def horizon(self) -> int:
        return self.steps

    def __call__(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        """Return the probability of each action."""
        return self._at(step, state, lambda index, x, ok: jnp.where(ok, self.rule(index, x), jnp.nan))

    def advised(self, step: ArrayLike, state: ArrayOrList) -> Bool[Array, "..."]:
        """Say whether the state is among the nodes, and the log has any evidence about it."""
        return self._at(step, state, lambda _, x, ok: ok & self.nodes.is_near(self.covered, x))

    def advice(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        return self(step, state) * self.advised(step, state)[..., None]

    def unless_failed(self, ok: Bool[Array, ""]) -> "NodePolicy":
        return replace(self, ok=self.ok & ok)

    def _at(self, step: ArrayLike, state: ArrayOrList, function: Callable[[Array, Array, Array], Array]) -> Array:
        """Apply `function(step, state, is_valid)` to each state."""
        index, states, is_in_range = inputs.as_query(step, state, self.horizon, self.nodes.points.shape[1])
        results = jax.vmap(lambda x: function(jnp.asarray(index), x, self.ok & is_in_range & jnp.isfinite(x).all()))(
            states.reshape(-1, states.shape[-1])
        )
        return results.reshape(states.shape[:-1] + results.shape[1:])
