"""Choices made from a log alone, by cross-validation over episodes with all folds in one batch."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrl_pess._backend import matmul, safe_divide
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.algorithms.value.iteration import default_estimator
from jaxrl_pess.algorithms.value.pevi import PEVI
from jaxrl_pess.core import Dataset, Task, replace
from jaxrl_pess.diagnostics.off_policy.episodes import Episodes
from jaxrl_pess.diagnostics.off_policy.fitted_q import Places, values_at
from jaxrl_pess.estimators import FeatureEstimator
from jaxrl_pess.estimators.design import Design
from jaxrl_pess.estimators.experience import may_end_early
from jaxrl_pess.estimators.pairs import pair_index
from jaxrl_pess.estimators.protocol import Estimator, Logged, Smoother
from jaxrl_pess.estimators.smoothing import smoother_on_pairs
from jaxrl_pess.ops import backward_induction, batch

FOLDS = 5
LEAST_FOLDED_EPISODES = 2 * FOLDS


class Errors(NamedTuple):
    """How well an estimator predicts the Bellman targets of episodes that it has not seen."""

    stationary: Float[Array, ""]
    per_step: Float[Array, ""]
    """Mean squared errors, with one regression for all steps or one for each. NaN if the regression is unsound."""
    drift: Float[Array, ""]
    """Evidence that dynamics vary by step, however little: an approximate z-score."""


def prediction_errors(
    task: Task, data: Dataset, estimator: Estimator | None = None, targets: ArrayLike | None = None
) -> Errors:
    """Cross-validate the regression of reward + next value. Episode k is in fold k mod 5.

    Args:
        targets: By default the estimator's own `bellman_targets`. To compare estimators, give them the same.
    """
    estimator = estimator or default_estimator(task)
    sums = _fold_sums(np.arange(FOLDS, dtype=np.int32), task, data, estimator, targets)
    rows, pooled, apart, agreement, variance = (sums if isinstance(sums, jax.core.Tracer) else np.asarray(sums)).sum(0)
    # Two rows of one cell predict each other, so each product appears twice.
    return Errors(pooled / rows, apart / rows, agreement / (2 * variance + (variance == 0)) ** 0.5)


def _sums_of_fold(fold: Array, task: Task, data: Dataset, estimator: Estimator, targets: Array | None) -> Array:
    data, weight = data.without_junk(), data.row_weight
    targets = bellman_targets(task, data, estimator) if targets is None else jnp.asarray(targets, float)
    estimator, _ = estimator.prepare(task, Logged.of(data, pooled=True))
    is_held = (jnp.arange(len(weight)) % FOLDS == fold)[:, None]
    fitting, scoring = weight * ~is_held, weight * is_held

    def by_itself(step: tuple[Array, ...]) -> tuple[Array, Array]:
        state, action, weight, targets, missed = step
        smooth = _smoother(estimator, task, state, action, weight)
        return smooth(targets), smooth(missed)

    smooth = _smoother(estimator, task, *(jax.lax.collapse(x, 0, 2) for x in (data.state, data.action, fitting)))
    missed = targets - smooth(targets.ravel()).reshape(targets.shape)
    if targets.shape[1] == 1:
        apart, correction = targets - missed, jnp.zeros_like(missed)
    else:
        by_step = tuple(x.swapaxes(0, 1) for x in (data.state, data.action, fitting, targets, missed))
        apart, correction = (x.T for x in jax.lax.map(by_itself, by_step))
    # What a step's own rows say of the pooled errors can agree with them only if the step matters.
    agreement = scoring * missed * correction
    errors = scoring, scoring * missed**2, scoring * (targets - apart) ** 2, agreement, agreement**2
    return jnp.stack([x.sum() for x in errors])


_fold_sums = batch(_sums_of_fold, (0, None, None, None, None))


@jax.jit
def bellman_targets(task: Task, data: Dataset, estimator: Estimator) -> Float[Array, "K H"]:
    """Return reward + next value in units of the reward range. A state's value is the fit of its logged returns.

    Unless episodes can end early, rewards are measured from their mean, as a constant in them makes no difference.
    """
    data, weight, may_end = data.without_junk(), data.row_weight.ravel(), may_end_early(task, data, not data.timed)
    (low, high), first = task.step_range(may_end), data.reward.ravel()[0]
    mean = first + matmul(weight, data.reward.ravel() - first) / weight.sum()
    reward = safe_divide(data.reward - jnp.where(may_end, 0, mean), high - low) * (data.row_weight > 0)
    if task.horizon == 1:
        return reward
    judge, _ = estimator.prepare(task, Logged.of(data, pooled=True))

    def accumulate(later: Array, paid: Array) -> tuple[Array, Array]:
        total = paid + task.discount * later
        return total, total

    _, to_go = backward_induction(accumulate, jnp.zeros(len(reward)), reward.T, reward.shape[1])
    states, blank = jax.lax.collapse(jnp.stack([data.state, data.next_state]), 0, 3), jnp.zeros_like(weight)
    smooth = _smoother(judge, task, states, jnp.zeros(len(states), jnp.int32), jnp.append(weight, blank))
    values = smooth(jnp.append(to_go.T, blank))[len(weight) :]
    goes_on = 1 if data.terminated is None else ~data.terminated
    return reward + task.discount * goes_on * values.reshape(reward.shape)


def _smoother(estimator: Estimator, task: Task, state: Array, action: Array, weight: Array) -> Smoother:
    if task.is_continuous and isinstance(estimator, FeatureEstimator):
        return partial(Design.build(estimator, task.num_actions, (state, action, weight), 1.0, True).smooth, action)
    pair = pair_index(state, action, task.num_states)
    return smoother_on_pairs(estimator, estimator.ridge_scale(), pair, weight, task.num_pairs)


def cross_validated_values(
    task: Task, data: Dataset | Episodes, betas: Sequence[float] | ArrayLike, estimator: Estimator | None = None
) -> Float[Array, " betas"]:
    """Fit `PEVI` with each β on four fifths of the episodes, value it on the rest, and average over the five ways."""
    episodes = data if isinstance(data, Episodes) else Episodes.of(task, data)
    beta, fold = np.meshgrid(np.asarray(betas, float), np.arange(FOLDS, dtype=np.int32), indexing="ij")
    return _fold_values(beta.ravel(), fold.ravel(), task, episodes, estimator).reshape(beta.shape).mean(axis=1)


def _value_on_fold(beta: Array, fold: Array, task: Task, episodes: Episodes, estimator: Estimator | None) -> Array:
    rows, is_held = episodes.rows, episodes.of_row % FOLDS == fold
    policy = solve(PEVI(estimator, beta=beta), task, replace(rows, weight=rows.row_weight * ~is_held)).policy
    starts = Places.at_start(episodes.start)
    return matmul(episodes.weight, values_at(starts, task, rows, policy, estimator, is_held).v) / episodes.weight.sum()


_fold_values = batch(_value_on_fold, (0, 0, None, None, None))
