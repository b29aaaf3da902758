"""The outer problem of CPPO: ascend against the worst of a small pool of models, which searches keep renewing.

A single adversary that follows the policy gets stuck in a local minimum, which the policy then exploits.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar, scan_steps
from jaxrl_pess.algorithms.model_based.adversary import descend, value_in
from jaxrl_pess.algorithms.model_based.ascent import Ascent, ascend
from jaxrl_pess.algorithms.model_based.base import best_allowed
from jaxrl_pess.models.on_task import SetOnTask

# In a convex set: the models in the pool, the new starts of each round, and the steps of descent from each.
_POOL, _RESTARTS, _RESTART_STEPS = 4, 4, 4
# After the ascent, the policy that leads is challenged this often before the choice is final.
_CHALLENGES = 2
# A finite set is searched exactly and cheaply, so the effort goes into more first policies and a larger pool.
_FINITE_ASCENTS, _FINITE_POOL = 8, 8


class Search(NamedTuple):
    """What a search found."""

    table: Float[Array, "H S A"]
    """The policy's probabilities."""
    worst: Array
    """The parameters of its worst model."""
    gap: Float[Array, ""]
    """The Frank-Wolfe gap there, which is 0 at a local minimum."""
    seen: Array
    """Members of the set that were met on the way."""


def search(
    key: Array, models: SetOnTask, logits: Float[Array, "H S A"], *, epochs: int, steps: int, tolerance: Scalar
) -> Search:
    """Return the best of the robust policy and what ascent finds from `logits`, with the worst model found for it."""
    start_key, policy_key = jax.random.split(key)
    starts = jax.vmap(models.members.start, (None, 0))(start_key, jnp.arange(models.members.num_starts))
    robust, _ = best_allowed(models.relaxed(), logits)
    if models.members.is_finite:
        return _in_finite_set(policy_key, models, starts, logits, robust, epochs, tolerance)
    return _in_convex_set(models, starts, logits, robust, epochs, steps, tolerance)


class _Scored(NamedTuple):
    """A policy, its worst model, and its value there."""

    table: Float[Array, "H S A"]
    worst: Array
    value: Float[Array, ""]


def _in_finite_set(
    key: Array, models: SetOnTask, members: Array, logits: Array, robust: Array, epochs: int, tolerance: Scalar
) -> Search:
    """No worst case is above the least of the members' optimal values, so the search ends if it gets that high.

    Often the poorest member's own optimal policy does, and there is no ascent at all.
    """

    @jax.vmap
    def scored(table: Array) -> _Scored:
        values = jax.vmap(value_in, (None, 0, None))(models, members, table)
        return _Scored(table, members[values.argmin()], values.min())

    def best_of(tried: _Scored) -> _Scored:
        return jax.tree.map(lambda x: x[tried.value.argmax()], tried)

    def play(state: tuple[Array, _Scored, Ascent]) -> tuple[Array, _Scored, Ascent]:
        epoch, leader, ascents = state
        ascents, means = jax.vmap(ascend, (None, 0, None))(models, ascents, epoch)
        best = best_of(tried := scored(means))
        leader = jax.tree.map(partial(jnp.where, best.value > leader.value), best, leader)
        return epoch + 1, leader, jax.vmap(Ascent.admitting)(ascents, tried.worst)

    replies, optima = jax.vmap(lambda member: best_allowed(models.model(member), logits))(members)
    leader = best_of(scored(jnp.stack([robust, replies[optima.argmin()]])))
    # One ascent starts from `logits` as they are, and the others from random policies around them.
    noise = 2 * jax.random.normal(key, (_FINITE_ASCENTS, *logits.shape)).at[0].set(0)
    pool = members[jnp.argsort(optima)[jnp.arange(_FINITE_POOL) % len(members)]].at[-1].set(leader.worst)
    start = jnp.int32(0), leader, jax.vmap(Ascent.start, (0, None))(logits[None] + noise, pool)
    enough = optima.min() - tolerance
    _, leader, _ = jax.lax.while_loop(lambda state: (state[0] < epochs) & (state[1].value < enough), play, start)
    return Search(leader.table, leader.worst, jnp.zeros(()), members)


class _Record(NamedTuple):
    """Each epoch's mean policy, each round's worst model, and the value of every such policy in every such model."""

    tables: Float[Array, "policies H S A"]
    seen: Array
    values: Float[Array, "policies rounds"]
    examined: Array
    """The policy that the round searches against."""


def _in_convex_set(
    models: SetOnTask, starts: Array, logits: Array, robust: Array, epochs: int, steps: int, tolerance: Scalar
) -> Search:
    """Each round searches against one policy. Early ones then ascend; the last try every start on the final policy.

    They share one body because compiling it takes far longer than running it.
    """
    rounds = epochs + _CHALLENGES + -(-len(starts) // _RESTARTS)

    def play(carry: tuple[Ascent, _Record], number: Array) -> tuple[tuple[Ascent, _Record], Array]:
        (ascent, (tables, seen, values, examined)), is_epoch = carry, number < epochs
        # Descend from the worst models known for this policy and in the pool, and from the next few starts.
        known = jnp.stack([seen[values[examined].argmin()], ascent.pool[ascent.values.argmin()]])
        tried = jnp.concatenate([known, starts[(number * _RESTARTS + jnp.arange(_RESTARTS)) % len(starts)]])
        # Many starts mean many local minima, and a few steps do not tell which is the deepest.
        thorough = _RESTART_STEPS * min(1 + len(starts) // 16, 3)
        effort = jnp.where(is_epoch, _RESTART_STEPS, thorough), jnp.where(number == rounds - 1, steps, 0)
        found, gap = descend(models, tried, tables[examined], *effort, tolerance)

        ascent, mean = ascend(models, ascent.admitting(found), number, is_epoch)
        slot = jnp.minimum(number + 2, len(tables) - 1)
        tables, seen = tables.at[slot].set(jnp.where(is_epoch, mean, tables[slot])), seen.at[number].set(found)

        # Fill in the new policy's row of the table of values, and the new model's column.
        def value_mean_in(earlier: Array, values: Array) -> Array:
            return values.at[slot, earlier].set(value_in(models, seen[earlier], mean))

        values = jax.lax.fori_loop(0, is_epoch * number, value_mean_in, values)
        values = values.at[:, number].set(jax.vmap(value_in, (None, None, 0))(models, found, tables))
        leader = jnp.where(number < epochs + _CHALLENGES, values.min(axis=1).argmax(), examined)
        examined = jnp.where(number + 1 < epochs, slot, leader).astype(jnp.int32)
        return (ascent, _Record(tables, seen, values, examined)), gap

    ascent = Ascent.start(logits, starts[jnp.arange(_POOL) % len(starts)])
    # Policy 0 is the robust one, policy 1 the first iterate, and the rest are the epochs' means.
    tables = jnp.broadcast_to(jnp.exp(ascent.logits), (epochs + 2, *logits.shape)).at[0].set(robust)
    seen = jnp.broadcast_to(models.members.centre(), (rounds, *starts.shape[1:]))
    record = _Record(tables, seen, jnp.full((len(tables), rounds), jnp.inf), jnp.int32(1))
    (_, (tables, seen, values, final)), gaps = scan_steps(play, (ascent, record), jnp.arange(rounds), rounds)
    return Search(tables[final], seen[values[final].argmin()], gaps[-1], seen)
