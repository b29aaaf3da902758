"""Features whose inner products reproduce a kernel: exactly on a table, or approximately from landmarks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Scalar, map_blocks, matmul, safe_divide, scan_steps
from jaxrl_pess.core import InputError, Module, Route, Status, Task, assemble, require
from jaxrl_pess.estimators.features import StateFeatures
from jaxrl_pess.estimators.kernels import KernelFunction, SameAction
from jaxrl_pess.estimators.linear import Linear
from jaxrl_pess.ops import psd_roots
from jaxrl_pess.ops.spectral import Roots

# The default rank shrinks for large logs, so that one table of features stays within the budget.
_RANK, _LEAST_RANK, _MOST_RANK, _FEATURE_BUDGET = 256, 32, 4096, 2**27
_GOLDEN = (5**0.5 - 1) / 2


class Landmarks(Module):
    kernel: KernelFunction
    points: Float[Array, "rank d"]
    whitener: Float[Array, "rank rank"]

    def __call__(self, x: Float[Array, " d"]) -> Float[Array, " rank"]:
        return matmul(self.kernel.gram(x[None], self.points)[0], self.whitener)


class _OfState(StateFeatures):
    inner: StateFeatures
    landmarks: Landmarks

    def __call__(self, state: Array) -> Array:
        return self.landmarks(self.inner(state))


class _OfPair(Module):
    inner: Callable[[Array, Array], Array]
    landmarks: Landmarks

    def __call__(self, state: Array, action: Array) -> Array:
        return self.landmarks(jnp.ravel(jnp.asarray(self.inner(state, action), float)))


class _Nystrom(Linear):
    """A prepared linear estimator on Nyström features."""

    @property
    def route(self) -> Route:
        return "nystrom"


class _NormalisedNystrom(_Nystrom):
    """For a kernel with k(x, x) = 1. Far from the landmarks the features fade, and so does the width, but not doubt."""

    def unexplained(self, inputs: Array, width: Array, ridge: Scalar) -> Array:
        return 1 - jnp.minimum(self.variance(inputs), 1) * (1 - super().unexplained(inputs, width, ridge))


def approximate(
    features: Array | StateFeatures | Callable[[Array, Array], Array],
    kernel: KernelFunction,
    seen: Float[Array, "n d"],
    weight: Float[Array, " n"],
    rank: int | None,
    task: Task,
) -> tuple[Linear, Flags]:
    """Return a linear estimator that projects the kernel onto landmarks spread over the logged inputs."""
    by_state = isinstance(features, StateFeatures)
    rows = len(seen) * (1 if by_state else task.num_actions) if task.is_continuous else task.num_pairs
    rank = rank or max(min(_RANK, _FEATURE_BUDGET // rows), _LEAST_RANK)
    if rank > _MOST_RANK:
        raise InputError(f"rank is {rank:,}; the limit is {_MOST_RANK:,}.")
    points = spread_rows(seen, weight, rank)
    if by_state and isinstance(kernel, SameAction):
        kernel, points = kernel.on_states, points[:, :-1]
    roots, status = kernel_roots(kernel, points)
    landmarks = Landmarks(kernel, points, roots.whitener)
    kind = _NormalisedNystrom if kernel.is_normalised else _Nystrom
    if not callable(features):
        return assemble(kind, features=map_blocks(jax.vmap(landmarks), features)), status
    mapped = _OfState(features, landmarks) if isinstance(features, StateFeatures) else _OfPair(features, landmarks)
    return assemble(kind, features=mapped), status


def spread_rows(rows: Float[Array, "n d"], weight: Float[Array, " n"], count: int) -> Float[Array, "count d"]:
    """Choose rows at golden-ratio quantiles, which are spread evenly and cannot fall in step with the episodes."""
    cumulative = jnp.cumsum(weight)
    return rows[jnp.searchsorted(cumulative, (0.5 + _GOLDEN * jnp.arange(count)) % 1 * cumulative[-1])]


def greedy_landmarks(
    kernel: KernelFunction, candidates: Float[Array, "n d"], rank: int
) -> tuple[Landmarks, Array, Flags]:
    """Choose each landmark where the others explain least (pivoted Cholesky).

    Returns the feature map, the largest share of a candidate's variance that it misses, and the status.
    """
    variance = jax.vmap(kernel)(candidates, candidates).astype(float)

    def add(carry: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
        factor, left = carry
        index = left.argmax()
        column = kernel.gram(candidates[index][None], candidates)[0] - matmul(factor[:, index], factor)
        # What is left below this share is rounding, and would be blown up.
        column *= jnp.where(left[index] > 1e-6 * variance[index], jax.lax.rsqrt(left[index]), 0)
        return (factor.at[row].set(column), (left - column**2).at[index].set(0)), index

    (_, left), chosen = scan_steps(add, (jnp.zeros((rank, len(candidates))), variance), jnp.arange(rank), rank)
    roots, status = kernel_roots(kernel, candidates[chosen])
    return Landmarks(kernel, candidates[chosen], roots.whitener), safe_divide(left, variance).max(), status


def kernel_roots(kernel: KernelFunction, points: Float[Array, "n d"]) -> tuple[Roots, Flags]:
    """Return the roots of the kernel's matrix on these points, and its status."""
    gram = kernel.gram(points, points)
    roots = psd_roots(gram)
    rounding = jnp.finfo(gram.dtype).eps ** 0.5 * jnp.abs(roots.eigenvalues).max()
    is_valid = (roots.eigenvalues[0] >= -rounding) & jnp.all(jnp.abs(gram - gram.T) <= rounding)
    return roots, jnp.where(jnp.isfinite(points).all(), require(is_valid, Status.BAD_KERNEL), Status.BAD_FEATURES)
