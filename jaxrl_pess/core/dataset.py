"""A log of decisions, in arrays of fixed shape."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxrl_pess.core import inputs
from jaxrl_pess.core.module import Module, field, replace
from jaxrl_pess.core.status import InputError, Status, require
from jaxrl_pess.core.task import Task

_IDS = ("state", "action", "next_state")


class Dataset(Module):
    """K episodes of up to H rows. Build one with `from_episodes`, `from_transitions` or `collect`.

    A row that is `terminated` has no future. A truncated episode just stops: its last next state still has value.
    Rows past an episode's `length`, or of weight 0, are padding, and may hold anything.
    """

    state: Int[Array, "K H"]
    action: Int[Array, "K H"]
    reward: Float[Array, "K H"]
    next_state: Int[Array, "K H"]
    terminated: Bool[Array, "K H"] | None = None
    length: Int[Array, " K"] | None = None
    weight: Float[Array, "K H"] | None = None
    timed: bool = field(static=True, default=True)
    """Whether column h holds step h. Loose transitions are one column, of unknown steps."""

    @staticmethod
    def from_episodes(
        state: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_state: ArrayLike,
        *,
        terminated: ArrayLike | None = None,
        length: ArrayLike | None = None,
        weight: ArrayLike | None = None,
    ) -> "Dataset":
        """Build a log from arrays [K, H]. With further leading axes it is a batch of logs, each checked when solved.

        Args:
            terminated: [K, H], the rows that end their episode for good; or [K], for each episode's last row.
            length: [K], the number of real rows in each episode.
            weight: [K, H] or [K], how many times each row or episode counts.
        """
        given = _read_columns(2, state=state, action=action, reward=reward, next_state=next_state)
        shape = given["action"].shape
        if length is not None:
            given["length"] = inputs.as_shape("length", inputs.as_numbers("length", length), shape[:-1])
        if terminated is not None:
            given["terminated"] = ends = inputs.as_numbers("terminated", terminated)
            if ends.shape == shape[:-1]:
                last = given.get("length", np.full(shape[:-1], shape[-1]))[..., None] - 1
                given["terminated"] = ends[..., None] * (last == np.broadcast_to(np.arange(shape[-1]), shape))
        if weight is not None:
            given["weight"] = counts = inputs.as_numbers("weight", weight)
            if counts.shape == shape[:-1]:
                given["weight"] = counts[..., None].repeat(shape[-1], axis=-1)
        return _build(given, timed=True)

    @staticmethod
    def from_transitions(
        state: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_state: ArrayLike,
        *,
        terminated: ArrayLike | None = None,
        weight: ArrayLike | None = None,
    ) -> "Dataset":
        """Build a log from arrays [n] of transitions in any order. They have no step, so the task must be stationary."""
        given = _read_columns(
            1, state=state, action=action, reward=reward, next_state=next_state, terminated=terminated, weight=weight
        )
        return _build({name: column[..., None] for name, column in given.items()}, timed=False)

    @staticmethod
    def stack(logs: Sequence["Dataset"]) -> "Dataset":
        """Pad logs of different sizes into one batch, in which each gives the result that it gives alone."""
        if len({log.timed for log in logs}) != 1:
            raise InputError("Give at least one log, and either all episodes or all loose transitions.")
        episodes, steps = np.max([log.action.shape for log in logs], axis=0)

        def pad(column: Array) -> Array:
            return jnp.pad(column, [(0, episodes - column.shape[0]), (0, steps - column.shape[1])])

        def padded(log: Dataset) -> Dataset:
            ends = jnp.zeros(log.action.shape, bool) if log.terminated is None else log.terminated
            return jax.tree.map(pad, replace(log, terminated=ends, length=None, weight=log.row_weight))

        return jax.tree.map(lambda *columns: jnp.stack(columns), *map(padded, logs))

    @property
    def is_padded(self) -> bool:
        return self.length is not None or self.weight is not None

    @property
    def row_weight(self) -> Float[Array, "K H"]:
        """How much each row counts: 0 for padding."""
        weight = jnp.ones(self.action.shape) if self.weight is None else self.weight
        return weight if self.length is None else jnp.where(_within_length(self), weight, 0)

    def check(self, task: Task | None = None) -> Any:
        """Raise `InputError` naming the first bad row; under `jit`, return its status instead."""
        columns = self if inputs.is_traced(self) else jax.tree.map(np.asarray, self)
        return _check_rows(columns, task)


def _read_columns(rank: int, **columns: Any) -> dict[str, Any]:
    given = {name: inputs.as_numbers(name, column) for name, column in columns.items() if column is not None}
    shapes = {name: column.shape for name, column in given.items()}
    if len(set(shapes.values())) != 1 or len(shapes["action"]) < rank:
        expected = "[episodes, steps]" if rank == 2 else "[rows]"
        raise InputError(
            f"The columns have shapes {shapes}; all must be {expected}, with one discrete state and action in each row."
        )
    if 0 in shapes["action"]:
        raise InputError("The log has no rows. Give at least one.")
    return given


def _build(given: dict[str, Any], timed: bool) -> Dataset:
    for name in given.keys() & {"terminated", "weight"}:
        inputs.as_shape(name, given[name], given["action"].shape)
    if given["action"].ndim == 2:  # as given, so that a message shows the user's own value
        _check_rows(Dataset(**given, timed=timed), None)
    columns = {name: inputs.as_indices(name, given[name]) for name in given.keys() & {*_IDS, "length"}}
    columns |= {name: inputs.as_floats(name, given[name]) for name in given.keys() & {"reward", "weight"}}
    columns |= {name: given[name] != 0 for name in given.keys() & {"terminated"}}
    return Dataset(**jax.tree.map(jnp.asarray, columns), timed=timed)


def _within_length(data: Any) -> Any:
    return data.length[..., None] > np.arange(data.action.shape[-1]).reshape(data.length.ndim * (1,) + (-1,))


def _check_rows(data: Any, task: Task | None) -> Any:
    def row(episode: int, step: int) -> str:
        return f"episode {episode}, step {step}" if data.timed else f"row {episode}"

    status, real = _check_layout(data, row)
    padding = real ^ True
    for name in _IDS:
        ids = getattr(data, name)
        size = 2**31 - 1 if task is None else task.num_actions if name == "action" else task.num_states
        unused = padding | (data.terminated != 0) if name == "next_state" and data.terminated is not None else padding
        indices = inputs.as_indices(name, ids)
        remedy = "Actions must be discrete: number them" if name == "action" else "Number the states"
        status |= require(
            ((indices >= 0) & (indices < size)) | unused,
            Status.BAD_INDEX,
            lambda *at, name=name, ids=ids, size=size, remedy=remedy: (
                f"The {name} of {row(*at)} is {ids[at]}. "
                f"{remedy} with whole numbers from 0 to {size - 1:,}{'' if task is None else ', or enlarge the task'}."
            ),
        )
    is_limited = task is not None and task.bounded
    return status | require(
        (task.allows_reward(data.reward) if task is not None and is_limited else abs(data.reward) < np.inf) | padding,
        Status.BAD_REWARD,
        lambda *at: (
            f"The reward of {row(*at)} is {data.reward[at]:g}. "
            + (
                "It must lie in the task's reward_range ({:g}, {:g}); widen that if the reward is right.".format(
                    *task.reward_range
                )
                if task is not None and is_limited
                else "Give a finite number, or give the row weight 0."
            )
        ),
    )


def _check_layout(data: Any, row: Any) -> tuple[Any, Any]:
    """Return the status of the lengths, weights and terminations, and which rows are real."""
    steps = data.action.shape[-1]
    status, real = 0, True
    if data.length is not None:
        length = inputs.as_indices("length", data.length)
        status |= require(
            (length >= 0) & (length <= steps),
            Status.BAD_EPISODE,
            lambda episode: (
                f"Episode {episode} has length {data.length[episode]}; give a whole number from 0 to {steps}."
            ),
        )
        real = _within_length(data)
    if data.weight is not None:
        status |= require(
            ((data.weight >= 0) & (data.weight < np.inf)) | (real ^ True),
            Status.BAD_EPISODE,
            lambda *at: f"The weight of {row(*at)} is {data.weight[at]}; it must be finite and at least 0.",
        )
        real = real & (data.weight > 0)
    if data.is_padded:
        status |= require(real.any(), Status.BAD_EPISODE, lambda: "Every row of the log is padding. Give at least one.")
    if data.terminated is not None:
        status |= require(
            (data.terminated == 0) | (data.terminated == 1) | (real ^ True),
            Status.BAD_EPISODE,
            lambda *at: f"The terminated flag of {row(*at)} is {data.terminated[at]}; it must be true or false.",
        )
        column = np.arange(steps, dtype=np.int32)[None]
        first_end = steps - (((data.terminated != 0) & real) * (steps - column)).max(axis=1, keepdims=True)
        status |= require(
            (first_end >= column) | (real ^ True),
            Status.BAD_EPISODE,
            lambda episode, step: (
                f"Episode {episode} goes on at step {step} after it terminated. "
                "If those rows are padding, give `length`; if they are another episode, start a new one."
            ),
        )
    return status, real
