"""Noise on logged rewards. It never changes their mean, so values do not depend on it."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import inputs
from jaxrl_pess.core.module import Module
from jaxrl_pess.core.status import Status, require


class Noise(Module):
    """How a logged reward is drawn around its mean."""

    bounded: ClassVar[bool]
    """Whether every draw lies in the reward range."""

    def variate(self, uniform: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Turn uniforms on (0, 1) into what `apply` needs. This part runs in bulk, where it vectorises."""
        return uniform

    @abc.abstractmethod
    def apply(self, variate: Float[Array, "*shape"], mean: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Return rewards with these means."""

    def reward_range(self, least_mean: Scalar, most_mean: Scalar) -> tuple[Scalar, Scalar]:
        """Return the reward range of a model whose means span this one."""
        return least_mean, most_mean


class Bernoulli(Noise):
    """Rewards are 0 or 1. Their means must lie in [0, 1]."""

    bounded: ClassVar[bool] = True

    def apply(self, variate: Array, mean: Array) -> Array:
        return jnp.where(jnp.isnan(mean), mean, variate < mean)

    def reward_range(self, least_mean: Scalar, most_mean: Scalar) -> tuple[Scalar, Scalar]:
        return 0.0, 1.0


class Gaussian(Noise):
    """Rewards are normal, with standard deviation `scale`."""

    bounded: ClassVar[bool] = False
    scale: Scalar

    def __init__(self, scale: Scalar = 1.0) -> None:
        self.scale = inputs.as_scalar("scale", scale)
        in_range = (self.scale >= 0) & (self.scale < jnp.inf)
        require(in_range, Status.BAD_SETTING, lambda: f"The noise scale is {scale}; it must be finite and at least 0.")

    def variate(self, uniform: Array) -> Array:
        return self.scale * 2**0.5 * jax.lax.erf_inv(2 * uniform - 1)

    def apply(self, variate: Array, mean: Array) -> Array:
        return mean + variate
