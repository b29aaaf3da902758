"""Policies over finitely many states."""

from typing import Self, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_pess._backend import Flags, Numbers, min_along, sum_along
from jaxrl_pess.core import inputs
from jaxrl_pess.core.acting import FAILED, AbstractPolicy, Mixture, Rule
from jaxrl_pess.core.inputs import ArrayOrList
from jaxrl_pess.core.module import field, replace
from jaxrl_pess.core.status import InputError, Status, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.ops.induction import value_of

T = TypeVar("T")


class Policy(AbstractPolicy):
    """A policy on finitely many states, held as probabilities or, if deterministic, as one action for each state.

    Either has a leading axis of steps, unless the policy is stationary.

    Args:
        probabilities: [S, A] or [H, S, A].
        actions: [S] or [H, S], in place of `probabilities`, together with `num_actions`.
        advised: [H, S], False where the log gave no evidence and the action is only a fallback.
    """

    probabilities: Float[Array, "*H S A"] | None
    actions: Int[Array, "*H S"] | None
    advised: Bool[Array, "H S"] | None
    num_actions: int = field(static=True)

    def __init__(
        self,
        probabilities: ArrayOrList | None = None,
        *,
        actions: ArrayOrList | None = None,
        num_actions: int | None = None,
        advised: Array | None = None,
    ) -> None:
        if (probabilities is None) == (actions is None):
            raise InputError("A Policy needs exactly one of `probabilities` and `actions`.")
        self.probabilities = self.actions = None
        self.advised = advised
        if actions is None:
            table = inputs.as_floats("probabilities", probabilities)
            if table.ndim < 2:
                raise InputError(f"The policy has shape {table.shape}; give probabilities [S, A] or [H, S, A].")
            self.probabilities, self.num_actions = _on_device(table), table.shape[-1]
        else:
            self.actions = _on_device(inputs.as_indices("actions", actions))
            self.num_actions = inputs.as_count("num_actions", num_actions)

    @property
    def table(self) -> Float[Array, "*H S A"]:
        """The probability of each action: NaN if the solve failed."""
        return self._held if self.actions is None else one_hot(self.actions, self.num_actions)

    @property
    def advised_table(self) -> Float[Array, "*H S A"]:
        """Like `table`, and all 0 where there is no advice."""
        return self.table if self.advised is None else self.table * self.advised[..., None]

    @property
    def horizon(self) -> int | None:
        by_step = jnp.shape(self._held)[: -2 if self.actions is None else -1]
        return by_step[-1] if by_step else None

    def __call__(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        at, is_in_range = self._place(step, state)
        found = jnp.asarray(self._held)[at]
        chances = found if self.actions is None else one_hot(found, self.num_actions)
        return jnp.where(is_in_range[..., None], chances, jnp.nan)

    def advice(self, step: ArrayLike, state: ArrayOrList) -> Float[Array, "... A"]:
        chances = self(step, state)
        if self.advised is None:
            return chances
        return chances * jnp.asarray(self.advised)[self._place(step, state)[0]][..., None]

    def unless_failed(self, ok: Bool[Array, ""]) -> Self:
        marks = {"probabilities": jnp.nan, "actions": FAILED, "advised": False}
        held = {name: getattr(self, name) for name in marks if getattr(self, name) is not None}
        return replace(self, **{name: jnp.where(ok, array, marks[name]) for name, array in held.items()})

    def or_else(self, fallback: "Policy | ArrayOrList") -> "Policy":
        """Return this policy with `fallback`, such as the logger, acting wherever this one has no advice."""
        if self.advised is None:
            return self
        other = fallback if isinstance(fallback, Policy) else Policy(fallback)
        table = self.table
        theirs = inputs.with_step_axis("fallback", other.table, len(table), table.shape[1:])
        return Policy(jnp.where(self.advised[..., None] | jnp.isnan(table), table, theirs))

    @property
    def _held(self) -> Array:
        held = self.probabilities if self.actions is None else self.actions
        assert held is not None
        return held

    def _place(self, step: ArrayLike, state: ArrayOrList) -> tuple[tuple[Numbers, ...], Numbers]:
        """Return the index of these states at this step, and whether each is in range."""
        *steps, count = self._held.shape[: -1 if self.actions is None else None]
        if len(steps) > 1:
            raise InputError("This is a batch of policies. Ask them under jax.vmap or batch.")
        (index, is_in_range), states = inputs.as_step(step, self.horizon), inputs.as_indices("state", state)
        is_state = (states >= 0) & (states < count)
        require(is_state, Status.BAD_INDEX, lambda *at: f"A state is {states[at]}; states are 0 to {count - 1}.")
        return (index, states) if steps else (states,), is_in_range & is_state


def at_step(tree: T, step: ArrayLike) -> T:
    """Take one step of arrays whose leading axis is of steps, or of length 1 if all steps share them."""
    return jax.tree.map(lambda x: x[0] if len(x) == 1 else jnp.asarray(x)[step], tree)


def one_hot(actions: Int[Array, "..."], num_actions: int) -> Float[Array, "... A"]:
    """Return the probabilities of taking these actions: NaN where the solve failed."""
    return jnp.where(actions[..., None] == FAILED, jnp.nan, jax.nn.one_hot(actions, num_actions))


def _on_device(array: Numbers) -> Array:
    """Keep a known array known inside `jit`, so that `for_task` can still raise."""
    with jax.ensure_compile_time_eval():
        return jnp.asarray(array)


def for_task(policy: AbstractPolicy | Rule | ArrayOrList, task: Task) -> tuple[Policy, Flags]:
    """Check a policy against a task. Return it with a leading axis of 1 or H steps, and its status.

    The policy of a failed solve is no error: it is flagged, so that its failure carries on as NaN.
    """
    if isinstance(policy, Mixture):
        raise InputError("This needs one policy, not a mixture. Take one with draw(key), or use evaluate or occupancy.")
    if callable(policy) and not isinstance(policy, Policy):
        raise InputError("This policy is for continuous states. Value it with rollout, in a Simulator.")
    policy = policy if isinstance(policy, Policy) else Policy(policy)
    if policy.num_actions != task.num_actions:
        raise InputError(
            f"The policy has {policy.num_actions} actions and the model {task.num_actions}; they must agree."
        )
    if policy.actions is None:
        table = inputs.as_numbers("policy", policy.probabilities)
        table = inputs.with_step_axis("The policy", table, task.horizon, (task.num_states, task.num_actions))
        return Policy(table), _check_table(table, task)
    actions = inputs.as_numbers("policy", policy.actions)
    actions = inputs.with_step_axis("The policy", actions, task.horizon, (task.num_states,))
    return Policy(actions=actions, num_actions=task.num_actions), _check_actions(actions, task)


def _check_table(table: Numbers, task: Task) -> Flags:
    if not inputs.is_traced(table) and (table != table).all():
        return int(Status.BAD_POLICY)
    total, least = (
        (sum_along(table), min_along(table)) if isinstance(table, jax.Array) else (table.sum(-1), table.min(-1))
    )
    status = require(
        inputs.is_distribution(total, least),
        Status.BAD_POLICY,
        lambda *at: (
            f"The policy's probabilities in {inputs.place(len(table), *at)} sum to {total[at]:.6g} "
            f"and the least is {least[at]:.6g}. Make them a distribution."
        ),
    )
    if task.feasible is None:
        return status
    return status | require(
        (table == 0) | inputs.as_numbers("feasible", task.feasible)[None],
        Status.BAD_POLICY,
        lambda *at: f"The policy can take {inputs.place(len(table), *at)}, which is infeasible. Give it probability 0.",
    )


def _check_actions(actions: Numbers, task: Task) -> Flags:
    if not inputs.is_traced(actions) and (actions == FAILED).all():
        return int(Status.BAD_POLICY)
    allowed = (actions >= 0) & (actions < task.num_actions)
    if task.feasible is not None:
        allowed = allowed & (jax.vmap(value_of, (None, 0))(task.feasible.astype(float), jnp.asarray(actions)) > 0)
    return require(
        allowed,
        Status.BAD_POLICY,
        lambda *at: (
            f"The policy takes action {actions[at]} in {inputs.place(len(actions), *at)}. "
            f"Choose a feasible one from 0 to {task.num_actions - 1}."
        ),
    )
