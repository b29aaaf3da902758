"""Read a known model from a table with a row for each transition."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxrl_pess.core import MDP, InputError, Outcomes, inputs
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.reading import cells, names
from jaxrl_pess.io.reading.layout import Layout, expected_names, find_layout
from jaxrl_pess.io.reading.levels import read_filled
from jaxrl_pess.io.reading.sources import Encoding, opened
from jaxrl_pess.io.reading.states import read_states
from jaxrl_pess.io.reading.table import Decimal, Lookalikes, Sheet

_MOST_ENTRIES = 2**27


class KnownModel(NamedTuple):
    mdp: MDP
    labels: Labels
    notes: tuple[str, ...]
    """What was inferred."""


def read_mdp(
    source: object,
    horizon: int,
    *,
    discount: float = 1.0,
    start: str | None = None,
    decimal: Decimal | None = None,
    lookalikes: Lookalikes | None = None,
    encoding: Encoding = "utf-8",
    **columns: str | Sequence[str] | None,
) -> KnownModel:
    """Read rows of state, action, next state, probability and reward, and optionally `terminated`.

    An action that a state does not list is infeasible, and a state that lists none ends the episode.

    Args:
        start: The label of the start state; by default the first in order.
        columns: As for `read_log`, and `probability`.
    """
    inputs.check_choices(read_mdp, locals())
    with opened(source, expected_names(columns), encoding) as found:
        layout = find_layout(found.names, columns)
        if layout.probability is None:
            raise names.missing("probability" if layout.next_state else "next_state", found.names)
        table = Sheet(found, layout.used, decimal, lookalikes)
        table.drop_totals(layout.action, layout.reward)
        table.check_shape()
        rows, labels = _read_rows(table, layout, layout.probability)
    states = labels.state_names().tolist()
    first = states[0] if start is None else str(start)
    if first not in states:
        raise InputError(f"There is no state {start!r} to start from. The states are {names.listed(states)}.")
    outcomes, rewards = _spread(rows, len(states), len(labels.actions))
    initial = np.arange(len(states)) == states.index(first)
    mdp = MDP(outcomes, None, initial, horizon, transition_rewards=rewards, discount=discount)
    return KnownModel(mdp, labels, (layout.describe(), f"The table is a known model, which starts in {first!r}."))


class _ModelRows(NamedTuple):
    pair: np.ndarray
    outcomes: Outcomes
    reward: np.ndarray


def _read_rows(table: Sheet, layout: Layout, probability: str) -> tuple[_ModelRows, Labels]:
    chance, reward = cells.numbers(table, probability), cells.numbers(table, layout.reward)
    table.require((chance >= 0) & (chance <= 1), probability, "Give a probability from 0 to 1.")
    ended = cells.flags(table, layout.terminated)
    actions, action = read_filled(table, layout.action)
    states = read_states(table, layout.state, layout.next_state, "labels")
    assert states.next_state is not None
    table.require((states.next_state >= 0) | ended, layout.next_state[0], "Fill it in.")
    pair = states.state.astype(np.int64) * len(actions) + action
    total = np.bincount(pair, chance)[pair]
    if not (is_whole := inputs.is_distribution(total, 0)).all():
        row = is_whole.argmin()
        raise InputError(
            f"The probabilities of state {table.text(layout.state[0], row)!r} and action {actions[action[row]]!r} "
            f"({table.place(row)}) sum to {total[row]:.6g}. Make them sum to 1; or if the table is a log of "
            "decisions, give --probability none."
        )
    outcomes = Outcomes(chance, np.maximum(states.next_state, 0), ended)
    return _ModelRows(pair, outcomes, reward), Labels(actions.tolist(), layout.state, states.names)


def _spread(rows: _ModelRows, states: int, actions: int) -> tuple[Outcomes, np.ndarray]:
    """Return the outcomes and their rewards as arrays [S, A, outcomes]."""
    slot = _slots(rows.pair)
    shape = states, actions, int(slot.max()) + 1
    if math.prod(shape) > _MOST_ENTRIES:
        raise InputError(f"States × actions × outcomes is above the limit of {_MOST_ENTRIES:,}. Use a smaller model.")

    def spread(column: np.ndarray) -> np.ndarray:
        grid = np.zeros(shape, column.dtype)
        grid[*divmod(rows.pair, actions), slot] = column
        return grid

    outcomes = jax.tree.map(spread, rows.outcomes)
    is_end = np.bincount(rows.pair // actions, minlength=states) == 0
    outcomes.probability[is_end, 0, 0], outcomes.terminated[is_end, 0, 0] = 1, True
    return outcomes, spread(rows.reward)


def _slots(pair: np.ndarray) -> np.ndarray:
    """Number the rows of each pair from 0."""
    order = np.argsort(pair, kind="stable")
    slot = np.empty_like(order)
    slot[order] = np.arange(len(pair)) - np.searchsorted(pair[order], pair[order])
    return slot
