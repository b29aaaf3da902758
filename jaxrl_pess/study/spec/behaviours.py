"""The ways of writing a log that a spec can name. Each function's arguments, but the first, are its settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from jaxrl_pess import envs
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core import MDP, ContinuousPolicy, Dataset, InputError, Policy, for_task, inputs, on_vectors, replace
from jaxrl_pess.diagnostics import visitation
from jaxrl_pess.registry import Entry, Registry
from jaxrl_pess.simulate.collect import collect
from jaxrl_pess.simulate.counting import Way, can_draw_counts, collect_counts, collect_every_pair_counts
from jaxrl_pess.simulate.designs import collect_adaptively, collect_every_pair, collect_pairs
from jaxrl_pess.study.spec.environments import Environment
from jaxrl_pess.study.spec.learners import build_learner


class Behaviour(NamedTuple):
    """A way of writing a log. Its functions are pytrees, so that behaviours of one shape share a compilation."""

    draw: Callable[..., Dataset]
    """`draw(key, episodes=)` gives a log."""
    policy: Policy | ContinuousPolicy | None = None
    """The policy that writes the log, if there is just one."""
    draw_counts: Callable[..., Dataset] | None = None
    """`draw_counts(key, episodes=, pooled=, way=)` gives a log's counts, as `collect_counts` does."""
    rows_per_episode: int = 1
    """At each step."""


def _following(environment: Environment, policy: Policy | ContinuousPolicy) -> Behaviour:
    held = {"mdp": environment.problem, "behaviour": policy}
    return Behaviour(Partial(collect, **held), policy, Partial(collect_counts, **held))


def following(environment: Environment, policy: Any) -> Behaviour:
    """Check a user's policy, table or function against the problem, and log with it."""
    if isinstance(environment.problem, MDP):
        return _following(environment, for_task(policy, environment.problem.task)[0])
    return _following(environment, on_vectors(policy))


def _uniform(environment: Environment) -> Behaviour:
    if isinstance(environment.problem, MDP):
        return _following(environment, envs.uniform(environment.problem))
    return _epsilon_optimal(environment, 1.0)


def _epsilon_optimal(environment: Environment, epsilon: float) -> Behaviour:
    if isinstance(environment.problem, MDP):
        return _following(environment, envs.epsilon_optimal(environment.problem, epsilon))
    return _following(environment, on_vectors(environment.problem.epsilon_optimal(epsilon)))


def _softmax(environment: Environment, temperature: float) -> Behaviour:
    return _following(environment, envs.softmax(environment.mdp, temperature))


def _given(environment: Environment, probabilities: object) -> Behaviour:
    table = inputs.as_numbers("probabilities", probabilities)
    return _following(environment, for_task(table, environment.mdp.task)[0])


def _clinicians(environment: Environment) -> Behaviour:
    if environment.clinicians is None:
        raise InputError("only the icu-sepsis environment has clinicians. Choose another behaviour.")
    return _following(environment, environment.clinicians)


def _adaptive(
    environment: Environment, rounds: int = 4, epsilon: float = 0.3, learner: Entry | None = None
) -> Behaviour:
    mdp, share, uniform = environment.mdp, inputs.as_share("epsilon", epsilon), envs.uniform(environment.mdp)

    def draw(key: Array, episodes: int) -> Dataset:
        algorithm, task = build_learner(learner or {"name": "plug-in"}, "learner", environment, episodes)
        solve_key = jax.random.fold_in(key, np.uint32(2**32 - 2))  # a number that no round or trial folds in

        def update(log: Dataset) -> Array:
            learned = for_task(solve(algorithm, task, log, key=solve_key).policy, mdp.task)[0]
            return (1 - share) * learned.table + share * uniform.table[None]

        return collect_adaptively(key, mdp, uniform, update, episodes=episodes, rounds=rounds)

    return Behaviour(Partial(draw))


def _every_pair(environment: Environment) -> Behaviour:
    mdp = environment.mdp
    count = Partial(_count_every_pair, mdp) if can_draw_counts(mdp) else None
    return Behaviour(Partial(_draw_every_pair, mdp), None, count, mdp.task.num_pairs)


def _draw_every_pair(mdp: MDP, key: Array, episodes: int) -> Dataset:
    return collect_every_pair(key, mdp, episodes)


def _count_every_pair(mdp: MDP, key: Array, episodes: Array, pooled: bool, way: Way) -> Dataset:
    return collect_every_pair_counts(key, mdp, episodes)


def _independent(environment: Environment, of: Behaviour) -> Behaviour:
    problem, policy = environment.problem, of.policy
    if policy is None:
        raise InputError('`of` must be one fixed policy, such as "uniform".')

    def visited(key: Array) -> tuple[Array, Array]:
        episode_key, step_key = jax.random.split(key)
        episode = collect(episode_key, problem, policy, 1)
        step = jax.random.randint(step_key, (), 0, episode.row_weight.sum().astype(int))
        return episode.state[0, step], episode.action[0, step]

    distribution = visitation(environment.mdp, policy) if isinstance(policy, Policy) else visited
    return Behaviour(Partial(lambda key, episodes: collect_pairs(key, problem, distribution, episodes)), policy)


def _pulls(environment: Environment, shares: list[float]) -> Behaviour:
    if not environment.is_hard_instance:
        raise InputError('only the hard-instance environment is logged by fixed pulls. Use "given".')
    mdp = environment.mdp
    if len(shares) != mdp.num_actions or min(shares) < 0 or not 0 < sum(shares) < np.inf:
        raise InputError(f"give a share of at least 0 for each of the {mdp.num_actions} actions, not all 0.")
    chances = np.array(shares) / sum(shares)

    def draw(key: Array, episodes: int) -> Dataset:
        pulls = np.diff(np.round(episodes * np.cumsum(chances)), prepend=0).astype(int)
        return envs.hard_instance_log(key, mdp, pulls.tolist())

    policy = Policy(np.tile(chances, (mdp.num_states, 1)))
    return Behaviour(Partial(draw), policy, Partial(_count_pulls, mdp, np.cumsum(chances)))


def _count_pulls(mdp: MDP, reached: Array, key: Array, episodes: Array, pooled: bool, way: Way) -> Dataset:
    def always(key: Array, action: Array, pulls: Array) -> Dataset:
        policy = Policy(actions=jnp.full(mdp.num_states, action), num_actions=mdp.num_actions)
        log = collect_counts(key, mdp, policy, jnp.maximum(pulls, 1), pooled=pooled, way="direct")
        return replace(log, weight=log.row_weight * (pulls > 0))

    pulls = jnp.diff(jnp.round(episodes * reached).astype(jnp.int32).at[-1].set(episodes), prepend=0)
    logs = jax.vmap(always)(jax.random.split(key, len(pulls)), jnp.arange(len(pulls)), pulls)
    return replace(jax.tree.map(lambda x: x[0], logs), weight=logs.row_weight.sum(axis=0))


BEHAVIOURS: Registry[Behaviour] = Registry(
    "behaviour",
    Behaviour,
    {
        "uniform": _uniform,
        "epsilon-optimal": _epsilon_optimal,
        "softmax": _softmax,
        "given": _given,
        "clinicians": _clinicians,
        "adaptive": _adaptive,
        "every-pair": _every_pair,
        "independent": _independent,
        "pulls": _pulls,
    },
)
"""Build these with `environment=`."""
