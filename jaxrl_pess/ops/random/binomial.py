"""Exact binomial and multinomial draws, in bulk, for counts up to 2³¹ − 1 in either precision."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxrl_pess._backend import safe_divide
from jaxrl_pess.ops.random.rejection import padded, redraw, rejected, uniforms

# Below this mean the rejection method does not apply, and the distribution is walked from 0.
_SMALL_MEAN, _MOST_SMALL_DRAW, _STRIDE = 10, 40, 8


def binomial(key: Array, count: Int[Array, "*shape"], chance: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Return the successes in `count` trials, each with this chance.

    This is Hörmann's transformed rejection. It works with the distance from the mode, so nothing large cancels:
    `jax.random.binomial` subtracts log-factorials, which in float32 gives the wrong variance at 10⁸ trials.
    """
    return _binomial(jax.random.bits(key, (2, 2), jnp.uint32), count.ravel(), chance.ravel()).reshape(count.shape)


def multinomial(
    key: Array, count: Int[Array, " rows"], probabilities: Float[Array, "rows outcomes"]
) -> Int[Array, "rows outcomes"]:
    """Share each row's count among its outcomes, by halving them again and again."""
    levels = (probabilities.shape[1] - 1).bit_length()
    # Outcomes run down the first axis, so that each level is long rows that vectorise.
    masses = [jnp.pad(probabilities.T, ((0, 2**levels - probabilities.shape[1]), (0, 0)))]
    for _ in range(levels):
        masses.append(sum(jnp.split(masses[-1], 2), start=jnp.zeros(())))
    counts = count[None].astype(jnp.int32)
    for seed, mass in zip(jax.random.bits(key, (levels, 2, 2), jnp.uint32), masses[-2::-1], strict=True):
        first, second = jnp.split(mass, 2)
        # The rarer half is drawn, as 1 − p would round a small chance away.
        rarer = _binomial(seed, counts.ravel(), safe_divide(jnp.minimum(first, second), first + second).ravel())
        to_first = jnp.where(first <= second, rarer.reshape(counts.shape), counts - rarer.reshape(counts.shape))
        counts = jnp.concatenate([to_first, counts - to_first])
    return counts[: probabilities.shape[1]].T


def _binomial(seed: Array, count: Array, chance: Array) -> Array:
    count, is_flipped = count.astype(jnp.int32), chance > 0.5
    rarer = jnp.where(chance > 0, jnp.where(is_flipped, 1 - chance, chance), 0)
    trials, p = padded(count), padded(jax.lax.stop_gradient(rarer))
    is_small = ~(trials.astype(p.dtype) * p >= _SMALL_MEAN)
    walked = _walk(trials, p, jnp.where(is_small, uniforms(seed, len(p), p.dtype)[0], 0))
    drawn = redraw(_propose, seed, jnp.where(is_small, walked, rejected(jnp.int32)), trials, p)[: len(count)]
    return jnp.where(is_flipped, count - drawn, drawn)


def _walk(count: Array, p: Array, uniform: Array) -> Array:
    """Invert the distribution function."""
    n, odds = count.astype(p.dtype), p / (1 - p)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, drawn, mass, left = state
        for _ in range(_STRIDE):
            left, step = left - mass, step + 1
            # Once the masses are below rounding, what is left of the uniform could never be used up.
            left = jnp.where((mass > jnp.finfo(p.dtype).eps / 8) | (step <= n * p), left, 0)
            drawn, mass = drawn + (left > 0), mass * odds * jnp.maximum(n + 1 - step, 0) / step
        return step, drawn, mass, left

    start = jnp.zeros((), p.dtype), jnp.zeros_like(count), jnp.exp(n * jnp.log1p(-p)), uniform
    return jnp.minimum(
        jax.lax.while_loop(lambda x: (x[3] > 0).any() & (x[0] < _MOST_SMALL_DRAW), advance, start)[1], count
    )


def _propose(count: Array, p: Array, first: Array, second: Array) -> Array:
    """Return a draw, or `rejected`."""
    n, q = count.astype(p.dtype), 1 - p
    mean, spread = n * p, jnp.sqrt(n * p * q)
    mode = jnp.floor(mean)
    b = 1.15 + 2.53 * spread
    a, u = -0.0873 + 0.0248 * b + 0.01 * p, first - 0.5
    edge = 0.5 - jnp.abs(u)
    offset = jnp.floor((2 * a / edge + b) * u + (mean - mode) + 0.5)
    # The envelope is scaled to the true mode, ⌊(n + 1)p⌋, which may be one more.
    shift = jnp.floor(mean - mode + p)
    below, above, step = mode + shift + 1, n - mode - shift + 1, offset - shift
    tilt = jnp.log1p((mean - mode - shift + 2 * p - 1) / (q * below))
    log_ratio = step * tilt - _log_factorial_excess(below, step) - _log_factorial_excess(above, -step)
    is_accepted = jnp.log(second * (2.83 + 5.1 / b) * spread / (a / edge**2 + b)) <= log_ratio
    is_possible = (step > -below) & (step < above)
    drawn = mode.astype(jnp.int32) + offset.astype(jnp.int32)
    return jnp.where(is_accepted & is_possible, drawn, rejected(jnp.int32))


def _log_factorial_excess(base: Array, step: Array) -> Array:
    """Return ln Γ(base + step) − ln Γ(base) − step·ln base."""
    x = step / base
    log, series = jnp.log1p(x), x**2 * (1 / 2 - x * (1 / 6 - x * (1 / 12 - x * (1 / 20 - x / 30))))
    growth = jnp.where(jnp.abs(x) < 0.03, series, (1 + x) * log - x)
    return base * growth - log / 2 + _stirling_error(base + step) - _stirling_error(base)


def _stirling_error(z: Array) -> Array:
    """Return ln Γ(z) less Stirling's approximation, for whole z."""
    square = 1 / z**2
    error = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / z
    for small in (1, 2):
        exact = math.lgamma(small) - (small - 0.5) * math.log(small) + small - math.log(2 * math.pi) / 2
        error = jnp.where(z == small, exact, error)
    return error
