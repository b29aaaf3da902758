"""How kernels number state-action pairs: action · S + state.

With all the states of one action side by side, a maximum over actions vectorises across states.
"""

from typing import Any


def pair_index(state: Any, action: Any, num_states: int) -> Any:
    return action * num_states + state


def to_pairs(table: Any, axis: int = 0) -> Any:
    """Merge the axes S and A, at `axis` and the next, into one of pairs."""
    return table.swapaxes(axis, axis + 1).reshape(*table.shape[:axis], -1, *table.shape[axis + 2 :])


def from_pairs(rows: Any, num_states: int, axis: int = 0) -> Any:
    """Split an axis of pairs into S and A."""
    axis %= rows.ndim
    return rows.reshape(*rows.shape[:axis], -1, num_states, *rows.shape[axis + 1 :]).swapaxes(axis, axis + 1)
