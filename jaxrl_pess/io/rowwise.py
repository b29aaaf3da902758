"""Ask a policy about many rows, each at a step of its own."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl_pess.core.policy import Policy
from jaxrl_pess.diagnostics.policies import advised_chances
from jaxrl_pess.ops import batch

# Small enough that a log and samples of it all fill such blocks, and so share one compiled program.
_BLOCK = 128


def probabilities_at(policy: Any, step: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Return each action's probability in each row: all 0 where the policy has no advice."""
    if isinstance(policy, Policy):
        held = np.asarray(policy.probabilities if policy.actions is None else policy.actions)
        held = held.reshape(-1, *held.shape[-1 - (policy.actions is None) :])[step, state]
        chances = held if policy.actions is None else held[:, None] == np.arange(policy.num_actions)
        return chances * (1.0 if policy.advised is None else np.asarray(policy.advised)[step, state][:, None])
    return np.nan_to_num(at_steps(advised_chances, policy, step, state))


def at_steps(function: Callable[..., Any], policy: Any, step: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Return `function(policy, step, states)` row by row, from blocks of one size that each hold one step."""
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
