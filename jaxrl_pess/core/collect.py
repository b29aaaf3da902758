"""Simulate logs from a known model."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxrl_pess.core import inputs
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.dynamics import Dynamics
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.policy import Policy, for_task
from jaxrl_pess.core.status import InputError
from jaxrl_pess.ops.alias import alias_draw, alias_table, alias_width
from jaxrl_pess.ops.arrays import lookup
from jaxrl_pess.ops.bits import random_bits, to_uniform
from jaxrl_pess.ops.induction import scan_steps

MOST_ROWS = 2**29
# One table for action and outcome together halves the draws, until it outgrows the cache.
_MOST_JOINT_ENTRIES = 2**20


def collect(key: Array, mdp: MDP, behaviour: Policy | ArrayLike, episodes: int) -> Dataset:
    """Log independent episodes of `behaviour`. With the same key, a larger log extends a smaller one."""
    episodes = inputs.as_count("episodes", episodes)
    if episodes * mdp.horizon > MOST_ROWS:
        raise InputError(
            f"{episodes:,} episodes of {mdp.horizon} steps exceed the limit of {MOST_ROWS:,} rows; log fewer."
        )
    return _collect(key, mdp, *for_task(behaviour, mdp.task), episodes)


class _Sampler(NamedTuple):
    """Alias tables for drawing a cell, which is action · width + outcome."""

    first: Array
    second: Array | None

    @staticmethod
    def build(behaviour: Array, dynamics: Dynamics) -> "_Sampler":
        steps, states, actions, outcomes = jnp.broadcast_shapes((*behaviour.shape, 1), dynamics.probability.shape)
        width = alias_width(outcomes)
        if steps * states * alias_width(actions) * width > _MOST_JOINT_ENTRIES:
            return _Sampler(alias_table(behaviour), jax.lax.collapse(alias_table(dynamics.probability), 1, 3))
        joint = jnp.pad(behaviour[..., None] * dynamics.probability, [(0, 0)] * 3 + [(0, width - outcomes)])
        return _Sampler(alias_table(jax.lax.collapse(joint, 2)), None)

    def draw(self, state: Array, bits: list[Array], actions: int, width: int) -> Array:
        drawn = alias_draw(self.first, state, bits[0])
        return (
            drawn if self.second is None else drawn * width + alias_draw(self.second, state * actions + drawn, bits[1])
        )


@partial(jax.jit, static_argnums=4)
def _collect(key: Array, mdp: MDP, behaviour: Policy, status: Any, episodes: int) -> Dataset:
    horizon, actions, outcomes = mdp.horizon, mdp.num_actions, mdp.dynamics.probability.shape[-1]
    width = alias_width(outcomes)
    sampler = _Sampler.build(behaviour.table, mdp.dynamics)
    rewards = mdp.mean_rewards if mdp.outcome_rewards is None else mdp.outcome_rewards
    rewards = jax.lax.collapse(jnp.where((mdp.status | status) == 0, rewards, jnp.nan), 1)

    # Bits are made in bulk: fused into the loop's lookups, the generator would not vectorise.
    bits = random_bits(key, 3 * horizon + 1, episodes)
    start_bits, (first_bits, second_bits, noise_bits) = bits[-1], jnp.split(bits[:-1], 3)

    def advance(state: Array, step: tuple[_Sampler, Dynamics, Array, list[Array]]) -> tuple[Array, Any]:
        sampler, dynamics, rewards, bits = step
        cell = sampler.draw(state, bits, actions, width)
        action, outcome = cell // width, cell % width
        pair = state * actions + action
        next_state, ended = dynamics.outcome(pair, outcome)
        reward = lookup(rewards, pair if mdp.outcome_rewards is None else pair * outcomes + outcome)
        return next_state, (state, action, reward, next_state, ended)

    start = alias_draw(alias_table(mdp.initial[None]), jnp.uint32(0), start_bits)
    per_step = sampler, mdp.dynamics, rewards, [first_bits, second_bits]
    _, (state, action, reward, next_state, ended) = scan_steps(advance, start, per_step, horizon)
    if mdp.noise is not None:
        reward = mdp.noise.draw(to_uniform(noise_bits, reward.dtype), reward)

    columns = [state.astype(jnp.int32), action.astype(jnp.int32), reward, next_state.astype(jnp.int32)]
    if ended is None:
        return Dataset(*(column.T for column in columns))
    steps = jnp.arange(horizon, dtype=jnp.int32)[:, None]
    length = jnp.where(ended, steps + 1, horizon).min(axis=0)
    real = steps < length[None]
    return Dataset(*(jnp.where(real, column, jnp.zeros_like(column)).T for column in (*columns, ended)), length=length)
