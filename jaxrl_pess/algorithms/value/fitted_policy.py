"""The policy that fitted value iteration learns on continuous states: each step's regression, and how to choose."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_pess._backend import map_blocks
from jaxrl_pess.algorithms.value.backup import Backup, Choice, Step
from jaxrl_pess.algorithms.value.frames import Frame
from jaxrl_pess.core import ArrayOrList, ContinuousPolicy, InputError, Task, at_step, exportable, field, inputs, replace
from jaxrl_pess.estimators.base import View
from jaxrl_pess.estimators.design import Factored, Regression

# A policy advises up to this share of a measurement's logged range beyond either end of it.
_REACH = 0.5


@exportable
class Support(NamedTuple):
    """The box of states that are near enough to the log. A regression would extrapolate to any distance."""

    least: Float[Array, " dim"]
    most: Float[Array, " dim"]

    @staticmethod
    def around(states: Float[Array, "n dim"], weight: Float[Array, " n"]) -> "Support":
        states, is_real = jax.lax.stop_gradient(states), weight[:, None] > 0
        least, most = jnp.where(is_real, states, jnp.inf).min(axis=0), jnp.where(is_real, states, -jnp.inf).max(axis=0)
        rounding = 16 * jnp.finfo(least.dtype).eps * jnp.abs(states[jnp.argmax(weight)])
        margin = jnp.maximum(_REACH * (most - least), rounding)
        return Support(least - margin, most + margin)

    def holds(self, states: Float[Array, "m dim"]) -> Bool[Array, " m"]:
        return jnp.all((states >= self.least[None]) & (states <= self.most[None]), axis=1)

    def confine(self, view: View, states: Float[Array, "m dim"]) -> View:
        """Return the view of every action in these states, with no coverage outside the box."""
        coverage = jnp.where(self.holds(states)[None], view.coverage.reshape(-1, len(states)), 0)
        return view._replace(coverage=coverage.ravel())


@exportable
class StepFit(NamedTuple):
    """What one step contributes to the policy."""

    regression: Regression
    anchor: Array
    """What the regression shrinks to."""
    low: Array
    high: Array
    origin: Array | None = None
    """The three above are measured from this, the least target; or if it is None, from 0."""
    magnitude: Array | None = None
    reward_origin: Array | None = None
    """What the task's known rewards are measured from, if they are used."""
    support: Support | None = None


def known_rewards_at(task: Task, states: Float[Array, "m dim"], origin: Array | None) -> Float[Array, "m A"] | None:
    if origin is None or task.reward_function is None:
        return None
    in_state = jax.vmap(task.reward_function, (None, 0))
    rewards = jax.vmap(in_state, (0, None))(states, jnp.arange(task.num_actions, dtype=jnp.int32))
    if rewards.size != len(states) * task.num_actions:
        raise InputError(f"The task's rewards(state, action) has shape {rewards.shape[2:]}; it must return one number.")
    return rewards.reshape(len(states), -1).astype(float) - origin


class FittedPolicy(ContinuousPolicy):
    """A learned policy that acts at any state, seen or not. Methods take one state [dim], or states [..., dim].

    If the solve failed, the step is out of range or the state is not finite, the action is −1 and numbers are NaN.
    """

    method: Backup
    task: Task
    factored: Factored
    """Its factors and ridge have a leading axis of steps, of length 1 if all steps share them."""
    rules: StepFit
    ok: Bool[Array, ""]
    dimension: int = field(static=True)

    @property
    def horizon(self) -> int:
        return self.task.horizon

    def __call__(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        return self.choice(step, state).rule

    def q(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        return self.choice(step, state).q

    def advice(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        choice = self.choice(step, state)
        return choice.rule * choice.advised[..., None]

    def choice(self, step: ArrayLike, state: ArrayOrList) -> Choice:
        """Return the values, the probabilities as `rule`, and where they are advice, from one pass."""
        number, states, _ = inputs.as_query(step, state, self.horizon, self.dimension)
        choices = _choose(self, number, states.reshape(-1, self.dimension))
        return jax.tree.map(lambda x: x.reshape(states.shape[:-1] + x.shape[1:]), choices)

    def unless_failed(self, ok: Bool[Array, ""]) -> Self:
        return replace(self, ok=self.ok & ok)


@jax.jit
def _choose(policy: FittedPolicy, number: Int[Array, ""], states: Float[Array, "m dim"]) -> Choice:
    task, factored = policy.task, policy.factored
    factors, ridge, fit = at_step((factored.factors, factored.ridge, policy.rules), number)
    factored, frame = replace(factored, factors=factors, ridge=ridge), Frame(fit.origin, fit.low, fit.high)
    centre = fit.anchor if fit.origin is not None and factored.estimator.is_centred else None

    def alone(states: Float[Array, "1 dim"]) -> Choice:
        """Each state is chosen for by itself, so that the answer cannot depend on which others are asked."""
        view, status = factored.view(states)
        view = view if fit.support is None else fit.support.confine(view, states)
        estimate = fit.regression.estimate(view).by_state(1, fit.anchor)
        known = known_rewards_at(task, states, fit.reward_origin)
        step = Step(task, number, states, estimate, fit.low, fit.high, known, None, centre, fit.magnitude)
        q, value, rule, advised, _ = jax.tree.map(lambda x: x[0], policy.method.choose(step))
        chances = rule if rule.ndim else jax.nn.one_hot(rule, task.num_actions)
        ok = policy.ok & (status == 0) & (number >= 0) & (number < task.horizon) & jnp.isfinite(states).all()
        q, value, chances = (jnp.where(ok, x, jnp.nan) for x in (frame.absolute(q), frame.absolute(value), chances))
        return Choice(q, value, chances, ok & advised)

    return map_blocks(jax.vmap(alone), states[:, None])
