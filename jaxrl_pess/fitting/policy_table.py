"""The columns of `policy.csv`."""

from typing import Any

import numpy as np

from jaxrl_pess.core.guarded import Guarded
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.reading.log import Log
from jaxrl_pess.io.rowwise import at_steps, probabilities_at
from jaxrl_pess.io.saving.output import Coded

_MOST_EXAMPLES = 10_000


def on_states(policy: Policy, values: Any, counts: np.ndarray | None, labels: Labels) -> dict[str, Any]:
    """Return a row for each step and state, and one more for each further action that a randomised policy takes."""
    names = labels.state_names()
    values = np.full(np.asarray(policy.advised).shape, np.nan) if values is None else np.asarray(values)
    step, state = (x.ravel() for x in np.indices((len(values), len(names)), np.int32))
    if policy.actions is None:
        row, action, chance = _taken(probabilities_at(policy, step, state))
        step, state = step[row], state[row]
    else:
        advised = True if policy.advised is None else np.asarray(policy.advised)[step, state]
        action = np.where(advised, np.asarray(policy.actions)[step, state], -1)
        chance = np.where(action < 0, np.nan, 1)
    count = np.full(len(step), np.nan) if counts is None else counts[step % len(counts), state, action] * (action >= 0)
    columns = _columns(step, Coded(names, state), Coded(labels.actions, action), values[step, state], count, chance)
    parts = zip(labels.state_columns, labels.states or [], strict=True)
    return columns | {f"state.{name}": Coded(own, state) for name, own in parts if len(labels.state_columns) > 1}


def on_examples(policy: Guarded, log: Log) -> dict[str, Any]:
    """Return the advice at the log's first rows, as continuous states cannot be listed."""
    rows = np.flatnonzero(log.step < log.horizon)[:_MOST_EXAMPLES]
    step, state = log.step[rows], log.states_of(log.state[rows])
    row, action, chance = _taken(probabilities_at(policy, step, state))
    blank = np.full(len(row), np.nan)
    values = at_steps(Guarded.q, policy, step, state)[row, action] if hasattr(policy.policy, "q") else blank
    names = [" | ".join(f"{x:.9g}" for x in vector) for vector in state.tolist()]
    columns = _columns(step[row], Coded(names, row), Coded(log.labels.actions, action), values, blank, chance)
    return columns | {
        f"state.{name}": x for name, x in zip(log.labels.vector_names(), state[row].T.copy(), strict=True)
    }


def _taken(chances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, action and probability of all that is possible, the likeliest first; −1 is no advice."""
    chances = np.column_stack([chances.sum(axis=1) == 0, chances])
    row, column = np.nonzero(chances)
    order = np.lexsort((-chances[row, column], row))
    return row[order], column[order] - 1, np.where(column > 0, chances[row, column], np.nan)[order]


def _columns(step: Any, state: Coded, action: Coded, value: Any, count: Any, chance: Any) -> dict[str, Any]:
    return {
        "step": step,
        "state": state,
        "action": action,
        "value": value,
        "count": count,
        "probability": chance,
        "advice": Coded(["no advice", "advised"], (action.codes >= 0).astype(np.int8)),
    }
