"""Exact gamma and Dirichlet draws, in bulk."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess.ops.random.rejection import padded, redraw, uniforms


def log_gamma(key: Array, concentration: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return the logarithms of Gamma(concentration) draws: −inf where the concentration is 0. Not differentiable.

    This is Marsaglia and Tsang's rejection method. `jax.random.gamma` loops for each number. Here all get a first
    proposal at once, which vectorises, and the 2% that are rejected are retried by themselves.
    """
    alpha, seed = padded(jax.lax.stop_gradient(concentration)), jax.random.bits(key, (2, 2), jnp.uint32)
    drawn = redraw(_propose, seed, _propose(alpha, *uniforms(seed, len(alpha), alpha.dtype)), alpha)
    return drawn[: concentration.size].reshape(concentration.shape)


def dirichlet(key: Array, concentration: Float[Array, "*rows outcomes"]) -> Float[Array, "*rows outcomes"]:
    """Return a Dirichlet draw along the last axis. An outcome of concentration 0 gets no mass."""
    logs = log_gamma(key, concentration).reshape(-1, concentration.shape[-1])
    return jax.nn.softmax(logs, axis=-1).reshape(concentration.shape)


def _propose(alpha: Array, first: Array, second: Array) -> Array:
    """Return the logarithm of a draw, or inf if it is rejected. An invalid concentration gives NaN."""
    # Gamma(α) is Gamma(α + 1) times a uniform to the power 1/α, and the larger shape is rejected less often.
    shift, normal = alpha + 2 / 3, 2**0.5 * jax.lax.erf_inv(2 * first - 1)
    step = normal * jax.lax.rsqrt(9 * shift)
    log_cube = 3 * jnp.log1p(step)
    margin = jnp.log(second) - normal**2 / 2 - shift * (log_cube - step * (3 + step * (3 + step)))
    # Given that the proposal is accepted, its margin is the logarithm of a fresh uniform.
    drawn = jnp.where(margin < 0, log_cube + jnp.log(shift) + margin / alpha, jnp.inf)
    return jnp.where((alpha > 0) & (alpha < jnp.inf), drawn, jnp.where(alpha == 0, -jnp.inf, jnp.nan))
