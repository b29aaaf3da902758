"""Tables of transition probabilities: reading a user's, limiting their size, and making a true model of one."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrl_pess._backend import Flags
from jaxrl_pess.core import MDP, InputError, Status, Task, inputs, replace, require
from jaxrl_pess.core.dynamics import Dense

# 256 MiB in float32.
_MOST_ENTRIES = 2**26


def read_distributions(name: str, given: ArrayLike, axes: str) -> tuple[Array, Flags]:
    """Return an array with a distribution along its last axis, and its status."""
    array, names = inputs.as_floats(name, given), axes.split(", ")
    # Axes of one name must be of one length.
    if array.ndim != len(names) or 0 in array.shape or len(set(zip(names, array.shape, strict=True))) > len(set(names)):
        raise InputError(f"{name} has shape {array.shape}; it must be [{axes}].")
    status = require(
        inputs.is_distribution(array.sum(-1), array.min(-1)),
        Status.BAD_MODEL,
        lambda *at: f"{name}{list(at)} sums to {array[at].sum():.6g}, or has a negative entry. Make it a distribution.",
    )
    return jnp.asarray(array), status


def check_entries(entries: int, most: int = _MOST_ENTRIES) -> None:
    if entries > most:
        raise InputError(
            f"This needs tables of {entries:,} transition probabilities; the limit is {most:,}. "
            "PEVI() and PSPO(Tabular()) need none."
        )


def true_model(task: Task, rows: Float[Array, "#H S*A S"], status: Flags = 0) -> MDP:
    """Return a model drawn from a prior. As in the paper, its task tells learners the rewards."""
    if task.rewards is None or task.initial is None:
        raise InputError("A prior is over transitions alone. Give the task `rewards` and `initial`.")
    if rows.shape[1:] != (task.num_pairs, task.num_states):
        raise InputError(f"The class does not have the task's {task.num_states} states and {task.num_actions} actions.")
    return MDP.of(replace(task, status=task.status | status), Dense(task.num_states, rows), task.rewards)
