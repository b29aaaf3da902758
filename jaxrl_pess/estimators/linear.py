"""Ridge regression on features of a state and an action (Jin et al., Eqs. 4.5 to 4.7)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, ScalarLike

from jaxrl_pess.core import inputs
from jaxrl_pess.core.experience import Targets
from jaxrl_pess.core.interfaces import Estimate, Estimator
from jaxrl_pess.core.module import Module, replace
from jaxrl_pess.core.pairs import to_pairs
from jaxrl_pess.core.status import InputError, Status, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.ops import packed
from jaxrl_pess.ops.arrays import matmul, safe_divide, safe_sqrt
from jaxrl_pess.ops.bonus import elliptical_bonus
from jaxrl_pess.ops.ridge import resolvable, ridge_factor, ridge_gram, ridge_solve

# Beyond these sizes the table of outer products costs more than it saves, and LAPACK takes over.
_MOST_PACKED_FEATURES = 48
_MOST_PACKED_ENTRIES = 2**22
# A pair counts as covered once the log has shrunk its squared width by more than rounding could.
_LEAST_COVERAGE = 1e-3


class _Fit(NamedTuple):
    gram: Array
    solver: Array
    """Λ⁻¹, or for many features the Cholesky factor of Λ."""
    width: Array
    ridge: ScalarLike


class Linear(Estimator):
    """Bellman targets as a linear function of features.

    Args:
        features: An array [S, A, d], or a function `features(state, action)` that returns d numbers.
            A function that is a pytree, such as an Equinox network, keeps its arrays as leaves.
    """

    features: Any
    outer: Float[Array, "pairs packed"] | None

    def __init__(self, features: ArrayLike | Callable[[Array, Array], Array]) -> None:
        self.outer = None
        if callable(features):
            self.features = features if isinstance(features, Module) else jax.tree_util.Partial(features)
            return
        table = inputs.as_floats("features", features)
        if table.ndim != 3 or 0 in table.shape:
            raise InputError(
                f"features has shape {table.shape}; give an array [S, A, d], or a function of state and action."
            )
        _check_finite(table)
        self.features = jnp.asarray(table)

    def prepare(self, task: Task) -> tuple[Estimator, Any]:
        table = self.features
        if callable(table):
            on_grid = jax.vmap(jax.vmap(table, (None, 0)), (0, None))
            table = inputs.as_floats("features", on_grid(jnp.arange(task.num_states), jnp.arange(task.num_actions)))
        size = table.shape[-1]
        table = inputs.as_shape("features", jnp.asarray(table, float), (task.num_states, task.num_actions, size))
        rows = to_pairs(table)
        packs = size <= _MOST_PACKED_FEATURES and rows.size * size // 2 <= _MOST_PACKED_ENTRIES
        return replace(self, features=rows, outer=packed.packed_outer(rows) if packs else None), _check_finite(table)

    def ridge_scale(self) -> ScalarLike:
        largest = jnp.max(self._squared_norms())
        return jnp.where(largest > 0, largest, 1)

    def anchor(self, least_target: Array, low: Array) -> Array:
        return low

    def fit(self, count: Array, ridge: ScalarLike) -> tuple[_Fit, Any]:
        if self.outer is None:
            gram = ridge_gram(self.features, count, ridge)
            solver = ridge_factor(gram)
            width, sound = elliptical_bonus(solver, self.features), ~jnp.isnan(solver[0, 0])
        else:
            diagonal = packed.packed_identity(self.features.shape[1]).astype(count.dtype)
            triangle = matmul(count, self.outer) + ridge * diagonal
            inverse = packed.packed_inverse(triangle)
            width = safe_sqrt(packed.packed_quadratic(inverse, self.outer))
            gram, solver = packed.unpack(triangle), packed.unpack(inverse)
            sound = resolvable(jnp.diag(gram), jnp.diag(solver))
        return _Fit(gram, solver, width, ridge), jnp.where(sound, jnp.int32(0), jnp.int32(Status.ILL_CONDITIONED))

    def predict(self, fit: _Fit, targets: Targets) -> Estimate:
        count, total, squares = targets
        mean = matmul(self.features, self._solve(fit, matmul(total, self.features)))
        gain = safe_divide(self._squared_norms(), fit.ridge * fit.width**2) - 1
        return Estimate(
            mean=mean,
            width=fit.width,
            coverage=jnp.where(gain > _LEAST_COVERAGE, gain, 0),
            residual_squares=squares - jnp.sum(mean * (2 * total - count * mean)),
            degrees_of_freedom=jnp.sum(count * (1 - fit.width**2)),
        )

    def _solve(self, fit: _Fit, moment: Array) -> Array:
        if self.outer is None:
            return ridge_solve(fit.solver, moment)
        # One step of refinement makes a product with the inverse as accurate as a solve.
        rough = matmul(fit.solver, moment)
        return rough + matmul(fit.solver, moment - matmul(fit.gram, rough))

    def _squared_norms(self) -> Array:
        return jnp.sum(self.features**2, axis=1)


def _check_finite(table: Any) -> Any:
    return require(
        abs(table) < jnp.inf,
        Status.BAD_FEATURES,
        lambda *at: f"Feature {at[2]} of {inputs.place(1, 0, *at[:2])} is {table[at]}. Give a finite number.",
    )
