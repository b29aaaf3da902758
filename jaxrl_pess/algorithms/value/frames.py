"""Measure each step's values from its least target, so that what they all share cannot round their differences away.

Over a long horizon, or with a large constant in every reward, values are far larger than the gaps between actions.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import Dataset, Task, replace
from jaxrl_pess.estimators.experience import may_end_early


class Frame(NamedTuple):
    """The point from which some values are measured, and the least and the most that they can be, measured from it."""

    origin: Array | None
    """None if values are measured from 0, as in a paper's listing."""
    low: Array
    high: Array

    def absolute(self, values: Array) -> Array:
        return values if self.origin is None else self.origin + values

    def moved(self, by: Array) -> "Frame":
        return Frame(self.absolute(by), self.low - by, self.high - by)

    def plus(self, other: "Frame") -> "Frame":
        return jax.tree.map(jnp.add, self, other)


class Placed(NamedTuple):
    """Where one step's numbers are measured from."""

    ended: Scalar
    """What an ended episode is worth, in the frame of the discounted next values."""
    anchor: Array
    """What to subtract from the targets: the least that is logged, or in a paper's listing the least possible."""
    of_targets: Frame
    of_values: Frame
    """It differs from that of the targets only if they leave out known rewards."""

    @property
    def anchor_in_frame(self) -> Scalar:
        return self.anchor if self.of_targets.origin is None else 0.0


class Frames(NamedTuple):
    """How the frame of each step follows from that of the next."""

    discount: Scalar
    of_rewards: Frame
    with_rewards: bool
    """Whether the targets include the rewards."""

    @staticmethod
    def from_zero(task: Task, may_end: Array | bool = True) -> "Frames":
        """Measure every value from 0, and learn the rewards even if they are known."""
        return Frames(task.discount, Frame(None, *task.step_range(may_end)), True)

    @staticmethod
    def from_least_target(task: Task, data: Dataset, pooled: bool) -> "Frames":
        known = task.rewards is not None or task.reward_function is not None
        seen = jnp.where(data.row_weight > 0, data.reward, jnp.inf) if task.rewards is None else task.rewards
        frame = Frame(None, *task.step_range(may_end_early(task, data, pooled)))
        return Frames(task.discount, frame.moved(jax.lax.stop_gradient(seen.min().astype(float))), not known)

    @property
    def known_origin(self) -> Array | None:
        """What known rewards are measured from, if they are added to the estimate."""
        return None if self.with_rewards else self.of_rewards.origin

    def after_the_last_step(self) -> Frame:
        return jax.tree.map(lambda _: jnp.zeros(()), self.of_rewards)

    def measured(self, data: Dataset) -> Dataset:
        """Return the log with its rewards as the targets take them."""
        if self.of_rewards.origin is None:
            return data
        reward = data.reward - self.of_rewards.origin
        return replace(data, reward=reward if self.with_rewards else jnp.zeros_like(reward))

    def before(self, later: Frame, least_target: Callable[[Scalar], Array]) -> Placed:
        """Place the step before `later`. `least_target` is given what an ended episode is worth."""
        future = jax.tree.map(lambda x: self.discount * x, later)
        targets = future.plus(self.of_rewards) if self.with_rewards else future
        if future.origin is None:
            return Placed(0.0, targets.low, targets, targets)
        least = least_target(-future.origin)
        anchor = jnp.where(least < jnp.inf, least, targets.high)
        targets = targets.moved(anchor)
        return Placed(-future.origin, anchor, targets, targets if self.with_rewards else targets.plus(self.of_rewards))
