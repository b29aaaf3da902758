"""Kernel ridge regression (Jin et al., Eqs. 4.16 to 4.19), exact or through Nyström features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Scalar, map_blocks, matmul, safe_divide, safe_sqrt
from jaxrl_pess._backend.layout import spare_rows
from jaxrl_pess._backend.packed import feature_table
from jaxrl_pess.core import InputError, Status, Task, assemble, exportable, field, first_cause, require
from jaxrl_pess.core import inputs as given
from jaxrl_pess.estimators import nystrom
from jaxrl_pess.estimators.base import FeatureEstimator, Features
from jaxrl_pess.estimators.features import StateFeatures
from jaxrl_pess.estimators.kernels import RBF, KernelFunction, SameAction
from jaxrl_pess.estimators.linear import Linear
from jaxrl_pess.estimators.pairs import pair_index
from jaxrl_pess.estimators.protocol import Logged
from jaxrl_pess.ops import explained_variance, whitener

# Default algorithms solve exactly up to the first size; `.paper` never approximates, and stops at the second.
_EXACT_POINTS, _MOST_POINTS = 2048, 8192
_MOST_CROSS_ENTRIES = 2**29
# Padding counts this much, which is nothing in either precision.
_NO_WEIGHT = 1e-18


@exportable
class _KernelFactor(NamedTuple):
    kept: Array | None
    """Which inputs are kept, if not all: those that were logged."""
    points: Float[Array, "n d"]
    weight: Float[Array, " n"]
    whitener: Float[Array, "n n"]
    """Of K + ridge·diag(1 / count). Weights stand for repeats, so duplicates are harmless."""
    is_definite: Array
    ridge: Scalar


class Kernel(FeatureEstimator):
    """Bellman targets as a function in the space of a kernel.

    Args:
        kernel: `RBF()` by default, with its lengthscale from the data.
        features: What the kernel is applied to, as for `Linear`. By default the standardised state, and then, as
            with any `StateFeatures`, different actions share nothing.
        rank: Use this many Nyström landmarks. By default they are used only if the log is too large to solve exactly.
    """

    kernel: KernelFunction
    rank: int | None = field(static=True)
    support: int | None = field(static=True)

    def __init__(
        self, kernel: KernelFunction | None = None, features: Features | None = None, *, rank: int | None = None
    ) -> None:
        if not isinstance(kernel, KernelFunction | None):
            raise InputError(f"{kernel!r} is no kernel; give RBF() or the like, or subclass KernelFunction.")
        super().__init__(StateFeatures() if features is None else features)
        kernel = RBF() if kernel is None else kernel
        self.kernel = SameAction(kernel) if isinstance(self.features, StateFeatures) else kernel
        self.rank, self.support = None if rank is None else given.as_count("rank", rank), None

    def embed(self, state: Array, action: Array, num_actions: int) -> Array:
        if isinstance(self.features, StateFeatures):
            return jnp.append(self.features(state), action)
        return super().embed(state, action, num_actions)

    def prepare(self, task: Task, logged: Logged) -> tuple[FeatureEstimator, Flags]:
        """Choose the route. With few pairs, the exact one is linear regression on a square root of the kernel."""
        prepared, status = super().prepare(task, logged)
        if task.is_continuous:
            seen = jax.vmap(prepared.embed, (0, 0, None))(logged.state, logged.action, task.num_actions)
            kernel, asked = self.kernel.adapted(seen, logged.weight), logged.rows_per_fit * task.num_actions
        else:
            seen = prepared.features[pair_index(logged.state, logged.action, task.num_states)]
            kernel, asked = self.kernel.adapted(prepared.features, jnp.ones(task.num_pairs)), task.num_pairs
        points = min(logged.rows_per_fit, asked)
        too_large = points > _MOST_POINTS or points * asked > _MOST_CROSS_ENTRIES
        if self.rank is not None or (logged.may_approximate and (too_large or points > _EXACT_POINTS)):
            estimator, flags = nystrom.approximate(prepared.features, kernel, seen, logged.weight, self.rank, task)
            return estimator, status | flags
        if too_large:
            raise InputError(
                f"An exact kernel solve on {points:,} points, asked at {asked:,}, is too large: the limits are "
                f"{_MOST_POINTS:,} points and {_MOST_CROSS_ENTRIES:,} for their product. "
                "Give Kernel a rank, or use PEVI()."
            )
        if not task.is_continuous and points == asked <= _EXACT_POINTS:
            roots, flags = nystrom.kernel_roots(kernel, prepared.features)
            return assemble(Linear, features=feature_table(roots.root)), status | flags
        support = None if task.is_continuous else points
        return assemble(_Exact, features=prepared.features, kernel=kernel, rank=None, support=support), status

    def factorise(self, inputs: Array, count: Array, ridge: Scalar) -> _KernelFactor:
        index = None if self.support in (None, len(count)) else jax.lax.top_k(count, self.support or 0)[1]
        points, count = (x if index is None else x[index] for x in (inputs, count))
        spare = spare_rows(len(points))
        points, count = jnp.pad(points, ((0, spare), (0, 0)), mode="edge"), jnp.pad(count, (0, spare))
        noise, diagonal = ridge / jnp.where(count > 0, count, _NO_WEIGHT), jnp.arange(len(points))
        inverse = whitener(self.kernel.gram(points, points).at[diagonal, diagonal].add(noise))
        # No pivot is below its noise, give or take 10% for rounding, unless the kernel is indefinite.
        return _KernelFactor(index, points, count, inverse, jnp.all(jnp.diag(inverse) ** 2 * noise <= 1.1), ridge)

    def solve(self, factor: _KernelFactor, inputs: Array, total: Array) -> Array:
        total = total if factor.kept is None else total[factor.kept]
        means = safe_divide(jnp.pad(total, (0, len(factor.weight) - len(total))), factor.weight)
        return matmul(factor.whitener, matmul(means, factor.whitener))

    def basis(self, factor: _KernelFactor, inputs: Array) -> Array:
        return self.kernel.gram(inputs, factor.points)

    def width(self, factor: _KernelFactor, inputs: Array) -> Array:
        return self.basis_and_width(factor, inputs)[1]

    def basis_and_width(self, factor: _KernelFactor, inputs: Array) -> tuple[Array, Array]:
        def of_block(rows: Array) -> tuple[Array, Array]:
            basis = self.basis(factor, rows)
            return basis, explained_variance(factor.whitener, basis)

        basis, explained = map_blocks(of_block, inputs)
        variance = self.variance(inputs)
        # A variance well below 0 is not rounding: the kernel is at fault, and the NaN tells `status` so.
        left = jnp.where(variance - explained < -1e-2 * jnp.abs(variance), jnp.nan, variance - explained)
        return basis, safe_sqrt(left / factor.ridge)

    def effective_dimension(self, factor: _KernelFactor, inputs: Array, count: Array, ridge: Scalar) -> Array:
        left = ridge * safe_divide(jnp.sum(factor.whitener**2, axis=1), factor.weight)
        return jnp.sum(jnp.where(factor.weight > 0, 1 - left, 0))

    def variance(self, inputs: Array) -> Array:
        return jax.vmap(self.kernel)(inputs, inputs).astype(float)

    def status(self, factor: _KernelFactor, width: Array) -> Flags:
        # The Gram matrix's norm is at most its trace, and rounding perturbs it by about epsilon times that.
        rounding = jnp.finfo(width.dtype).eps * jnp.sum(factor.weight * jnp.abs(self.variance(factor.points)))
        is_definite = factor.is_definite & jnp.all(width >= 0)
        flags = require(rounding < 1e-2 * factor.ridge, Status.ILL_CONDITIONED)
        return first_cause(flags, require(is_definite, Status.BAD_KERNEL))


class _Exact(Kernel):
    """A prepared `Kernel`, which keeps at most `support` inputs of a table."""
