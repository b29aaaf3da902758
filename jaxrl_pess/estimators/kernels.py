"""Kernel functions. To write your own, subclass `KernelFunction` with `__call__(x, y)`."""

import abc
import math
from typing import Self

import chex
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, matmul, safe_sqrt
from jaxrl_pess._backend.pairwise import pairwise, squared_distance
from jaxrl_pess.core import InputError, Module, field, inputs, replace
from jaxrl_pess.estimators.features import moments


class KernelFunction(Module):
    """A positive semi-definite similarity between two inputs."""

    @abc.abstractmethod
    def __call__(self, x: Float[Array, " d"], y: Float[Array, " d"]) -> Float[Array, ""]: ...

    def gram(self, left: Float[Array, "n d"], right: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return pairwise(self, left, right)

    @property
    def is_normalised(self) -> bool:
        """Whether k(x, x) is known to be 1 for every x."""
        return False

    def adapted(self, rows: Float[Array, "n d"], weight: Float[Array, " n"]) -> Self:
        """Return this kernel with any setting that was left open chosen from these inputs."""
        return self


class _Radial(KernelFunction):
    lengthscale: Scalar | None = None

    def __init__(self, lengthscale: Scalar | None = None) -> None:
        self.lengthscale = None if lengthscale is None else inputs.as_positive("lengthscale", lengthscale)

    @property
    def is_normalised(self) -> bool:
        return True

    def adapted(self, rows: Array, weight: Array) -> Self:
        if self.lengthscale is not None:
            return self
        spread = safe_sqrt(moments(rows, weight)[1].sum())
        return replace(self, lengthscale=jnp.where(spread > 0, spread, 1))

    def squared_distance(self, x: Array, y: Array) -> Array:
        """Return ‖x − y‖² in lengthscales."""
        if self.lengthscale is None:
            raise InputError("This kernel gets its lengthscale from a log. To call it directly, give one.")
        chex.assert_equal_shape([x, y])
        return squared_distance(x / self.lengthscale, y / self.lengthscale)


class RBF(_Radial):
    """exp(−‖x − y‖² / 2ℓ²). By default ℓ is the root mean square distance of the inputs from their mean."""

    def __call__(self, x: Array, y: Array) -> Array:
        return jnp.exp(-0.5 * self.squared_distance(x, y))


class Matern(_Radial):
    """The Matérn kernel of `smoothness` 0.5, 1.5 or 2.5. The default lengthscale is that of `RBF`."""

    smoothness: float = field(static=True, default=2.5)

    def __init__(self, lengthscale: Scalar | None = None, smoothness: float = 2.5) -> None:
        if smoothness not in (0.5, 1.5, 2.5):
            raise InputError(f"smoothness is {smoothness}; choose 0.5, 1.5 or 2.5, or use RBF for the limit.")
        super().__init__(lengthscale)
        self.smoothness = smoothness

    def __call__(self, x: Array, y: Array) -> Array:
        r = math.sqrt(2 * self.smoothness) * safe_sqrt(self.squared_distance(x, y))
        return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[self.smoothness] * jnp.exp(-r)


class LinearKernel(KernelFunction):
    """x · y, with which kernel regression is linear regression."""

    def __call__(self, x: Array, y: Array) -> Array:
        return matmul(x, y)


class PolynomialKernel(KernelFunction):
    """(x · y + offset) ** degree."""

    degree: int = field(static=True)
    offset: Scalar

    def __init__(self, degree: int = 2, offset: Scalar = 1.0) -> None:
        self.degree, self.offset = inputs.as_count("degree", degree), inputs.as_scalar("offset", offset)

    def __call__(self, x: Array, y: Array) -> Array:
        return (matmul(x, y) + self.offset) ** self.degree


class DeltaKernel(KernelFunction):
    """1 for equal inputs and 0 otherwise, with which kernel regression is the table."""

    def __call__(self, x: Array, y: Array) -> Array:
        return jnp.all(x == y)


class SameAction(KernelFunction):
    """A kernel on all but the last coordinate, which is the action: different actions share nothing."""

    on_states: KernelFunction

    def __call__(self, x: Array, y: Array) -> Array:
        return jnp.where(x[-1] == y[-1], self.on_states(x[:-1], y[:-1]), 0)

    @property
    def is_normalised(self) -> bool:
        return self.on_states.is_normalised

    def adapted(self, rows: Array, weight: Array) -> Self:
        return replace(self, on_states=self.on_states.adapted(rows[:, :-1], weight))
