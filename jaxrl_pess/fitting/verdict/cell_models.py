"""Models of the outcome and of the logger that only count and average, in cells of rows that agree."""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxrl_pess.fitting.cells import CellSums, key_of
from jaxrl_pess.fitting.verdict.observations import Examples, Observations, Predictor

# The rows' worth of the coarser estimate that a cell may be shrunk by. The last leaves the cells out.
_SHRINKAGES = (0.5, 2.0, 8.0, 32.0, 128.0, 1e12)


def _groupings(observed: Observations) -> list[Callable[[Observations], np.ndarray]]:
    """Return the ways to put rows in cells, from coarse to fine."""
    by_label = [partial(lambda index, x: key_of(x.labels[:, index]), i) for i in range(observed.labels.shape[1])]
    by_step = [lambda x: key_of(x.state, x.step)] * bool(np.ptp(observed.step))
    has_more = observed.labels.size + observed.numbers.size > 0
    by_all = [lambda x: key_of(*x.columns)] * (has_more and observed.recurs(2))
    return [lambda x: key_of(x.state), *by_step, *by_label, *by_all]


def cell_means(examples: Examples) -> tuple[Predictor, np.ndarray]:
    """Add up shrunken effects of cells, and of actions in them. Also return what that misses in rows left out.

    Each effect is shrunk as far as predicts best, which keeps an action that was chosen for its luck from looking good.
    """
    observed, action, target, _ = examples
    mean, effects = target.mean(), []
    missed = target - mean

    def keys(observed: Observations, action: np.ndarray) -> list[np.ndarray]:
        cells = [group(observed) for group in groupings]
        return [*cells, key_of(action), *(key_of(cell, action) for cell in cells)]

    groupings = _groupings(observed)
    for key in keys(observed, action):
        sums = CellSums(key, missed)
        others, total = sums.own[0] - 1, sums.own[1] - missed
        shrinkage = _SHRINKAGES[np.argmin([np.sum((missed - total / (others + x)) ** 2) for x in _SHRINKAGES])]
        missed = missed - total / (others + shrinkage)
        effects.append((sums, shrinkage))

    def predict(observed: Observations, action: np.ndarray) -> np.ndarray:
        found = np.full(len(action), mean)
        for key, (sums, shrinkage) in zip(keys(observed, action), effects, strict=True):
            if shrinkage < _SHRINKAGES[-1]:
                count, total = sums.at(key)
                found += total / (count + shrinkage)
        return found

    return predict, missed


def cell_shares(examples: Examples) -> Predictor:
    """Count each action in ever finer cells, each shrunk to the last as far as predicts rows left out best."""
    observed, action, _, _ = examples
    uniform, levels = 1 / len(np.unique(action)), []
    left_out = np.full(len(action), uniform)
    for group in [lambda x: np.zeros(len(x), np.uint64), *_groupings(observed)]:
        cell = group(observed)
        rows, hits = CellSums(cell), CellSums(key_of(cell, action))
        tried = [(hits.own[0] - 1 + x * left_out) / (rows.own[0] - 1 + x) for x in _SHRINKAGES]
        best = int(np.argmax([np.log(x).sum() for x in tried]))
        left_out = tried[best]
        levels += [(group, rows, hits, _SHRINKAGES[best])] * (best < len(tried) - 1)

    def predict(observed: Observations, action: np.ndarray) -> np.ndarray:
        found = np.full(len(action), uniform)
        for group, rows, hits, shrinkage in levels:
            cell = group(observed)
            found = (hits.at(key_of(cell, action))[0] + shrinkage * found) / (rows.at(cell)[0] + shrinkage)
        return found

    return predict
