"""The coverage conditions of Jin et al., Corollaries 4.5 and 4.6. With no features, they are one-hot."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrl_pess.core import inputs
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.experience import arrange, map_steps
from jaxrl_pess.core.folds import split_folds
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.pairs import from_pairs
from jaxrl_pess.core.planning import occupancy, plan
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.status import InputError
from jaxrl_pess.core.task import Task
from jaxrl_pess.ops.arrays import matmul, safe_divide, safe_sqrt
from jaxrl_pess.ops.ridge import ridge_gram


def log_counts(task: Task, data: Dataset, *, split: bool = False) -> Float[Array, "H S A"]:
    """Return how often each pair was logged at each step, or with `split` in that step's fold. NaN for a bad log."""
    if not data.timed or data.action.ndim != 2 or data.action.shape[1] > task.horizon:
        raise InputError("Counting by step needs one log of episodes that are no longer than the horizon.")
    status = data.check(task)
    if split:
        data, flags = split_folds(data, task.horizon)
        status |= flags
    counts = map_steps(lambda rows: from_pairs(rows.counts(), task.num_states), arrange(task, data, pooled=False))
    return jnp.where(status == 0, counts, jnp.nan)


def sufficient_coverage(
    mdp: MDP, counts: Float[Array, "H S A"], features: ArrayLike | None = None, *, every_start: bool = True
) -> Float[Array, ""]:
    """Return the largest c† with Λₕ ⪰ I + c†·K·E_π*[φφᵀ] at every step, for ridge 1 (Eq. 4.9).

    It is 0 if π* goes where the log does not.

    Args:
        counts: From `log_counts`.
        every_start: Require it from each start state, as the paper does, rather than from the start distribution.
    """
    best, table = plan(mdp).policy, _table(mdp, features)

    def from_start(initial: Array) -> Array:
        needed = counts[0].sum() * occupancy(replace(mdp, task=replace(mdp.task, initial=initial)), best)
        if table is None:
            return jnp.where(needed > 0, safe_divide(counts, needed), jnp.inf).min()
        return jax.vmap(largest_multiple)(_moments(table, counts), _moments(table, needed)).min()

    coverage = jax.lax.map(from_start, jnp.eye(mdp.num_states) if every_start else mdp.initial[None]).min()
    return jnp.where(jnp.isnan(counts).any(), jnp.nan, coverage)


def exploration(mdp: MDP, behaviour: Policy | ArrayLike, features: ArrayLike | None = None) -> Float[Array, ""]:
    """Return the largest c with λ_min(E_behaviour[φφᵀ]) ≥ c/d at every step (Corollary 4.6)."""
    mass, table = occupancy(mdp, behaviour), _table(mdp, features)
    if table is None:
        return mdp.task.num_pairs * mass.min()
    return table.shape[1] * jnp.maximum(jnp.linalg.eigvalsh(_moments(table, mass)).min(), 0)


def _table(mdp: MDP, features: ArrayLike | None) -> Array | None:
    if features is None:
        return None
    table = inputs.as_floats("features", features)
    inputs.as_shape("features", table, (mdp.num_states, mdp.num_actions, table.shape[-1]))
    return jnp.asarray(table).reshape(mdp.task.num_pairs, -1)


def _moments(table: Array, mass: Array) -> Array:
    return jax.vmap(lambda weight: ridge_gram(table, weight.ravel(), 0.0))(mass)


def largest_multiple(held: Array, needed: Array) -> Array:
    """Return the largest c with held ⪰ c·needed, where either may be singular."""
    eigenvalues, vectors = jnp.linalg.eigh(held)
    rounding = 8 * len(held) * jnp.finfo(held.dtype).eps
    spanned = eigenvalues > rounding * eigenvalues[-1]
    rotated = matmul(vectors.T, matmul(needed, vectors))
    escapes = jnp.where(spanned, 0, jnp.diag(rotated)).sum() > rounding * jnp.trace(needed)
    scale = safe_divide(1, safe_sqrt(jnp.where(spanned, eigenvalues, 0)))
    return jnp.where(escapes, 0, 1 / jnp.abs(jnp.linalg.eigvalsh(scale[:, None] * rotated * scale[None])[-1]))
