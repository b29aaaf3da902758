"""The diagnostics and the off-policy estimates, beside NumPy on the whole batch at once."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxrl_pess as jp
from benchmarks.jobs.base import Case, Job, Peer, real, with_numpy
from benchmarks.peers import models
from jaxrl_pess import diagnostics

Rng = np.random.Generator
JOBS: dict[str, Job] = {}
MODELS, LOGS = [(8, 2, 5), (32, 4, 16), (100, 8, 30)], [(8, 2, 5, 64), (32, 4, 16, 256), (100, 8, 20, 2000)]
FEATURES = [(8, 2, 5, 4), (32, 4, 10, 12), (100, 8, 20, 32)]


def job(shapes: list[tuple[int, ...]]) -> Callable[[Any], None]:
    return lambda build: JOBS.update({build.__name__: Job(build, shapes)})


class _Known:
    """A model, and what a NumPy user works out once for the whole batch."""

    def __init__(self, rng: Rng, S: int, A: int, H: int) -> None:
        self.P, self.R = real(rng.dirichlet(np.ones(S), S * A)), real(rng.random((S, A)))
        self.initial = real(np.eye(S)[0])
        self.mdp = jp.MDP(self.P.reshape(S, A, S), self.R, self.initial, H)
        self.best = real(jp.plan(self.mdp).policy.table)
        self.optimal_mass = models.occupancy(self.P, self.best, self.initial)

    def masses(self, policies: np.ndarray) -> np.ndarray:
        mass, states = np.empty_like(policies), self.initial
        for step in range(policies.shape[1]):
            mass[:, step] = states[..., None] * policies[:, step]
            states = mass[:, step].reshape(len(mass), -1) @ self.P
        return mass

    def backups(self, v: np.ndarray) -> np.ndarray:
        later = np.concatenate([v[:, 1:], 0 * v[:, :1]], axis=1)
        return self.R + (later.reshape(-1, len(self.R)) @ self.P.T).reshape(*v.shape, -1)

    def logs(self, B: int, K: int) -> tuple[jp.Dataset, list[np.ndarray]]:
        """Return uniform logs, and their pairs, rewards and next states as [B, H, K]."""
        logs = jp.batch(lambda key: jp.collect(key, self.mdp, jp.envs.uniform(self.mdp), K))(jp.keys(0, B))
        columns = logs.state * self.mdp.num_actions + logs.action, logs.reward, logs.next_state
        return jp.Dataset(logs.state, logs.action, logs.reward, logs.next_state), [
            np.asarray(x).mT.copy() for x in columns
        ]


def _solution(q: jax.Array, penalty: Any = None) -> jp.Solution:
    v, actions = jax.vmap(jp.ops.greedy)(q)
    return jp.Solution(v[0, 0], v, q, jp.Policy(actions=actions, num_actions=q.shape[2]), 0, "estimate", q, penalty)


def _sums(group: np.ndarray, size: int, weights: Any = None) -> np.ndarray:
    """Sum over the last axis by group."""
    lanes = group.size // group.shape[-1]
    slots = (group.reshape(lanes, -1) + size * np.arange(lanes)[:, None]).ravel()
    return real(
        np.bincount(slots, None if weights is None else weights.ravel(), lanes * size).reshape(*group.shape[:-1], size)
    )


@job(MODELS)
def evaluate(rng: Rng, B: int, S: int, A: int, H: int) -> Case:
    known = _Known(rng, S, A, H)

    def peer(policies: np.ndarray) -> np.ndarray:
        v = 0 * policies[:, 0, :, 0]
        for step in reversed(range(H)):
            v = np.einsum("bsa,bsa->bs", policies[:, step], known.R + (v @ known.P.T).reshape(-1, S, A))
        return v[:, 0]

    return with_numpy(lambda x: jp.evaluate(known.mdp, x), peer, real(rng.dirichlet(np.ones(A), (B, H, S))))


@job(MODELS)
def visitation(rng: Rng, B: int, S: int, A: int, H: int) -> Case:
    """With `occupancy` and `density_ratio`."""
    known, offline = _Known(rng, S, A, H), real(np.full((S, A), 1 / (S * A)))
    return with_numpy(
        lambda x: diagnostics.density_ratio(diagnostics.visitation(known.mdp, x), offline),
        lambda x: (known.masses(x).mean(axis=1) / offline).max(axis=(1, 2)),
        real(rng.dirichlet(np.ones(A), (B, H, S))),
    )


@job(MODELS)
def decompose(rng: Rng, B: int, S: int, A: int, H: int) -> Case:
    """With `evaluation_error`."""
    known = _Known(rng, S, A, H)

    def peer(q: np.ndarray) -> list[np.ndarray]:
        v = np.take_along_axis(q, (action := q.argmax(axis=-1))[..., None], -1)
        error, regret = known.backups(v[..., 0]) - q, np.einsum("bhsa,hsa->b", q - v, known.optimal_mass)
        spurious = -np.einsum("bhsa,bhsa->b", known.masses(real(np.eye(A)).take(action, 0)), error)
        return [spurious, error.reshape(len(q), -1) @ known.optimal_mass.ravel(), regret]

    return with_numpy(lambda q: diagnostics.decompose(known.mdp, _solution(q)), peer, real(rng.random((B, H, S, A))))


@job(MODELS)
def quantifier(rng: Rng, B: int, S: int, A: int, H: int) -> Case:
    """`is_valid_quantifier` and `pessimism_bound`."""
    known = _Known(rng, S, A, H)

    def ours(*tables: jax.Array) -> list[jax.Array]:
        return [
            f(known.mdp, _solution(*tables)) for f in (diagnostics.is_valid_quantifier, diagnostics.pessimism_bound)
        ]

    def peer(q: np.ndarray, penalty: np.ndarray) -> list[np.ndarray]:
        is_valid = (abs(known.backups(np.maximum.reduce(list(np.moveaxis(q, -1, 0)))) - q) <= penalty).all(
            axis=(1, 2, 3)
        )
        return [is_valid, 2 * penalty.reshape(len(q), -1) @ known.optimal_mass.ravel()]

    return with_numpy(ours, peer, real(rng.random((B, H, S, A))), real(1.5 + rng.random((B, H, S, A))))


@job(LOGS)
def sufficient_coverage(rng: Rng, B: int, S: int, A: int, H: int, K: int) -> Case:
    """With `log_counts`."""
    known = _Known(rng, S, A, H)
    (logs, (pair, _, _)), needed = known.logs(B, K), K * known.optimal_mass.ravel()

    def ours(data: jp.Dataset) -> jax.Array:
        return diagnostics.sufficient_coverage(
            known.mdp, diagnostics.log_counts(known.mdp.task, data), every_start=False
        )

    def peer(n: int) -> np.ndarray:
        return (_sums(pair[:n], S * A).reshape(n, -1)[:, needed > 0] / needed[needed > 0]).min(axis=1)

    return Case(ours, (logs,), [Peer("NumPy", peer)])


@job(FEATURES)
def widths(rng: Rng, B: int, S: int, A: int, H: int, d: int) -> Case:
    """With `expected_width`, `information_quantity` and `effective_dimension`."""
    known, table = _Known(rng, S, A, H), real(rng.dirichlet(np.full(d, 0.3), S * A))
    outer, mass = (table[:, :, None] * table[:, None]).reshape(S * A, -1), known.optimal_mass.reshape(H, -1)

    def ours(counts: jax.Array) -> list[jax.Array]:
        width = diagnostics.widths(known.mdp.task, counts, jp.estimators.Linear(table.reshape(S, A, d)))
        summaries = diagnostics.expected_width, diagnostics.information_quantity, diagnostics.effective_dimension
        return [summary(known.mdp, width) for summary in summaries]

    def peer(counts: np.ndarray) -> list[np.ndarray]:
        inverse = np.linalg.inv((counts.reshape(-1, S * A) @ outer).reshape(-1, d, d) + real(np.eye(d)))
        squares = (inverse.reshape(-1, d * d) @ outer.T).reshape(-1, H, S * A)
        sums = [np.vecdot(np.sqrt(x), mass).sum(axis=1) for x in (squares, np.log1p(squares))]
        return [*sums, np.sqrt(np.vecdot(squares, mass)).sum(axis=1)]

    return with_numpy(ours, peer, real(rng.poisson(3, (B, H, S, A))))


@job([(8, 2, 4), (32, 4, 12), (100, 8, 32)])
def relative_condition_number(rng: Rng, B: int, S: int, A: int, d: int) -> Case:
    table = real(rng.normal(size=(S * A, d)))
    outer = (table[:, :, None] * table[:, None]).reshape(S * A, -1)

    def peer(*distributions: np.ndarray) -> np.ndarray:
        needed, held = ((x.reshape(len(x), -1) @ outer).reshape(-1, d, d) for x in distributions)
        root = np.linalg.inv(np.linalg.cholesky(held))
        return np.linalg.eigvalsh(root @ needed @ root.mT)[:, -1]

    inputs = real(rng.dirichlet(np.ones(S * A), (2, B)).reshape(2, B, S, A))
    return with_numpy(lambda *x: diagnostics.relative_condition_number(table.reshape(S, A, d), *x), peer, *inputs)


@job(LOGS)
def smallest_valid_beta(rng: Rng, B: int, S: int, A: int, H: int, K: int) -> Case:
    known = _Known(rng, S, A, H)
    logs, (pair, reward, reached) = known.logs(B, K)

    def peer(n: int) -> np.ndarray:
        count, (low, high) = _sums(pair[:n], S * A) + 1, real(np.log([[1e-4], [1e8]]) * np.ones(n))
        for _ in range(16):
            beta, v, is_valid = np.exp(middle := (low + high) / 2)[:, None], real(np.zeros((n, S))), True
            for h in reversed(range(H)):
                mean = _sums(pair[:n, h], S * A, reward[:n, h] + np.take_along_axis(v, reached[:n, h], 1)) / count[:, h]
                penalty = beta / np.sqrt(count[:, h])
                is_valid &= (abs(known.R.ravel() + v @ known.P.T - mean) <= penalty).all(axis=1)
                v = np.clip(mean - penalty, 0, H - h).reshape(n, S, A).max(axis=2)
            low, high = np.where(is_valid, low, middle), np.where(is_valid, middle, high)
        return np.exp(high)

    def ours(data: jp.Dataset) -> jax.Array:
        return diagnostics.smallest_valid_beta(known.mdp, data, lambda beta: jp.PEVI.paper(beta=beta))

    return Case(ours, (logs,), [Peer("NumPy", peer)])


def _empirical_q(known: _Known, pair: np.ndarray, reward: np.ndarray, reached: np.ndarray, weight: Any = None) -> Any:
    """Return V and Q of the optimal policy in each log's empirical model. An unlogged pair is worth 0."""
    (S, A), flat = known.R.shape, (len(pair), -1)
    counts = _sums((pair * S + reached).reshape(flat), S * A * S, weight).reshape(-1, S * A, S)
    totals = np.maximum(counts.sum(axis=2, keepdims=True), 1)
    paid = _sums(pair.reshape(flat), S * A, reward if weight is None else reward * weight)[..., None] / totals
    v, q, P = [0 * counts[:, 0]], [], counts / totals
    for rule in known.best[::-1]:
        q.append((paid + P @ v[-1][..., None]).reshape(-1, S, A))
        v.append(np.einsum("bsa,sa->bs", q[-1], rule))
    return np.stack(v[:0:-1], axis=1), np.stack(q[::-1], axis=1)


@job(LOGS)
def fitted_q_value(rng: Rng, B: int, S: int, A: int, H: int, K: int) -> Case:
    known = _Known(rng, S, A, H)
    (logs, columns), policy = known.logs(B, K), jp.plan(known.mdp).policy
    peer = Peer("NumPy", lambda n: _empirical_q(known, *(x[:n] for x in columns))[0][:, 0, 0])
    return Case(lambda data: diagnostics.fitted_q_value(known.mdp.task, data, policy), (logs,), [peer])


@job(LOGS)
def doubly_robust(rng: Rng, B: int, S: int, A: int, H: int, K: int) -> Case:
    """With `weighted_importance_sampling`."""
    known = _Known(rng, S, A, H)
    (logs, columns), policy, chance = known.logs(B, K), jp.plan(known.mdp).policy, real(np.full((K, H), 1 / A))

    def ours(data: jp.Dataset) -> list[jax.Array]:
        estimators = diagnostics.weighted_importance_sampling, diagnostics.doubly_robust
        return [estimate(known.mdp.task, data, policy, chance) for estimate in estimators]

    def peer(n: int) -> list[np.ndarray]:
        (v, q), (pair, reward, _) = _empirical_q(known, *(x[:n] for x in columns)), (x[:n] for x in columns)
        ratio = np.cumprod(np.take_along_axis(known.best.reshape(1, H, -1), pair, 2) / chance.T, axis=1)
        share = ratio / np.maximum(ratio.sum(axis=2, keepdims=True), 1e-30)
        before = np.concatenate([0 * share[:, :1] + 1 / K, share[:, :-1]], axis=1)
        control = before * np.take_along_axis(v, pair // A, 2) - share * np.take_along_axis(
            q.reshape(n, H, -1), pair, 2
        )
        return [weighted := (share * reward).sum(axis=(1, 2)), weighted + control.sum(axis=(1, 2))]

    return Case(ours, (logs,), [Peer("NumPy", peer)])


@job([(4, 2, 3, 200), (16, 4, 8, 1000), (50, 4, 16, 4000)])
def held_out_bound(rng: Rng, B: int, S: int, A: int, H: int, K: int) -> Case:
    known, resamples = _Known(rng, S, A, H), 39
    (logs, columns), policy = known.logs(B, K), jp.plan(known.mdp).policy

    def ours(key: jax.Array, data: jp.Dataset) -> jax.Array:
        return diagnostics.held_out_bound(key, known.mdp.task, data, policy, resamples=resamples).lower

    def one(*log: np.ndarray) -> float:
        weight = np.broadcast_to(real(rng.poisson(size=(resamples, 1, K))), (resamples, H, K))
        values = _empirical_q(known, *(np.broadcast_to(x, weight.shape) for x in log), weight)[0][:, 0, 0]
        return np.sort(values * (1 - rng.exponential(size=resamples) * A / K / 2))[1]

    peer = Peer(
        "NumPy", lambda n: np.array([one(*log) for log in zip(*(x[:n] for x in columns), strict=True)]), False, 50
    )
    return Case(ours, (jp.keys(1, B), logs), [peer], "search")
