"""Exact gamma and Dirichlet draws, in bulk."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess.ops.arrays import lookup
from jaxrl_pess.ops.bits import keyed_hash, to_uniform
from jaxrl_pess.ops.lanes import from_lanes

# One word marks which numbers of a column are still to be drawn.
_COLUMN = 32
# With a number of columns that is no multiple of this, the proposals may not vectorise.
_VECTOR = 8


def log_gamma(key: Array, concentration: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return the logarithms of Gamma(concentration) draws: −inf where the concentration is 0. Not differentiable.

    This is Marsaglia and Tsang's rejection method. `jax.random.gamma` loops for each number. Here all get a first
    proposal at once, which vectorises, and the 2% that are rejected are retried 32 times more cheaply.
    """
    alpha = jax.lax.stop_gradient(concentration).ravel()
    columns = jnp.pad(alpha, (0, -len(alpha) % (_COLUMN * _VECTOR))).reshape(_COLUMN, -1)
    seed = jax.random.bits(key, (2, 2, 1), jnp.uint32)
    return from_lanes(_on_lanes)(seed, columns).ravel()[: len(alpha)].reshape(concentration.shape)


def dirichlet(key: Array, concentration: Float[Array, "*rows outcomes"]) -> Float[Array, "*rows outcomes"]:
    """Return a Dirichlet draw along the last axis. An outcome of concentration 0 gets no mass."""
    logs = log_gamma(key, concentration).reshape(-1, concentration.shape[-1])
    return jax.nn.softmax(logs, axis=-1).reshape(concentration.shape)


def _on_lanes(seeds: Array, alpha: Array) -> Array:
    lanes, _, width = alpha.shape

    def propose(alpha: Array, offset: Array) -> Array:
        counter = offset + jnp.arange(alpha.shape[1], dtype=jnp.uint32)[None]
        return _propose(
            alpha, [to_uniform(keyed_hash(counter, *seeds[:, i].swapaxes(0, 1)), alpha.dtype) for i in range(2)]
        )

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Propose again for one waiting number in each column."""
        round_, waiting, drawn = state
        row = _COLUMN - 1 - jax.lax.clz(waiting | 1).astype(jnp.int32)
        at = (jnp.arange(lanes)[:, None] * _COLUMN + row) * width + jnp.arange(width)[None]
        proposal = propose(lookup(alpha.ravel(), at), round_ * width)
        is_new = (waiting != 0) & (proposal != jnp.inf)
        drawn = drawn.at[at].min(jnp.where(is_new, proposal, jnp.inf), mode="promise_in_bounds", unique_indices=True)
        return round_ + 1, waiting ^ is_new.astype(jnp.uint32) << row.astype(jnp.uint32), drawn

    def finish(state: tuple[Array, Array]) -> tuple[Array, Array]:
        bits = jnp.uint32(1) << jnp.arange(_COLUMN, dtype=jnp.uint32)[None, :, None]
        waiting = jnp.where(state[1] == jnp.inf, bits, 0).sum(axis=1, dtype=jnp.uint32)
        _, waiting, drawn = jax.lax.while_loop(
            lambda x: x[1].any(), retry, (jnp.uint32(_COLUMN), waiting, state[1].ravel())
        )
        return waiting.any(), drawn.reshape(alpha.shape)

    # This loop runs once. It makes the compiler store the proposals, where it would compute them again for the marks.
    proposals = propose(alpha.reshape(lanes, -1), jnp.uint32(0)).reshape(alpha.shape)
    return jax.lax.while_loop(lambda state: state[0], finish, ((seeds | 1).any(), proposals))[1]


def _propose(alpha: Array, uniforms: list[Array]) -> Array:
    """Return the logarithm of a draw, or inf if it is rejected. An invalid concentration gives NaN."""
    # Gamma(α) is Gamma(α + 1) times a uniform to the power 1/α, and the larger shape is rejected less often.
    shift, normal = alpha + 2 / 3, 2**0.5 * jax.lax.erf_inv(2 * uniforms[0] - 1)
    step = normal * jax.lax.rsqrt(9 * shift)
    log_cube = 3 * jnp.log1p(step)
    margin = jnp.log(uniforms[1]) - normal**2 / 2 - shift * (log_cube - step * (3 + step * (3 + step)))
    # Given that the proposal is accepted, its margin is the logarithm of a fresh uniform.
    drawn = jnp.where(margin < 0, log_cube + jnp.log(shift) + margin / alpha, jnp.inf)
    return jnp.where((alpha > 0) & (alpha < jnp.inf), drawn, jnp.where(alpha == 0, -jnp.inf, jnp.nan))
