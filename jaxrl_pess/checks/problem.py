"""The logs that a check learns from."""

import jax
import numpy as np

from jaxrl_pess.core import Dataset, InputError, Task, replace

_EPISODES = 48


def problem(task: Task | None, data: Dataset | None, *, may_end: bool = True) -> tuple[Task, Dataset]:
    """Return the given task and log, or tiny ones in their place."""
    if task is None:
        if data is not None:
            raise InputError("A check that is given `data` needs its `task` too.")
        task = Task(3, 4, 3, feasible=np.arange(12).reshape(4, 3) != 2)  # state 0 bars the action that pays most
    data = _random_log(task, may_end) if data is None else data
    data.check(task)
    return task, data


def _random_log(task: Task, may_end: bool) -> Dataset:
    """Return episodes of all lengths, in which higher actions pay more and the last state is never seen."""
    rng, rows = np.random.default_rng(0), (_EPISODES, task.horizon)
    if task.is_continuous:
        path = rng.normal(size=(_EPISODES, task.horizon + 1, 2 if task.starts is None else task.starts.shape[1]))
    else:
        path = rng.integers(max(task.num_states - 1, 1), size=(_EPISODES, task.horizon + 1))
    action, (low, high) = rng.integers(task.num_actions, size=rows), task.reward_range
    reward = low + (high - low) * (action + rng.random(rows)) / task.num_actions
    length = np.minimum(rng.integers(1, 2 * task.horizon + 1, _EPISODES), task.horizon)
    terminated = rng.random(_EPISODES) < 0.5 if may_end else None
    return Dataset.from_episodes(path[:, :-1], action, reward, path[:, 1:], terminated=terminated, length=length)


def equivalent_logs(task: Task, data: Dataset) -> tuple[Dataset, Dataset, Dataset]:
    """Return three logs of one shape that mean the same, in which every other episode counts twice.

    The first says so with weights, the second with copies, and the third is the first with junk where that is allowed.
    """
    # With a whole number of pairs of episodes for each step, the logs also split into the same folds.
    episodes = len(data.action) - len(data.action) % (2 * task.horizon) or len(data.action)
    doubled = jax.tree.map(lambda column: np.repeat(column[:episodes], 2, axis=0), jax.device_get(data.without_junk()))
    own = np.ones(doubled.reward.shape, doubled.reward.dtype) if doubled.weight is None else doubled.weight
    weighted, repeated = (
        replace(doubled, weight=own * np.resize(times, (len(own), 1)).astype(own.dtype))
        for times in ([2, 0, 1, 0], [1, 1, 1, 0])
    )
    padding = np.asarray(weighted.row_weight) == 0
    unused = dict.fromkeys(["state", "action", "reward"], padding)
    unused["next_state"] = padding if weighted.terminated is None else padding | weighted.terminated
    junk = {name: getattr(weighted, name).copy() for name in unused}
    for name, column in junk.items():
        column[unused[name]] = np.nan if column.dtype.kind == "f" else -1
    return weighted, repeated, replace(weighted, **junk)
