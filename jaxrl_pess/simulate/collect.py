"""Simulate logs from a known model."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxrl_pess._backend import Flags, lookup, scan_steps
from jaxrl_pess._backend.layout import stored
from jaxrl_pess._backend.sharding import on_any_mesh
from jaxrl_pess.core import MDP, AbstractPolicy, Dataset, InputError, Policy, Rule, for_task, inputs, replace
from jaxrl_pess.core.dynamics import Dynamics
from jaxrl_pess.ops import alias_draw, alias_table, to_uniform
from jaxrl_pess.ops.random.alias import alias_width
from jaxrl_pess.ops.random.bits import stream, stream_seeds
from jaxrl_pess.simulate.simulator import Simulator, simulate

# A column of four-byte rows then stays within 2 GiB.
_MOST_ROWS = 2**29
# One table for action and outcome together halves the draws, until it outgrows the cache.
_MOST_JOINT_ENTRIES = 2**20


def collect(key: Array, mdp: MDP | Simulator, behaviour: AbstractPolicy | ArrayLike | Rule, episodes: int) -> Dataset:
    """Log independent episodes of `behaviour`. With the same key, a larger log extends a smaller one."""
    episodes = inputs.as_count("episodes", episodes)
    check_log_size(episodes, mdp.task.horizon)
    if isinstance(mdp, Simulator):
        return simulate(key, mdp, behaviour, episodes)
    return _collect(key, mdp, *for_task(behaviour, mdp.task), episodes)


def check_log_size(episodes: int, horizon: int) -> None:
    if episodes * horizon > _MOST_ROWS:
        raise InputError(
            f"A log of {episodes * horizon:,} rows is above the limit of {_MOST_ROWS:,}. Log fewer, or only counts."
        )


def log_by_step(columns: Iterable[Array | None]) -> Dataset:
    """Return the log of columns [H, K] that were drawn step by step, marked as lying in memory in that order."""
    return Dataset(*jax.tree.map(jnp.transpose, list(columns)), step_major=True)


def reward_table(mdp: MDP, status: Flags) -> Array:
    """Return each step's rewards, flat, by pair or by outcome. Invalid input makes them NaN, so no solve passes."""
    rewards = mdp.mean_rewards if mdp.outcome_rewards is None else mdp.outcome_rewards
    return jax.lax.collapse(jnp.where((mdp.status | status) == 0, rewards, jnp.nan), 1)


def logged_reward(mdp: MDP, rewards: Array, pair: Array, outcome: Array, variates: Array | None) -> Array:
    """Look up one step of `reward_table`, and apply the model's noise."""
    outcomes = mdp.sampled.probability.shape[-1]
    mean = lookup(rewards, pair if mdp.outcome_rewards is None else pair * outcomes + outcome)
    return mean if mdp.noise is None or variates is None else mdp.noise.apply(variates, mean)


class _Sampler(NamedTuple):
    """Alias tables for drawing a cell, which is action · width + outcome."""

    first: Array
    second: Array | None

    @staticmethod
    def build(behaviour: Array, dynamics: Dynamics) -> "_Sampler":
        probability = dynamics.probability.reshape(len(dynamics.probability), *behaviour.shape[1:], -1)
        steps, states, actions, outcomes = np.broadcast_shapes((*behaviour.shape, 1), probability.shape)
        width = alias_width(outcomes)
        if steps * states * alias_width(actions) * width > _MOST_JOINT_ENTRIES:
            return _Sampler(alias_table(behaviour), alias_table(dynamics.probability))
        joint = jnp.pad(behaviour[..., None] * probability, [(0, 0)] * 3 + [(0, width - outcomes)])
        return _Sampler(alias_table(jax.lax.collapse(joint, 2)), None)

    def draw(self, state: Array, bits: list[Array]) -> Array:
        drawn = alias_draw(self.first, state, bits[0])
        if self.second is None:
            return drawn
        pair = state * (len(self.second) // len(self.first)) + drawn
        return drawn * self.second.shape[1] + alias_draw(self.second, pair, bits[1])


@partial(jax.jit, static_argnums=4)
@on_any_mesh
def _collect(key: Array, mdp: MDP, behaviour: Policy, status: Flags, episodes: int) -> Dataset:
    return draw_episodes(key, mdp, behaviour, status, episodes)[0]


def draw_episodes(key: Array, mdp: MDP, behaviour: Policy, status: Flags, episodes: int) -> tuple[Dataset, Array]:
    """Return a log, and which of its pair's outcomes each row had."""
    horizon, outcomes = mdp.horizon, mdp.sampled.probability.shape[-1]
    outcome_width, action_width = alias_width(outcomes), alias_width(mdp.num_actions)
    cell_width = action_width * outcome_width
    if mdp.num_states * cell_width > 2**32:
        raise InputError("The model has too many states × actions × outcomes to sample; the limit is about 10⁹.")
    sampler, rewards = _Sampler.build(behaviour.table, mdp.sampled), reward_table(mdp, status)

    draws = 1 + (sampler.second is not None) + (mdp.noise is not None)
    seeds = stream_seeds(key, draws * horizon + 1)

    # The loop stores one word for a row's state, action and outcome, which keeps a log in the cache for longer.
    def decode(word: Array) -> tuple[Array, Array, Array]:
        return word // cell_width, word // outcome_width & action_width - 1, word & outcome_width - 1

    def advance(state: Array, step: tuple[_Sampler, Dynamics, Array, list[Array]]) -> tuple[Array, object]:
        sampler, dynamics, rewards, seeds = step
        bits = [stored(stream(seed, episodes)) for seed in seeds]
        variates = None if mdp.noise is None else stored(mdp.noise.variate(to_uniform(bits.pop(), rewards.dtype)))
        word = stored(state * cell_width + sampler.draw(state, bits))
        state, action, outcome = decode(word)
        pair = state * mdp.num_actions + action
        next_state, ended = dynamics.outcome(pair, outcome)
        reward = logged_reward(mdp, rewards, pair, outcome, variates)
        return next_state, (word, reward, None if next_state is outcome else next_state, ended)

    start = alias_draw(alias_table(mdp.initial[None]), jnp.uint32(0), stored(stream(seeds[-1], episodes)))
    per_step = sampler, mdp.sampled, rewards, jnp.split(seeds[:-1], draws)
    _, (word, reward, next_state, ended) = scan_steps(advance, start, per_step, horizon)
    state, action, outcome = (x.astype(jnp.int32) for x in decode(word))

    columns = [state, action, reward, outcome if next_state is None else next_state.astype(jnp.int32)]
    if ended is None:
        return log_by_step(columns), outcome.T
    steps = jnp.arange(horizon, dtype=jnp.int32)[:, None]
    length = jnp.where(ended, steps + 1, horizon).min(axis=0)
    real = steps < length[None]
    *columns, outcome = (jnp.where(real, x, jnp.zeros_like(x)) for x in (*columns, ended, outcome))
    return replace(log_by_step(columns), length=length), outcome.T
