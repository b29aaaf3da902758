"""The outer problem of CPPO: ascend against the worst of a small pool of models, which restarts keep renewing.

A single adversary that follows the policy gets stuck in a local minimum, which the policy then exploits.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess.algorithms.adversary import descend, respond, value_in
from jaxrl_pess.models import ConfidenceSet
from jaxrl_pess.ops.induction import scan_steps
from jaxrl_pess.ops.mirror import mirror_step

_POOL, _STEPS_PER_EPOCH, _RESTARTS, _RESTART_STEPS = 4, 25, 4, 4
# After the ascent, the policy that leads is challenged this often before the choice is final.
_CHALLENGES = 2
# A finite set is searched exactly and cheaply, so the effort goes into more first policies.
_FINITE_ASCENTS = 8
_ADVERSARY_RATE, _MEMORY = 0.3, 0.9


class Search(NamedTuple):
    table: Float[Array, "H S A"]
    worst: Array
    value: Float[Array, ""]
    gap: Float[Array, ""]
    seen: Array
    """Members of the set that were met on the way."""


class _Ascent(NamedTuple):
    log_policy: Float[Array, "H S A"]
    usual_mass: Float[Array, "H S 1"]
    pool: Array
    values: Float[Array, " pool"]


class _Record(NamedTuple):
    """Each epoch's mean policy, each round's worst model, and the value of every such policy in every such model."""

    tables: Float[Array, "policies H S A"]
    seen: Array
    values: Float[Array, "policies rounds"]
    examined: Array
    """The policy that the round searches against."""


def search(
    key: Array,
    models: ConfidenceSet,
    logits: Float[Array, "H S A"],
    candidate: Float[Array, "H S A"],
    *,
    epochs: int,
    steps: int,
    tolerance: Any,
) -> Search:
    """Return the best of `candidate` and what ascent finds from `logits`, with the worst model found for it."""
    start_key, policy_key = jax.random.split(key)
    starts = jax.vmap(models.start, (None, 0))(start_key, jnp.arange(models.num_starts))

    def run(logits: Array) -> Search:
        return _rounds(models, starts, jax.nn.log_softmax(logits), candidate, epochs, steps, tolerance)

    if not models.is_finite:
        return run(logits)
    found = jax.vmap(run)(
        logits[None] + 2 * jax.random.normal(policy_key, (_FINITE_ASCENTS, *logits.shape)).at[0].set(0)
    )
    return jax.tree.map(lambda x: x[found.value.argmax()], found)._replace(seen=starts)


def _rounds(
    models: ConfidenceSet, starts: Array, log_policy: Array, candidate: Array, epochs: int, steps: int, tolerance: Any
) -> Search:
    """Each round searches against one policy. Early ones then ascend; the last try every start on the final policy.

    They share one body because compiling it takes far longer than running it.
    """
    restarts = len(starts) if models.is_finite else _RESTARTS
    rounds = epochs + _CHALLENGES + -(-len(starts) // restarts)

    def play(carry: tuple[_Ascent, _Record], number: Array) -> tuple[tuple[_Ascent, _Record], Array]:
        ascent, (tables, seen, values, examined) = carry
        known = jnp.stack([seen[values[examined].argmin()], ascent.pool[ascent.values.argmin()]])
        tried = jnp.concatenate([known, starts[(number * restarts + jnp.arange(restarts)) % len(starts)]])
        # Many starts mean many local minima, and a few steps do not tell which is the deepest.
        thorough = _RESTART_STEPS * min(1 + len(starts) // 16, 3)
        effort = jnp.where(number < epochs, _RESTART_STEPS, thorough), jnp.where(number == rounds - 1, steps, 0)
        found, gap = descend(models, tried, tables[examined], *effort, tolerance)

        is_epoch, slot = number < epochs, jnp.minimum(number + 2, len(tables) - 1)
        ascent = ascent._replace(pool=ascent.pool.at[ascent.values.argmax()].set(found))
        ascent, mean = _ascend(models, ascent, number * _STEPS_PER_EPOCH, is_epoch * _STEPS_PER_EPOCH)
        tables, seen = tables.at[slot].set(jnp.where(is_epoch, mean, tables[slot])), seen.at[number].set(found)

        policies = jnp.concatenate([jnp.arange(len(tables)), jnp.full(rounds, slot)])
        members = jnp.concatenate([jnp.full(len(tables), number), jnp.arange(rounds)])
        fresh = jax.vmap(value_in, (None, 0, 0))(models, seen[members], tables[policies])
        values = values.at[:, number].set(fresh[: len(tables)]).at[slot].set(fresh[len(tables) :])
        leader = jnp.where(number < epochs + _CHALLENGES, values.min(axis=1).argmax(), examined)
        return (
            ascent,
            _Record(tables, seen, values, jnp.where(number + 1 < epochs, slot, leader).astype(jnp.int32)),
        ), gap

    pool = starts[jnp.arange(_POOL * (1 + models.is_finite)) % len(starts)]
    ascent = _Ascent(log_policy, jnp.ones((*log_policy.shape[:2], 1)), pool, jnp.zeros(len(pool)))
    tables = jnp.broadcast_to(jnp.exp(log_policy), (epochs + 2, *log_policy.shape)).at[0].set(candidate)
    seen = jnp.broadcast_to(models.centre(), (rounds, *starts.shape[1:]))
    record = _Record(tables, seen, jnp.full((len(tables), rounds), jnp.inf), jnp.int32(1))
    (_, (tables, seen, values, final)), gaps = scan_steps(play, (ascent, record), jnp.arange(rounds), rounds)
    return Search(tables[final], seen[values[final].argmin()], values[final].min(), gaps[-1], seen)


def _ascend(models: ConfidenceSet, ascent: _Ascent, first: Array, steps: Array) -> tuple[_Ascent, Array]:
    """Take some steps of mirror ascent, each against the pool's worst model, and return their mean policy."""
    span = models.model(models.centre()).task.reward_span

    def step(time: Array, carry: tuple[_Ascent, Array]) -> tuple[_Ascent, Array]:
        (log_policy, usual, pool, _), total = carry
        table = jnp.exp(log_policy)
        values = jax.vmap(value_in, (None, 0, None))(models, pool, table)
        worst = pool[values.argmin()]
        response = respond(models, worst, table)
        if not models.is_finite:
            pool = pool.at[values.argmin()].set(worst + _ADVERSARY_RATE * (response.target - worst))
        # Each model speaks for the states that it reaches. Plain π·exp(ηA) would settle in the wrong place.
        mass = jnp.abs(response.mass.sum(axis=-1, keepdims=True)) + 1e-6
        usual = jnp.where(time == 0, mass, _MEMORY * usual + (1 - _MEMORY) * mass)
        step_size = 3 / span * jax.lax.rsqrt(1 + time.astype(float) / 10)
        return _Ascent(
            mirror_step(log_policy, mass / usual * response.advantage, step_size), usual, pool, values
        ), total + table

    ascent, total = jax.lax.fori_loop(first, first + steps, step, (ascent, jnp.zeros_like(ascent.log_policy)))
    return ascent, total / _STEPS_PER_EPOCH
