"""The one interface of every policy: probabilities, an action and advice, at a step and a state."""

import abc
from collections.abc import Callable
from functools import partial
from typing import Generic, Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_pess.core import inputs
from jaxrl_pess.core.inputs import ArrayOrList
from jaxrl_pess.core.module import Module, as_pytree, replace
from jaxrl_pess.core.status import InputError

FAILED = -1
"""The action of a policy whose solve failed."""

Rule = Callable[[Int[Array, ""], Float[Array, " dim"]], Float[Array, " A"]]
"""A policy on continuous states as a plain function: `rule(step, state)` gives the probability of each action."""


class AbstractPolicy(Module):
    """What every policy can be asked. Methods take one step, and one state or an array of them.

    If the solve failed, or a traced step or state is out of range, probabilities are NaN and the action is −1.
    """

    @abc.abstractmethod
    def __call__(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        """Return the probability of each action. Where there is no advice, these are only a fallback."""

    def advice(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        """Return the probability of each action, or all 0 where the log gave no evidence."""
        return self(step, state)

    def act(self, step: ArrayLike, state: ArrayOrList, key: Array | None = None) -> Int[Array, "..."]:
        """Draw an action, or without a key take the likeliest."""
        chances = self(step, state)
        action = chances.argmax(axis=-1) if key is None else jax.random.categorical(key, jnp.log(chances))
        return jnp.where(jnp.isnan(chances).any(axis=-1), FAILED, action).astype(jnp.int32)

    @property
    def horizon(self) -> int | None:
        """How many steps the policy covers, or None if it can be asked at any."""
        return None

    @abc.abstractmethod
    def unless_failed(self, ok: Bool[Array, ""]) -> Self:
        """Return this policy, or if not `ok` one that cannot be mistaken for advice."""


class ContinuousPolicy(AbstractPolicy):
    """A policy whose states are vectors: one state is [dim], and many are [..., dim]."""

    def q(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        """Return the value that the algorithm gave each action: NaN if it keeps none."""
        return jnp.full_like(self(step, state), jnp.nan)

    def advised(self, step: ArrayLike, state: ArrayOrList) -> Bool[Array, "..."]:
        """Say whether the log gave any evidence for acting in the state."""
        return (self.advice(step, state) > 0).any(axis=-1)


class _FunctionPolicy(ContinuousPolicy):
    rule: Rule
    ok: Bool[Array, ""] | bool = True

    def __call__(self, step: ArrayLike, state: ArrayOrList) -> Array:
        in_each = jnp.vectorize(partial(self._in_one_state, jnp.asarray(step)), signature="(dim)->(A)")
        return jnp.where(self.ok, in_each(inputs.as_floats("state", state)), jnp.nan)

    def unless_failed(self, ok: Array) -> Self:
        return replace(self, ok=self.ok & ok)

    def _in_one_state(self, step: Array, state: Array) -> Array:
        chances = jnp.asarray(self.rule(step, state), float)
        if chances.ndim != 1:
            raise InputError(f"The policy's result has shape {chances.shape}; give one probability for each action.")
        return chances


P = TypeVar("P", bound=AbstractPolicy, covariant=True)


class Mixture(AbstractPolicy, Generic[P]):
    """Follow one of several policies for a whole episode, each with equal chance.

    That is not the policy of their average probabilities, so to act, first `draw` one for the episode.
    """

    components: P
    """A policy whose arrays have a further leading axis."""

    def __len__(self) -> int:
        return len(jax.tree.leaves(self.components)[0])

    def __call__(self, step: ArrayLike, state: ArrayOrList) -> Array:
        raise InputError("This needs one policy, not a mixture. Take one for each episode with draw(key).")

    def draw(self, key: Array) -> P:
        """Choose the policy for one episode."""
        index = jax.random.randint(key, (), 0, len(self))
        return jax.tree.map(lambda x: x[index], self.components)

    def average(self, function: Callable[[P], Array]) -> Array:
        return jax.lax.map(function, self.components).mean(axis=0)

    def unless_failed(self, ok: Array) -> Self:
        return replace(self, components=self.components.unless_failed(ok))


def on_vectors(policy: AbstractPolicy | Rule | ArrayOrList) -> ContinuousPolicy:
    """Return a policy on continuous states, or a plain function of step and state, behind the one interface."""
    if isinstance(policy, ContinuousPolicy):
        return policy
    if isinstance(policy, AbstractPolicy) or not callable(policy):
        raise InputError(
            "On continuous states a policy is a function of (step, state) that returns probabilities. "
            "Of a mixture, take one with draw(key)."
        )
    return _FunctionPolicy(as_pytree(policy))
