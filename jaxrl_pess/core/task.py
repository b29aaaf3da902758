"""What a learner may know about a problem."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_pess._backend import Flags, Numbers, Scalar
from jaxrl_pess.core import inputs
from jaxrl_pess.core.inputs import ArrayOrList
from jaxrl_pess.core.module import Module, as_pytree, field, replace
from jaxrl_pess.core.status import InputError, Status, require

RewardFunction = Callable[[Float[Array, " dim"], Int[Array, ""]], Float[Array, ""]]
"""The mean reward of a continuous state and an action."""

# Solutions hold an [H, S, A] table, and indices are 32-bit.
MOST_TABLE_ENTRIES = inputs.LARGEST_INDEX


class Task(Module):
    """The sizes and rules of a problem, without its dynamics, so that no algorithm can peek.

    Args:
        horizon: The most steps in an episode, H.
        num_states: States are 0 to S − 1. None means that they are continuous: vectors of numbers.
        num_actions: Actions are 0 to A − 1.
        reward_range: The least and the most that one step pays.
        discount: Step h counts discount**h.
        stationary: Whether all steps share their dynamics and rewards, so that their rows can be pooled.
        feasible: [S, A], which actions each state allows.
        rewards: [S, A] or [H, S, A], the mean rewards if they are known; with continuous states, a function of state
            and action.
        initial: [S], the start distribution if it is known; with continuous states, start states [n, dim].
        bounded: False if noise can take a logged reward outside `reward_range`, which then bounds the means.
    """

    horizon: int = field(static=True)
    _num_states: int | None = field(static=True)
    num_actions: int = field(static=True)
    stationary: bool = field(static=True)
    bounded: bool = field(static=True)
    reward_range: tuple[Scalar, Scalar]
    discount: Scalar
    feasible: Bool[Array, "S A"] | None
    rewards: Float[Array, "#H S A"] | None
    initial: Float[Array, " S"] | None
    reward_function: RewardFunction | None
    starts: Float[Array, "n dim"] | None
    """With continuous states, these two stand for `rewards` and `initial`."""
    status: Flags

    def __init__(
        self,
        horizon: int,
        num_states: int | None,
        num_actions: int,
        reward_range: tuple[Scalar, Scalar] = (0.0, 1.0),
        *,
        discount: Scalar = 1.0,
        stationary: bool = True,
        feasible: ArrayOrList | None = None,
        rewards: ArrayOrList | RewardFunction | None = None,
        initial: ArrayOrList | None = None,
        bounded: bool = True,
    ) -> None:
        self.horizon = inputs.as_count("horizon", horizon)
        self._num_states = None if num_states is None else inputs.as_count("num_states", num_states)
        self.num_actions = inputs.as_count("num_actions", num_actions)
        if num_states is not None and self.horizon * self.num_pairs > MOST_TABLE_ENTRIES:
            raise InputError(
                f"horizon × states × actions is {self.horizon * self.num_pairs:,}, above the limit of "
                f"{MOST_TABLE_ENTRIES:,}. Number the states densely from 0, or shorten the horizon."
            )
        self.stationary, self.bounded = bool(stationary), bool(bounded)
        bounds = inputs.as_shape("reward_range", inputs.as_numbers("reward_range", reward_range), (2,))
        low, high = (inputs.as_scalar("reward_range", bound) for bound in bounds)
        self.reward_range = low, high
        self.discount = inputs.as_scalar("discount", discount)
        status = require(
            (low <= high) & (high - low < math.inf),
            Status.BAD_SETTING,
            lambda: f"reward_range is ({low}, {high}); give the least and the most that a step pays, both finite.",
        ) | require(
            (self.discount >= 0) & (self.discount <= 1),
            Status.BAD_SETTING,
            lambda: f"discount is {discount}; it must lie in [0, 1].",
        )

        self.feasible = self.rewards = self.initial = self.reward_function = self.starts = None
        if num_states is not None:
            self.status = status | self._read_tables(feasible, rewards, initial)
            return
        if feasible is not None or not (rewards is None or callable(rewards)):
            raise InputError("With continuous states, rewards must be a function, and every action is feasible.")
        self.reward_function = None if rewards is None else as_pytree(rewards)
        self.starts, self.status = None if initial is None else _read_starts(initial), status

    def _read_tables(self, feasible: object, rewards: object, initial: object) -> Flags:
        """Set what is known of finitely many states, and return its status."""
        shape, (low, high) = (self.num_states, self.num_actions), self.reward_range
        status, allowed = 0, True
        if feasible is not None:
            mask = inputs.as_mask("feasible", feasible, shape)
            status |= check_feasible(mask)
            self.feasible, allowed = jnp.asarray(mask), mask[None]
        if rewards is not None:
            known = inputs.with_step_axis("rewards", inputs.as_floats("rewards", rewards), self.horizon, shape)
            status |= require(
                self.allows_reward(known) | (allowed ^ True),
                Status.BAD_MODEL,
                lambda *at: (
                    f"The reward of {inputs.place(len(known), *at)} is {known[at]:.6g}, "
                    f"outside reward_range ({low:g}, {high:g}). Correct it, or widen the range."
                ),
            )
            self.rewards = jnp.where(allowed, known, low)
        if initial is not None:
            start = inputs.as_shape("initial", inputs.as_floats("initial", initial), shape[:1])
            status |= require(
                inputs.is_distribution(start.sum(), start.min()),
                Status.BAD_MODEL,
                lambda: (
                    f"initial sums to {start.sum():.6g} and its least entry is {start.min():.6g}; "
                    "give the probability of starting in each state."
                ),
            )
            self.initial = jnp.asarray(start)
        return status

    @property
    def is_continuous(self) -> bool:
        return self._num_states is None

    @property
    def num_states(self) -> int:
        if self._num_states is None:
            raise InputError("This needs finitely many states, but the task's are continuous. Give num_states.")
        return self._num_states

    @property
    def num_pairs(self) -> int:
        return self.num_states * self.num_actions

    @property
    def allowed(self) -> Bool[Array, "S A"] | bool:
        """`feasible`, or True if every action is."""
        return True if self.feasible is None else self.feasible

    def allows_reward(self, reward: Numbers | float) -> Numbers | bool:
        """Say which rewards lie in `reward_range`, give or take float32 rounding."""
        low, high = self.reward_range
        return (reward >= low - 1e-6 * abs(low)) & (reward <= high + 1e-6 * abs(high))

    @property
    def reward_span(self) -> Float[Array, ""]:
        """The width of `reward_range`, widened to hold the 0 that an ended episode pays; 1 if that is 0."""
        span = jnp.maximum(self.reward_range[1], 0) - jnp.minimum(self.reward_range[0], 0)
        return jnp.where(span > 0, span, 1)

    @property
    def discounts(self) -> Float[Array, " H"]:
        """How much each step counts."""
        return self.discount ** jnp.arange(self.horizon, dtype=float)

    def step_range(self, may_end: Array | bool = True) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Return the least and the most that a step can pay. If episodes may end, both include the 0 that follows."""
        low, high = self.reward_range
        return jnp.where(may_end & (low > 0), 0.0, low), jnp.where(may_end & (high < 0), 0.0, high)

    def value_range(self, may_end: Array | bool = True) -> tuple[Float[Array, " H+1"], Float[Array, " H+1"]]:
        """Return the least and the most that steps h to H − 1 can pay, for h from 0 to H."""
        (low, high), remaining = self.step_range(may_end), jnp.pad(jnp.cumsum(self.discounts)[::-1], (0, 1))
        return low * remaining, high * remaining

    def target_range(
        self, with_rewards: bool, may_end: Array | bool = True
    ) -> tuple[Float[Array, " H"], Float[Array, " H"]]:
        """Return the least and the most of each step's discounted next value, with or without its reward."""
        low, high = (x[:-1] if with_rewards else self.discount * x[1:] for x in self.value_range(may_end))
        return low, high

    def knowing(self, rewards: ArrayOrList | RewardFunction | None) -> "Task":
        """Return this task with these known rewards, or with None, to be learned."""
        given = Task(
            self.horizon, self._num_states, self.num_actions, self.reward_range, feasible=self.feasible, rewards=rewards
        )
        return replace(
            self, rewards=given.rewards, reward_function=given.reward_function, status=self.status | given.status
        )

    def restrict(self, allowed: ArrayOrList) -> "Task":
        """Return this task with the policy confined to `allowed` [S, A], such as a list of admissible actions."""
        mask = inputs.as_mask("allowed", allowed, (self.num_states, self.num_actions))
        mask = mask & inputs.as_numbers("feasible", self.allowed)
        return replace(self, feasible=jnp.asarray(mask), status=self.status | check_feasible(mask))


def _read_starts(initial: ArrayOrList) -> Array:
    starts = inputs.as_floats("initial", initial)
    if starts.ndim != 2 or 0 in starts.shape:
        raise InputError(f"initial has shape {starts.shape}; with continuous states, give start states [n, dim].")
    require(abs(starts) < math.inf, Status.BAD_INDEX, lambda row, _: f"Start state {row} is not finite. Correct it.")
    return inputs.to_device(starts)


def check_feasible(feasible: Numbers) -> Flags:
    return require(
        feasible.any(axis=1),
        Status.BAD_MODEL,
        lambda state: f"State {state} has no feasible action. Allow one, or mark the state as terminal.",
    )
