"""Regression on features: the part that linear, kernel and users' own estimators share."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from jaxrl_pess._backend import Flags, Numbers, Scalar, matmul, safe_divide
from jaxrl_pess.core import InputError, Status, Task, as_pytree, inputs, replace, require
from jaxrl_pess.estimators.experience import Targets
from jaxrl_pess.estimators.features import StateFeatures
from jaxrl_pess.estimators.pairs import to_pairs
from jaxrl_pess.estimators.protocol import Estimate, Estimator, Logged

# A pair counts as covered once the log has removed more of its squared width than rounding could.
_LEAST_EXPLAINED = 1e-3

Features = ArrayLike | StateFeatures | Callable[[Array, Array], Array]

Factor = PyTree[Array]
"""Whatever an estimator's `factorise` returns, which only that estimator reads."""


class View(NamedTuple):
    """What predicting at some inputs needs, whatever the targets."""

    basis: Float[Array, "m p"]
    width: Float[Array, " m"]
    coverage: Float[Array, " m"]


class FeatureEstimator(Estimator):
    """A regression on inputs φ(state, action) whose prediction is `basis(factor, inputs) @ coefficients`.

    A subclass supplies `factorise`, `solve` and `width`, and then works with finite and continuous states.

    Args:
        features: An array [S, A, d]; a function `features(state, action)` that returns d numbers; or a
            `StateFeatures`, of which each action gets its own copy. A function that is a pytree, such as an Equinox
            network, keeps its arrays as leaves.
    """

    features: Any

    def __init__(self, features: Features) -> None:
        if callable(features):
            self.features = features if isinstance(features, StateFeatures) else as_pytree(features)
            return
        table = inputs.as_floats("features", features)
        if table.ndim != 3 or 0 in table.shape:
            raise InputError(
                f"features has shape {table.shape}; give an array [S, A, d], or a function of state and action."
            )
        _check_finite(table)
        self.features = jnp.asarray(table)

    @abc.abstractmethod
    def factorise(self, inputs: Float[Array, "n d"], count: Float[Array, " n"], ridge: Scalar) -> Factor:
        """Do the work that ignores the targets, and return any pytree. Input i was logged `count[i]` times."""

    @abc.abstractmethod
    def solve(self, factor: Factor, inputs: Float[Array, "n d"], total: Float[Array, " n"]) -> Float[Array, " p"]:
        """Return the coefficients, given the sum of the targets at each input."""

    @abc.abstractmethod
    def width(self, factor: Factor, inputs: Float[Array, "m d"]) -> Float[Array, " m"]:
        """Return the uncertainty at these inputs. With no data it must be sqrt(`variance` / ridge)."""

    def basis(self, factor: Factor, inputs: Float[Array, "m d"]) -> Float[Array, "m p"]:
        return inputs

    def basis_and_width(self, factor: Factor, inputs: Float[Array, "m d"]) -> tuple[Array, Array]:
        """Return both, for a subclass in which they share work."""
        return self.basis(factor, inputs), self.width(factor, inputs)

    def effective_dimension(self, factor: Factor, inputs: Array, count: Array, ridge: Scalar) -> Float[Array, ""]:
        """Return Σ count·width² over the inputs that were factorised, for a subclass that has it in closed form."""
        return jnp.sum(count * self.width(factor, inputs) ** 2)

    def variance(self, inputs: Float[Array, "m d"]) -> Float[Array, " m"]:
        """Return ‖φ‖², or k(x, x) for a kernel."""
        return jnp.sum(inputs**2, axis=1)

    def status(self, factor: Factor, width: Float[Array, " m"]) -> Flags:
        """Return flags for a failed factorisation. By default, a NaN width means that it was ill-conditioned."""
        return require(width >= 0, Status.ILL_CONDITIONED)

    def are_finite(self, factor: Factor, inputs: Float[Array, "m d"], width: Float[Array, " m"]) -> Bool[Array, " m"]:
        return jnp.isfinite(self.variance(inputs))

    @property
    def separates_actions(self) -> bool:
        """Whether `embed` ignores the action, so that each action needs a regression of its own."""
        return False

    def embed(self, state: Array, action: Array, num_actions: int) -> Float[Array, " d"]:
        """Return the input for one state and action."""
        if isinstance(self.features, StateFeatures):
            return jnp.kron(jax.nn.one_hot(action, num_actions), self.features(state))
        return jnp.ravel(jnp.asarray(self.features(state, action), float))

    def unexplained(self, inputs: Float[Array, "m d"], width: Float[Array, " m"], ridge: Scalar) -> Array:
        """Return the share of each input's squared width that the log has left: 1 where it says nothing."""
        variance = self.variance(inputs)
        return jnp.where(variance > 0, safe_divide(ridge * width**2, variance), 1)

    def view(self, factor: Factor, inputs: Float[Array, "m d"], ridge: Scalar) -> View:
        basis, width = self.basis_and_width(factor, inputs)
        left = self.unexplained(inputs, width, ridge)
        coverage = jnp.where(left < 1 - _LEAST_EXPLAINED, 1 / jnp.maximum(left, 1e-12) - 1, 0)
        return View(basis, width, coverage)

    def prepare(self, task: Task, logged: Logged) -> tuple["FeatureEstimator", Flags]:
        """Scale the features to the states. With finitely many, replace them by the table [pairs, d] of all inputs."""
        if task.is_continuous:
            if not callable(self.features):
                raise InputError("With continuous states, features must be a function rather than a table.")
            return self._adapted(logged.state, logged.weight), 0
        table, states, actions = self.features, jnp.arange(task.num_states), jnp.arange(task.num_actions)
        if callable(table):
            embed = self._adapted(states, jnp.ones(len(states))).embed
            table = jax.vmap(jax.vmap(embed, (None, 0, None)), (0, None, None))(states, actions, len(actions))
        table = inputs.as_shape("features", jnp.asarray(table, float), (len(states), len(actions), table.shape[-1]))
        return replace(self, features=to_pairs(table)), _check_finite(table)

    def ridge_scale(self) -> Scalar:
        return ridge_unit(self.variance(self.features))

    def fit(self, count: Array, ridge: Scalar) -> tuple[tuple[Factor, Array, Array], Flags]:
        factor = self.factorise(self.features, count, ridge)
        _, width, coverage = self.view(factor, self.features, ridge)
        return (factor, width, coverage), self.status(factor, width)

    def predict(self, fit: tuple[Factor, Array, Array], targets: Targets) -> Estimate:
        factor, width, coverage = fit
        mean = matmul(self.basis(factor, self.features), self.solve(factor, self.features, targets.total))
        freedom = jnp.sum(targets.rows * (1 - width**2))
        return Estimate(mean, width, coverage, residual_squares(mean, targets), freedom)

    def _adapted(self, states: Array, weight: Array) -> "FeatureEstimator":
        if isinstance(self.features, StateFeatures):
            return replace(self, features=self.features.scaled_to(states, weight))
        return self


def ridge_unit(variance: Array) -> Array:
    largest = jnp.max(variance)
    return jnp.where(largest > 0, largest, 1)


def residual_squares(fitted: Array, targets: Targets) -> Array:
    count, total, squares = targets
    return squares - jnp.sum(fitted * (2 * total - count * fitted))


def _check_finite(table: Numbers) -> Flags:
    return require(
        abs(table) < jnp.inf,
        Status.BAD_FEATURES,
        lambda *at: f"Feature {at[2]} of {inputs.place(1, 0, *at[:2])} is {table[at]}. Give a finite number.",
    )
