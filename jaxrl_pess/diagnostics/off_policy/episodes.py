"""A log as its episodes: where each began, what it earned, and where it was cut."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_pess._backend import matmul
from jaxrl_pess.core import Dataset, InputError, Task, inputs
from jaxrl_pess.diagnostics.off_policy.fitted_q import Places


class Episodes(NamedTuple):
    """A log's rows in any layout, and what its episodes did."""

    rows: Dataset
    of_row: Int[Array, "#K #H"]
    """The episode of each row."""
    weight: Float[Array, " E"]
    start: Array
    returns: Float[Array, " E"]
    cut_at: Places | None
    """Where each episode was cut, or the horizon as its step if it was not; None if none is known to be."""
    unit: Int[Array, " E"] | None = None
    """Episodes with the same number, from 0, are resampled together. By default each is by itself."""

    @staticmethod
    def of(task: Task, data: Dataset) -> "Episodes":
        check_episodes(task, data)
        rows, (count, steps) = data.without_junk(), data.action.shape
        returns = matmul(rows.reward * (data.row_weight > 0), task.discounts[:steps])
        cut_at = _cuts(task.horizon, rows) if data.is_padded or steps < task.horizon else None
        return Episodes(data, jnp.arange(count)[:, None], data.row_weight[:, 0], rows.state[:, 0], returns, cut_at)


def check_episodes(task: Task, data: Dataset) -> None:
    if not data.has_episodes or data.action.shape[1] > task.horizon:
        raise InputError("This needs whole episodes within the horizon. Use Dataset.from_episodes, or fit.")


def _cuts(horizon: int, data: Dataset) -> Places | None:
    length = (data.row_weight > 0).sum(axis=1, dtype=jnp.int32)
    last = jnp.arange(len(length)), length - 1
    is_over = (length == 0) | (False if data.terminated is None else data.terminated[last])
    step = jnp.where(is_over, horizon, length)
    return Places(step, data.next_state[last]) if inputs.is_traced(step) or step.min() < horizon else None
