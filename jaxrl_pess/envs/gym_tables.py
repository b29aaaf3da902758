"""Gymnasium environments that publish their transition table."""

from typing import Any

import numpy as np

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import MDP, ArrayOrList, InputError, Outcomes


def from_gymnasium(env: object, horizon: int, *, discount: Scalar = 1.0, initial: ArrayOrList | None = None) -> MDP:
    """Read `P[state][action] = [(probability, next_state, reward, terminated), ...]` from an environment.

    Wrappers are not applied: the table is the innermost environment's, and `horizon` replaces any time limit.
    Each outcome keeps its own reward and ending. An action that a state does not list is infeasible.

    Args:
        initial: [S], the start distribution. By default the environment's `initial_state_distrib`.
    """
    inner: Any = getattr(env, "unwrapped", env)
    if not hasattr(inner, "P"):
        raise InputError(
            f"{inner} has no transition table `P`. Use a toy-text environment, such as FrozenLake or Taxi."
        )
    if getattr(inner, "fickle_passenger", False):
        raise InputError("Taxi's table leaves out the fickle passenger. Make it with fickle_passenger=False.")
    initial = getattr(inner, "initial_state_distrib", None) if initial is None else initial
    if initial is None:
        raise InputError(f"{inner} has no `initial_state_distrib`. Give the start distribution as `initial`.")

    listed = {(s, a): outcomes for s, row in _items(inner.P) for a, outcomes in _items(row) if len(outcomes)}
    states = len(inner.P)
    if not listed or any(s not in range(states) or not isinstance(a, int | np.integer) or a < 0 for s, a in listed):
        raise InputError(f"`P` must number its states from 0 to {states - 1}, and its actions from 0.")
    table = np.zeros((states, max(a for _, a in listed) + 1, max(map(len, listed.values())), 4))
    for (state, action), outcomes in listed.items():
        if any(len(outcome) != 4 for outcome in outcomes):
            raise InputError(f"P[{state}][{action}] must list (probability, next_state, reward, terminated).")
        table[state, action, : len(outcomes)] = outcomes
    probability, next_state, reward, terminated = np.moveaxis(table, -1, 0)
    outcomes = Outcomes(probability, next_state, terminated)
    return MDP(outcomes, None, initial, horizon, transition_rewards=reward, discount=discount)


def _items(container: Any) -> Any:
    return container.items() if hasattr(container, "items") else enumerate(container)
