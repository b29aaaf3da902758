"""How estimators number state-action pairs: action · S + state.

With all the states of one action side by side, a maximum over actions vectorises across states.
"""

from jaxtyping import Array


def pair_index(state: Array, action: Array, num_states: int) -> Array:
    return action * num_states + state


def to_pairs(table: Array) -> Array:
    """Merge the leading axes S and A into one of pairs."""
    return table.swapaxes(0, 1).reshape(-1, *table.shape[2:])


def from_pairs(rows: Array, num_states: int) -> Array:
    """Split the leading axis of pairs into S and A."""
    return rows.reshape(-1, num_states, *rows.shape[1:]).swapaxes(0, 1)
