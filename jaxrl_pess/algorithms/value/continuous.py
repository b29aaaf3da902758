"""Fitted value iteration with continuous states: values are only ever needed at the logged next states."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, ScalarLike

from jaxrl_pess._backend.blocks import map_blocks
from jaxrl_pess.algorithms.value.backup import Backup, Choice, Setup, Step, by_state
from jaxrl_pess.algorithms.value.frames import Frame, Frames
from jaxrl_pess.core import inputs
from jaxrl_pess.core.acting import FAILED, ContinuousPolicy
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.module import field, replace
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.core.status import InputError, Status, first_cause, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators.base import FeatureEstimator, View
from jaxrl_pess.estimators.design import Design, Factored, Regression
from jaxrl_pess.ops.induction import backward_induction

# A policy advises up to this share of a measurement's logged range beyond either end of it.
_REACH = 0.5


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


class _Rule(NamedTuple):
    """What one step contributes to the policy. Policy files of format 1 lack the fields that have defaults."""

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

    def choose(self, method: Backup, task: Task, view: View, known_rewards: Array | None) -> Choice:
        estimate = by_state(self.regression.estimate(view), self.anchor, len(view.width) // task.num_actions)
        centre = None if self.origin is None else self.anchor
        return method.choose(Step(task, estimate, self.low, self.high, known_rewards, None, centre, self.magnitude))


def _known_rewards(task: Task, states: Float[Array, "m dim"], origin: Array | None) -> Float[Array, "m A"] | None:
    if origin is None:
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
    """Its factors and ridge have a leading axis of steps, of length 1 if the steps were pooled."""
    rules: _Rule
    ok: Bool[Array, ""]
    dimension: int = field(static=True)

    @property
    def horizon(self) -> int:
        return self.task.horizon

    def __call__(self, step: ArrayLike, state: ArrayLike) -> Float[Array, "... A"]:
        """Return the probability of each action."""
        return self._chances(self._choice(step, state).rule)

    def q(self, step: ArrayLike, state: ArrayLike) -> Float[Array, "... A"]:
        return self._choice(step, state).q

    def advised(self, step: ArrayLike, state: ArrayLike) -> Bool[Array, "..."]:
        """Say whether the log has any evidence about the state."""
        return self._choice(step, state).advised

    def advice(self, step: ArrayLike, state: ArrayLike) -> Float[Array, "... A"]:
        """Return the probability of each action, or all 0 where there is no advice."""
        choice = self._choice(step, state)
        return self._chances(choice.rule) * choice.advised[..., None]

    def unless_failed(self, ok: Bool[Array, ""]) -> "FittedPolicy":
        return replace(self, ok=self.ok & ok)

    def _chances(self, action: Array) -> Array:
        return jnp.where(action[..., None] == FAILED, jnp.nan, jax.nn.one_hot(action, self.task.num_actions))

    def _choice(self, step: ArrayLike, state: ArrayLike) -> Choice:
        index, states, _ = inputs.as_query(step, state, self.task.horizon, self.dimension)
        choices = _choose(self, index, states.reshape(-1, self.dimension))
        return jax.tree.map(lambda x: x.reshape(states.shape[:-1] + x.shape[1:]), choices)


@jax.jit
def _choose(policy: FittedPolicy, step: Array, states: Array) -> Choice:
    def at_step(tree: Any) -> Any:
        return jax.tree.map(lambda x: x[0] if len(x) == 1 else x[step], tree)

    factored = replace(policy.factored, factors=at_step(policy.factored.factors), ridge=at_step(policy.factored.ridge))
    rule = at_step(policy.rules)

    def one(state: Array) -> Choice:
        view, status = factored.view(state[None])
        view = view if rule.support is None else rule.support.confine(view, state[None])
        choice = rule.choose(
            policy.method, policy.task, view, _known_rewards(policy.task, state[None], rule.reward_origin)
        )
        q, value, action, advised, _ = jax.tree.map(lambda x: x[0], choice)
        q, value = (Frame(rule.origin, rule.low, rule.high).absolute(x) for x in (q, value))
        ok = policy.ok & (status == 0) & (step >= 0) & (step < policy.task.horizon) & jnp.isfinite(state).all()
        return Choice(
            jnp.where(ok, q, jnp.nan), jnp.where(ok, value, jnp.nan), jnp.where(ok, action, FAILED), ok & advised
        )

    return map_blocks(jax.vmap(one), states)


def iterate_on_rows(setup: Setup, task: Task, data: Dataset) -> Solution:
    method, estimator = setup.method, setup.estimator
    if not isinstance(estimator, FeatureEstimator):
        raise InputError(
            "A table needs finitely many states. With continuous ones, use PEVI(), Kernel() or Linear(features)."
        )
    data = data.without_junk()
    frames = Frames.of(task, data, setup.pooled, setup.is_literal)
    rows = by_step(frames.measured(data), None if setup.pooled else task.horizon)
    reward_origin = None if frames.with_rewards else frames.of_rewards.origin

    def arrange(rows: Rows, asked: Array) -> tuple[Design, View, Any, Support, Array | None]:
        ridge, support = setup.ridge, Support.around(rows.state, rows.weight)
        design, view, status = Design.asked_at(
            asked, estimator, task.num_actions, rows.logged, ridge, not setup.is_literal
        )
        return design, support.confine(view, asked), status, support, _known_rewards(task, asked, reward_origin)

    pooled = arrange(jax.tree.map(lambda x: x[0], rows), rows.next_state[0]) if setup.pooled else None

    def backup(later: tuple[Array, Frame], per_step: Any) -> tuple[tuple[Array, Frame], Any]:
        (next_values, frame), (rows, asked) = later, per_step
        design, view, status, support, known_rewards = pooled or arrange(rows, asked)
        targets = partial(rows.targets, task.discount * next_values)
        ended, anchor, (_, low, high), frame = frames.before(
            frame, lambda ended: jnp.where(rows.weight > 0, targets(ended), jnp.inf).min()
        )
        excess = targets(ended) - anchor
        if setup.is_literal:
            rule = _Rule(design.regress(excess), anchor, low, high, support=support)
        else:
            centre = design.mean_of(excess)
            regression = design.regress(excess - centre)
            rule = _Rule(regression, centre, low, high, frame.origin, jnp.abs(anchor) + centre, reward_origin, support)
        values = rule.choose(method, task, view, known_rewards).values
        status = first_cause(status, require(jnp.isfinite(values), Status.NOT_FINITE))
        return (values, frame), (rule, status, None if pooled else (design.factored.factors, design.factored.ridge))

    # Step h is asked for its values where the rows of step h − 1 lead, and step 0 where episodes start.
    asked = None if pooled else jnp.concatenate([rows.state[:1], rows.next_state[:-1]])
    last = jnp.zeros(rows.action.shape[1]), frames.after_the_last_step()
    (first, frame), (rules, flags, kept) = backward_induction(backup, last, (rows, asked), task.horizon)
    if pooled:
        kept = jax.tree.map(lambda x: jnp.expand_dims(x, 0), (pooled[0].factored.factors, pooled[0].factored.ridge))
    factored = Factored(estimator, kept[0], kept[1], task.num_actions)
    policy = FittedPolicy(method, replace(task, starts=None), factored, rules, jnp.bool_(True), data.state.shape[-1])
    if task.starts is not None:
        value = _choose(policy, 0, task.starts).values.mean()
    else:
        value = data.mean_over_starts(_choose(policy, 0, data.state[:, 0]).values if pooled else frame.absolute(first))
    # After one step fails so do the earlier ones, so report the cause: the failure of the latest step.
    status = flags[::-1][jnp.argmax(flags[::-1] != 0)]
    return Solution(value, None, None, policy, status, setup.kind, route=estimator.route)


class Rows(NamedTuple):
    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array
    weight: Array

    @property
    def logged(self) -> tuple[Array, Array, Array]:
        return self.state, self.action, self.weight

    def targets(self, next_values: Array, ended: ScalarLike = 0.0) -> Array:
        return self.reward + jnp.where(self.terminated, ended, next_values)


def by_step(data: Dataset, horizon: int | None) -> Rows:
    """Return columns [H, K], padded to the horizon, or with no horizon all rows as one step."""
    ends = jnp.zeros(data.action.shape, bool) if data.terminated is None else data.terminated
    rows = Rows(data.state, data.action, data.reward, data.next_state, ends, data.row_weight)
    if horizon is None:
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[None], rows)
    missing = horizon - data.action.shape[1]
    rows = jax.tree.map(
        lambda x: jnp.pad(x.swapaxes(0, 1), [(0, missing)] + [(0, 0)] * (x.ndim - 1), mode="edge"), rows
    )
    return rows._replace(weight=jnp.pad(data.row_weight.T, [(0, missing), (0, 0)]))
