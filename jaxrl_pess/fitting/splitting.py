"""Set episodes aside for the bound."""

import zlib

import numpy as np

from jaxrl_pess.io.log import Log

_LEAST_EPISODES = 20


def in_own_order(log: Log) -> Log:
    """Order episodes of one row, which may have no names, so that the table's order cannot matter."""
    if len(log.lengths) < len(log) or log.labels.states is None:
        return log
    order = np.lexsort((log.next_state, log.reward, log.action, log.state))
    # In sorted order, one seed would hold out the same ranks of every log, and so bias every bound the same way.
    levels = np.floor(16.618 * (log.reward[order] - log.reward.min()) / (np.ptp(log.reward) or 1) + 0.3)
    return log.rows(np.random.default_rng(zlib.crc32(levels.astype(np.int8))).permutation(order))


def held_out(log: Log, share: float, seed: int) -> np.ndarray:
    """Return a mask of the episodes to hold out: none, if either part would be too small."""
    count = len(log.lengths)
    held, is_held = int(share * count), np.zeros(count, bool)
    if min(held, count - held) >= _LEAST_EPISODES:
        is_held[np.random.default_rng(seed).permutation(count)[:held]] = True
    return is_held


def why_none_is_held(log: Log, share: float) -> str:
    if share == 0:
        return "No episode was held out (see --holdout), so no bound is claimed."
    return (
        f"The log is too small to split: each part needs {_LEAST_EPISODES} episodes, and it has {len(log.lengths):,} "
        "in all. The policy is fitted on every row, and no bound is claimed."
    )
