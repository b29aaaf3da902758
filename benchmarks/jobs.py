"""The benchmark's jobs: for each shape, the product's public call and its peers, on the same inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_pess as jp
from benchmarks import yardsticks

BETA, LENGTHSCALE = 0.3, 1.5


class Peer(NamedTuple):
    name: str
    run: Callable[[int], np.ndarray]
    """Return the answers for the first n datasets."""
    uses_every_core: bool
    most_datasets: int = 200
    """One-core peers are slow, so they run on the first datasets only."""


@dataclass(frozen=True)
class Job:
    name: str
    shape: dict[str, int]
    datasets: int
    run: Callable[[], Any]
    peers: list[Peer]
    is_random: bool = False
    """Whether each side draws its own logs, so that only the mean answers can agree."""
    is_search: bool = False
    """Whether each side may stop at its own local optimum, so that answers need only be close on average."""


def tabular_study(rng: np.random.Generator, S: int, A: int, H: int, K: int) -> Job:
    """Log K episodes, run the paper's PEVI, and value its policy exactly."""
    P, R, behaviour = rng.dirichlet(np.full(S, 0.3), (S, A)), rng.random((S, A)), rng.dirichlet(np.ones(A), S)
    mdp, algorithm = jp.MDP(P, R, np.eye(S)[0], H), jp.PEVI.paper(beta=BETA)

    def value(key: jax.Array) -> jax.Array:
        data = jp.collect(key, mdp, behaviour, episodes=K)
        return jp.evaluate(mdp, jp.solve(algorithm, mdp.task, data).policy)

    datasets = _datasets(H * (K + S * A), 10**8, most=100_000)
    keys = jp.keys(0, datasets)
    peers = [
        Peer("Numba", lambda n: yardsticks.tabular_study_numba(0, n, P, R, behaviour, H, K, BETA), True),
        Peer("NumPy", lambda n: yardsticks.tabular_study_numpy(0, n, P, R, behaviour, H, K, BETA), False),
    ]
    return Job("tabular study", {"S": S, "A": A, "H": H, "K": K}, datasets, lambda: jp.batch(value)(keys), peers, True)


def linear_pevi(rng: np.random.Generator, S: int, A: int, d: int, H: int, K: int) -> Job:
    """Run the paper's linear PEVI on given logs."""
    features = rng.dirichlet(np.full(d, 0.3), (S, A)).astype(np.float32)
    datasets = _datasets(H * (K + S * A * d // 8), 4 * 10**7, most=20_000)
    state, action, next_state = (rng.integers(n, size=(datasets, K, H), dtype=np.int32) for n in (S, A, S))
    reward = rng.random((datasets, K, H), np.float32)
    task = jp.Task(H, S, A, initial=np.eye(S)[0])
    algorithm = jp.PEVI.paper(jp.estimators.Linear(features), beta=BETA)

    def value(*columns: jax.Array) -> jax.Array:
        return jp.solve(algorithm, task, jp.Dataset.from_episodes(*columns)).value

    # Each side starts from the layout and the memory that it prefers.
    ours = jax.device_put((state, action, reward, next_state))
    theirs = [np.ascontiguousarray(x.swapaxes(1, 2)) for x in (state * A + action, reward, next_state)]
    peers = [
        Peer("Numba", lambda n: yardsticks.linear_pevi_numba(features, *(x[:n] for x in theirs), BETA), True),
        Peer("NumPy", lambda n: yardsticks.linear_pevi_numpy(features, *(x[:n] for x in theirs), BETA), False),
    ]
    return Job("linear PEVI", {"S": S, "A": A, "d": d, "H": H, "K": K}, datasets, lambda: jp.batch(value)(*ours), peers)


def kernel_pevi(rng: np.random.Generator, rows: int, A: int, H: int, dim: int) -> Job:
    """Run the paper's exact kernel PEVI on given logs with continuous states, and `rows` in each fold."""
    datasets = _datasets(H * A * rows**2 * (1 + rows // 128), 5 * 10**7, most=2000, least=8)
    states, action, reward = _continuous_logs(rng, datasets, rows * H, H, A, dim)
    kernel = jp.estimators.Kernel(jp.estimators.RBF(LENGTHSCALE), jnp.append)
    run = _on_continuous_logs(jp.PEVI.paper(kernel, beta=BETA), A, states, action, reward)

    # The peers get their folds, and the points at which each step is asked, ready made.
    step, episode = np.arange(H)[:, None], np.arange(rows * H).reshape(H, rows)[::-1]
    points = np.concatenate([states[:, episode, step], action[:, episode, step, None].astype(np.float32)], axis=-1)
    reached = states[:, np.roll(episode, 1, axis=0), step]
    reached[:, 0] = states[:, episode[0], 0]
    asked = np.stack([np.insert(reached, dim, a, axis=-1) for a in range(A)], axis=-2)
    folds = list(zip(points, reward[:, episode, step], asked, strict=True))

    def peer(name: str, solve: Callable[..., np.ndarray]) -> Peer:
        return Peer(name, lambda n: np.array([solve(*log, LENGTHSCALE, BETA).mean() for log in folds[:n]]), False)

    peers = [peer("NumPy", yardsticks.kernel_pevi_numpy)]
    if find_spec("sklearn"):
        peers.append(peer("scikit-learn", yardsticks.kernel_pevi_sklearn))
    return Job("kernel PEVI", {"rows": rows, "A": A, "H": H, "dim": dim}, datasets, run, peers)


def continuous_pevi(rng: np.random.Generator, d: int, A: int, H: int, K: int) -> Job:
    """Run the paper's linear PEVI on given logs with continuous states, through a network of one layer."""
    datasets, dim = _datasets(H * K * A * d, 2 * 10**8, most=2000, least=16), 4
    states, action, reward = _continuous_logs(rng, datasets, K, H, A, dim)
    weights, bias = (rng.normal(size=(n, d)).astype(np.float32) / (dim * d) ** 0.5 for n in (dim, A))
    linear = jp.estimators.Linear(
        lambda s, a: jax.nn.relu(jnp.dot(s, weights, precision="highest") + jnp.asarray(bias)[a])
    )
    run = _on_continuous_logs(jp.PEVI.paper(linear, beta=BETA), A, states, action, reward)
    theirs = [np.ascontiguousarray(x.swapaxes(1, 2)) for x in (states, action, reward)]
    peer = Peer(
        "NumPy", lambda n: yardsticks.continuous_pevi_numpy(weights, bias, *(x[:n] for x in theirs), BETA), False
    )
    return Job("continuous PEVI", {"d": d, "A": A, "H": H, "K": K}, datasets, run, [peer])


def _continuous_logs(rng: np.random.Generator, B: int, K: int, H: int, A: int, dim: int) -> tuple[np.ndarray, ...]:
    states = rng.standard_normal((B, K, H + 1, dim), np.float32)
    return states, rng.integers(A, size=(B, K, H), dtype=np.int32), rng.random((B, K, H), np.float32)


def _on_continuous_logs(algorithm: jp.Algorithm, A: int, *logs: np.ndarray) -> Callable[[], Any]:
    def value(states: jax.Array, action: jax.Array, reward: jax.Array) -> jax.Array:
        data = jp.Dataset.from_episodes(states[:, :-1], action, reward, states[:, 1:])
        return jp.solve(algorithm, jp.Task(action.shape[1], None, A), data).value

    ours = jax.device_put(logs)
    return lambda: jp.batch(value)(*ours)


def planning(rng: np.random.Generator, S: int, A: int, H: int) -> Job:
    """Plan in many known models."""
    datasets = _datasets(S * A * S, 4 * 10**7, most=20_000)
    P, R, initial = rng.dirichlet(np.ones(S), (datasets, S, A)), rng.random((datasets, S, A)), np.eye(S)[0]

    def value(transitions: jax.Array, rewards: jax.Array) -> jax.Array:
        return jp.plan(jp.MDP(transitions, rewards, initial, H)).value

    narrow = P.astype(np.float32), R.astype(np.float32)
    ours = jax.device_put(narrow)
    peers = [Peer("NumPy", lambda n: yardsticks.plan_numpy(*(x[:n] for x in narrow), H), False)]
    if find_spec("quantecon"):  # it is faster in float64
        peers.insert(0, Peer("QuantEcon", lambda n: yardsticks.plan_quantecon(P[:n], R[:n], H), False))
    return Job("planning", {"S": S, "A": A, "H": H}, datasets, lambda: jp.batch(value)(*ours), peers)


def pspo(rng: np.random.Generator, S: int, A: int, H: int, iterations: int) -> Job:
    """Run the paper's PS-PO from Dirichlet(1) on given logs, and return the last policy's chance of action 0."""
    datasets = _datasets(iterations * S * A * (S + H), 10**8, most=2000, least=16)
    logs, counts, task = _independent_logs(rng, datasets, S, A, H, rows=20 * S * A)
    algorithm, R = jp.PSPO.paper(jp.models.Tabular(prior=1.0), iterations=iterations, step_size=0.03), task.rewards[0]

    def chance(key: jax.Array, data: jp.Dataset) -> jax.Array:
        return jp.solve(algorithm, task, data, key=key).policy.table[0, 0, 0]

    theirs, keys = ((counts + 1).astype(np.float32), np.asarray(R, np.float32)), jp.keys(0, datasets)
    peer = Peer(
        "Numba", lambda n: yardsticks.pspo_numba(theirs[0][:n], theirs[1], H, iterations, 0.03)[:, 0, 0, 0], True
    )
    shape = {"S": S, "A": A, "H": H, "T": iterations}
    return Job("PS-PO", shape, datasets, lambda: jp.batch(chance)(keys, logs), [peer], is_random=True)


def cppo(rng: np.random.Generator, S: int, A: int, H: int) -> Job:
    """Solve CPPO's max-min on given logs. SLSQP can do only tiny cases."""
    is_tiny, radius = S * A * S <= 40, 0.05
    datasets = _datasets(S * A * S * H, 400_000, most=256, least=16)
    logs, counts, task = _independent_logs(rng, datasets, S, A, H, rows=20 * S * A)

    def value(data: jp.Dataset) -> jax.Array:
        return jp.solve(jp.CPPO(jp.models.Tabular(), radius), task, data).value

    def slsqp(count: np.ndarray) -> float:
        totals, R = count.sum(-1), np.asarray(task.rewards[0], float)
        return yardsticks.cppo_slsqp(count / totals[..., None], totals / totals.sum(), radius, R, H)

    peers = [Peer("SLSQP", lambda n: np.array([slsqp(count) for count in counts[:n]]), False, 24)] * is_tiny
    return Job("CPPO", {"S": S, "A": A, "H": H}, datasets, lambda: jp.batch(value)(logs), peers, is_search=True)


def _independent_logs(rng: np.random.Generator, B: int, S: int, A: int, H: int, rows: int) -> tuple[Any, Any, Any]:
    """Return logs of uniform pairs from one random model, their counts [B, S, A, S], and a task with known rewards."""
    mdp = jp.MDP(rng.dirichlet(np.full(S, 0.3), (S, A)), rng.random((S, A)), np.eye(S)[0], H)
    logs = jp.batch(lambda key: jp.collect_pairs(key, mdp, np.full((S, A), 1 / (S * A)), rows))(jp.keys(1, B))
    counts = np.zeros((B, S, A, S))
    np.add.at(counts, (np.arange(B)[:, None, None], logs.state, logs.action, logs.next_state), 1)
    return logs, counts, jp.Task(H, S, A, rewards=mdp.rewards, initial=mdp.initial)


# Each job's fixed shapes, and the ranges from which further ones are drawn.
JOBS: dict[str, tuple[Callable[..., Job], list[tuple[int, ...]], list[tuple[int, int]]]] = {
    "tabular": (
        tabular_study,
        [(8, 2, 10, 64), (32, 4, 16, 256), (128, 8, 20, 2048)],
        [(5, 150), (2, 10), (5, 30), (50, 3000)],
    ),
    "linear": (
        linear_pevi,
        [(64, 8, 16, 16, 1024), (100, 10, 32, 10, 1000), (2, 100, 10, 20, 1000)],
        [(5, 120), (2, 20), (4, 40), (5, 25), (100, 2000)],
    ),
    "planning": (planning, [(64, 8, 20)], [(8, 200), (2, 16), (5, 60)]),
    "kernel": (kernel_pevi, [(128, 4, 8, 4), (512, 4, 8, 4)], [(32, 600), (2, 6), (3, 10), (1, 8)]),
    "continuous": (continuous_pevi, [(16, 4, 10, 500), (64, 4, 10, 2000)], [(6, 100), (2, 8), (4, 20), (100, 3000)]),
    "pspo": (pspo, [(32, 4, 16, 100)], [(5, 80), (2, 8), (5, 30), (50, 200)]),
    "cppo": (cppo, [(2, 2, 3), (3, 2, 3), (4, 2, 4), (20, 4, 10)], [(5, 30), (2, 5), (3, 12)]),
}


def jobs(names: list[str], seed: int, drawn: int) -> Iterator[Job]:
    """Yield each named job at its fixed shapes, then at `drawn` shapes that are log-uniform in its ranges."""
    for name in names:
        build, fixed, ranges = JOBS[name]
        rng = np.random.default_rng([seed, list(JOBS).index(name)])
        fresh = np.exp(rng.uniform(*np.log(ranges).T, size=(drawn, len(ranges)))).round().astype(int).tolist()
        yield from (build(rng, *shape) for shape in (*fixed, *fresh))


def _datasets(work_each: int, work: int, most: int, least: int = 100) -> int:
    scale = 1 if jax.default_backend() == "cpu" else 8  # an accelerator needs more to be busy
    return scale * int(np.clip(work // work_each, least, most))
