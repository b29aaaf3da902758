"""Regress any numbers on a log's rows, and predict them there: what cross-validation and row weights need."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_pess._backend import Flags, Scalar, lookup, weighted_mean
from jaxrl_pess.core import Status, inputs, require
from jaxrl_pess.estimators.experience import Targets
from jaxrl_pess.estimators.protocol import Estimator, Smoother
from jaxrl_pess.ops import sum_by


def smoother_on_pairs(
    estimator: Estimator, ridge: Scalar, pair: Int[Array, " n"], weight: Float[Array, " n"], num_pairs: int
) -> Smoother:
    """Return the regression of a prepared estimator on these rows, which shrinks to the mean."""
    count = sum_by(pair, weight, num_pairs)
    fit, _ = estimator.fit(count, ridge)

    def smooth(values: Array) -> Array:
        values = jnp.where(weight > 0, values, 0)
        mean = weighted_mean(values, weight)
        total = sum_by(pair, weight * (values - mean), num_pairs)
        return mean + lookup(estimator.predict(fit, Targets(count, total, jnp.zeros(()))).mean, pair)

    return smooth


def checked_weights(estimator: Estimator, targets: Array, smooth: Smoother, is_real: Array) -> tuple[Array, Flags]:
    """Return the estimator's weight for each row, 0 for padding, and their status."""
    weights = inputs.as_shape("The result of `weights`", jnp.asarray(estimator.weights(targets, smooth)), targets.shape)
    weights = jnp.where(is_real, weights.astype(targets.dtype), 0)
    return weights, require((weights >= 0) & (weights < jnp.inf), Status.BAD_WEIGHTS)
