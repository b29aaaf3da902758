"""The ways of writing a log that a spec can name. Each function's keyword arguments are that entry's settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxrl_pess import envs
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core import inputs
from jaxrl_pess.core.collect import collect
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.designs import collect_adaptively, collect_every_pair, collect_pairs
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.policy import for_task
from jaxrl_pess.core.status import InputError
from jaxrl_pess.diagnostics import visitation
from jaxrl_pess.study.methods import Setting, method_from
from jaxrl_pess.study.settings import Part, call_named
from jaxrl_pess.study.worlds import World


class Logger(NamedTuple):
    draw: Callable[[Array, int], Dataset]
    """From a key and the number of episodes."""
    policy: Any = None
    """The policy that writes the log, if there is just one."""


def _following(world: World, policy: Any) -> Logger:
    return Logger(lambda key, episodes: collect(key, world.env, policy, episodes), policy)


def _uniform(world: World) -> Logger:
    env = world.env
    return _following(world, envs.uniform(env) if isinstance(env, MDP) else env.epsilon_optimal(1.0))


def _epsilon_optimal(world: World, *, epsilon: float) -> Logger:
    env = world.env
    return _following(
        world, envs.epsilon_optimal(env, epsilon) if isinstance(env, MDP) else env.epsilon_optimal(epsilon)
    )


def _softmax(world: World, *, temperature: float) -> Logger:
    return _following(world, envs.softmax(world.mdp, temperature))


def _given(world: World, *, probabilities: Any) -> Logger:
    return _following(world, for_task(probabilities, world.mdp.task)[0])


def _clinicians(world: World) -> Logger:
    if world.clinicians is None:
        raise InputError("only the icu-sepsis environment has clinicians. Choose another behaviour.")
    return _following(world, world.clinicians)


def _adaptive(world: World, *, rounds: int = 4, epsilon: float = 0.3, learner: Part | None = None) -> Logger:
    mdp, share, uniform = world.mdp, inputs.as_share("epsilon", epsilon), envs.uniform(world.mdp)

    def draw(key: Array, episodes: int) -> Dataset:
        method = method_from(learner or {"name": "plug-in"}, Setting(world, episodes), "learner")

        solve_key = jax.random.fold_in(key, np.uint32(2**32 - 2))

        def update(log: Dataset) -> Array:
            learned = for_task(solve(method.algorithm, method.task, log, key=solve_key).policy, mdp.task)[0]
            return (1 - share) * learned.table + share * uniform.table[None]

        return collect_adaptively(key, mdp, uniform, update, episodes=episodes, rounds=rounds)

    return Logger(draw)


def _every_pair(world: World) -> Logger:
    mdp = world.mdp
    return Logger(lambda key, episodes: collect_every_pair(key, mdp, episodes))


def _independent(world: World, *, of: Part) -> Logger:
    env, policy = world.env, call_named(BEHAVIOURS, of, "of", world).policy
    if policy is None:
        raise InputError('`of` must be one fixed policy, such as "uniform".')

    def visited(key: Array) -> tuple[Array, Array]:
        episode_key, step_key = jax.random.split(key)
        episode = collect(episode_key, env, policy, 1)
        step = jax.random.randint(step_key, (), 0, episode.row_weight.sum().astype(int))
        return episode.state[0, step], episode.action[0, step]

    distribution = visitation(env, policy) if isinstance(env, MDP) else visited
    return Logger(lambda key, rows: collect_pairs(key, env, distribution, rows), policy)


def _pulls(world: World, *, shares: list[float]) -> Logger:
    if not world.is_hard_instance:
        raise InputError('only the hard-instance environment is logged by fixed pulls. Use "given".')
    if len(shares) != world.mdp.num_actions or min(shares) < 0 or not 0 < sum(shares) < np.inf:
        raise InputError(f"give a share of at least 0 for each of the {world.mdp.num_actions} actions, not all 0.")
    chances = np.array(shares) / sum(shares)

    def draw(key: Array, episodes: int) -> Dataset:
        pulls = np.diff(np.round(episodes * np.cumsum(chances)), prepend=0).astype(int)
        return envs.hard_instance_log(key, world.mdp, pulls.tolist())

    return Logger(draw, np.tile(chances, (world.mdp.num_states, 1)))


BEHAVIOURS: dict[str, Callable[..., Logger]] = {
    "uniform": _uniform,
    "epsilon-optimal": _epsilon_optimal,
    "softmax": _softmax,
    "given": _given,
    "clinicians": _clinicians,
    "adaptive": _adaptive,
    "every-pair": _every_pair,
    "independent": _independent,
    "pulls": _pulls,
}
