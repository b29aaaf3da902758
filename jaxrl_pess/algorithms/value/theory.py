"""The values of β and of the ridge in the theorems of Jin et al.

The theorems hold for some absolute constant that the paper does not give, so each function takes it as `constant`.
At 1 these are formulas to study, not guarantees, and they are far too large to learn with.
"""

from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import InputError, Status, inputs, require

Spectrum = Literal["finite", "exponential", "polynomial"]


def linear_beta(
    dimension: int, horizon: int, episodes: int, *, failure_probability: Scalar = 0.05, constant: Scalar = 1.0
) -> Array:
    """Return c·d·H·sqrt(ln(2dHK/ξ)) (Theorem 4.4)."""
    log_term = _log_ratio(2.0 * dimension * horizon * episodes, failure_probability)
    return constant * dimension * horizon * jnp.sqrt(log_term)


def kernel_beta(
    spectrum: Spectrum,
    decay: Scalar,
    horizon: int,
    episodes: int,
    *,
    ridge: Scalar,
    dimension: int | None = None,
    failure_probability: Scalar = 0.05,
    constant: Scalar = 1.0,
) -> Array:
    """Return the B of Proposition 4.11.

    Args:
        decay: The paper's γ: the rank of a finite spectrum, or else its rate of decay.
        dimension: That of the inputs, which a polynomial spectrum needs.
    """
    log_term = _log_ratio(1.0 * episodes * horizon, failure_probability)
    if spectrum != "polynomial":
        complexity = _complexity(spectrum, decay, log_term)
    elif dimension is None:
        raise InputError("A polynomial spectrum needs the dimension of the inputs.")
    else:
        exponent = (dimension + 1) / (inputs.as_positive("decay", decay) + dimension)
        complexity = (episodes / horizon) ** exponent * log_term
    return constant * horizon * (jnp.sqrt(ridge) + jnp.sqrt(complexity))


def kernel_ridge(
    spectrum: Spectrum,
    decay: Scalar,
    horizon: int,
    episodes: int,
    *,
    growth: Scalar = 0.0,
    failure_probability: Scalar = 0.05,
    constant: Scalar = 1.0,
) -> Array:
    """Return the λ of Corollary 4.13. `growth` is the paper's τ, which bounds the growth of the eigenfunctions."""
    log_term = _log_ratio(1.0 * episodes, failure_probability)
    if spectrum != "polynomial":
        return constant * _complexity(spectrum, decay, log_term)
    excess = decay * (1 - 2 * growth) - 1
    require(excess > 0, Status.BAD_SETTING, lambda: "A polynomial spectrum needs decay·(1 − 2·growth) above 1.")
    return constant * (episodes / horizon) ** (2 / excess) * log_term


def _complexity(spectrum: str, decay: Scalar, log_term: Array) -> Array:
    if spectrum not in ("finite", "exponential"):
        raise InputError(f"spectrum is {spectrum!r}; choose finite, exponential or polynomial.")
    decay = inputs.as_positive("decay", decay)
    return decay * log_term if spectrum == "finite" else log_term ** (1 + 1 / decay)


def _log_ratio(size: Scalar, failure_probability: Scalar) -> Array:
    return jnp.log(size / inputs.as_probability("failure_probability", failure_probability))
