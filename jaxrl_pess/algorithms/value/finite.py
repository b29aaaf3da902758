"""The backward pass over finitely many states: values are kept for all of them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxrl_pess._backend import Flags, Scalar, lookup, matmul, safe_divide
from jaxrl_pess.algorithms.value.backup import Backup, Choice
from jaxrl_pess.algorithms.value.backward import Backed, Regressed, Regressor, Setup, backward_pass
from jaxrl_pess.algorithms.value.frames import Placed
from jaxrl_pess.core import Dataset, Kind, Policy, Solution, first_cause
from jaxrl_pess.core.planning import floor_infeasible
from jaxrl_pess.estimators import Table
from jaxrl_pess.estimators.experience import Experience, Listed, arrange, list_rows, map_steps
from jaxrl_pess.estimators.pairs import from_pairs
from jaxrl_pess.estimators.smoothing import checked_weights, smoother_on_pairs


class _Fitted(NamedTuple):
    experience: Experience
    fit: PyTree[Array]
    status: Flags
    known_rewards: Float[Array, "#H S A"] | None


class OnStates(Regressor[_Fitted, None]):
    """Regresses each pair's sum of targets, and predicts at every state."""

    def __init__(self, setup: Setup, data: Dataset) -> None:
        task, estimator, origin = setup.task, setup.estimator, setup.frames.known_origin
        self.setup, self.states = setup, jnp.arange(task.num_states)[None]
        self.ridge = setup.ridge * estimator.ridge_scale() if setup.scales_ridge else setup.ridge
        lay_out = arrange if setup.weigher is None else list_rows
        counted = not isinstance(estimator, Table)  # the table's `fit` ignores the counts
        experience = lay_out(task, setup.frames.measured(data), pooled=setup.pooled, counted=counted)
        fits, flags = map_steps(lambda rows: estimator.fit(rows.counts(), self.ridge), experience)
        known_rewards = None if origin is None or task.rewards is None else task.rewards - origin
        self.rows = _Fitted(experience, fits, flags, known_rewards)

    def least_target(self, rows: _Fitted, values: Array, ended: Scalar) -> Array:
        return rows.experience.least(values, ended)

    def regress(self, rows: _Fitted, states: Array, values: Array, placed: Placed) -> Regressed[None]:
        experience, fit, status, known_rewards = self._weighted(rows, values, placed)
        targets = experience.targets(values, placed.anchor, placed.ended)

        def variance() -> Array:
            squares = experience.pair_squares(values, placed.anchor, placed.ended)
            first, second = (safe_divide(x, targets.rows) for x in (targets.total, squares))
            return from_pairs(jnp.maximum(second - first**2, 0), len(states))

        centre = None if self.setup.centres is None else jnp.where(self.setup.centres, targets.mean(), 0)
        estimate = self.setup.estimator.predict(fit, targets if centre is None else targets.less(centre))
        return Regressed(estimate, centre, known_rewards, variance, None, status)

    def _weighted(self, rows: _Fitted, values: Array, placed: Placed) -> _Fitted:
        estimator, weigher = self.setup.estimator, self.setup.weigher
        if weigher is None:
            return rows
        assert isinstance(rows.experience, Listed)
        pair, weight, targets = rows.experience.each_row(values, placed.ended)
        smooth = smoother_on_pairs(estimator, self.ridge, pair, weight, self.setup.task.num_pairs)
        weights, status = checked_weights(weigher, targets - placed.anchor, smooth, weight > 0)
        experience = rows.experience.weighted(weights)
        fit, flags = estimator.fit(experience.counts(), self.ridge)
        return _Fitted(experience, fit, first_cause(rows.status, status, flags), rows.known_rewards)


def learn_on_states(method: Backup, setup: Setup, data: Dataset, kind: Kind) -> Solution[Policy]:
    def keep(backed: Backed[None]) -> tuple[Choice, Array]:
        step, choice, frame = backed[:3]
        reported = choice._replace(q=frame.absolute(choice.q), values=frame.absolute(choice.values))
        return reported, frame.absolute(step.with_rewards(step.estimate.mean))

    task = setup.task
    first, ((q, v, rule, advised, penalty), estimate) = backward_pass(method, OnStates(setup, data), keep)
    if rule.ndim == 2:
        policy = Policy(actions=rule, num_actions=task.num_actions, advised=advised)
    else:
        policy = Policy(rule, advised=advised)
    if task.initial is not None:
        value = matmul(task.initial, first.values)
    else:
        value = data.mean_over_starts(lookup(first.values, jnp.clip(data.state[:, 0], 0, task.num_states - 1)))
    value, q = first.frame.absolute(value), floor_infeasible(task, q)
    return Solution(value, v, q, policy, jnp.int32(first.status), kind, estimate, penalty, setup.estimator.route)
