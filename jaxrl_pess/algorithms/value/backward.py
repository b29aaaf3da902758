"""The fitted backward pass: regress, then choose, from the last step to the first (Jin et al., Algorithm 1).

Learning and off-policy evaluation differ only in the choice, and finite and continuous states only in the regressor.
"""

import abc
from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrl_pess._backend import Flags, Scalar
from jaxrl_pess.algorithms.value.backup import Backup, Choice, Step
from jaxrl_pess.algorithms.value.frames import Frame, Frames, Placed
from jaxrl_pess.core import InputError, Status, Task, first_cause, require
from jaxrl_pess.estimators.protocol import Estimate, Estimator
from jaxrl_pess.ops import backward_induction

Rows = TypeVar("Rows")
Model = TypeVar("Model")
Kept = TypeVar("Kept")


class Setup(NamedTuple):
    """How every step is regressed."""

    task: Task
    frames: Frames
    estimator: Estimator
    """Already prepared."""
    ridge: Scalar
    scales_ridge: bool
    """Whether the ridge is in units of the features' size."""
    pooled: bool
    centres: Bool[Array, ""] | bool | None
    """Whether estimates shrink to the mean target rather than to the anchor; None if they never can."""
    weigher: Estimator | None = None
    """The estimator as it was given, if it weights rows by their targets."""


class Regressed(NamedTuple, Generic[Model]):
    """What a regressor makes of one step's targets."""

    estimate: Estimate
    """For each pair, of the targets less the anchor and `centre`."""
    centre: Float[Array, ""] | None
    known_rewards: Float[Array, "m A"] | None
    variance: Callable[[], Float[Array, "m A"]] | None
    model: Model
    """What predicts at other states, if there are any."""
    status: Flags


class Regressor(abc.ABC, Generic[Rows, Model]):
    """A log, ready to regress each step's targets and to predict them at m states.

    `values` are the next step's at its m states, discounted.
    """

    setup: Setup
    states: Array
    """[H, m, ...], or [1, m, ...] if all steps have the same."""
    rows: Rows
    """A pytree of arrays whose leading axis is H or 1. The methods get one step of it."""

    @abc.abstractmethod
    def least_target(self, rows: Rows, values: Float[Array, " m"], ended: Scalar) -> Float[Array, ""]:
        """Return the least target, or inf if there is no row. An episode that ends goes on to `ended`."""

    @abc.abstractmethod
    def regress(self, rows: Rows, states: Array, values: Float[Array, " m"], placed: Placed) -> Regressed[Model]: ...


class Backed(NamedTuple, Generic[Model]):
    """All that one backup finds."""

    step: Step
    choice: Choice
    frame: Frame
    """That of the choice's values."""
    model: Model
    shrunk_to: Scalar
    """What the model's predictions are measured from."""


class Valued(NamedTuple):
    """One step's values."""

    values: Float[Array, " m"]
    frame: Frame
    status: Flags
    """After one step fails so do the earlier ones, so this is the cause: the failure of the latest."""


def backward_pass(
    method: Backup, regressor: Regressor[Rows, Model], keep: Callable[[Backed[Model]], Kept]
) -> tuple[Valued, Kept]:
    """Return the values of step 0, and what `keep` makes of each backup, stacked in step order."""
    task, frames, count = regressor.setup.task, regressor.setup.frames, regressor.states.shape[1]

    def backup(later: Valued, at: tuple[Array, Array, Rows]) -> tuple[Valued, Kept]:
        number, states, rows = at
        values = task.discount * later.values
        placed = frames.before(later.frame, partial(regressor.least_target, rows, values))
        estimate, centre, known_rewards, variance, model, status = regressor.regress(rows, states, values, placed)

        shrunk_to = placed.anchor_in_frame + (0.0 if centre is None else centre)
        magnitude = jnp.abs(placed.anchor) + (0.0 if centre is None else centre)
        estimate, (_, low, high) = estimate.by_state(count, shrunk_to), placed.of_targets
        step = Step(task, number, states, estimate, low, high, known_rewards, variance, centre, magnitude)
        choice = _checked(method.choose(step), step)

        status = first_cause(later.status, status, require(jnp.isfinite(choice.values), Status.NOT_FINITE))
        backed = Backed(step, choice, placed.of_values, model, shrunk_to)
        return Valued(choice.values, placed.of_values, jnp.int32(status)), keep(backed)

    last = Valued(jnp.zeros(count), frames.after_the_last_step(), jnp.int32(0))
    per_step = jnp.arange(task.horizon, dtype=jnp.int32), regressor.states, regressor.rows
    return backward_induction(backup, last, per_step, task.horizon)


def _checked(choice: Choice, step: Step) -> Choice:
    pairs = step.estimate.mean.shape
    states = pairs[:1]
    with_actions, with_probabilities = [pairs, states, states, states], [pairs, states, pairs, states]
    if not isinstance(choice, Choice) or [jnp.shape(x) for x in choice[:4]] not in (with_actions, with_probabilities):
        raise InputError(
            f"`choose` must return Choice(q, values, rule, advised) with shapes [S, A], [S], [S] or [S, A], and [S], "
            f"where [S, A] is {list(pairs)}. It returned {jax.tree.map(jnp.shape, choice)}."
        )
    return choice
