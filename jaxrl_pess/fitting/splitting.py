"""Set episodes aside for the bound."""

import zlib

import numpy as np

from jaxrl_pess.fitting.cells import key_of
from jaxrl_pess.fitting.verdict.units import LEAST_UNITS, unit_of_episodes
from jaxrl_pess.io import Log


def in_own_order(log: Log) -> Log:
    """Order episodes of one row, which may have no names, so that the table's order cannot matter."""
    if len(log.lengths) < len(log) or log.labels.states is None:
        return log
    others = [column.values for column in (*log.adjusted, *log.spare, log.unit) if column is not None]
    others += [] if log.propensity is None else [log.propensity]
    ties = [key_of(*others)] if others else []
    order = np.lexsort((*ties, log.next_state, log.reward, log.action, log.state))
    # In sorted order, one seed would hold out the same ranks of every log, and so bias every bound the same way.
    # So the shuffle is seeded by the rewards, cut into 17 bands so that their unit cannot matter. The odd factor and
    # offset only keep the bands' edges off round numbers, which rounding would send to either side.
    levels = np.floor(16.618 * (log.reward[order] - log.reward.min()) / (np.ptp(log.reward) or 1) + 0.3)
    return log.rows(np.random.default_rng(zlib.crc32(levels.astype(np.int8))).permutation(order))


def held_out(log: Log, share: float, seed: int) -> np.ndarray:
    """Return a mask of the episodes to hold out, in whole units: none, if either part would be too small."""
    unit = unit_of_episodes(log)
    count = int(unit.max()) + 1
    held, is_held = int(share * count), np.zeros(count, bool)
    if min(held, count - held) >= LEAST_UNITS:
        is_held[np.random.default_rng(seed).permutation(count)[:held]] = True
    return is_held[unit]


def why_none_is_held(log: Log, share: float) -> str:
    if share == 0:
        return "No episode was held out (see --holdout), so no bound is claimed."
    units = "episodes" if log.unit is None else f"values of {log.unit.name!r} (see --unit)"
    return (
        f"The log is too small to split: each part needs {LEAST_UNITS} {units}, and it has "
        f"{unit_of_episodes(log).max() + 1:,} in all. The policy is fitted on every row, and no bound is claimed."
    )
