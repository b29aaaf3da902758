"""Learn the outcome and the logger from cell means, linear models and boosted trees, blended by validation."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from jaxrl_pess.fitting.cells import key_of
from jaxrl_pess.fitting.verdict import smooth_models
from jaxrl_pess.fitting.verdict.cell_models import cell_means, cell_shares
from jaxrl_pess.fitting.verdict.observations import Encoding, Examples, Observations, Predictor

_FOLDS, _BLENDED, _LEAST_ROWS = 4, 4, 40
_ROWS_PER_CELL = 50  # from which cell means need no help
_MOST_ROWS, _MOST_ENTRIES, _MOST_BOOSTED_ACTIONS = 2**17, 2**22, 8


def regress(examples: Examples, with_trees: bool = True) -> Predictor:
    """Estimate E[target | observed, action]."""
    by_cells, missed = cell_means(examples)
    if _cells_suffice(examples.observed):
        return by_cells
    scale = missed.std() or 1.0  # trees round to float32, and have thresholds in absolute units
    learners = [_nothing, smooth_models.ridges, *[smooth_models.boosted_means] * with_trees]
    rest = _blend(learners, examples._replace(target=missed / scale), lambda found, target: (found - target) ** 2)
    return lambda observed, action: by_cells(observed, action) + scale * rest(observed, action)


def classify(observed: Observations, action: np.ndarray, unit: np.ndarray) -> Predictor:
    """Estimate P(action | observed)."""
    examples, actions = Examples(observed, action, action, unit), len(np.unique(action))
    if _cells_suffice(observed) or not 1 < actions <= smooth_models.MOST_ACTIONS:
        return cell_shares(examples)
    trees = smooth_models.boosted_shares if actions <= _MOST_BOOSTED_ACTIONS else smooth_models.tree_shares
    return _blend([cell_shares, smooth_models.logistic, trees], examples, lambda found, _: -np.log(found + 1e-6))


def _cells_suffice(observed: Observations) -> bool:
    is_bare = observed.labels.size + observed.numbers.size == 0
    return is_bare or len(observed) < _LEAST_ROWS or observed.recurs(_ROWS_PER_CELL)


def _blend(
    learners: Sequence[Callable[[Examples], Predictor]],
    examples: Examples,
    loss: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> Predictor:
    """Fit each learner on three quarters of the units, and pick a few, repeats allowed, by their loss on the rest."""
    width = Encoding(examples.observed[:: len(examples.action) // 4096 + 1]).width + 1
    examples = examples.only(slice(None, None, len(examples.action) // min(_MOST_ROWS, _MOST_ENTRIES // width) + 1))
    is_checked = key_of(examples.unit) % _FOLDS == 0
    if not 0 < is_checked.sum() <= len(is_checked) - _LEAST_ROWS // 2:
        return learners[0](examples)
    fitted, checked = [learn(examples.only(~is_checked)) for learn in learners], examples.only(is_checked)
    found, picks = np.array([predict(checked.observed, checked.action) for predict in fitted]), []
    for count in range(1, _BLENDED + 1):
        picks.append(int(loss((found[picks].sum(axis=0) + found) / count, checked.target).mean(axis=1).argmin()))
    # Boosting is slow, and gains little from the last quarter.
    is_slow = [learn in (smooth_models.boosted_means, smooth_models.boosted_shares) for learn in learners]
    parts = [(fitted[i] if is_slow[i] else learners[i](examples), n / _BLENDED) for i, n in Counter(picks).items()]

    def predict(observed: Observations, action: np.ndarray) -> np.ndarray:
        size = _MOST_ENTRIES // width
        blocks = [slice(at, at + size) for at in range(0, len(action), size)]
        blended = (sum(share * part(observed[rows], action[rows]) for part, share in parts) for rows in blocks)
        return np.concatenate([np.zeros(0), *blended])

    return predict


def _nothing(_: Examples) -> Predictor:
    return lambda observed, action: np.zeros(len(action))
