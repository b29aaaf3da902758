"""The backward pass over continuous states: values are only ever needed at the logged next states."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Scalar
from jaxrl_pess.algorithms.value.backup import Backup
from jaxrl_pess.algorithms.value.backward import Backed, Regressed, Regressor, Setup, backward_pass
from jaxrl_pess.algorithms.value.fitted_policy import FittedPolicy, StepFit, Support, known_rewards_at
from jaxrl_pess.algorithms.value.frames import Placed
from jaxrl_pess.core import Dataset, InputError, Kind, Solution, at_step, first_cause, replace
from jaxrl_pess.estimators import FeatureEstimator
from jaxrl_pess.estimators.base import View
from jaxrl_pess.estimators.design import Design, Factored, Regression
from jaxrl_pess.estimators.smoothing import checked_weights


class _Transitions(NamedTuple):
    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminated: Array
    weight: Array

    @staticmethod
    def by_step(data: Dataset, steps: int | None) -> "_Transitions":
        """Return columns [steps, K], padded, or with no `steps` all rows as one step."""
        rows = _Transitions(data.state, data.action, data.reward, data.next_state, data.ends, data.row_weight)
        if steps is None:
            return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[None], rows)
        missing = steps - data.action.shape[1]
        rows = jax.tree.map(
            lambda x: jnp.pad(x.swapaxes(0, 1), [(0, missing)] + [(0, 0)] * (x.ndim - 1), mode="edge"), rows
        )
        return rows._replace(weight=jnp.pad(data.row_weight.T, [(0, missing), (0, 0)]))

    def targets(self, values: Array, ended: Scalar) -> Array:
        """The values start with those of these rows' next states."""
        return self.reward + jnp.where(self.terminated, ended, values[: len(self.reward)])


class _Model(NamedTuple):
    regression: Regression
    factored: Factored
    support: Support | None


class _Asked(NamedTuple):
    """A design, and what it says of the states at which a step is asked."""

    design: Design
    view: View
    support: Support | None
    known_rewards: Array | None
    status: Flags


class OnRows(Regressor[_Transitions, _Model]):
    """Regresses each row's target, and predicts where the rows of the step before lead: at step 0, where they start.

    Args:
        data: With no junk in its padding.
        also_at: Further states [m, dim] or [H, m, dim] at which to predict. They come last.
        confines: Whether states far from the logged ones count as uncovered.
    """

    def __init__(self, setup: Setup, data: Dataset, also_at: Array | None = None, confines: bool = False) -> None:
        if not isinstance(setup.estimator, FeatureEstimator):
            raise InputError(
                "A table needs finitely many states. With continuous ones, use PEVI(), Kernel() or Linear(features)."
            )
        self.setup, self.estimator, self.confines = setup, setup.estimator, confines
        self.rows = rows = _Transitions.by_step(
            setup.frames.measured(data), None if setup.pooled else setup.task.horizon
        )
        self.states = rows.next_state if setup.pooled else jnp.concatenate([rows.state[:1], rows.next_state[:-1]])
        if also_at is not None:
            every_step = jnp.broadcast_to(also_at, (len(self.states), *also_at.shape[-2:]))
            self.states = jnp.concatenate([self.states, every_step], axis=1)
        self.pooled = self._factorised(*at_step((rows, self.states), 0)) if setup.pooled else None

    def least_target(self, rows: _Transitions, values: Array, ended: Scalar) -> Array:
        return jnp.where(rows.weight > 0, rows.targets(values, ended), jnp.inf).min()

    def regress(self, rows: _Transitions, states: Array, values: Array, placed: Placed) -> Regressed[_Model]:
        targets = rows.targets(values, placed.ended) - placed.anchor
        design, view, support, known_rewards, status = self.pooled or self._factorised(rows, states)
        if (weigher := self.setup.weigher) is not None:
            weights, flags = checked_weights(weigher, targets, partial(design.smooth, rows.action), rows.weight > 0)
            design = design.weighted(weights)
            view, later_flags = _view(design, support, states)
            status = first_cause(status, flags, later_flags)
        centre = None if self.setup.centres is None else jnp.where(self.setup.centres, design.mean_of(targets), 0)
        regression = design.regress(targets if centre is None else targets - centre)
        model = _Model(regression, design.factored, support)
        return Regressed(regression.estimate(view), centre, known_rewards, None, model, status)

    def _factorised(self, rows: _Transitions, states: Float[Array, "m dim"]) -> _Asked:
        setup, logged = self.setup, (rows.state, rows.action, rows.weight)
        design = Design.build(self.estimator, setup.task.num_actions, logged, setup.ridge, setup.scales_ridge)
        support = Support.around(rows.state, rows.weight) if self.confines else None
        view, status = _view(design, support, states)
        return _Asked(design, view, support, known_rewards_at(setup.task, states, setup.frames.known_origin), status)


def _view(design: Design, support: Support | None, states: Array) -> tuple[View, Flags]:
    view, status = design.factored.view(states)
    return view if support is None else support.confine(view, states), first_cause(design.status, status)


def learn_on_rows(method: Backup, setup: Setup, data: Dataset, kind: Kind) -> Solution[FittedPolicy]:
    task, data = setup.task, data.without_junk()
    regressor = OnRows(setup, data, confines=True)
    shared = regressor.pooled.design.factored if regressor.pooled and setup.weigher is None else None

    def keep(backed: Backed[_Model]) -> tuple[StepFit, tuple | None]:
        step, _, frame, (regression, factored, support), shrunk_to = backed
        bounds = jnp.asarray(shrunk_to), step.low, step.high
        fit = StepFit(regression, *bounds, frame.origin, step.magnitude, setup.frames.known_origin, support)
        return fit, None if shared else (factored.factors, factored.ridge)

    first, (fits, by_step) = backward_pass(method, regressor, keep)
    if shared:
        by_step = jax.tree.map(lambda x: jnp.expand_dims(x, 0), (shared.factors, shared.ridge))
    assert by_step is not None
    factored = Factored(regressor.estimator, by_step[0], by_step[1], task.num_actions)
    policy = FittedPolicy(method, replace(task, starts=None), factored, fits, jnp.bool_(True), data.state.shape[-1])
    if task.starts is not None:
        value = policy.choice(0, task.starts).values.mean()
    elif setup.pooled:
        value = data.mean_over_starts(policy.choice(0, data.state[:, 0]).values)
    else:
        value = data.mean_over_starts(first.frame.absolute(first.values))
    return Solution(value, None, None, policy, jnp.int32(first.status), kind, route=setup.estimator.route)
