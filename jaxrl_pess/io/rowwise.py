"""Ask a policy about many rows, each at a step of its own."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np

from jaxrl_pess.core import AbstractPolicy, Policy, replace
from jaxrl_pess.core.guarded import Guarded
from jaxrl_pess.io.reading.log import Log
from jaxrl_pess.ops import batch

P = TypeVar("P")
# Small enough that a log and samples of it all fill such blocks, and so share one compiled program.
_BLOCK = 128
_BLOCK_ENTRIES = 2**22


def probabilities_at(policy: AbstractPolicy, step: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Return `policy.advice` in each row: the probability of each action, or all 0 where there is no advice."""
    if isinstance(policy, Policy):  # NumPy looks up every step at once, and compiles nothing
        held = np.asarray(policy.probabilities if policy.actions is None else policy.actions)
        held = held.reshape(-1, *held.shape[-1 - (policy.actions is None) :])[step, state]
        chances = held if policy.actions is None else held[:, None] == np.arange(policy.num_actions)
        return chances * (1.0 if policy.advised is None else 1.0 * np.asarray(policy.advised)[step, state][:, None])
    if isinstance(policy, Guarded):  # so that it shares the program of the policy as it was learned
        return np.nan_to_num(at_steps(Guarded.advice, replace(policy, value_origin=None), step, state))
    return np.nan_to_num(at_steps(type(policy).advice, policy, step, state))


def probabilities_in_blocks(policy: AbstractPolicy, log: Log, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `probabilities_at` some of a log's rows, a few at a time, so that many actions take little memory."""
    size = max(_BLOCK_ENTRIES // len(log.labels.actions), 1)
    for block in (rows[at : at + size] for at in range(0, len(rows), size)):
        yield probabilities_at(policy, log.step[block], log.states_of(log.state[block]))


def at_steps(
    function: Callable[[P, jax.Array, jax.Array], jax.Array], policy: P, step: np.ndarray, state: np.ndarray
) -> np.ndarray:
    """Return `function(policy, step, states)` row by row, from blocks of one size that each hold one step."""
    if isinstance(policy, Guarded):  # before the states are rounded
        policy, state = replace(policy, origin=None), np.asarray(policy.from_origin(state))
    order, counts = np.argsort(step, kind="stable"), np.bincount(step)
    size = min(1 << int(len(step) // np.count_nonzero(counts)).bit_length(), _BLOCK)
    blocks, padding = -(-counts // size), -counts % size
    slot = np.arange(len(step)) + np.repeat(np.cumsum(padding) - padding, counts)
    padded = np.zeros((blocks.sum() * size, state.shape[1]), jax.dtypes.canonicalize_dtype(float))
    padded[slot] = state[order]
    steps = np.repeat(np.arange(len(counts), dtype=np.int32), blocks)
    found = np.asarray(batch(function, (None, 0, 0))(policy, steps, padded.reshape(len(steps), size, -1)))
    results = np.empty((len(step), *found.shape[2:]))
    results[order] = found.reshape(len(padded), *found.shape[2:])[slot]
    return results
