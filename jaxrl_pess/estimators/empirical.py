"""The model that a log suggests: what most tabular algorithms start from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, safe_divide
from jaxrl_pess.core import Dataset, InputError, Task
from jaxrl_pess.estimators.experience import Counts, count_transitions, is_pooled, map_steps
from jaxrl_pess.estimators.pairs import from_pairs

_MOST_ENTRIES = 2**29


class EmpiricalModel(NamedTuple):
    """Arrays have a leading axis of steps only if the task is not stationary. An unlogged pair's are all 0."""

    counts: Float[Array, "*H S A"]
    """The weighted number of rows."""
    rewards: Float[Array, "*H S A"]
    """The mean logged reward."""
    transitions: Float[Array, "*H S A S"]
    """The share of rows that went on to each state. What a logged pair lacks of 1 is the share that terminated."""


def empirical_model(task: Task, data: Dataset) -> EmpiricalModel:
    """Return the counts, mean rewards and transition frequencies of one log on finitely many states.

    With the table, a backup is `rewards + transitions @ next_values`. A log that does not fit the task raises
    `InputError`, or under `jit` gives NaN.

    >>> log = Dataset.from_transitions(state=[0, 0], action=[0, 0], reward=[0, 1], next_state=[0, 1])
    >>> [x[0, 0].tolist() for x in empirical_model(Task(5, 2, 1), log)]
    [2.0, 0.5, [0.5, 0.5]]
    """
    if data.action.ndim != 2 or data.is_continuous:
        raise InputError("An empirical model needs one log of finitely many states. Map over a batch with batch.")
    if (entries := (1 if task.stationary else task.horizon) * task.num_pairs * task.num_states) > _MOST_ENTRIES:
        raise InputError(f"The transitions would have {entries:,} entries; the limit is {_MOST_ENTRIES:,}.")
    return _empirical_model(task, data, data.check(task))


@jax.jit
def _empirical_model(task: Task, data: Dataset, status: Flags) -> EmpiricalModel:
    def of_step(step: Counts) -> EmpiricalModel:
        count = step.pair_count
        rewards = jnp.where(count > 0, step.base_reward + safe_divide(step.pair_excess, count), 0)
        transitions = safe_divide(step.transitions[: task.num_states].T, count[:, None])
        return EmpiricalModel(*(from_pairs(x, task.num_states) for x in (count, rewards, transitions)))

    model = map_steps(of_step, count_transitions(task, data, pooled=is_pooled(task, data)))
    return jax.tree.map(lambda x: jnp.where(status == 0, x[0] if task.stationary else x, jnp.nan), model)
