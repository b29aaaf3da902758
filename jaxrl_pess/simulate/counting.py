"""Logs of any size in fixed memory: a weighted row for each thing that can happen, in place of the episodes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrl_pess._backend.arrays import safe_divide
from jaxrl_pess._backend.loops import scan_steps
from jaxrl_pess.core import inputs
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.dynamics import Dynamics
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.noise import Bernoulli
from jaxrl_pess.core.policy import Policy, for_task
from jaxrl_pess.core.status import InputError, Status, require
from jaxrl_pess.ops.random.binomial import binomial, multinomial
from jaxrl_pess.ops.tally import sum_by, tally
from jaxrl_pess.simulate.collect import draw_episodes, reward_table

Way = Literal["direct", "streamed"]
MOST_EPISODES, MOST_CELLS = 2**31 - 1, 2**26
_BLOCK_ROWS = 2**18


class _Cells(NamedTuple):
    """For each step, or all together: one or two rewards for each pair and outcome, and how often each was paid."""

    reward: Float[Array, "#H rewards cells"]
    times: Float[Array, "#H rewards cells"]


def collect_counts(
    key: Array,
    mdp: MDP,
    behaviour: Policy | ArrayLike,
    episodes: Any,
    *,
    pooled: bool = False,
    way: Way | None = None,
) -> Dataset:
    """Return the counts of `collect`'s log, exact in distribution. `episodes` may be traced.

    Noisy rewards other than 0 and 1 become two values for each transition, with the same mean, variance and least.

    Args:
        pooled: Add up the steps of a stationary model, and return loose transitions.
        way: "direct" draws the counts themselves, in a time that does not grow with `episodes`. "streamed" counts
            blocks of episodes, which is quicker for a large model, and the only way for Gaussian noise.
    """
    inputs.check_choices(collect_counts, locals())
    way = way or ("direct" if can_draw_counts(mdp) else "streamed")
    if (way == "direct" and not can_draw_counts(mdp)) or (pooled and not mdp.task.stationary):
        raise InputError("Only 0-or-1 noise can be drawn directly, and only a stationary model's steps can be pooled.")
    policy, status = for_task(behaviour, mdp.task)
    return _collect_counts(key, mdp, policy, *_checked(mdp, episodes, pooled, status), pooled, way)


def collect_every_pair_counts(key: Array, mdp: MDP, draws: Any) -> Dataset:
    """Return the counts of `collect_every_pair`'s log, exact in distribution, in a time that ignores `draws`."""
    if not can_draw_counts(mdp):
        raise InputError("Only 0-or-1 noise can be drawn as counts. Use collect_every_pair.")
    draws, status = _checked(mdp, draws, False, 0)
    feasible = jnp.broadcast_to(mdp.task.allowed, (mdp.num_states, mdp.num_actions)).ravel()
    return _as_dataset(mdp, _direct(key, mdp, status, 0, None, lambda *_: draws * feasible, False), False)


def can_draw_counts(mdp: MDP) -> bool:
    return isinstance(mdp.noise, Bernoulli | None)


def cells_of(mdp: MDP, pooled: bool) -> int:
    """Return the rows of a log of counts."""
    return (1 if pooled else mdp.horizon) * mdp.sampled.probability[0].size * (1 + (mdp.noise is not None))


def _checked(mdp: MDP, episodes: Any, pooled: bool, status: Any) -> tuple[Any, Any]:
    if not isinstance(mdp, MDP) or cells_of(mdp, pooled) > MOST_CELLS:
        raise InputError(f"Counts need an MDP with at most {MOST_CELLS:,} steps × pairs × outcomes. Use collect.")
    count = inputs.as_indices("episodes", episodes)
    explain = f"episodes is {episodes}; give a whole number from 1 to {MOST_EPISODES - 1:,}."
    return jnp.maximum(count, 0), status | require(count > 0, Status.BAD_EPISODE, lambda: explain)


@partial(jax.jit, static_argnums=(5, 6))
def _collect_counts(
    key: Array, mdp: MDP, policy: Policy, episodes: Array, status: Any, pooled: bool, way: Way
) -> Dataset:
    if way == "streamed":
        return _as_dataset(mdp, _streamed(key, mdp, policy, episodes, status, pooled), pooled)
    start_key, key = jax.random.split(key)

    def choose(key: Array, visits: Array, rule: Policy) -> Array:
        return multinomial(key, visits, rule.table).ravel()

    visits = multinomial(start_key, episodes[None], mdp.initial[None])[0]
    return _as_dataset(mdp, _direct(key, mdp, status, visits, policy, choose, pooled), pooled)


def _direct(
    key: Array, mdp: MDP, status: Any, visits: Any, policy: Any, choose: Callable[..., Array], pooled: bool
) -> _Cells:
    """Given how many episodes are in each state, what each does next is multinomial."""
    means = _mean_rewards(mdp, status)

    def advance(carry: tuple[Any, Any], step: tuple[Array, Dynamics, Any, Array]) -> tuple[Any, Any]:
        (visits, total), (keys, dynamics, rule, mean) = carry, step
        count = multinomial(keys[1], choose(keys[0], visits, rule), dynamics.probability).ravel()
        if policy is not None:
            next_state, ended = _outcomes(dynamics)
            visits = jnp.zeros_like(visits).at[next_state].add(jnp.where(ended, 0, count))
        if mdp.noise is not None:
            paid = binomial(keys[2], count, mean)
            count = jnp.stack([count - paid, paid])
        count = count.reshape(-1, len(mean)).astype(float)
        return ((visits, total + count), None) if pooled else ((visits, total), count)

    total = jnp.zeros((1 + (mdp.noise is not None), means.shape[1])) if pooled else None
    per_step = jax.random.split(key, (mdp.horizon, 3)), mdp.sampled, policy, means
    (_, total), count = scan_steps(advance, (visits, total), per_step, mdp.horizon)
    reward = means[:, None] if mdp.noise is None else 0 * means[:, None] + jnp.arange(2.0)[None, :, None]
    return _Cells(reward, total[None] if pooled else count)


def _streamed(key: Array, mdp: MDP, policy: Policy, episodes: Array, status: Any, pooled: bool) -> _Cells:
    means, outcomes = _mean_rewards(mdp, status), mdp.sampled.probability.shape[-1]
    shape = 1 if pooled else mdp.horizon, means.shape[1]
    size, block = shape[0] * shape[1], max(_BLOCK_ROWS, shape[0] * shape[1] // 2) // mdp.horizon + 1
    centre = jnp.broadcast_to(means, shape).ravel()

    def add(index: Array, sums: list[Array]) -> list[Array]:
        rows, outcome = draw_episodes(jax.random.fold_in(key, index), mdp, policy, status, block)
        cell = (rows.state * mdp.num_actions + rows.action) * outcomes + outcome
        cell = (cell if pooled else cell + shape[1] * jnp.arange(mdp.horizon, dtype=jnp.int32)[None]).T.ravel()
        weight = (rows.row_weight * (jnp.arange(block) < episodes - index * block)[:, None]).T.ravel()
        if mdp.noise is None:
            return [sums[0] + sum_by(cell, weight, size)]
        noise = rows.reward.T.ravel() - centre[cell]
        found = *tally(cell, weight, noise, size), sum_by(cell, weight * noise**2, size)
        return [*map(jnp.add, sums, found), sums[3].at[cell].min(jnp.where(weight > 0, noise, jnp.inf))]

    blank = [jnp.zeros(size)] if mdp.noise is None else [jnp.zeros(size)] * 3 + [jnp.full(size, jnp.inf)]
    count, *moments = (
        x.reshape(shape[0], 1, -1) for x in jax.lax.fori_loop(0, (episodes - 1) // block + 1, add, blank)
    )
    if mdp.noise is None:
        return _Cells(means[:, None], count)
    if isinstance(mdp.noise, Bernoulli):
        paid = jnp.clip(jnp.round(moments[0] + count * means[:, None]), 0, count)
        return _Cells(
            0 * means[:, None] + jnp.arange(2.0)[None, :, None], jnp.concatenate([count - paid, paid], axis=1)
        )
    # Of two points, one at the least, the other's place and weight are fixed by the mean and the variance.
    mean, square, least = *(safe_divide(x, count) for x in moments[:2]), jnp.where(count > 0, moments[2], 0)
    gap = jnp.maximum(mean - least, 0)
    reach = gap + safe_divide(jnp.maximum(square - mean**2, 0), gap)
    upper = count * safe_divide(gap, reach)
    reward = means[:, None] + jnp.concatenate([least, least + reach], axis=1)
    return _Cells(reward, jnp.concatenate([jnp.maximum(count - upper, 0), upper], axis=1))


def _mean_rewards(mdp: MDP, status: Any) -> Float[Array, "#H cells"]:
    table = reward_table(mdp, status)
    return table if mdp.outcome_rewards is not None else table.repeat(mdp.sampled.probability.shape[-1], axis=1)


def _outcomes(dynamics: Dynamics) -> tuple[Int[Array, " cells"], Array]:
    """Return the next state of every pair and outcome of one step, and whether it ends the episode."""
    pair, outcome = (x.ravel() for x in jnp.indices(dynamics.probability.shape, jnp.uint32))
    next_state, ended = dynamics.outcome(pair, outcome)
    return next_state.astype(jnp.int32), jnp.zeros(len(pair), bool) if ended is None else ended


def _as_dataset(mdp: MDP, cells: _Cells, pooled: bool) -> Dataset:
    steps, outcomes = len(cells.times), mdp.sampled.probability.shape[-1]
    _, (next_state, ended) = scan_steps(lambda _, step: (None, _outcomes(step)), None, mdp.sampled, steps)
    state, action = jnp.divmod(jnp.arange(next_state.shape[1], dtype=jnp.int32) // outcomes, mdp.num_actions)
    columns = state[None, None], action[None, None], cells.reward, next_state[:, None], ended[:, None], cells.times
    *rows, weight = (jnp.broadcast_to(x, cells.times.shape).reshape(steps, -1).T for x in columns)
    return Dataset(*rows, weight=weight, timed=not pooled, chained=False, step_major=True)
