"""Keep a policy on continuous states to what its logger sometimes did."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_pess._backend import Numbers
from jaxrl_pess.core import inputs
from jaxrl_pess.core.acting import ContinuousPolicy
from jaxrl_pess.core.inputs import ArrayOrList
from jaxrl_pess.core.module import Module, field, replace

_LEAST_SUPPORTED_MASS = 0.5


def least_propensity(actions: int) -> float:
    """Return the chance with which a logger must take an action for it to be advised."""
    return 0.05 / actions


def supported(chances: Numbers, logged: Numbers) -> Numbers:
    """Drop the actions that the logger seldom takes. If they were most of the choice, drop it all."""
    kept = chances * (logged >= least_propensity(chances.shape[-1]))
    mass = kept.sum(axis=-1, keepdims=True)
    return kept * (mass >= _LEAST_SUPPORTED_MASS) / mass.clip(min=_LEAST_SUPPORTED_MASS)


class HabitTree(Module):
    """A decision tree of the logger's probabilities. A leaf is its own child, so every path has `depth` splits.

    It splits on a state's numbers, on some linear scores of them, and on the step. Arrays may be NumPy's or JAX's.
    """

    scores: Float[Array, "dim scores"]
    feature: Int[Array, " nodes"]
    threshold: Float[Array, " nodes"]
    children: Int[Array, "nodes 2"]
    chances: Float[Array, "nodes A"]
    depth: int = field(static=True)

    def __call__(self, step: ArrayLike, states: Numbers) -> Float[Array, "m A"]:
        return self.chances[self.leaf(step, states)]

    def leaf(self, step: ArrayLike, states: Numbers) -> Numbers:
        xp, rows = states.__array_namespace__(), np.arange(len(states))
        scores = xp.sum(states[:, :, None] * self.scores[None], axis=1)
        features = xp.concatenate([states, scores, xp.broadcast_to(step, len(states))[:, None]], axis=1)
        node = xp.zeros(len(states), "int32")
        for _ in range(self.depth):
            node = self.children[node, (features[rows, self.feature[node]] > self.threshold[node]).astype("int32")]
        return node


class Guarded(ContinuousPolicy):
    """A policy that gives no advice where the logger seldom did as it says.

    Methods take one state [dim], or states [..., dim], in the log's own units.
    """

    policy: ContinuousPolicy
    habits: HabitTree
    origin: Float[Array, "2 dim"] | None = None
    """What `policy` and `habits` measure states from, as a sum of two rows: one float32 could not hold it."""
    value_origin: Float[Array, " H"] | None = None
    """What `policy` measures each step's values from."""

    @property
    def horizon(self) -> int | None:
        return self.policy.horizon

    def __call__(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        """Return the probability of each action."""
        state = self.from_origin(state)
        chances = self.policy(step, state)
        kept = self._supported(chances, step, state)
        return jnp.where(kept.any(axis=-1, keepdims=True), kept, chances)

    def q(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        q = self.policy.q(step, self.from_origin(state))
        return q if self.value_origin is None else q + jnp.asarray(self.value_origin)[step]

    def advice(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        """Return the probability of each action, or all 0 where there is no advice."""
        state = self.from_origin(state)
        return self._supported(self.policy.advice(step, state), step, state)

    def unless_failed(self, ok: Bool[Array, ""]) -> Self:
        return replace(self, policy=self.policy.unless_failed(ok))

    def from_origin(self, state: ArrayOrList) -> Numbers:
        """Subtract the origin, in float64 if nothing has been rounded yet."""
        states = inputs.as_numbers("state", state)
        if self.origin is None or states.shape[-1:] != self.origin.shape[1:]:  # the policy refuses a wrong shape
            return states
        xp = jnp if inputs.is_traced(states, self.origin) else np
        coarse, fine = (xp.broadcast_to(part, states.shape) for part in xp.asarray(self.origin))
        return xp.asarray(states, float) - coarse - fine

    def _supported(self, chances: Array, step: ArrayLike, state: ArrayOrList) -> Array:
        habits = jax.tree.map(jnp.asarray, self.habits)
        logged = habits(step, jnp.asarray(state, float).reshape(-1, len(habits.scores))).reshape(chances.shape)
        return jnp.asarray(supported(chances, logged))


class OrAsBefore(ContinuousPolicy):
    """A guarded policy, with the logger's habits wherever it has no advice."""

    guarded: Guarded

    def __call__(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "m A"]:
        advice = self.guarded.advice(step, state)
        before = self.guarded.habits(step, jnp.asarray(self.guarded.from_origin(state)))
        return jnp.where(advice.any(axis=1, keepdims=True), advice, before)

    def unless_failed(self, ok: Array) -> Self:
        return replace(self, guarded=self.guarded.unless_failed(ok))
