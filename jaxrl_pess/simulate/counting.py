"""Logs of any size in fixed memory: a weighted row for each thing that can happen, in place of the episodes."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxrl_pess._backend import Flags, safe_divide, scan_steps
from jaxrl_pess._backend.sharding import on_any_mesh
from jaxrl_pess.core import MDP, Bernoulli, Dataset, InputError, Policy, Status, for_task, inputs, replace, require
from jaxrl_pess.core.dynamics import Dynamics
from jaxrl_pess.ops import binomial, multinomial, sum_by, tally
from jaxrl_pess.simulate.collect import draw_episodes, log_by_step, reward_table

Way = Literal["direct", "streamed"]
MOST_EPISODES = inputs.LARGEST_INDEX
# A log of this many weighted rows takes about 1.4 GB.
MOST_CELLS = 2**26
# The rows that are drawn and counted at a time: few enough to stay in the cache.
_BLOCK_ROWS = 2**18

_Cells = Float[Array, "#H rewards cells"]
"""For each step, or all together: a number for each of the one or two rewards of each pair and outcome."""
_Carry = tuple[Array, Array]


def collect_counts(
    key: Array,
    mdp: MDP,
    behaviour: Policy | ArrayLike,
    episodes: int | Array,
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


def collect_every_pair_counts(key: Array, mdp: MDP, draws: int | Array) -> Dataset:
    """Return the counts of `collect_every_pair`'s log, exact in distribution, in a time that ignores `draws`."""
    if not can_draw_counts(mdp):
        raise InputError("Only 0-or-1 noise can be drawn as counts. Use collect_every_pair.")
    draws, status = _checked(mdp, draws, False, 0)
    feasible = jnp.broadcast_to(mdp.task.allowed, (mdp.num_states, mdp.num_actions)).ravel()
    return _direct(key, mdp, None, draws * feasible, status, pooled=False)


def can_draw_counts(mdp: MDP) -> bool:
    return isinstance(mdp.noise, Bernoulli | None)


def cells_of(mdp: MDP, pooled: bool) -> int:
    """Return the rows of a log of counts."""
    return (1 if pooled else mdp.horizon) * mdp.sampled.probability[0].size * (1 + (mdp.noise is not None))


def _checked(mdp: MDP, episodes: int | Array, pooled: bool, status: Flags) -> tuple[Array, Flags]:
    if not isinstance(mdp, MDP) or cells_of(mdp, pooled) > MOST_CELLS:
        raise InputError(f"Counts need an MDP with at most {MOST_CELLS:,} steps × pairs × outcomes. Use collect.")
    count = inputs.as_indices("episodes", episodes)
    explain = f"episodes is {episodes}; give a whole number from 1 to {MOST_EPISODES - 1:,}."
    return jnp.maximum(count, 0), status | require(count > 0, Status.BAD_EPISODE, lambda: explain)


@partial(jax.jit, static_argnums=(5, 6))
@on_any_mesh
def _collect_counts(
    key: Array, mdp: MDP, policy: Policy, episodes: Array, status: Flags, pooled: bool, way: Way
) -> Dataset:
    if way == "streamed":
        return _streamed(key, mdp, policy, episodes, status, pooled)
    start_key, key = jax.random.split(key)
    return _direct(key, mdp, policy, multinomial(start_key, episodes[None], mdp.initial[None])[0], status, pooled)


def _direct(key: Array, mdp: MDP, policy: Policy | None, visits: Array, status: Flags, pooled: bool) -> Dataset:
    """Given how many episodes are in each state, what each does next is multinomial.

    `visits` counts the start states; or with no policy, the draws from each pair at every step.
    """
    means = _mean_rewards(mdp, status)

    def advance(carry: _Carry, step: tuple[Array, Dynamics, Policy | None, Array]) -> tuple[_Carry, Array]:
        (visits, total), (keys, dynamics, rule, mean) = carry, step
        in_pair = visits if rule is None else multinomial(keys[0], visits, rule.table).ravel()
        count = multinomial(keys[1], in_pair, dynamics.probability).ravel()
        if rule is not None:
            next_state, ended = _outcomes(dynamics)
            visits = jnp.zeros_like(visits).at[next_state].add(jnp.where(ended, 0, count))
        if mdp.noise is not None:
            paid = binomial(keys[2], count, mean)
            count = jnp.stack([count - paid, paid])
        count = count.reshape(total.shape).astype(float)
        return (visits, total + count), count

    # The compiler drops whichever of the total and the counts by step is not read.
    total = jnp.zeros((1 + (mdp.noise is not None), means.shape[1]))
    per_step = jax.random.split(key, (mdp.horizon, 3)), mdp.sampled, policy, means
    (_, total), by_step = scan_steps(advance, (visits, total), per_step, mdp.horizon)
    return _as_dataset(mdp, _possible_rewards(mdp, means), total[None] if pooled else by_step, pooled)


def _streamed(key: Array, mdp: MDP, policy: Policy, episodes: Array, status: Flags, pooled: bool) -> Dataset:
    """Sum over blocks of episodes: each cell's count, and of its noise the sum, the sum of squares and the least."""
    means, outcomes = _mean_rewards(mdp, status), mdp.sampled.probability.shape[-1]
    steps, cells = 1 if pooled else mdp.horizon, means.shape[1]
    size = steps * cells
    block = max(_BLOCK_ROWS, size // 2) // mdp.horizon + 1  # each block also pays for a pass over all cells
    centre = jnp.broadcast_to(means, (steps, cells)).ravel()

    def add(index: Array, sums: list[Array]) -> list[Array]:
        rows, outcome = draw_episodes(jax.random.fold_in(key, index), mdp, policy, status, block)
        cell = (rows.state * mdp.num_actions + rows.action) * outcomes + outcome
        cell = (cell if pooled else cell + cells * jnp.arange(steps, dtype=jnp.int32)[None]).T.ravel()
        weight = (rows.row_weight * (jnp.arange(block) < episodes - index * block)[:, None]).T.ravel()
        if mdp.noise is None:
            return [sums[0] + sum_by(cell, weight, size)]
        noise = rows.reward.T.ravel() - centre[cell]
        found = *tally(cell, weight, noise, size), sum_by(cell, weight * noise**2, size)
        return [*map(jnp.add, sums, found), sums[3].at[cell].min(jnp.where(weight > 0, noise, jnp.inf))]

    blank = [jnp.zeros(size)] if mdp.noise is None else [jnp.zeros(size)] * 3 + [jnp.full(size, jnp.inf)]
    sums = jax.lax.fori_loop(0, (episodes - 1) // block + 1, add, blank)
    count, *moments = (x.reshape(steps, 1, cells) for x in sums)
    if not can_draw_counts(mdp):
        noise, times = _two_points(count, *moments)
        return _as_dataset(mdp, means[:, None] + noise, times, pooled)
    if mdp.noise is not None:
        paid = jnp.clip(jnp.round(moments[0] + count * means[:, None]), 0, count)
        count = jnp.concatenate([count - paid, paid], axis=1)
    return _as_dataset(mdp, _possible_rewards(mdp, means), count, pooled)


def _two_points(count: Array, total: Array, squares: Array, least: Array) -> tuple[_Cells, _Cells]:
    """Return two values and their weights. With one at the least, the mean and the variance fix the other."""
    mean, least = safe_divide(total, count), jnp.where(count > 0, least, 0)
    gap, variance = jnp.maximum(mean - least, 0), jnp.maximum(safe_divide(squares, count) - mean**2, 0)
    reach = gap + safe_divide(variance, gap)
    upper = count * safe_divide(gap, reach)
    return jnp.hstack([least, least + reach]), jnp.hstack([jnp.maximum(count - upper, 0), upper])


def _possible_rewards(mdp: MDP, means: Float[Array, "#H cells"]) -> _Cells:
    """Return the mean, or with noise 0 and 1. The NaN of an invalid model stays."""
    return means[:, None] if mdp.noise is None else 0 * means[:, None] + jnp.arange(2.0)[None, :, None]


def _mean_rewards(mdp: MDP, status: Flags) -> Float[Array, "#H cells"]:
    table = reward_table(mdp, status)
    return table if mdp.outcome_rewards is not None else table.repeat(mdp.sampled.probability.shape[-1], axis=1)


def _outcomes(dynamics: Dynamics) -> tuple[Int[Array, " cells"], Array]:
    """Return the next state of every pair and outcome of one step, and whether it ends the episode."""
    pair, outcome = (x.ravel() for x in jnp.indices(dynamics.probability.shape, jnp.uint32))
    next_state, ended = dynamics.outcome(pair, outcome)
    return next_state.astype(jnp.int32), jnp.zeros(len(pair), bool) if ended is None else ended


def _as_dataset(mdp: MDP, reward: _Cells, times: _Cells, pooled: bool) -> Dataset:
    steps, outcomes = len(times), mdp.sampled.probability.shape[-1]
    _, (next_state, ended) = scan_steps(lambda _, step: (None, _outcomes(step)), None, mdp.sampled, steps)
    state, action = jnp.divmod(jnp.arange(next_state.shape[1], dtype=jnp.int32) // outcomes, mdp.num_actions)
    columns = state[None, None], action[None, None], reward, next_state[:, None], ended[:, None]
    log = log_by_step(jnp.broadcast_to(x, times.shape).reshape(steps, -1) for x in columns)
    return replace(log, weight=times.reshape(steps, -1).T, timed=not pooled, chained=False)
