"""The columns of `policy.csv`."""

import numpy as np

from jaxrl_pess.core import AbstractPolicy, Policy, Solution
from jaxrl_pess.core.guarded import Guarded
from jaxrl_pess.io import Labels, Log
from jaxrl_pess.io.rowwise import at_steps, probabilities_at
from jaxrl_pess.io.saving.output import Coded

Columns = dict[str, np.ndarray | Coded]
_MOST_EXAMPLES = 10_000


def on_states(solution: Solution, counts: np.ndarray | None, labels: Labels) -> Columns:
    """Return a row for each step and state, and one more for each further action that a randomised policy takes."""
    policy, names = solution.policy, labels.state_names()
    assert isinstance(policy, Policy)
    values = np.full(np.asarray(policy.advised).shape, np.nan) if solution.v is None else np.asarray(solution.v)
    step, state = (x.ravel() for x in np.indices((len(values), len(names)), np.int32))
    if policy.actions is None:
        row, action, chance = _taken(probabilities_at(policy, step, state))
        step, state = step[row], state[row]
    else:  # with no table of rows × actions, which may be vast
        advised = True if policy.advised is None else np.asarray(policy.advised)[step, state]
        action = np.where(advised, np.asarray(policy.actions)[step, state], -1)
        chance = np.where(action < 0, np.nan, 1)
    count = np.full(len(step), np.nan) if counts is None else counts[step % len(counts), state, action] * (action >= 0)
    columns = _columns(step, Coded(names, state), Coded(labels.actions, action), values[step, state], count, chance)
    parts = zip(labels.state_columns, labels.states or [], strict=True)
    return columns | {f"state.{name}": Coded(own, state) for name, own in parts if len(labels.state_columns) > 1}


def on_examples(policy: AbstractPolicy, log: Log) -> Columns:
    """Return the advice at the first rows of a log within its horizon, as continuous states cannot be listed."""
    step, state = log.step[:_MOST_EXAMPLES], log.states_of(log.state[:_MOST_EXAMPLES])
    row, action, chance = _taken(probabilities_at(policy, step, state))
    blank = np.full(len(row), np.nan)
    values = at_steps(Guarded.q, policy, step, state)[row, action] if isinstance(policy, Guarded) else blank
    names = [" | ".join(f"{x:.9g}" for x in vector) for vector in state.tolist()]
    columns = _columns(step[row], Coded(names, row), Coded(log.labels.actions, action), values, blank, chance)
    parts = zip(log.labels.vector_names(), state[row].T.copy(), strict=True)
    return columns | {f"state.{name}": numbers for name, numbers in parts}


def _taken(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, action and probability of all that is possible, the likeliest first; −1 is no advice."""
    chances = np.column_stack([chances.sum(axis=1) == 0, chances])
    row, column = np.nonzero(chances)
    order = np.lexsort((-chances[row, column], row))
    return row[order], column[order] - 1, np.where(column > 0, chances[row, column], np.nan)[order]


def _columns(
    step: np.ndarray, state: Coded, action: Coded, value: np.ndarray, count: np.ndarray, chance: np.ndarray
) -> Columns:
    return {
        "step": step,
        "state": state,
        "action": action,
        "value": value,
        "count": count,
        "probability": chance,
        "advice": Coded(["no advice", "advised"], (action.codes >= 0).astype(np.int8)),
    }
