"""The ways of writing a log that a spec can name. Each function's keyword arguments are that entry's settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from jaxrl_pess import envs
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core import inputs
from jaxrl_pess.core.acting import on_vectors
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.policy import Policy, for_task
from jaxrl_pess.core.status import InputError
from jaxrl_pess.diagnostics import visitation
from jaxrl_pess.simulate.collect import collect
from jaxrl_pess.simulate.counting import Way, can_draw_counts, collect_counts, collect_every_pair_counts
from jaxrl_pess.simulate.designs import collect_adaptively, collect_every_pair, collect_pairs
from jaxrl_pess.study.methods import Context, method_from
from jaxrl_pess.study.settings import Part, call_named
from jaxrl_pess.study.worlds import World


class Logger(NamedTuple):
    """Its functions are pytrees, so that loggers of one shape share a compilation."""

    draw: Callable[[Array, int], Dataset]
    """From a key and the number of episodes."""
    policy: Any = None
    """The policy that writes the log, if there is just one."""
    draw_counts: Callable[[Array, Any, bool, Way], Dataset] | None = None
    """Draws the log's counts: from a key, the episodes, whether to pool steps, and the way."""
    rows_per_episode: int = 1
    """At each step."""


def _following(world: World, policy: Any) -> Logger:
    held = on_vectors(policy) if world.env.task.is_continuous else policy
    return Logger(Partial(_draw, world.env, held), policy, Partial(_count, world.env, held))


def _draw(env: Any, policy: Any, key: Array, episodes: int) -> Dataset:
    return collect(key, env, policy, episodes)


def _count(mdp: MDP, policy: Any, key: Array, episodes: Any, pooled: bool, way: Way) -> Dataset:
    return collect_counts(key, mdp, policy, episodes, pooled=pooled, way=way)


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
        method = method_from(learner or {"name": "plug-in"}, Context(world, episodes), "learner")

        solve_key = jax.random.fold_in(key, np.uint32(2**32 - 2))

        def update(log: Dataset) -> Array:
            learned = for_task(solve(method.algorithm, method.task, log, key=solve_key).policy, mdp.task)[0]
            return (1 - share) * learned.table + share * uniform.table[None]

        return collect_adaptively(key, mdp, uniform, update, episodes=episodes, rounds=rounds)

    return Logger(Partial(draw))


def _every_pair(world: World) -> Logger:
    mdp = world.mdp
    count = Partial(_count_every_pair, mdp) if can_draw_counts(mdp) else None
    return Logger(Partial(_draw_every_pair, mdp), None, count, mdp.task.num_pairs)


def _draw_every_pair(mdp: MDP, key: Array, draws: int) -> Dataset:
    return collect_every_pair(key, mdp, draws)


def _count_every_pair(mdp: MDP, key: Array, draws: Any, pooled: bool, way: Way) -> Dataset:
    return collect_every_pair_counts(key, mdp, draws)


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
    return Logger(Partial(lambda key, rows: collect_pairs(key, env, distribution, rows)), policy)


def _pulls(world: World, *, shares: list[float]) -> Logger:
    if not world.is_hard_instance:
        raise InputError('only the hard-instance environment is logged by fixed pulls. Use "given".')
    if len(shares) != world.mdp.num_actions or min(shares) < 0 or not 0 < sum(shares) < np.inf:
        raise InputError(f"give a share of at least 0 for each of the {world.mdp.num_actions} actions, not all 0.")
    chances = np.array(shares) / sum(shares)

    def draw(key: Array, episodes: int) -> Dataset:
        pulls = np.diff(np.round(episodes * np.cumsum(chances)), prepend=0).astype(int)
        return envs.hard_instance_log(key, world.mdp, pulls.tolist())

    policy = np.tile(chances, (world.mdp.num_states, 1))
    return Logger(Partial(draw), policy, Partial(_count_pulls, world.mdp, np.cumsum(chances)))


def _count_pulls(mdp: MDP, reached: Array, key: Array, episodes: Any, pooled: bool, way: Way) -> Dataset:
    def always(key: Array, action: Array, pulls: Array) -> Dataset:
        policy = Policy(actions=jnp.full(mdp.num_states, action), num_actions=mdp.num_actions)
        log = collect_counts(key, mdp, policy, jnp.maximum(pulls, 1), pooled=pooled, way="direct")
        return replace(log, weight=log.row_weight * (pulls > 0))

    pulls = jnp.diff(jnp.round(episodes * reached).astype(jnp.int32).at[-1].set(episodes), prepend=0)
    logs = jax.vmap(always)(jax.random.split(key, len(pulls)), jnp.arange(len(pulls)), pulls)
    return replace(jax.tree.map(lambda x: x[0], logs), weight=logs.row_weight.sum(axis=0))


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
