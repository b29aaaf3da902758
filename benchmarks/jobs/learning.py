"""The headline jobs, and PEVI with each estimator."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_pess as jp
from benchmarks.jobs.base import Case, Job, Peer, real
from benchmarks.peers import defaults, yardsticks

Rng = np.random.Generator
BETA, LENGTHSCALE = 0.3, 1.5


def tabular_study(rng: Rng, B: int, S: int, A: int, H: int, K: int) -> Case:
    """Log K episodes, run the paper's PEVI, and value its policy exactly."""
    P, R, behaviour = rng.dirichlet(np.full(S, 0.3), (S, A)), rng.random((S, A)), rng.dirichlet(np.ones(A), S)
    mdp, algorithm = jp.MDP(P, R, np.eye(S)[0], H), jp.PEVI.paper(beta=BETA)

    def value(key: jax.Array) -> jax.Array:
        data = jp.collect(key, mdp, behaviour, episodes=K)
        return jp.evaluate(mdp, jp.solve(algorithm, mdp.task, data).policy)

    peers = [
        Peer("Numba", lambda n: yardsticks.tabular_study_numba(0, n, P, R, behaviour, H, K, BETA), True),
        Peer("NumPy", lambda n: yardsticks.tabular_study_numpy(0, n, P, R, behaviour, H, K, BETA), False),
    ]
    return Case(value, (jp.keys(0, B),), peers, "random")


def linear_pevi(rng: Rng, B: int, S: int, A: int, d: int, H: int, K: int) -> Case:
    """Run the paper's linear PEVI on given logs."""
    features = real(rng.dirichlet(np.full(d, 0.3), (S, A)))
    state, action, next_state = (rng.integers(n, size=(B, K, H), dtype=np.int32) for n in (S, A, S))
    reward = real(rng.random((B, K, H)))
    task = jp.Task(H, S, A, initial=np.eye(S)[0])
    algorithm = jp.PEVI.paper(jp.estimators.Linear(features), beta=BETA)

    def value(*columns: jax.Array) -> jax.Array:
        return jp.solve(algorithm, task, jp.Dataset.from_episodes(*columns)).value

    # Each side starts from the layout and the memory that it prefers.
    theirs = [np.ascontiguousarray(x.swapaxes(1, 2)) for x in (state * A + action, reward, next_state)]
    table, *narrow = (x.astype(np.float32) if x.dtype.kind == "f" else x for x in (features, *theirs))
    peers = [
        Peer("Numba", lambda n: yardsticks.linear_pevi_numba(table, *(x[:n] for x in narrow), BETA), True),
        Peer("NumPy", lambda n: yardsticks.linear_pevi_numpy(features, *(x[:n] for x in theirs), BETA), False),
    ]
    return Case(value, (state, action, reward, next_state), peers)


def kernel_pevi(rng: Rng, B: int, rows: int, A: int, H: int, dim: int) -> Case:
    """Run the paper's exact kernel PEVI on given logs with continuous states, and `rows` in each fold."""
    states, action, reward = _continuous_logs(rng, B, rows * H, H, A, dim)
    kernel = jp.estimators.Kernel(jp.estimators.RBF(LENGTHSCALE), jnp.append)

    # The peers get their folds, and the points at which each step is asked, ready made.
    step, episode = np.arange(H)[:, None], np.arange(rows * H).reshape(H, rows)[::-1]
    points = np.concatenate([states[:, episode, step], real(action[:, episode, step, None])], axis=-1)
    reached = states[:, np.roll(episode, 1, axis=0), step]
    reached[:, 0] = states[:, episode[0], 0]
    asked = np.stack([np.insert(reached, dim, a, axis=-1) for a in range(A)], axis=-2)
    folds = list(zip(points, reward[:, episode, step], asked, strict=True))

    def peer(name: str, solve: Callable[..., np.ndarray]) -> Peer:
        return Peer(name, lambda n: np.array([solve(*log, LENGTHSCALE, BETA).mean() for log in folds[:n]]), False)

    peers = [peer("NumPy", yardsticks.kernel_pevi_numpy), peer("scikit-learn", yardsticks.kernel_pevi_sklearn)]
    return Case(_on_continuous_logs(jp.PEVI.paper(kernel, beta=BETA), A), (states, action, reward), peers)


def continuous_pevi(rng: Rng, B: int, d: int, A: int, H: int, K: int) -> Case:
    """Run the paper's linear PEVI on given logs with continuous states, through a network of one layer."""
    dim = 4
    states, action, reward = _continuous_logs(rng, B, K, H, A, dim)
    weights, bias = (real(rng.normal(size=(n, d)) / (dim * d) ** 0.5) for n in (dim, A))
    linear = jp.estimators.Linear(
        lambda s, a: jax.nn.relu(jnp.dot(s, weights, precision="highest") + jnp.asarray(bias)[a])
    )
    theirs = [np.ascontiguousarray(x.swapaxes(1, 2)) for x in (states, action, reward)]
    peer = Peer(
        "NumPy", lambda n: yardsticks.continuous_pevi_numpy(weights, bias, *(x[:n] for x in theirs), BETA), False
    )
    return Case(_on_continuous_logs(jp.PEVI.paper(linear, beta=BETA), A), (states, action, reward), [peer])


def _continuous_logs(rng: Rng, B: int, K: int, H: int, A: int, dim: int) -> tuple[np.ndarray, ...]:
    states = real(rng.standard_normal((B, K, H + 1, dim)))
    return states, rng.integers(A, size=(B, K, H), dtype=np.int32), real(rng.random((B, K, H)))


def _on_continuous_logs(algorithm: jp.Algorithm, A: int) -> Callable[..., Any]:
    def value(states: jax.Array, action: jax.Array, reward: jax.Array) -> jax.Array:
        data = jp.Dataset.from_episodes(states[:, :-1], action, reward, states[:, 1:])
        return jp.solve(algorithm, jp.Task(action.shape[1], None, A), data).value

    return value


def planning(rng: Rng, B: int, S: int, A: int, H: int) -> Case:
    """Plan in many known models."""
    P, R, initial = rng.dirichlet(np.ones(S), (B, S, A)), rng.random((B, S, A)), np.eye(S)[0]

    def value(transitions: jax.Array, rewards: jax.Array) -> jax.Array:
        return jp.plan(jp.MDP(transitions, rewards, initial, H)).value

    narrow = real(P), real(R)
    peers = [Peer("NumPy", lambda n: yardsticks.plan_numpy(*(x[:n] for x in narrow), H), False)]
    if find_spec("quantecon"):  # it is faster in float64
        peers.insert(0, Peer("QuantEcon", lambda n: yardsticks.plan_quantecon(P[:n], R[:n], H), False))
    return Case(value, narrow, peers)


def pspo(rng: Rng, B: int, S: int, A: int, H: int, iterations: int) -> Case:
    """Run the paper's PS-PO from Dirichlet(1) on given logs, and return the last policy's chance of action 0."""
    logs, counts, task = independent_logs(rng, B, rng.dirichlet(np.full(S, 0.3), (S, A)), H)
    algorithm, R = jp.PSPO.paper(jp.models.Tabular(prior=1.0), iterations=iterations, step_size=0.03), task.rewards[0]

    def chance(key: jax.Array, data: jp.Dataset) -> jax.Array:
        return jp.solve(algorithm, task, data, key=key).policy.table[0, 0, 0]

    theirs, keys = ((counts + 1).astype(np.float32), np.asarray(R, np.float32)), jp.keys(0, B)
    peer = Peer(
        "Numba", lambda n: yardsticks.pspo_numba(theirs[0][:n], theirs[1], H, iterations, 0.03)[:, 0, 0, 0], True
    )
    return Case(chance, (keys, logs), [peer], "random")


def independent_logs(rng: Rng, B: int, transitions: np.ndarray, H: int) -> tuple[Any, Any, Any]:
    """Return logs of 20 rows a pair from one model, their counts [B, S, A, S], and a task with known rewards."""
    S, A, _ = transitions.shape
    mdp = jp.MDP(transitions, rng.random((S, A)), np.eye(S)[0], H)
    logs = jp.batch(lambda key: jp.collect_pairs(key, mdp, np.full((S, A), 1 / (S * A)), 20 * S * A))(jp.keys(1, B))
    counts = np.zeros((B, S, A, S))
    np.add.at(counts, (np.arange(B)[:, None, None], logs.state, logs.action, logs.next_state), 1)
    return logs, counts, jp.Task(H, S, A, rewards=mdp.rewards, initial=mdp.initial)


def _default_pevi(rng: Rng, B: int, S: int, A: int, H: int, K: int, estimator: Any, features: Any) -> Case:
    state, action, reached = (rng.integers(n, size=(B, K, H), dtype=np.int32) for n in (S, A, S))
    reward, task = real(rng.random((B, K, H))), jp.Task(H, S, A, initial=np.eye(S)[0])
    theirs = [x.reshape(B, -1) for x in (state * A + action, reward, reached)]

    def value(*columns: jax.Array) -> jax.Array:
        return jp.solve(jp.PEVI(estimator), task, jp.Dataset.from_episodes(*columns)).value

    peer = Peer("NumPy", lambda n: defaults.pevi(*(x[:n] for x in theirs), S, A, H, features))
    return Case(value, (state, action, reward, reached), [peer])


def default_table(rng: Rng, B: int, S: int, A: int, H: int, K: int) -> Case:
    return _default_pevi(rng, B, S, A, H, K, None, None)


def default_linear(rng: Rng, B: int, S: int, A: int, H: int, K: int, d: int) -> Case:
    features = real(rng.dirichlet(np.full(d, 0.3), S * A))
    return _default_pevi(rng, B, S, A, H, K, jp.estimators.Linear(features.reshape(S, A, d)), features)


def default_kernel(rng: Rng, B: int, S: int, A: int, H: int, K: int) -> Case:
    """With finitely many pairs, the peer too regresses on a square root of the kernel."""
    points = rng.normal(size=(S * A, 3))
    values, vectors = np.linalg.eigh(np.exp(-0.5 * ((points[:, None] - points) ** 2).sum(-1) / LENGTHSCALE**2))
    kernel = jp.estimators.Kernel(jp.estimators.RBF(LENGTHSCALE), points.reshape(S, A, 3))
    return _default_pevi(rng, B, S, A, H, K, kernel, real(vectors * np.sqrt(np.maximum(values, 0))))


def nystrom_pevi(rng: Rng, B: int, rank: int, A: int, H: int, K: int) -> Case:
    """Each side has its own landmarks, so the answers are only close."""
    logs = _continuous_logs(rng, B, K, H, A, 2)
    kernel = jp.estimators.Kernel(jp.estimators.RBF(LENGTHSCALE), rank=rank)
    peer = Peer(
        "NumPy",
        lambda n: [
            np.array(
                [defaults.nystrom_pevi(*x, A, rank, LENGTHSCALE) for x in zip(*(y[:n] for y in logs), strict=True)]
            )
        ],
    )
    return Case(_on_continuous_logs(jp.PEVI(kernel), A), logs, [peer], "search")


HEADLINE = {
    "tabular": Job(
        tabular_study, [(8, 2, 10, 64), (32, 4, 16, 256), (128, 8, 20, 2048)], [(5, 150), (2, 10), (5, 30), (50, 3000)]
    ),
    "linear": Job(
        linear_pevi,
        [(2, 100, 10, 20, 1000), (64, 8, 16, 16, 1024), (100, 10, 32, 10, 1000)],
        [(5, 120), (2, 20), (4, 40), (5, 25), (100, 2000)],
    ),
    "planning": Job(planning, [(10, 4, 20), (64, 8, 20), (200, 8, 40)], [(8, 200), (2, 16), (5, 60)]),
    "kernel": Job(kernel_pevi, [(32, 2, 4, 2), (128, 4, 8, 4), (512, 4, 8, 4)], [(32, 600), (2, 6), (3, 10), (1, 8)]),
    "pspo": Job(pspo, [(6, 2, 5, 100), (32, 4, 16, 100), (64, 8, 20, 100)], [(5, 80), (2, 8), (5, 30), (50, 200)]),
}
ESTIMATORS = {
    "pevi-table": Job(default_table, [(8, 2, 10, 64), (32, 4, 16, 256), (128, 8, 20, 2048)]),
    "pevi-linear": Job(default_linear, [(8, 2, 10, 64, 4), (32, 4, 16, 256, 16), (128, 8, 20, 2048, 40)]),
    "pevi-kernel": Job(default_kernel, [(8, 2, 10, 64), (32, 4, 16, 256), (64, 8, 20, 1024)]),
    "pevi-continuous": Job(continuous_pevi, [(6, 2, 4, 100), (16, 4, 10, 500), (64, 4, 10, 2000)]),
    "pevi-nystrom": Job(nystrom_pevi, [(16, 2, 4, 100), (32, 4, 8, 300), (128, 4, 10, 1000)]),
}
