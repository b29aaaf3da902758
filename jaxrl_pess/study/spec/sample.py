"""One simulated log as the columns of a table."""

import jax
import numpy as np

from jaxrl_pess._backend import Numbers
from jaxrl_pess.core import MDP, InputError, for_task
from jaxrl_pess.ops import keys
from jaxrl_pess.study.spec.behaviours import Behaviour
from jaxrl_pess.study.spec.environments import Problem

FORMAT_VERSION = 1


def log_columns(seed: int, problem: Problem, behaviour: Behaviour, episodes: int) -> dict[str, Numbers]:
    """Return the log of replication 0, with the probability of each logged action."""
    assert behaviour.policy is not None
    # Waiting turns a lack of memory into an exception. Copying an array that was never made aborts the process.
    data = jax.device_get(jax.block_until_ready(behaviour.draw(keys(seed, 1)[0], episodes=episodes)))
    episode, step = rows = np.nonzero(np.asarray(data.row_weight))
    state, action, next_state = data.state[rows], data.action[rows], data.next_state[rows]
    ended = np.zeros(len(step), bool) if data.terminated is None else data.terminated[rows]
    if isinstance(problem, MDP):
        table = np.asarray(for_task(behaviour.policy, problem.task)[0].table)
        propensity = table[step % len(table), state, action]
    else:
        propensity = np.asarray(jax.vmap(behaviour.policy)(step, state))[np.arange(len(step)), action]
    if not all(np.isfinite(x).all() for x in (state, next_state, data.reward[rows], propensity)):
        raise InputError(
            "The simulation gave numbers that are not finite: a setting is too extreme, or the environment leaves "
            "the grid on which its best actions are found. Choose milder settings, or another seed."
        )

    def named(name: str, states: np.ndarray) -> dict[str, np.ndarray]:
        return {name: states} if states.ndim == 1 else {f"{name}_{i}": x for i, x in enumerate(states.T.copy())}

    return {
        "episode": episode,
        "step": step,
        **named("state", state),
        "action": action,
        "reward": data.reward[rows],
        **named("next_state", next_state),
        "terminated": ended,
        "truncated": ~ended & (step == problem.task.horizon - 1),
        "propensity": propensity,
        "format_version": np.full(len(step), FORMAT_VERSION, np.int8),
    }
