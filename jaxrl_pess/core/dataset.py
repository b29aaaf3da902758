"""A log of decisions, in arrays of fixed shape."""

from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrl_pess._backend import Flags, Numbers, weighted_mean
from jaxrl_pess.core import inputs
from jaxrl_pess.core.inputs import ArrayOrList
from jaxrl_pess.core.module import Module, field, replace
from jaxrl_pess.core.row_checks import check_precision, check_rows, within_length
from jaxrl_pess.core.status import InputError
from jaxrl_pess.core.task import Task


class Dataset(Module):
    """K episodes of up to H rows. Build one with `from_episodes`, `from_transitions` or `collect`.

    A row that is `terminated` has no future. A truncated episode just stops: its last next state still has value.
    States are indices, or vectors along a further axis if they are continuous.
    Rows past an episode's `length`, or of weight 0, are padding, and may hold anything.
    """

    state: Int[Array, "K H"] | Float[Array, "K H dim"]
    action: Int[Array, "K H"]
    reward: Float[Array, "K H"]
    next_state: Int[Array, "K H"] | Float[Array, "K H dim"]
    terminated: Bool[Array, "K H"] | None = None
    length: Int[Array, " K"] | None = None
    weight: Float[Array, "K H"] | None = None
    timed: bool = field(static=True, default=True)
    """Whether column h holds step h. Loose transitions are one column, of unknown steps."""
    chained: bool = field(static=True, default=True)
    """Whether the rows of an episode follow each other. If not, each was drawn by itself."""
    step_major: bool = field(static=True, default=False)
    """Whether the compiler holds each step's rows side by side, as it does after `collect`. It affects only speed."""

    @staticmethod
    def from_episodes(
        state: ArrayOrList,
        action: ArrayOrList,
        reward: ArrayOrList,
        next_state: ArrayOrList,
        *,
        terminated: ArrayOrList | None = None,
        length: ArrayOrList | None = None,
        weight: ArrayOrList | None = None,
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
        state: ArrayOrList,
        action: ArrayOrList,
        reward: ArrayOrList,
        next_state: ArrayOrList,
        *,
        terminated: ArrayOrList | None = None,
        weight: ArrayOrList | None = None,
    ) -> "Dataset":
        """Build a log from arrays [n] of transitions in any order. With no steps, they need a stationary task."""
        given = _read_columns(
            1, state=state, action=action, reward=reward, next_state=next_state, terminated=terminated, weight=weight
        )
        with_one_step = (slice(None),) * given["action"].ndim + (None,)
        return _build({name: column[with_one_step] for name, column in given.items()}, timed=False)

    @staticmethod
    def stack(logs: Sequence["Dataset"]) -> "Dataset":
        """Pad logs of different sizes into one batch, in which each gives the result that it gives alone."""
        padded = _alike(logs, episodes=max((log.action.shape[0] for log in logs), default=0))
        return jax.tree.map(lambda *columns: jnp.stack(columns), *padded)

    @staticmethod
    def concatenate(logs: Sequence["Dataset"]) -> "Dataset":
        """Join logs into one, such as those of several behaviours. Shorter episodes are padded."""
        return jax.tree.map(lambda *columns: jnp.concatenate(columns), *_alike(logs, episodes=None))

    def __len__(self) -> int:
        """Return the number of episodes or loose transitions, padding included; of a batch, the number of logs."""
        return len(self.action)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        """Without this, NumPy would take a log for a sequence, and fail only after visiting every episode."""
        raise TypeError("a Dataset is no array; take one of its columns")

    def __getitem__(self, index: int | slice | Sequence[int] | Numbers) -> "Dataset":
        """Take some episodes, by a number, a slice, a mask or a list of numbers; of a batch, some logs."""
        if isinstance(index, tuple):
            raise InputError("A log takes one index, of episodes. To cut episodes short, give from_episodes a length.")
        chosen = jnp.arange(len(self))[index] if inputs.is_traced(index) else np.arange(len(self))[index]
        if not chosen.size:
            raise InputError("That would leave no episode. Take at least one.")
        chosen = chosen.reshape(-1) if self.action.ndim == 2 else chosen
        return replace(jax.tree.map(lambda column: jnp.asarray(column)[chosen], self), step_major=False)

    @property
    def is_continuous(self) -> bool:
        return self.state.ndim > self.action.ndim

    @property
    def has_episodes(self) -> bool:
        """Whether each line is one episode from its start, rather than rows drawn or counted apart."""
        return self.timed and self.chained

    @property
    def is_padded(self) -> bool:
        return self.length is not None or self.weight is not None

    @property
    def row_weight(self) -> Float[Array, "K H"]:
        """How much each row counts: 0 for padding."""
        weight = jnp.ones(self.action.shape) if self.weight is None else self.weight
        return weight if self.length is None else jnp.where(within_length(self.length, weight.shape[-1]), weight, 0)

    @property
    def ends(self) -> Bool[Array, "K H"]:
        """`terminated`, or all False if the log marks no ending."""
        return jnp.zeros(self.action.shape, bool) if self.terminated is None else self.terminated

    def mean_over_starts(self, values: Float[Array, " K"]) -> Float[Array, ""]:
        """Average a number for each episode's first state."""
        return weighted_mean(values, self.row_weight[:, 0])

    def without_junk(self) -> "Dataset":
        """Overwrite what is allowed to be anything (padding, and next states after an end) with a real row's values."""
        if not self.is_padded and self.terminated is None:
            return self
        weight = self.row_weight
        real, row = weight > 0, jnp.unravel_index(jnp.argmax(weight), weight.shape)
        goes_on = real if self.terminated is None else real & ~self.terminated

        def kept(where: Array, column: Array, otherwise: Array) -> Array:
            where = jnp.expand_dims(where, range(2, column.ndim))
            return jnp.where(where, column, jnp.broadcast_to(otherwise, column.shape))

        state, action, reward = (kept(real, x, x[row]) for x in (self.state, self.action, self.reward))
        next_state = kept(goes_on, self.next_state, state)
        return replace(self, state=state, action=action, reward=reward, next_state=next_state)

    def in_memory_order(self, column: Array) -> Array:
        """Return an array [K, H] with its axes in the order that is fastest to traverse."""
        return column.T if self.step_major else column

    def for_one_pass(self, column: Array) -> Array:
        """Return an array [K, H] in the shape that is fastest to reduce whole: one long last axis vectorises."""
        return column.T if self.step_major else column.ravel()

    def check(self, task: Task | None = None) -> Flags:
        """Raise `InputError` naming the first bad row; under `jit`, return its status instead."""
        columns = self if inputs.is_traced(self) else jax.tree.map(np.asarray, self)
        return check_rows(columns, task)


def _alike(logs: Sequence[Dataset], episodes: int | None) -> list[Dataset]:
    """Give logs the same columns, and pad them to the same steps, and to this many episodes if it is given."""
    if len({(log.timed, log.state.shape[2:]) for log in logs}) != 1 or any(log.action.ndim != 2 for log in logs):
        raise InputError("Give at least one log, all episodes or all loose transitions, with states of one kind.")
    steps, chained = max(log.action.shape[1] for log in logs), all(log.chained for log in logs)

    def pad(column: Array) -> Array:
        widths = (0, (episodes or len(column)) - len(column)), (0, steps - column.shape[1]), (0, 0)
        return jnp.pad(column, widths[: column.ndim])

    def padded(log: Dataset) -> Dataset:
        columns = map(pad, (log.state, log.action, log.reward, log.next_state, log.ends))
        return Dataset(*columns, weight=pad(log.row_weight), timed=log.timed, chained=chained)

    return list(map(padded, logs))


def _read_columns(rank: int, **columns: ArrayOrList | None) -> dict[str, Numbers]:
    given = {name: inputs.as_numbers(name, column) for name, column in columns.items() if column is not None}
    shapes = {name: column.shape for name, column in given.items()}
    grid = shapes["action"]
    is_vector = shapes["state"] == shapes["next_state"] and shapes["state"][:-1] == grid
    if len(grid) < rank or any(shape != grid for name, shape in shapes.items() if not (is_vector and "state" in name)):
        expected = "[episodes, steps]" if rank == 2 else "[rows]"
        raise InputError(
            f"The columns have shapes {shapes}; all must be {expected}, with one discrete action in each row. "
            "Continuous states take one more axis."
        )
    if 0 in shapes["state"]:
        raise InputError("The log has no rows. Give at least one.")
    return given


def _build(given: dict[str, Any], timed: bool) -> Dataset:
    for name in given.keys() & {"terminated", "weight"}:
        inputs.as_shape(name, given[name], given["action"].shape)
    as_given = Dataset(**given, timed=timed)  # checked before it is converted, so that a message shows the user's value
    if as_given.action.ndim == 2:
        check_rows(as_given, None)
    check_precision(as_given)

    def convert(name: str, column: Numbers) -> Numbers:
        if name == "terminated":
            return column != 0
        is_real = name in ("reward", "weight") or (as_given.is_continuous and "state" in name)
        return inputs.as_floats(name, column) if is_real else inputs.as_indices(name, column)

    return replace(as_given, **{name: inputs.to_device(convert(name, column)) for name, column in given.items()})
