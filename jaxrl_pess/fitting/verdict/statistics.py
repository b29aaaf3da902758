"""Bounds and tests that count each unit once, however many rows it has."""

from statistics import NormalDist

import numpy as np
import scipy

from jaxrl_pess.fitting.cells import numbered, sums_by
from jaxrl_pess.fitting.verdict.finding import Interval

# Beyond this many, units are resampled in batches, whose sums keep the skewness that matters to their mean.
_RESAMPLES, _MOST_BATCHES = 999, 1024
# Where few scores differ from the rest, a resample may have no spread at all, and its t would be infinite.
_LEAST_SPREAD = 0.3
_ROUNDING = 1e-9


def interval(scores: np.ndarray, unit: np.ndarray, level: float, degrees: float, outlier: float, seed: int) -> Interval:
    """Return the mean score, and the lower of its bootstrap-t and Student's bounds.

    Args:
        level: The approximate chance that the bound is too high.
        degrees: Student's degrees of freedom.
        outlier: The bound is as if one more episode had scored this far from the mean.
    """
    batch, estimate = numbered(unit) % _MOST_BATCHES, float(scores.mean())
    total, size = np.append(np.bincount(batch, scores - estimate), outlier), np.append(np.bincount(batch), 1)
    shift, count = total.sum() / size.sum(), len(total)
    deviation = (total - shift * size) / size.mean()
    if not deviation.any():
        return Interval(estimate, estimate)
    again = deviation[np.random.default_rng(seed).integers(count, size=(_RESAMPLES, count))]
    ratios = again.mean(axis=1) / np.maximum(again.std(axis=1), _LEAST_SPREAD * deviation.std())
    resampled = np.sort(ratios)[round((1 - level) * (_RESAMPLES + 1)) - 1]
    student = scipy.special.stdtrit(max(degrees, 1), 1 - level) / (count - 1) ** 0.5
    return Interval(estimate, float(estimate + min(shift, 0) - max(resampled, student) * deviation.std()))


def effective_count(weights: np.ndarray) -> float:
    """Return how many equally weighted draws these are worth."""
    scaled = weights / (weights.max() or 1)
    return float(scaled.sum() ** 2 / (scaled @ scaled or 1))


def without_rounding(residuals: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Return what is left of some columns after a fit, with 0 for those that it explained to within rounding."""
    return residuals * (residuals.std(axis=0) > 1e-6 * original.std(axis=0) + 1e-12 * abs(original).max(axis=0))


def z_scores(features: np.ndarray, residuals: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Return the evidence that each feature [n, j] predicts each residual [n, k], for the pairs that vary."""
    if not features.size or not residuals.size:
        return np.zeros(0)
    sums = np.column_stack([sums_by(unit, features * residual[:, None]) for residual in residuals.T])
    spread = np.linalg.norm(sums, axis=0)
    return abs(sums.sum(axis=0))[spread > 0] / spread[spread > 0]


def critical(level: float, tests: int) -> float:
    """Return the z-score that this many two-sided tests all stay below, but for a chance of at most `level`."""
    return NormalDist().inv_cdf(1 - level / (2 * max(tests, 1)))


def is_significant(scores: np.ndarray, level: float) -> bool:
    return bool((scores > critical(level, len(scores))).any())


def unexplained(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return `values` [n, k] less their linear regression on a constant and the controls."""
    values, controls = values - values.mean(axis=0), controls - controls.mean(axis=0)
    gram = controls.T @ controls
    ridge = _ROUNDING * np.diag(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    return values - controls @ np.linalg.solve(gram + ridge, controls.T @ values)
