"""How estimators number state-action pairs: action · S + state.

With all the states of one action side by side, a maximum over actions vectorises across states.
"""

from typing import Any


def pair_index(state: Any, action: Any, num_states: int) -> Any:
    return action * num_states + state


def to_pairs(table: Any) -> Any:
    """Merge the leading axes S and A into one of pairs."""
    return table.swapaxes(0, 1).reshape(-1, *table.shape[2:])


def from_pairs(rows: Any, num_states: int) -> Any:
    """Split the leading axis of pairs into S and A."""
    return rows.reshape(-1, num_states, *rows.shape[1:]).swapaxes(0, 1)
