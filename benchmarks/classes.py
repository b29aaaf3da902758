"""Every algorithm on every model class, under partial coverage, with a new true model in each replication."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_pess as jp
from jaxrl_pess import envs

S, A, H = 10, 4, 5
EPISODES = (2, 16, 256)

Draw = Callable[[jax.Array], tuple[jp.MDP | jp.models.Regulator, jp.models.ModelClass]]
"""From a key, a true model and the class in which to learn it."""


def _tabular(key: jax.Array) -> tuple[jp.MDP, jp.models.Tabular]:
    task_key, truth_key = jax.random.split(key)
    task = envs.random_finite(task_key, S, A, H, 1)[0].task
    return jp.models.Tabular(prior=0.3).draw(truth_key, task), jp.models.Tabular()


CLASSES: dict[str, Draw] = {
    "finite": lambda key: envs.random_finite(key, S, A, H),
    "tabular": _tabular,
    "linear mixture": lambda key: envs.random_mixture(key, S, A, H),
    "low-rank": lambda key: envs.random_low_rank(key, S, A, H),
    "KNR": lambda key: envs.random_knr(key, 1, A, H),
    "GP": lambda key: envs.random_gp(key, 1, A, H),
}
ALGORITHMS: dict[str, Callable[[jp.models.ModelClass], jp.Algorithm]] = {
    "PS-PO": jp.PSPO,
    "CPPO": jp.CPPO,
    "one sample": jp.OneSample,
    "robust": jp.RobustValueIteration,
    "reward penalty": jp.RewardPenalty,
    "policy gradient": jp.PolicyGradient,
    "PEVI": lambda _: jp.PEVI(),
    "plug-in": lambda _: jp.PlugIn(),
}


def table(replications: int) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each class's suboptimalities by log size, replication and algorithm, with the logger's last."""
    for name, draw in CLASSES.items():
        trials = jp.batch(partial(_trial, draw), (0, None))
        yield name, np.array([trials(jp.keys(0, replications), episodes) for episodes in EPISODES])


def _trial(draw: Draw, key: jax.Array, episodes: jax.Array) -> jax.Array:
    env_key, log_key, solve_key, rollout_key = jax.random.split(key, 4)
    env, model = draw(env_key)
    # Half the time the logger is optimal. Otherwise it takes one of the first two actions.
    habit = jnp.zeros(A).at[:2].set(0.25)
    if isinstance(env, jp.MDP):
        best = jp.plan(env).policy.table
        logger = best / 2 + habit
    else:
        best = env.epsilon_optimal(0.0)
        logger = jax.tree_util.Partial(lambda best, step, state: best(step, state) / 2 + habit, best)

    def value(policy: Any) -> jax.Array:
        return jp.evaluate(env, policy) if isinstance(env, jp.MDP) else jp.rollout(rollout_key, env, policy, 300).value

    log = jp.collect(log_key, env, logger, max(EPISODES))
    length = jnp.where(jnp.arange(max(EPISODES)) < episodes, H, 0)
    data = jp.Dataset.from_episodes(log.state, log.action, log.reward, log.next_state, length=length)
    policies = [jp.solve(build(model), env.task, data, key=solve_key).policy for build in ALGORITHMS.values()]
    return value(best) - jnp.array([value(policy) for policy in (*policies, logger)])
