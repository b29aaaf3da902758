"""Other ways to draw a log from a known model than independent episodes of one policy."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxrl_pess._backend import Flags, lookup, scan_steps
from jaxrl_pess._backend.sharding import on_any_mesh
from jaxrl_pess.core import MDP, Dataset, InputError, Policy, Status, inputs, replace, require
from jaxrl_pess.core.dynamics import Dynamics
from jaxrl_pess.ops import alias_draw, alias_table, random_bits, to_uniform
from jaxrl_pess.simulate.collect import check_log_size, collect, log_by_step, logged_reward, reward_table
from jaxrl_pess.simulate.simulator import Simulator

PairSampler = Callable[[Array], tuple[Array, Array]]


def collect_adaptively(
    key: Array,
    mdp: MDP,
    behaviour: Policy | ArrayLike,
    update: Callable[[Dataset], Policy | ArrayLike],
    *,
    episodes: int,
    rounds: int,
) -> Dataset:
    """Log episodes in rounds, choosing each round's policy from the log so far (Jin et al., Assumption 2.2).

    Args:
        behaviour: The policy of the first round.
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

    first, later = draw(keys[0], behaviour), (len(keys) - 1) * size
    log = jax.tree.map(lambda x: jnp.pad(x, [(0, later)] + [(0, 0)] * (x.ndim - 1)), first)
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
@on_any_mesh
def _collect_every_pair(key: Array, mdp: MDP, draws: int) -> Dataset:
    # Draw by draw, so that a larger log extends a smaller one and every fold of a split covers every pair.
    pair = jnp.tile(jnp.arange(mdp.task.num_pairs, dtype=jnp.uint32), draws)
    drawn = _outcomes(key, mdp, pair, mdp.horizon, 0)
    state, action = (jnp.tile(x.astype(jnp.int32), (mdp.horizon, 1)) for x in jnp.divmod(pair, mdp.num_actions))
    feasible = mdp.task.feasible
    length = None if feasible is None else jnp.where(lookup(feasible.ravel(), pair), jnp.int32(mdp.horizon), 0)
    return replace(log_by_step([state, action, *drawn]), length=length, chained=False)


def collect_pairs(key: Array, mdp: MDP | Simulator, distribution: ArrayLike | PairSampler, rows: int) -> Dataset:
    """Draw independent pairs, and one transition from each, as loose transitions (Uehara and Sun, section 3).

    Args:
        distribution: [S, A], the chance of each pair; or for a `Simulator`, a function from a key to a pair.
    """
    check_log_size(inputs.as_count("rows", rows), 1)
    if mdp.task.stationary and isinstance(mdp, Simulator) and callable(distribution):
        return jax.vmap(partial(_simulated_row, key, mdp, distribution))(jnp.arange(rows))
    if not mdp.task.stationary or not isinstance(mdp, MDP) or callable(distribution):
        raise InputError("Independent pairs need a stationary MDP and a table [S, A], or a Simulator and a function.")
    chances = inputs.as_shape("distribution", inputs.as_floats("distribution", distribution), mdp.rewards.shape)
    feasible = inputs.as_numbers("feasible", mdp.task.allowed)
    status = require(
        inputs.is_distribution(chances.sum(), chances.min()) & (chances == chances * feasible).all(),
        Status.BAD_POLICY,
        lambda: f"distribution sums to {chances.sum():.6g}; it must be probabilities over the feasible pairs.",
    )
    return _collect_pairs(key, mdp, chances, status, rows)


def _simulated_row(key: Array, simulator: Simulator, draw_pair: PairSampler, number: Array) -> Dataset:
    pair_key, step_key = jax.random.split(jax.random.fold_in(key, number))
    state, action = draw_pair(pair_key)
    next_state, reward, ended = simulator.step(step_key, state, action)
    columns = state, jnp.int32(action), reward, next_state, ended
    return Dataset(*(jnp.expand_dims(x, 0) for x in columns), timed=False, chained=False)


@partial(jax.jit, static_argnums=4)
@on_any_mesh
def _collect_pairs(key: Array, mdp: MDP, chances: Array, status: Flags, rows: int) -> Dataset:
    pair_key, outcome_key = jax.random.split(key)
    pair = alias_draw(alias_table(chances.reshape(1, -1)), jnp.uint32(0), random_bits(pair_key, 1, rows)[0])
    state, action = (x.astype(jnp.int32)[:, None] for x in jnp.divmod(pair, mdp.num_actions))
    drawn = jax.tree.map(jnp.transpose, _outcomes(outcome_key, mdp, pair, 1, status))
    return Dataset(state, action, *drawn, timed=False, chained=False)


def _outcomes(key: Array, mdp: MDP, pair: Array, steps: int, status: Flags) -> tuple[Array, Array, Array | None]:
    """Return the reward, next state and ending [steps, pairs] of one draw from each pair at each step."""

    def draw(
        _: None, step: tuple[Array, Dynamics, Array, Array, Array]
    ) -> tuple[None, tuple[Array, Array, Array | None]]:
        table, dynamics, rewards, bits, noise_bits = step
        outcome = alias_draw(table, pair, bits)
        next_state, ended = dynamics.outcome(pair, outcome)
        variates = None if mdp.noise is None else mdp.noise.variate(to_uniform(noise_bits, rewards.dtype))
        reward = logged_reward(mdp, rewards, pair, outcome, variates)
        return None, (reward, next_state.astype(jnp.int32), ended)

    bits = jnp.split(random_bits(key, 2 * steps, len(pair)), 2)
    per_step = alias_table(mdp.sampled.probability), mdp.sampled, reward_table(mdp, status), *bits
    return scan_steps(draw, None, per_step, steps)[1]
