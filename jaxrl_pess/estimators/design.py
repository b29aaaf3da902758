"""One regression on logged rows with continuous states, and its predictions at any states."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_pess._backend import Flags, Scalar, map_blocks, matmul, weighted_mean
from jaxrl_pess.core import InputError, Module, Status, exportable, field, first_cause, replace, require
from jaxrl_pess.estimators.base import Factor, FeatureEstimator, View, residual_squares, ridge_unit
from jaxrl_pess.estimators.experience import Targets, map_steps
from jaxrl_pess.estimators.protocol import Estimate

_MOST_FEATURE_ENTRIES = 2**30


@exportable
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
    factors: Factor
    ridge: Scalar
    num_actions: int = field(static=True)

    def view(self, states: Array) -> tuple[View, Flags]:
        """Return the view of every action in these states, numbered as pairs are, and its status."""
        if self.estimator.separates_actions:
            return self.view_of(_embed(self.estimator, self.num_actions, states, jnp.zeros(1, jnp.int32)))
        actions = jnp.arange(self.num_actions, dtype=jnp.int32)[:, None]
        # With the states shared, whatever the features compute from them alone is computed once for all actions.
        every = jax.vmap(lambda action: _embed(self.estimator, self.num_actions, states, action))(actions)
        return self.view_of(jax.lax.collapse(every, 0, 2))

    def view_of(self, inputs: Array) -> tuple[View, Flags]:
        def of_group(factor: Factor) -> tuple[View, Flags]:
            view = self.estimator.view(factor, inputs, self.ridge)
            bad_features = require(self.estimator.are_finite(factor, inputs, view.width), Status.BAD_FEATURES)
            return view, first_cause(bad_features, self.estimator.status(factor, view.width))

        (basis, width, coverage), flags = map_steps(of_group, self.factors)
        # Only linear estimators separate actions, and their basis is the inputs, whatever the factor.
        return View(basis[0] if len(basis) == 1 else inputs, width.ravel(), coverage.ravel()), jnp.max(flags)


class Design(NamedTuple):
    """The logged inputs of one regression."""

    factored: Factored
    inputs: Float[Array, "n d"]
    weight: Float[Array, "groups n"]
    own_view: View
    degrees_of_freedom: Float[Array, ""]
    """The rows less the effective dimension."""
    status: Flags

    @staticmethod
    def build(
        estimator: FeatureEstimator,
        num_actions: int,
        logged: tuple[Float[Array, "n dim"], Int[Array, " n"], Float[Array, " n"]],
        ridge: Scalar,
        scales_ridge: bool,
    ) -> "Design":
        """Factorise the rows (state, action, weight) of one step, or of all."""
        states, actions, weight = logged
        inputs, count = _embed(estimator, num_actions, states, actions), weight[None]
        if estimator.separates_actions:
            count = jnp.where(jnp.arange(num_actions)[:, None] == actions[None], count, 0)
        variance = estimator.variance(inputs)
        if scales_ridge:  # by the mean, as one outlying state would make the largest drown all the others
            ridge = ridge * ridge_unit(weighted_mean(variance, weight))
        status = require(jnp.isfinite(variance), Status.BAD_FEATURES)
        return _factorise(Factored(estimator, None, ridge, num_actions), inputs, count, status)

    def weighted(self, weights: Float[Array, " n"]) -> "Design":
        """Factorise again, with each row counting this many times more."""
        return _factorise(self.factored, self.inputs, self.weight * weights[None], self.status)

    def mean_of(self, values: Float[Array, " n"]) -> Float[Array, ""]:
        return weighted_mean(values, self.weight.sum(axis=0))

    def smooth(self, actions: Int[Array, " n"], values: Float[Array, " n"]) -> Float[Array, " n"]:
        """Regress the rows' values, shrinking to their mean, and predict at each row, which took these actions."""
        mean = self.mean_of(values)
        by_group = _predict(self.regress(values - mean).coefficients, self.own_view.basis).reshape(-1, len(values))
        return mean + by_group[jnp.minimum(actions, len(by_group) - 1), jnp.arange(len(values))]

    def regress(self, targets: Float[Array, " n"]) -> Regression:
        total = self.weight * targets[None]
        solve = self.factored.estimator.solve
        coefficients = map_steps(lambda group: solve(group[0], self.inputs, group[1]), (self.factored.factors, total))
        fitted = _predict(coefficients, self.own_view.basis)
        sums = Targets(self.weight.ravel(), total.ravel(), jnp.sum(total * targets[None]))
        return Regression(coefficients, residual_squares(fitted, sums), self.degrees_of_freedom)


def _factorise(blank: Factored, inputs: Array, count: Float[Array, "groups n"], status: Flags) -> Design:
    estimator, ridge = blank.estimator, blank.ridge
    factors = map_steps(lambda n: estimator.factorise(inputs, n, ridge), count)
    used = map_steps(lambda x: estimator.effective_dimension(x[0], inputs, x[1], ridge), (factors, count))
    factored = replace(blank, factors=factors)
    return Design(factored, inputs, count, factored.view_of(inputs)[0], count.sum() - used.sum(), status)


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
