"""How a problem with continuous states is put on finitely many nodes."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxrl_pess.core import inputs
from jaxrl_pess.core.acting import ContinuousPolicy
from jaxrl_pess.core.dynamics import Operator
from jaxrl_pess.core.module import Module, field, replace
from jaxrl_pess.core.solution import Route
from jaxrl_pess.core.status import Status, require
from jaxrl_pess.core.task import Task

Mean = Callable[[Array, Array], Array]
"""The mean next state, from a state and an action."""


class States(NamedTuple):
    """Weighted states."""

    points: Float[Array, "n dim"]
    weight: Float[Array, " n"]


class Nodes(Module):
    """The states at which values are kept."""

    route: ClassVar[Route]

    @property
    @abc.abstractmethod
    def points(self) -> Float[Array, "N dim"]: ...

    @abc.abstractmethod
    def initial(self, starts: States) -> Float[Array, " N"]: ...

    @abc.abstractmethod
    def operator(self, means: Float[Array, "N*A dim"], noise: Any) -> Operator:
        """Return the law of the next state, which is normal about each pair's mean."""

    @abc.abstractmethod
    def extend(self, probabilities: Float[Array, "H N A"], scores: Float[Array, "H N A"]) -> Callable[..., Array]:
        """Return a pytree that gives the probabilities at any step and state."""

    @abc.abstractmethod
    def is_near(self, marked: Bool[Array, " N"], state: Float[Array, " dim"]) -> Bool[Array, ""]:
        """Say whether the state is among the nodes, and its nearest one is marked."""

    def escape(self, means: Float[Array, "N*A dim"], noise: Any) -> Float[Array, " N*A"]:
        """Return each pair's chance of leading to where the nodes cannot follow."""
        return jnp.zeros(len(means))

    def status(self, seen: States, noise: Any, missed_variance: Any) -> Any:
        return 0

    def on_pairs(self, function: Mean, num_actions: int) -> Float[Array, "N*A ..."]:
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
        shared = {"reward_range": task.reward_range, "discount": task.discount}
        return replace(finite, **shared, initial=self.initial(starts), rewards=known, status=status)


class Space(Module):
    """A way to choose nodes."""

    @abc.abstractmethod
    def candidates(self, seen: States) -> Float[Array, "n dim"]:
        """Return states that span the region of interest, before any model is fitted."""

    @abc.abstractmethod
    def nodes(self, seen: States, starts: States, task: Task, mean: Mean, noise: Any) -> Nodes: ...


class NodePolicy(ContinuousPolicy):
    """A randomised policy that acts at any state. Methods take one state [dim], or states [..., dim].

    If the solve failed, the step is out of range or the state is not finite, probabilities are NaN.
    """

    rule: Any
    nodes: Nodes
    covered: Bool[Array, " N"]
    ok: Bool[Array, ""]
    steps: int = field(static=True)

    @property
    def horizon(self) -> int:
        return self.steps

    def __call__(self, step: ArrayLike, state: ArrayLike) -> Float[Array, "... A"]:
        """Return the probability of each action."""
        return self._at(step, state, lambda index, x, ok: jnp.where(ok, self.rule(index, x), jnp.nan))

    def advised(self, step: ArrayLike, state: ArrayLike) -> Bool[Array, "..."]:
        """Say whether the state is among the nodes, and the log has any evidence about it."""
        return self._at(step, state, lambda _, x, ok: ok & self.nodes.is_near(self.covered, x))

    def advice(self, step: ArrayLike, state: ArrayLike) -> Float[Array, "... A"]:
        return self(step, state) * self.advised(step, state)[..., None]

    def unless_failed(self, ok: Bool[Array, ""]) -> "NodePolicy":
        return replace(self, ok=self.ok & ok)

    def _at(self, step: ArrayLike, state: ArrayLike, function: Callable[[Array, Array, Array], Array]) -> Array:
        index, states, is_in_range = inputs.as_query(step, state, self.horizon, self.nodes.points.shape[1])
        results = jax.vmap(lambda x: function(index, x, self.ok & is_in_range & jnp.isfinite(x).all()))(
            states.reshape(-1, states.shape[-1])
        )
        return results.reshape(states.shape[:-1] + results.shape[1:])
