"""Penalties Γ that plug into Algorithm 1 of Jin et al. To write your own, subclass `Penalty`."""

import abc
import math
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Scalar, safe_divide, safe_sqrt
from jaxrl_pess.algorithms.value.backup import Step
from jaxrl_pess.core import Module, Status, inputs, require


class Penalty(Module):
    """What to subtract from a step's estimate.

    A subclass supplies `__call__(step)`, which returns [S, A] finite numbers of at least 0.
    """

    uses_counts: ClassVar[bool] = False
    """Whether it is meant for the table's plain averages, where `step.estimate.coverage` is the count."""

    @abc.abstractmethod
    def __call__(self, step: Step) -> Float[Array, "S A"]: ...

    def check(self) -> Flags:
        """Return flags for settings that are traced and out of range."""
        return 0


class Elliptical(Penalty):
    """β·sqrt(φᵀΛ⁻¹φ) (Eq. 4.7), or its kernel form (Eq. 4.19). `jp.theory` has the paper's values of β."""

    beta: Scalar

    def __init__(self, beta: Scalar) -> None:
        self.beta = inputs.as_scalar("beta", beta)
        self.check()

    def __call__(self, step: Step) -> Array:
        return self.beta * step.estimate.width

    def check(self) -> Flags:
        is_valid = (self.beta >= 0) & (self.beta < math.inf)
        return require(
            is_valid, Status.BAD_SETTING, lambda: f"beta is {self.beta}; give a finite number of at least 0."
        )


class _Concentration(Penalty):
    """A bound on the error of an average of n targets, never above their range.

    The default `scale` makes it hold for all pairs and steps together, except with `failure_probability`, provided
    that the next values are independent of the step's rows: with `split=True`, or rows from `collect_every_pair`.
    """

    uses_counts: ClassVar[bool] = True
    scale: Scalar | None
    failure_probability: Scalar

    def __init__(self, scale: Scalar | None = None, *, failure_probability: Scalar = 0.05) -> None:
        self.scale = None if scale is None else inputs.as_positive("scale", scale)
        self.failure_probability = inputs.as_probability("failure_probability", failure_probability)

    def check(self) -> Flags:
        is_valid = (
            (self.failure_probability > 0) & (self.failure_probability < 1) & (self.scale is None or self.scale > 0)
        )
        return require(is_valid, Status.BAD_SETTING)

    def _log_term(self, step: Step, tails: int) -> Array:
        return jnp.log(float(tails * step.task.num_pairs * step.task.horizon) / self.failure_probability)

    def _capped(self, step: Step, radius: Array) -> Array:
        return jnp.where(step.estimate.coverage > 0, jnp.minimum(radius, step.high - step.low), step.high - step.low)


class Hoeffding(_Concentration):
    """(high − low)·sqrt(scale / n), with scale = ln(2SAH/ξ) / 2 by default."""

    def __call__(self, step: Step) -> Array:
        scale = self._log_term(step, 2) / 2 if self.scale is None else self.scale
        return self._capped(step, (step.high - step.low) * safe_sqrt(safe_divide(scale, step.estimate.coverage)))


class Bernstein(_Concentration):
    """sqrt(scale·Var / n) + scale·span / n, where span is the range of a whole episode's return.

    By default scale = 14/3·ln(4SAH/ξ), which covers the empirical Bernstein inequality.
    """

    def __call__(self, step: Step) -> Array:
        assert step.variance is not None
        scale = 14 / 3 * self._log_term(step, 4) if self.scale is None else self.scale
        low, high = step.task.value_range()
        share = safe_divide(scale, step.estimate.coverage)
        return self._capped(step, safe_sqrt(share * step.variance()) + share * (high[0] - low[0]))
