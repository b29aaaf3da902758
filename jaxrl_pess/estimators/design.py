"""One regression on logged rows with continuous states, and its predictions at any states."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, ScalarLike

from jaxrl_pess._backend.arrays import matmul, safe_divide
from jaxrl_pess._backend.blocks import map_blocks
from jaxrl_pess.core.module import Module, field
from jaxrl_pess.core.status import InputError, Status, first_cause, require
from jaxrl_pess.estimators.base import FeatureEstimator, View, residual_squares, ridge_unit
from jaxrl_pess.estimators.experience import Targets, map_steps
from jaxrl_pess.estimators.protocol import Estimate

_MOST_FEATURE_ENTRIES = 2**30


class Regression(NamedTuple):
    """The result of regressing one step's targets."""

    coefficients: Float[Array, "groups p"]
    residual_squares: Float[Array, ""]
    degrees_of_freedom: Float[Array, ""]

    def estimate(self, view: View) -> Estimate:
        mean = _predict(self.coefficients, view.basis)
        return Estimate(mean, view.width, view.coverage, self.residual_squares, self.degrees_of_freedom)


class Factored(Module):
    """A regression with its factors but not its rows: all that a policy needs to keep.

    Factors have a leading axis of groups: one for each action if the estimator separates them, else just one.
    """

    estimator: FeatureEstimator
    factors: Any
    ridge: Any
    num_actions: int = field(static=True)

    def view(self, states: Array) -> tuple[View, Any]:
        """Return the view of every action in these states, numbered as pairs are, and its status."""
        if self.estimator.separates_actions:
            return self.view_of(_embed(self.estimator, self.num_actions, states, jnp.zeros(1, jnp.int32)))
        actions = jnp.arange(self.num_actions, dtype=jnp.int32)[:, None]
        # With the states shared, whatever the features compute from them alone is computed once for all actions.
        every = jax.vmap(lambda action: _embed(self.estimator, self.num_actions, states, action))(actions)
        return self.view_of(jax.lax.collapse(every, 0, 2))

    def view_of(self, inputs: Array) -> tuple[View, Any]:
        def of_group(factor: Any) -> tuple[View, Any]:
            view = self.estimator.view(factor, inputs, self.ridge)
            bad_features = require(self.estimator.are_finite(factor, inputs, view.width), Status.BAD_FEATURES)
            return view, first_cause(bad_features, self.estimator.status(factor, view.width))

        (basis, width, coverage), flags = map_steps(of_group, self.factors)
        # Only linear estimators separate actions, and their basis is the inputs, whatever the factor.
        return View(basis[0] if len(basis) == 1 else inputs, width.ravel(), coverage.ravel()), flags.max()


class Design(NamedTuple):
    """The logged inputs of one regression."""

    factored: Factored
    inputs: Float[Array, "n d"]
    weight: Float[Array, "groups n"]
    own_view: View
    degrees_of_freedom: Float[Array, ""]
    """The rows less the effective dimension."""

    @staticmethod
    def build(
        estimator: FeatureEstimator,
        num_actions: int,
        logged: tuple[Float[Array, "n dim"], Int[Array, " n"], Float[Array, " n"]],
        ridge: ScalarLike,
        scales_ridge: bool,
    ) -> tuple["Design", Any]:
        """Factorise the rows (state, action, weight) of one step, or of all."""
        states, actions, weight = logged
        inputs, count = _embed(estimator, num_actions, states, actions), weight[None]
        if estimator.separates_actions:
            count = jnp.where(jnp.arange(num_actions)[:, None] == actions[None], count, 0)
        variance = estimator.variance(inputs)
        if scales_ridge:  # by the mean, as one outlying state would make the largest drown all the others
            ridge = ridge * ridge_unit(safe_divide(matmul(weight, variance), weight.sum()))
        factors = map_steps(lambda n: estimator.factorise(inputs, n, ridge), count)
        used = map_steps(lambda x: estimator.effective_dimension(x[0], inputs, x[1], ridge), (factors, count))
        factored = Factored(estimator, factors, ridge, num_actions)
        design = Design(factored, inputs, count, factored.view_of(inputs)[0], count.sum() - used.sum())
        return design, require(jnp.isfinite(variance), Status.BAD_FEATURES)

    @staticmethod
    def asked_at(states: Array, *arguments: Any) -> tuple["Design", View, Any]:
        """Like `build`, with the view of every action in these states."""
        design, status = Design.build(*arguments)
        view, flags = design.factored.view(states)
        return design, view, first_cause(status, flags)

    def mean_of(self, targets: Float[Array, " n"]) -> Float[Array, ""]:
        weight = self.weight.sum(axis=0)
        return safe_divide(matmul(weight, targets), weight.sum())

    def regress(self, targets: Float[Array, " n"]) -> Regression:
        total = self.weight * targets[None]
        solve = self.factored.estimator.solve
        coefficients = map_steps(lambda group: solve(group[0], self.inputs, group[1]), (self.factored.factors, total))
        fitted = _predict(coefficients, self.own_view.basis)
        sums = Targets(self.weight.ravel(), total.ravel(), jnp.sum(total * targets[None]))
        return Regression(coefficients, residual_squares(fitted, sums), self.degrees_of_freedom)


def _predict(coefficients: Float[Array, "groups p"], basis: Float[Array, "m p"]) -> Float[Array, " groups*m"]:
    return matmul(basis, coefficients[0]) if len(coefficients) == 1 else matmul(coefficients, basis.T).ravel()


def _embed(estimator: FeatureEstimator, num_actions: int, states: Array, actions: Array) -> Array:
    """Return the inputs of these states, each with its own action or all with one."""

    def one(state: Array, action: Array) -> Array:
        return estimator.features(state) if estimator.separates_actions else estimator.embed(state, action, num_actions)

    entries = (
        len(states)
        * jax.eval_shape(one, states[0], actions[0]).size
        * (1 if estimator.separates_actions else num_actions)
    )
    if entries > _MOST_FEATURE_ENTRIES:
        raise InputError(
            f"The log's features would have {entries:,} entries; the limit is {_MOST_FEATURE_ENTRIES:,}. "
            "Use fewer features or rows."
        )
    if len(actions) == 1:
        return map_blocks(jax.vmap(lambda state: one(state, actions[0])), states).astype(float)
    return map_blocks(jax.vmap(one), states, actions).astype(float)
