"""Nodes on a regular grid. Normalised Gaussian densities on it are accurate long before bins are."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrl_pess._backend import Flags, Numbers, Scalar, matmul, safe_divide
from jaxrl_pess.core import InputError, Module, Rule, Status, Task, field, inputs, require
from jaxrl_pess.core.dynamics import Operator
from jaxrl_pess.models.continuous.space import Nodes, PairFunction, Space, States

# Nodes along each axis, by the number of axes.
DEFAULT_SIZES = {1: 128, 2: 36, 3: 16}
# The share of logged states, or of a policy's episodes, that may leave the grid.
_MOST_ESCAPING = 0.01
_MOST_NODES = 2**15
# Around the logged states, as a share of their range.
_MARGIN = 0.15
# At a spacing of twice the noise, a mean is off by under 3% of the noise.
_WIDEST_SPACING, _MOST_MISSED_VARIANCE = 2.0, 0.1


class Grid(Space):
    """A box of `size` nodes along each of up to three axes.

    Args:
        low, high: Its corners, as numbers or arrays [dim]. By default a margin around the logged states.
        size: By default 128, 36 or 16, for one, two or three axes.
    """

    low: Numbers | None
    high: Numbers | None
    size: int | None = field(static=True)

    def __init__(self, low: ArrayLike | None = None, high: ArrayLike | None = None, size: int | None = None) -> None:
        if (low is None) != (high is None) or (size is not None and inputs.as_count("size", size) < 2):
            raise InputError("A Grid needs both corners or neither, and a size of at least 2.")
        self.low, self.high, self.size = None, None, size
        if low is not None:
            self.low, self.high = inputs.as_floats("A corner", low), inputs.as_floats("A corner", high)
            message = f"The grid runs from {low} to {high}; give finite low < high."
            require((self.low < self.high) & (self.high - self.low < jnp.inf), Status.BAD_SETTING, lambda *_: message)

    def candidates(self, seen: States) -> Array:
        return self.lattice(seen).points

    def nodes(self, seen: States, starts: States, task: Task, mean: PairFunction, noise: Scalar) -> Nodes:
        return self.lattice(seen)

    def lattice(self, seen: States) -> "Lattice":
        dimension = seen.points.shape[1]
        size = self.size or DEFAULT_SIZES.get(dimension, 2)
        if dimension not in DEFAULT_SIZES or size**dimension > _MOST_NODES:
            raise InputError(f"A grid has at most 3 axes and {_MOST_NODES:,} nodes. Use a smaller one, or Rollouts().")
        low, high = self.low, self.high
        if low is None or high is None:
            low, high = seen.points.min(axis=0), seen.points.max(axis=0)
            low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
        if not {jnp.shape(low), jnp.shape(high)} <= {(), (dimension,)}:
            raise InputError(f"The grid's corners must be numbers, or have the states' {dimension} coordinates.")
        return Lattice(jnp.linspace(jnp.broadcast_to(low, dimension), jnp.broadcast_to(high, dimension), size).T)


class _Separable(Operator):
    """Isotropic noise factorises by axis, so the matrix of transitions between nodes is never built."""

    weights: Float[Array, "1 dim size N*A"]
    totals: Float[Array, "1 N*A"]

    def expect(self, values: Array) -> Array:
        first, *others = self.weights
        expected = matmul(values.reshape(len(first), -1).T, first)
        for weights in others:
            expected = jnp.sum(expected.reshape(len(weights), -1, len(self.totals)) * weights[:, None], axis=0)
        return (expected[0] / self.totals).reshape(self.num_states, -1)


class Lattice(Nodes):
    """The nodes of a `Grid`."""

    route = "grid"
    axes: Float[Array, "dim size"]

    @property
    def points(self) -> Array:
        return jnp.stack(jnp.meshgrid(*self.axes, indexing="ij"), axis=-1).reshape(-1, len(self.axes))

    @property
    def spacing(self) -> Float[Array, " dim"]:
        return (self.axes[:, -1] - self.axes[:, 0]) / (self.axes.shape[1] - 1)

    def interpolate(self, values: Float[Array, " N"], state: Float[Array, " dim"], order: int = 1) -> Array:
        """Beyond the edge, the edge's values hold."""
        position = (state - self.axes[:, 0]) / self.spacing
        grid = values.reshape(self.axes.shape[1:] * len(state))
        return jax.scipy.ndimage.map_coordinates(grid, list(position), order, mode="nearest")

    def initial(self, starts: States) -> Array:
        """Interpolation is linear in the nodes' values, so its gradient is each node's share."""

        def mean(values: Array) -> Array:
            return matmul(starts.weight, jax.vmap(self.interpolate, (None, 0))(values, starts.points))

        return safe_divide(jax.grad(mean)(jnp.zeros(len(self.points))), starts.weight.sum())

    def operator(self, means: Array, noise: Scalar) -> Operator:
        first, spacing, means = self.axes[:, :1], self.spacing[:, None], means.T
        # Relative to the nearest node's density, none overflows and some is left, however far away the mean is.
        index = jnp.clip(jnp.round((means - first) / spacing), 0, self.axes.shape[1] - 1)
        steps = (jnp.arange(self.axes.shape[1], dtype=float)[None, :, None] - index[:, None]) * spacing[..., None]
        weights = jnp.exp(steps * ((means - first - spacing * index)[:, None] - steps / 2) / noise**2)
        totals = weights.sum(axis=1).prod(axis=0)
        return _Separable(len(self.points), weights[None], totals[None])

    def extend(self, probabilities: Array, scores: Array) -> Rule:
        return GridRule(self, probabilities)

    def is_near(self, marked: Array, state: Array) -> Array:
        return self._contains(state) & (self.interpolate(marked.astype(float), state, order=0) > 0)

    def check_escape(self, mass: Array, means: Array, noise: Scalar) -> Flags:
        below_low, below_high = (jax.scipy.special.ndtr((edge[None] - means) / noise) for edge in self._edges)
        escaping = jnp.sum(mass[:-1].sum(axis=0).ravel() * (1 - jnp.prod(below_high - below_low, axis=1)))
        return require(~(escaping > _MOST_ESCAPING), Status.OFF_GRID)

    def check_cover(self, seen: States, noise: Scalar, missed_variance: Scalar) -> Flags:
        outside = matmul(seen.weight, 1.0 - jax.vmap(self._contains)(seen.points))
        is_wide = outside <= _MOST_ESCAPING * seen.weight.sum()
        is_fine = (self.spacing.max() <= _WIDEST_SPACING * noise) & (missed_variance <= _MOST_MISSED_VARIANCE)
        return require(is_wide, Status.OFF_GRID) | require(is_fine, Status.TOO_COARSE)

    @property
    def _edges(self) -> tuple[Array, Array]:
        return self.axes[:, 0] - self.spacing / 2, self.axes[:, -1] + self.spacing / 2

    def _contains(self, state: Array) -> Array:
        return jnp.all((state >= self._edges[0]) & (state <= self._edges[1]))


class GridRule(Module):
    """Between nodes, the probabilities are interpolated."""

    lattice: Lattice
    probabilities: Float[Array, "H N A"]

    def __call__(self, step: Array, state: Array) -> Array:
        return jax.vmap(self.lattice.interpolate, (1, None))(self.probabilities[step], state)
