"""Keys for replications, and random bits in bulk."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt32

from jaxrl_pess._backend.layout import stored


def keys(seed: int, count: int, start: int = 0) -> Array:
    """Return keys for replications `start` to `start + count − 1`.

    A key depends only on the seed and its replication's number, so a longer run extends a shorter one.
    """
    if not 0 <= seed < 2**32:
        raise ValueError(f"seed is {seed}; choose one from 0 to 2**32 - 1.")
    if count < 0 or start < 0 or start + count > 2**32:
        raise ValueError(f"count is {count} and start is {start}; replications are numbered from 0 to 2**32 - 1.")
    return _keys(jnp.uint32(seed), jnp.uint32(start), count)


@partial(jax.jit, static_argnums=2)
def _keys(seed: Array, start: Array, count: int) -> Array:
    return jax.vmap(partial(key_of, seed))(start + jnp.arange(count, dtype=jnp.uint32))


def key_of(seed: Array, replication: Array) -> Array:
    # The newer generators gain under 10% here and are unsafe on a CPU: nested splits of `threefry4x32` can take
    # exponential time, and in jax 0.10 Philox does not compile for several devices.
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), replication)


def random_bits(key: Array, streams: int, length: int) -> UInt32[Array, "streams length"]:
    """Return independent streams of 32-bit words. A longer stream extends a shorter one.

    The key's own generator draws 64 bits for each stream, and two rounds of an integer hash, keyed with them,
    expand a counter. On a CPU that is several times faster than any of JAX's generators.
    """
    return jax.vmap(partial(stream, length=length))(stream_seeds(key, streams))


def stream_seeds(key: Array, streams: int) -> UInt32[Array, "streams 2"]:
    return stored(jax.random.bits(key, (2 * streams,), jnp.uint32)).reshape(2, streams).T


def stream(seed: UInt32[Array, " 2"], length: int, start: Array | int = 0) -> UInt32[Array, " length"]:
    """Return a stretch of one row of `random_bits`, for a loop that makes its own as it goes."""
    return keyed_hash(start + jnp.arange(length, dtype=jnp.uint32), seed[0], seed[1])


def keyed_hash(counter: Array, first: Array, second: Array) -> Array:
    """Return the words at these positions of the stream that two random words define."""
    hashed = _mix(counter ^ first)
    # Adding the first round back stops a stream from being a permutation, which would never repeat a word.
    return _mix(hashed + second) + hashed


def _mix(x: Array) -> Array:
    """The `triple32` bijection, with the constants found by Chris Wellons's hash prospector."""
    x = (x ^ x >> 17) * jnp.uint32(0xED5AD4BB)
    x = (x ^ x >> 11) * jnp.uint32(0xAC4C1B51)
    x = (x ^ x >> 15) * jnp.uint32(0x31848BAB)
    return x ^ x >> 14


def to_uniform(bits: UInt32[Array, "*shape"], dtype: DTypeLike) -> Float[Array, "*shape"]:
    """Map words to the midpoints of equal cells of (0, 1), as many as `dtype` can tell apart."""
    kept = min(int(jnp.finfo(dtype).nmant), 31)
    return ((bits >> (32 - kept)).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-kept
