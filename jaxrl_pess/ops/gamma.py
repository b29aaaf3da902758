"""Exact gamma and Dirichlet draws, in bulk."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import erfinv
from jaxtyping import Array, Float

from jaxrl_pess.ops.bits import random_bits, to_uniform


def log_gamma(key: Array, concentration: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return the logarithms of Gamma(concentration) draws: −inf where the concentration is 0. Not differentiable.

    This is Marsaglia and Tsang's rejection method. `jax.random.gamma` loops for each number; here every round proposes
    for the whole array, which vectorises, and about three rounds are enough.
    """
    alpha = jax.lax.stop_gradient(concentration).ravel()
    # Gamma(α) is Gamma(α + 1) times a uniform to the power 1/α, and the larger shape is rejected less often.
    shift = alpha + 2 / 3
    spread = jax.lax.rsqrt(9 * shift)

    def uniforms(round_: Any, streams: int) -> Array:
        return to_uniform(random_bits(jax.random.fold_in(key, round_), streams, len(alpha)), alpha.dtype)

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        round_, drawn = state
        first, second = uniforms(round_, 2)
        normal = 2**0.5 * erfinv(2 * first - 1)
        step = spread * normal
        log_cube = 3 * jnp.log1p(step)
        is_accepted = jnp.log(second) < normal**2 / 2 + shift * (log_cube - step * (3 + step * (3 + step)))
        return round_ + 1, jnp.where((drawn == jnp.inf) & is_accepted, log_cube, drawn)

    waiting = jnp.where((alpha > 0) & (alpha < jnp.inf), jnp.inf, 0 * alpha)
    _, drawn = jax.lax.while_loop(lambda state: state[1].max() == jnp.inf, propose, (jnp.uint32(1), waiting))
    return (drawn + jnp.log(shift) + jnp.log(uniforms(0, 1)[0]) / alpha).reshape(concentration.shape)


def dirichlet(key: Array, concentration: Float[Array, "*rows outcomes"]) -> Float[Array, "*rows outcomes"]:
    """Return a Dirichlet draw along the last axis. An outcome of concentration 0 gets no mass."""
    return jax.nn.softmax(log_gamma(key, concentration), axis=-1)
