"""PS-PO and CPPO on each of the six model classes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_pess as jp
from benchmarks.jobs.base import Case, Job, Peer, real
from benchmarks.jobs.learning import independent_logs
from benchmarks.peers import models, yardsticks
from jaxrl_pess.models import ModelClass

Rng = np.random.Generator
ITERATIONS, STEP_SIZE, NOISE = 100, 0.3, 0.3


class Problem(NamedTuple):
    model: ModelClass
    task: jp.Task
    logs: jp.Dataset
    fit: Callable[[int], Any]
    """Returns the peer's class, fitted to the first n logs."""
    rewards: np.ndarray
    initial: np.ndarray
    radius: float = 0.05


def _on_states(
    rng: Rng, B: int, H: int, truth: np.ndarray, model: ModelClass, peer: type, *known: np.ndarray
) -> Problem:
    S, A, _ = truth.shape
    logs, counts, task = independent_logs(rng, B, truth, H)
    counts, known = real(counts.reshape(B, S * A, S)), tuple(real(x.reshape(-1, S * A, S)) for x in known)
    return Problem(model, task, logs, lambda n: peer(counts[:n], *known), real(task.rewards[0]), real(task.initial))


def _laws(rng: Rng, *shape: int) -> np.ndarray:
    return rng.dirichlet(np.full(shape[-1], 0.5), shape[:-1])


def tabular(rng: Rng, B: int, S: int, A: int, H: int) -> Problem:
    return _on_states(rng, B, H, _laws(rng, S, A, S), jp.models.Tabular(prior=1.0), models.Tabular)


def _listed(rng: Rng, B: int, H: int, members: np.ndarray, model: ModelClass, radius: float) -> Problem:
    """With a wide set, and rewards that hardly depend on the action, members disagree and CPPO has to search."""
    problem = _on_states(rng, B, H, members[0], model, models.Listed, members)
    rewards = real(0.9 * rng.random((problem.task.num_states, 1)) + 0.1 * problem.rewards)
    return problem._replace(task=problem.task.knowing(rewards), rewards=rewards, radius=radius)


def finite(rng: Rng, B: int, S: int, A: int, H: int) -> Problem:
    members = np.where(rng.random((32, S, A, 1)) < 0.3, _laws(rng, 32, S, A, S), _laws(rng, S, A, S))
    return _listed(rng, B, H, members, jp.models.Finite(members), 0.8)


def low_rank(rng: Rng, B: int, S: int, A: int, H: int) -> Problem:
    features, emissions = (0.2 * _laws(rng, *shape) + 0.8 * _laws(rng, 6, *shape) for shape in ((S, A, 3), (3, S)))
    members = np.einsum("msad,kdt->mksat", features, emissions).reshape(-1, S, A, S)
    return _listed(rng, B, H, members, jp.models.LowRank(features, emissions), 0.5)


def mixture(rng: Rng, B: int, S: int, A: int, H: int) -> Problem:
    bases = _laws(rng, 4, S, A, S)
    return _on_states(rng, B, H, bases.mean(axis=0), jp.models.LinearMixture(bases), models.Mixture, bases)


def _on_a_line(
    rng: Rng,
    B: int,
    S: int,
    A: int,
    H: int,
    model: Callable[..., ModelClass],
    features: Callable[[np.ndarray], np.ndarray],
    radius: float,
    unit: float,
) -> Problem:
    nodes, rows = real(np.linspace(-2.5, 2.5, S)), 50 * A
    state, action = real(rng.uniform(-2, 2, (B, rows, 1))), rng.integers(A, size=(B, rows))
    reached = real(np.sin(state + rng.normal(size=A)[action, None]) + NOISE * rng.normal(size=state.shape))
    task = jp.Task(H, None, A, rewards=lambda x, _: jnp.exp(-(x[0] ** 2)), initial=nodes[None, S // 3, None])

    def by_action(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return (real(np.eye(A))[actions][..., None] * features(states)[..., None, :]).reshape(*actions.shape, -1)

    def fit(n: int) -> models.Gaussian:
        table = by_action(nodes.repeat(A), np.tile(np.arange(A), S))
        return models.Gaussian(by_action(state[:n, :, 0], action[:n]), reached[:n, :, 0], table, nodes, NOISE, unit)

    logs = jax.vmap(jp.Dataset.from_transitions)(state, action, np.exp(-(state[..., 0] ** 2)), reached)
    rewards = real(np.exp(-(nodes[:, None] ** 2)) * np.ones(A))
    return Problem(model(space=jp.models.Grid(-2.5, 2.5, S)), task, logs, fit, rewards, real(np.eye(S)[S // 3]), radius)


def knr(rng: Rng, B: int, S: int, A: int, H: int) -> Problem:
    phases = real([0, 0.5 * np.pi, 1, 2]), real([1, 1, 2, 0.5])

    def ours(state: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.kron(jax.nn.one_hot(action, A), jnp.cos(state * phases[1] + phases[0]))

    model = partial(jp.models.KNR, ours, NOISE)
    return _on_a_line(rng, B, S, A, H, model, lambda x: np.cos(x[..., None] * phases[1] + phases[0]), 0.5, 1.0)


def gp(rng: Rng, B: int, S: int, A: int, H: int) -> Problem:
    landmarks = np.linspace(-2.5, 2.5, 12)
    values, vectors = np.linalg.eigh(np.exp(-0.5 * (landmarks[:, None] - landmarks) ** 2))
    model = partial(jp.models.GP, jp.estimators.RBF(1.0), NOISE, rank=12)

    def features(x: np.ndarray) -> np.ndarray:
        return real(np.exp(-0.5 * (x[..., None] - landmarks) ** 2) @ (vectors / np.sqrt(values)))

    return _on_a_line(rng, B, S, A, H, model, features, 1.5, NOISE)


def _pspo(build: Callable[..., Problem]) -> Callable[..., Case]:
    def case(rng: Rng, B: int, S: int, A: int, H: int) -> Case:
        model, task, logs, fit, rewards, initial, _ = build(rng, B, S, A, H)
        algorithm = jp.PSPO.paper(model, iterations=ITERATIONS, step_size=STEP_SIZE)

        def peer(n: int) -> np.ndarray:
            return models.pspo(partial(fit(n).sample, rng), n, rewards, initial, H, ITERATIONS, STEP_SIZE)

        def value(key: jax.Array, data: jp.Dataset) -> jax.Array:
            return jp.solve(algorithm, task, data, key=key).value

        return Case(value, (jp.keys(0, B), logs), [Peer("NumPy", peer, False, 64)], "random")

    return case


def _cppo(build: Callable[..., Problem]) -> Callable[..., Case]:
    def case(rng: Rng, B: int, S: int, A: int, H: int) -> Case:
        model, task, logs, fit, rewards, initial, radius = build(rng, B, S, A, H)

        def slsqp(n: int) -> np.ndarray:
            logged = zip(fit(n).estimate.reshape(n, S, A, S), fit(n).share.reshape(n, S, A), strict=True)
            return np.array([yardsticks.cppo_slsqp(*x, radius, rewards.astype(float), H) for x in logged])

        peers = [Peer("NumPy", lambda n: models.cppo(*fit(n).game(rng, radius), rewards, initial, H), False, 32)]
        peers += [Peer("SLSQP", slsqp, False, 16)] * (build is tabular and S * A * S <= 40)
        return Case(lambda data: jp.solve(jp.CPPO.paper(model, radius), task, data).value, (logs,), peers, "search")

    return case


_STATES, _NODES = [(4, 2, 4), (10, 4, 5), (20, 4, 10)], [(12, 2, 3), (24, 3, 5), (48, 4, 8)]
JOBS = {
    f"{algorithm}-{build.__name__.replace('_', '-')}": Job(case(build), _NODES if build in (knr, gp) else _STATES)
    for algorithm, case in (("pspo", _pspo), ("cppo", _cppo))
    for build in (tabular, finite, low_rank, mixture, knr, gp)
}
