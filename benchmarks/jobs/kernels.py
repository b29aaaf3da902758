"""Every kernel in `ops`, beside NumPy or SciPy on the whole batch at once."""

from collections.abc import Callable

import jax
import numpy as np
import scipy.special

import jaxrl_pess as jp
from benchmarks.jobs.base import Case, Job, Peer, real, with_numpy
from benchmarks.peers import models, yardsticks
from jaxrl_pess import ops
from jaxrl_pess._backend.arrays import matmul

Rng = np.random.Generator
JOBS: dict[str, Job] = {}
MATRICES, SQUARES = [(30, 4), (300, 16), (2000, 64)], [(4,), (16,), (40,)]
TABLES, LENGTHS = [(8, 2), (64, 8), (500, 20)], [(64,), (1000,), (30_000,)]


def job(*shapes: list[tuple[int, ...]]) -> Callable[[Callable[..., Case]], None]:
    return lambda build: JOBS.update({build.__name__: Job(build, *shapes)})


def _grams(rng: Rng, B: int, d: int) -> np.ndarray:
    rows = rng.normal(size=(B, 2 * d, d))
    return real(rows.mT @ rows / d + np.eye(d))


def _pack(matrices: np.ndarray) -> np.ndarray:
    row, column = np.triu_indices(matrices.shape[-1])
    return np.take(matrices.reshape(len(matrices), -1), row * matrices.shape[-1] + column, axis=1)


def _draws(function: Callable[..., object], peer: Callable[..., object], *inputs: np.ndarray) -> Case:
    rng = np.random.default_rng(1)
    numpy = Peer("NumPy", lambda n: peer(rng, *(x[:n] for x in inputs)), False, 1000)
    return Case(function, (jp.keys(0, len(inputs[0])), *inputs), [numpy], "random")


@job(MATRICES)
def ridge_gram(rng: Rng, B: int, n: int, d: int) -> Case:
    inputs = real(rng.normal(size=(B, n, d))), real(rng.random((B, n)))
    return with_numpy(
        lambda x, w: ops.ridge_gram(x, w, 1.0), lambda x, w: (x.mT * w[:, None]) @ x + real(np.eye(d)), *inputs
    )


@job(SQUARES)
def ridge_factor(rng: Rng, B: int, d: int) -> Case:
    return with_numpy(ops.ridge_factor, np.linalg.cholesky, _grams(rng, B, d))


@job(SQUARES)
def ridge_solve(rng: Rng, B: int, d: int) -> Case:
    def peer(factor: np.ndarray, moment: np.ndarray) -> np.ndarray:
        """Substitution across the batch, which beats a LAPACK call for each matrix."""
        x = moment.copy()
        for i in range(d):
            x[:, i] = (x[:, i] - np.vecdot(factor[:, i, :i], x[:, :i])) / factor[:, i, i]
        for i in reversed(range(d)):
            x[:, i] = (x[:, i] - np.vecdot(factor[:, i + 1 :, i], x[:, i + 1 :])) / factor[:, i, i]
        return x

    return with_numpy(ops.ridge_solve, peer, np.linalg.cholesky(_grams(rng, B, d)), real(rng.normal(size=(B, d))))


@job([(4,), (16,), (128,)])
def whitener(rng: Rng, B: int, d: int) -> Case:
    return with_numpy(ops.whitener, lambda x: np.linalg.inv(np.linalg.cholesky(x)).mT, _grams(rng, B, d))


@job(SQUARES)
def psd_roots(rng: Rng, B: int, d: int) -> Case:
    def peer(matrices: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(matrices)
        return ((vectors * np.sqrt(values[:, None])) ** 2).sum(axis=2)

    return with_numpy(lambda x: (ops.psd_roots(x).root ** 2).sum(axis=1), peer, _grams(rng, B, d))


@job(MATRICES)
def elliptical_bonus(rng: Rng, B: int, n: int, d: int) -> Case:
    def peer(factor: np.ndarray, features: np.ndarray) -> np.ndarray:
        whitened = features @ np.linalg.inv(factor).mT
        return np.sqrt(np.einsum("bnd,bnd->bn", whitened, whitened))

    return with_numpy(ops.elliptical_bonus, peer, np.linalg.cholesky(_grams(rng, B, d)), real(rng.random((B, n, d))))


@job(MATRICES)
def explained_variance(rng: Rng, B: int, n: int, d: int) -> Case:
    def peer(root: np.ndarray, features: np.ndarray) -> np.ndarray:
        return np.einsum("bnd,bnd->bn", whitened := features @ root, whitened)

    return with_numpy(ops.explained_variance, peer, np.triu(_grams(rng, B, d)), real(rng.random((B, n, d))))


@job(LENGTHS)
def count_bonus(rng: Rng, B: int, n: int) -> Case:
    return with_numpy(lambda x: ops.count_bonus(x, 1.0), lambda x: 1 / np.sqrt(x + 1), real(rng.random((B, n))))


@job([(10, 4), (100, 12), (300, 24)])
def packed_outer(rng: Rng, B: int, n: int, d: int) -> Case:
    row, column = np.triu_indices(d)
    return with_numpy(ops.packed_outer, lambda x: x.take(row, 2) * x.take(column, 2), real(rng.random((B, n, d))))


@job(SQUARES)
def packed_inverse(rng: Rng, B: int, d: int) -> Case:
    grams = _grams(rng, B, d)
    return Case(
        ops.packed_inverse, (_pack(grams),), [Peer("NumPy", lambda n: _pack(np.linalg.inv(grams[:n])), False, 1000)]
    )


@job([(16, 4), (256, 16), (1000, 32)])
def packed_quadratic(rng: Rng, B: int, n: int, d: int) -> Case:
    outer, twice = _pack((rows := real(rng.random((n, d, 1)))) * rows.mT), real(_pack(2 - np.eye(d)[None]))
    return with_numpy(
        lambda x: ops.packed_quadratic(x, jax.numpy.asarray(outer)),
        lambda x: (x * twice) @ outer.T,
        _pack(_grams(rng, B, d)),
    )


@job(SQUARES)
def unpack(rng: Rng, B: int, d: int) -> Case:
    position = np.zeros((d, d), int)
    position[np.triu_indices(d)] = range(d * (d + 1) // 2)
    return with_numpy(ops.unpack, lambda x: x.take(np.maximum(position, position.T), axis=1), _pack(_grams(rng, B, d)))


def _bincounts(groups: np.ndarray, size: int, *weights: np.ndarray) -> list[np.ndarray]:
    slots = (groups + size * np.arange(len(groups))[:, None]).ravel()
    return [np.bincount(slots, x.ravel(), len(groups) * size).reshape(-1, size) for x in weights]


@job([(64, 16), (2000, 128), (40_000, 2000)])
def sum_by(rng: Rng, B: int, n: int, size: int) -> Case:
    inputs = rng.integers(size, size=(B, n), dtype=np.int32), real(rng.random((B, n)))
    return with_numpy(lambda g, x: ops.sum_by(g, x, size), lambda g, x: _bincounts(g, size, x), *inputs)


@job([(64, 16), (2000, 128), (40_000, 2000)])
def tally(rng: Rng, B: int, n: int, size: int) -> Case:
    inputs = rng.integers(size, size=(B, n), dtype=np.int32), *real(rng.random((2, B, n)))
    return with_numpy(lambda *x: ops.tally(*x, size), lambda g, w, x: _bincounts(g, size, w, w * x), *inputs)


@job(TABLES)
def greedy(rng: Rng, B: int, S: int, A: int) -> Case:
    def peer(q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.take_along_axis(q, (best := q.argmax(axis=2))[..., None], 2)[..., 0], best

    return with_numpy(ops.greedy, peer, real(rng.random((B, S, A))))


@job([(8, 5), (32, 20), (200, 50)])
def backward_induction(rng: Rng, B: int, S: int, H: int) -> Case:
    def ours(chain: jax.Array, reward: jax.Array) -> jax.Array:
        return ops.backward_induction(lambda v, r: (r + matmul(chain, v), None), 0 * reward[0], reward, H)[0]

    def peer(chain: np.ndarray, reward: np.ndarray) -> np.ndarray:
        values = 0 * reward[:, 0]
        for step in reversed(range(H)):
            values = reward[:, step] + (chain @ values[..., None])[..., 0]
        return values

    return with_numpy(ours, peer, real(rng.dirichlet(np.ones(S), (B, S))), real(rng.random((B, H, S))))


@job(TABLES)
def mirror_step(rng: Rng, B: int, S: int, A: int) -> Case:
    inputs = real(rng.normal(size=(2, B, S, A)))
    return with_numpy(
        lambda p, a: ops.mirror_step(p, a, 0.5),
        lambda p, a: scipy.special.log_softmax(p + a / 2, -1),
        *inputs,
        name="SciPy",
    )


@job([(8, 4), (80, 20), (400, 100)])
def least_expectation(rng: Rng, B: int, n: int, S: int) -> Case:
    def peer(rows: np.ndarray, values: np.ndarray, distance: np.ndarray) -> np.ndarray:
        order, least = np.argsort(-values), values.min(axis=1, keepdims=True)
        ranked = np.stack([each[:, index] for each, index in zip(rows, order, strict=True)])
        kept = np.clip(ranked.cumsum(axis=2) - distance[..., None] / 2, 0, ranked)
        return least + (kept @ (np.take_along_axis(values, order, 1) - least)[..., None])[..., 0]

    inputs = rng.dirichlet(np.ones(S), (B, n)), rng.random((B, S)), rng.random((B, n))
    return with_numpy(ops.least_expectation, peer, *map(real, inputs))


@job([(8, 4), (80, 20), (200, 50)])
def worst_rows(rng: Rng, B: int, n: int, S: int) -> Case:
    inputs = map(real, (rng.dirichlet(np.ones(S), (B, n)), rng.random((B, n, S)), rng.dirichlet(np.ones(n), B)))
    return with_numpy(
        lambda rows, cost, weight: (ops.worst_rows(rows, cost, weight, 0.05) * cost).sum(),
        lambda rows, cost, weight: (models.cheapest_rows(rows, cost, weight, 0.05) * cost).sum(axis=(1, 2)),
        *inputs,
    )


@job([(4, 8), (32, 128), (64, 1024)])
def alias_table(rng: Rng, B: int, rows: int, outcomes: int) -> Case:
    """Tables differ, so the answer is the mean outcome that each implies."""

    def ours(chances: jax.Array) -> jax.Array:
        table = ops.alias_table(chances)
        width = table.shape[1]
        keep = (table // width) / (2.0**32 / width)
        return (keep * np.arange(width)[None] + (1 - keep) * (table % width)).mean(axis=1)

    def peer(chances: np.ndarray) -> np.ndarray:
        keep = chances.reshape(-1, outcomes) * outcomes
        yardsticks.fill_alias(keep, alias := np.zeros(keep.shape, np.int32) + np.arange(outcomes, dtype=np.int32))
        return (
            (alias + np.minimum(keep, 1) * real(np.arange(outcomes, dtype=np.int32) - alias))
            .mean(axis=1)
            .reshape(-1, rows)
        )

    return with_numpy(ours, peer, real(rng.dirichlet(np.ones(outcomes), (B, rows))), name="Numba")


@job(LENGTHS)
def alias_draw(rng: Rng, B: int, n: int) -> Case:
    table = ops.alias_table(jax.numpy.asarray(rng.dirichlet(np.ones(64), 32)))
    flat = np.asarray(table).ravel()

    def peer(row: np.ndarray, bits: np.ndarray) -> np.ndarray:
        entry = flat.take(row * 64 + (slot := bits & 63))
        return np.where(bits | 63 < entry, slot, entry & 63)

    inputs = (rng.integers(most, size=(B, n), dtype=np.uint32) for most in (32, 2**32))
    return with_numpy(lambda *x: ops.alias_draw(table, *x), peer, *inputs)


@job(LENGTHS)
def random_bits(rng: Rng, B: int, n: int) -> Case:
    """With `to_uniform`."""
    dtype = real(0).dtype
    return _draws(
        lambda key, _: ops.to_uniform(ops.random_bits(key, 1, n)[0], dtype),
        lambda rng, x: rng.random((len(x), n), dtype),
        np.zeros(B),
    )


@job(LENGTHS)
def log_gamma(rng: Rng, B: int, n: int) -> Case:
    return _draws(
        ops.log_gamma, lambda rng, x: np.log(rng.standard_gamma(x, dtype=x.dtype)), real(0.5 + 5 * rng.random((B, n)))
    )


@job([(8, 4), (64, 16), (400, 50)])
def dirichlet(rng: Rng, B: int, rows: int, S: int) -> Case:
    def peer(rng: Rng, concentration: np.ndarray) -> np.ndarray:
        return (draws := rng.standard_gamma(concentration, dtype=concentration.dtype)) / draws.sum(-1, keepdims=True)

    return _draws(ops.dirichlet, peer, real(0.5 + 5 * rng.random((B, rows, S))))


@job([(64,), (1000,), (10_000,)])
def binomial(rng: Rng, B: int, n: int) -> Case:
    counts = (10 ** rng.uniform(0, 6, (B, n))).astype(np.int32)
    return _draws(ops.binomial, lambda rng, *x: rng.binomial(*x), counts, real(rng.random((B, n))))


@job([(8, 4), (128, 32), (256, 100)])
def multinomial(rng: Rng, B: int, rows: int, S: int) -> Case:
    chances = rng.dirichlet(np.ones(S), (B, rows))
    counts, peer_rng = np.full((B, rows), 10**5, np.int32), np.random.default_rng(1)
    peer = Peer("NumPy", lambda n: peer_rng.multinomial(counts[:n], chances[:n]), False, 1000)
    return Case(ops.multinomial, (jp.keys(0, B), counts, real(chances)), [peer], "random")
