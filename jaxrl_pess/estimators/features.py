"""Feature maps of the state alone. Each action gets its own copy, and states are standardised from the data."""

import itertools
import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, matmul, safe_divide, safe_sqrt
from jaxrl_pess.core import InputError, Module, as_pytree, field, inputs, replace
from jaxrl_pess.core.row_checks import CONSTANT_WITHIN

_MOST_FEATURES = 4096
# Tiles cover this many standard deviations to each side of the mean; the outer ones extend for ever.
_TILED_SPAN = 2.5


class StateFeatures(Module):
    """The standardised state: each coordinate less its mean, over its standard deviation.

    To write your own map of it, subclass this and override `transform`.
    """

    centre: Array | float = field(default=0.0, kw_only=True)
    scale: Array | float = field(default=1.0, kw_only=True)

    def transform(self, x: Float[Array, " dim"]) -> Float[Array, " d"]:
        return x

    def __call__(self, state: Array) -> Float[Array, " d"]:
        return jnp.ravel(self.transform((jnp.atleast_1d(state) - self.centre) / self.scale))

    def scaled_to(self, states: Array, weight: Float[Array, " n"]) -> Self:
        centre, variance = moments(states.reshape(len(states), -1).astype(float), weight)
        # A coordinate that varies only by rounding is constant, and must not be blown up.
        varies = safe_sqrt(variance) > CONSTANT_WITHIN * jnp.finfo(centre.dtype).eps * jnp.abs(centre)
        return replace(
            self, centre=centre, scale=jnp.where(varies, safe_sqrt(variance), jnp.maximum(jnp.abs(centre), 1))
        )


class NetworkFeatures(StateFeatures):
    """Any function of the standardised state, such as a network. If it is a pytree, gradients reach its arrays."""

    network: Callable[[Array], Array]

    def __init__(self, network: Callable[[Array], Array]) -> None:
        self.network = as_pytree(network)

    def transform(self, x: Array) -> Array:
        return self.network(x)


class PolynomialFeatures(StateFeatures):
    """Every monomial of the standardised state up to `degree`, the constant included."""

    degree: int = field(static=True, default=2)

    def transform(self, x: Array) -> Array:
        _check_count(math.comb(len(x) + inputs.as_count("degree", self.degree), self.degree))
        factors = np.array(list(itertools.combinations_with_replacement(range(len(x) + 1), self.degree)))
        return jnp.prod(jnp.append(1, x)[factors], axis=1)


class TileFeatures(StateFeatures):
    """Tile coding: `tilings` shifted grids with `tiles` cells along each axis, and a 1 in the state's cell of each."""

    tiles: int = field(static=True, default=8)
    tilings: int = field(static=True, default=4)

    def transform(self, x: Array) -> Array:
        cells = inputs.as_count("tiles", self.tiles) ** len(x)
        _check_count(cells * inputs.as_count("tilings", self.tilings))
        # Each axis shifts by another odd multiple, so the grids do not line up along the diagonal.
        shift = (np.arange(self.tilings)[:, None] * (2 * np.arange(len(x)) + 1) + 0.5) / self.tilings % 1 - 0.5
        position = (x[None] / (2 * _TILED_SPAN) + 0.5) * self.tiles + shift
        index = jnp.clip(jnp.floor(position).astype(jnp.int32), 0, self.tiles - 1)
        return jax.nn.one_hot((index * self.tiles ** np.arange(len(x))[None]).sum(axis=1), cells)


class FourierFeatures(StateFeatures):
    """`count` random Fourier features of an RBF kernel on the standardised state.

    The lengthscale is in standard deviations, and by default √dim.
    """

    key: Array
    count: int = field(static=True)
    lengthscale: Scalar | None
    draws: Float[Array, "dim+1 count"] | None
    """The frequencies and then the phases, once the states are known. A key gives others in another precision."""

    def __init__(self, key: Array, count: int = 128, lengthscale: Scalar | None = None) -> None:
        self.key, self.count, self.draws = key, inputs.as_count("count", count), None
        self.lengthscale = None if lengthscale is None else inputs.as_positive("lengthscale", lengthscale)
        _check_count(self.count)

    def scaled_to(self, states: Array, weight: Array) -> Self:
        return replace(super().scaled_to(states, weight), draws=fourier_draws(self.key, states[0].size, self.count))

    def transform(self, x: Array) -> Array:
        draws = fourier_draws(self.key, len(x), self.count) if self.draws is None else self.draws
        lengthscale = math.sqrt(len(x)) if self.lengthscale is None else self.lengthscale
        return math.sqrt(2 / self.count) * jnp.cos(matmul(x, draws[:-1] / lengthscale) + draws[-1])


def fourier_draws(key: Array, dimension: int, count: int) -> Float[Array, "dimension+1 count"]:
    """Policy files of format 1 hold only the key, and rely on its giving these same draws."""
    frequency_key, phase_key = jax.random.split(key)
    phases = jax.random.uniform(phase_key, (count,), maxval=2 * math.pi)
    return jnp.vstack([jax.random.normal(frequency_key, (dimension, count)), phases])


def moments(rows: Float[Array, "n d"], weight: Float[Array, " n"]) -> tuple[Float[Array, " d"], Float[Array, " d"]]:
    """Return the weighted mean and variance of each column."""
    share = safe_divide(weight, weight.sum())
    origin = rows[jnp.argmax(weight)]  # measured from a real row, a constant column has no rounding at all
    mean = origin + matmul(share, rows - origin[None])
    return mean, matmul(share, (rows - mean[None]) ** 2)


def _check_count(count: int) -> None:
    if count > _MOST_FEATURES:
        raise InputError(f"This map has {count:,} features; the limit is {_MOST_FEATURES:,}. Use fewer, or a Kernel.")
