"""The outer problem of CPPO: ascend against the worst of a small pool of models, which restarts keep renewing.

A single adversary that follows the policy gets stuck in a local minimum, which the policy then exploits.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrl_pess.algorithms.adversary import descend, polish, respond, values_in
from jaxrl_pess.models import ConfidenceSet
from jaxrl_pess.ops.induction import scan_steps
from jaxrl_pess.ops.mirror import mirror_step

_POOL, _STEPS_PER_EPOCH = 4, 25
_RESTARTS_PER_EPOCH, _RESTART_STEPS = 4, 4
_FINAL_STEPS, _FINAL_ROUNDS = 4, 2
# A finite set is searched exactly and cheaply, so the effort goes into a larger pool and more first policies.
_FINITE_POOL, _FINITE_ASCENTS = 8, 8
_ADVERSARY_RATE, _MEMORY = 0.3, 0.9


class Search(NamedTuple):
    table: Float[Array, "H S A"]
    worst: Array
    gap: Float[Array, ""]
    seen: Array
    """Members of the set that were met on the way."""


def search(
    key: Array,
    models: ConfidenceSet,
    eligible: Bool[Array, "H S A"],
    candidates: Float[Array, "n H S A"],
    *,
    epochs: int,
    steps: int,
    tolerance: Any,
) -> Search:
    """Return the best of `candidates` and of the policies that ascent finds, with the worst model found for it."""
    start_key, policy_key = jax.random.split(key)
    starts = jax.vmap(models.start, (None, 0))(start_key, jnp.arange(models.num_starts))
    first = jnp.where(eligible, 0.0, -jnp.inf).astype(float)
    if models.is_finite:
        noise = 2 * jax.random.normal(policy_key, (_FINITE_ASCENTS, *first.shape)).at[0].set(0)
        ascents = jax.vmap(lambda logits: _ascend(models, starts, logits, epochs))(first[None] + noise)
        tables, seen = jax.lax.collapse(ascents[0], 0, 2), starts
    else:
        tables, seen = _ascend(models, starts, first, epochs)
    tables = jnp.concatenate([candidates, tables])
    scores = jax.lax.map(lambda table: values_in(models, seen, table).min(), tables)

    def examine(scores: Array, _: None) -> tuple[Array, tuple[Array, ...]]:
        """Search thoroughly against the leader. What that finds may put another policy ahead."""
        index = scores.argmax()
        table = tables[index]
        pool = descend(models, jnp.concatenate([starts, _worst(models, seen, table, 2)]), table, _FINAL_STEPS)
        worst, gap = polish(models, _worst(models, pool, table, 1)[0], table, tolerance, steps)
        values = jax.vmap(lambda table: values_in(models, worst[None], table)[0])(tables)
        return jnp.minimum(scores, values), (index, worst, gap)

    scores, (examined, worst, gaps) = scan_steps(examine, scores, None, 1 if models.is_finite else _FINAL_ROUNDS)
    round_ = scores[examined].argmax()
    table = tables[examined[round_]]
    return Search(table, _worst(models, worst, table, 1)[0], gaps[round_], jnp.concatenate([seen, worst]))


def _worst(models: ConfidenceSet, pool: Array, table: Array, count: int) -> Array:
    return pool[jnp.argsort(values_in(models, pool, table))[:count]]


def _ascend(models: ConfidenceSet, starts: Array, logits: Array, epochs: int) -> tuple[Array, Array]:
    """Return each epoch's mean policy, and the models that were worst for the policy as each epoch ended."""
    span = models.model(models.centre()).task.reward_span

    def step(carry: tuple[Array, Array, Array], time: Array) -> tuple[tuple[Array, Array, Array], Array]:
        log_policy, pool, usual = carry
        table = jnp.exp(log_policy)
        index = values_in(models, pool, table).argmin()
        response = respond(models, pool[index], table)
        if not models.is_finite:
            pool = pool.at[index].add(_ADVERSARY_RATE * (response.target - pool[index]))
        # Each model speaks for the states that it reaches. Plain π·exp(ηA) would settle in the wrong place.
        mass = jnp.abs(response.mass.sum(axis=-1, keepdims=True)) + 1e-6
        usual = jnp.where(time == 0, mass, _MEMORY * usual + (1 - _MEMORY) * mass)
        step_size = 3 / span * jax.lax.rsqrt(1 + time / 10)
        return (mirror_step(log_policy, mass / usual * response.advantage, step_size), pool, usual), table

    def epoch(carry: tuple[Array, Array, Array], number: Array) -> tuple[tuple[Array, Array, Array], Any]:
        log_policy, pool, usual = carry
        table, tried = jnp.exp(log_policy), starts
        if not models.is_finite:
            tried = starts[(number * _RESTARTS_PER_EPOCH + jnp.arange(_RESTARTS_PER_EPOCH)) % len(starts)]
        found = _worst(models, descend(models, tried, table, _RESTART_STEPS), table, 1)[0]
        pool = pool.at[values_in(models, pool, table).argmax()].set(found)
        times = _STEPS_PER_EPOCH * number + jnp.arange(_STEPS_PER_EPOCH, dtype=float)
        (log_policy, pool, usual), tables = scan_steps(step, (log_policy, pool, usual), times, _STEPS_PER_EPOCH)
        return (log_policy, pool, usual), (tables.mean(axis=0), _worst(models, pool, tables.mean(axis=0), 2))

    pool = starts[jnp.arange(_FINITE_POOL if models.is_finite else _POOL) % len(starts)]
    start = jax.nn.log_softmax(logits), pool, jnp.ones((*logits.shape[:2], 1))
    tables, seen = scan_steps(epoch, start, jnp.arange(epochs), epochs)[1]
    return tables, jax.lax.collapse(seen, 0, 2)
