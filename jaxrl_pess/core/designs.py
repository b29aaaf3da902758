"""Other ways to draw a log from a known model than independent episodes of one policy."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxrl_pess.core import inputs
from jaxrl_pess.core.collect import check_log_size, collect, reward_table
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.dynamics import Dynamics
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.status import InputError
from jaxrl_pess.ops.alias import alias_draw, alias_table
from jaxrl_pess.ops.arrays import lookup
from jaxrl_pess.ops.bits import random_bits, to_uniform
from jaxrl_pess.ops.induction import scan_steps


def collect_adaptively(
    key: Array,
    mdp: MDP,
    first: Policy | ArrayLike,
    update: Callable[[Dataset], Policy | ArrayLike],
    *,
    episodes: int,
    rounds: int,
) -> Dataset:
    """Log episodes in rounds, choosing each round's policy from the log so far (Jin et al., Assumption 2.2).

    Args:
        first: The policy of the first round.
        update: Maps the log so far, in which later episodes are padding, to the next policy. It is traced.
    """
    size = -(-inputs.as_count("episodes", episodes) // inputs.as_count("rounds", rounds))
    check_log_size(episodes, mdp.horizon)
    keys = jax.random.split(key, -(-episodes // size))

    def draw(key: Array, policy: Policy | ArrayLike) -> Dataset:
        part = collect(key, mdp, policy, size)
        return part if part.length is not None else replace(part, length=jnp.full(size, mdp.horizon, jnp.int32))

    def extend(log: Dataset, at: tuple[Array, Array]) -> tuple[Dataset, None]:
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=at[0] * size, axis=0)
        return jax.tree.map(write, log, draw(at[1], update(log))), None

    log = jax.tree.map(
        lambda x: jnp.pad(x, [(0, (len(keys) - 1) * size)] + [(0, 0)] * (x.ndim - 1)), draw(keys[0], first)
    )
    if len(keys) > 1:
        log, _ = scan_steps(extend, log, (jnp.arange(1, len(keys)), keys[1:]), len(keys) - 1)
    return jax.tree.map(lambda x: x[:episodes], log)


def collect_every_pair(key: Array, mdp: MDP, draws: int) -> Dataset:
    """Draw `draws` independent transitions from every feasible pair at every step, as from a generative model."""
    if not isinstance(mdp, MDP):
        raise InputError("Drawing from every pair needs an MDP, with finitely many states.")
    check_log_size(inputs.as_count("draws", draws) * mdp.task.num_pairs, mdp.horizon)
    return _collect_every_pair(key, mdp, draws)


@partial(jax.jit, static_argnums=2)
def _collect_every_pair(key: Array, mdp: MDP, draws: int) -> Dataset:
    # Draw by draw, so that a larger log extends a smaller one and every fold of a split covers every pair.
    pair = jnp.tile(jnp.arange(mdp.task.num_pairs, dtype=jnp.uint32), draws)
    outcomes = mdp.dynamics.probability.shape[-1]

    def draw(_: None, step: tuple[Array, Dynamics, Array, Array, Array]) -> tuple[None, tuple[Array | None, ...]]:
        table, dynamics, rewards, bits, noise_bits = step
        outcome = alias_draw(table, pair, bits)
        next_state, ended = dynamics.outcome(pair, outcome)
        reward = lookup(rewards, pair if mdp.outcome_rewards is None else pair * outcomes + outcome)
        if mdp.noise is not None:
            reward = mdp.noise.apply(mdp.noise.variate(to_uniform(noise_bits, reward.dtype)), reward)
        return None, (reward, next_state.astype(jnp.int32), ended)

    bits = jnp.split(random_bits(key, 2 * mdp.horizon, len(pair)), 2)
    per_step = alias_table(mdp.dynamics.probability), mdp.dynamics, reward_table(mdp, 0), *bits
    drawn = jax.tree.map(jnp.transpose, scan_steps(draw, None, per_step, mdp.horizon)[1])
    state, action = (jnp.tile(x.astype(jnp.int32), (mdp.horizon, 1)).T for x in jnp.divmod(pair, mdp.num_actions))
    feasible = mdp.task.feasible
    length = None if feasible is None else jnp.where(lookup(feasible.ravel(), pair), jnp.int32(mdp.horizon), 0)
    return Dataset(state, action, *drawn, length=length, chained=False, step_major=True)
