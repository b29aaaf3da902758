"""The coverage conditions of Jin et al., Corollaries 4.5 and 4.6. With no features, they are one-hot."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxrl_pess._backend import linalg, safe_divide
from jaxrl_pess._backend.packed import feature_table, in_full
from jaxrl_pess.core import MDP, Dataset, InputError, Policy, Task, inputs, occupancy, plan, replace
from jaxrl_pess.core.folds import split_folds
from jaxrl_pess.estimators.experience import count_pairs
from jaxrl_pess.estimators.pairs import from_pairs
from jaxrl_pess.ops import ridge_gram
from jaxrl_pess.ops.spectral import largest_multiple


def log_counts(task: Task, data: Dataset, *, split: bool = False) -> Float[Array, "H S A"]:
    """Return how often each pair was logged at each step, or with `split` in that step's fold. NaN for a bad log."""
    if not data.timed or data.action.ndim != 2 or data.action.shape[1] > task.horizon:
        raise InputError("Counting by step needs one log of episodes that are no longer than the horizon.")
    status = data.check(task)
    if split:
        data, flags = split_folds(data, task.horizon)
        status |= flags
    counts = jax.vmap(from_pairs, (0, None))(count_pairs(task, data), task.num_states)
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
        mass = occupancy(replace(mdp, task=replace(mdp.task, initial=initial)), best)
        if table is None:
            return jnp.where(mass > 0, counts * safe_divide(1, mass), jnp.inf).min()
        return jax.vmap(largest_multiple)(_moments(table, counts), _moments(table, mass)).min()

    multiple = jax.lax.map(from_start, jnp.eye(mdp.num_states)).min() if every_start else from_start(mdp.initial)
    episodes = counts[0].sum()
    return jnp.where(jnp.isnan(counts.sum()), jnp.nan, jnp.where(episodes > 0, multiple / episodes, jnp.inf))


def exploration(mdp: MDP, behaviour: Policy | ArrayLike, features: ArrayLike | None = None) -> Float[Array, ""]:
    """Return the largest c with λ_min(E_behaviour[φφᵀ]) ≥ c/d at every step (Corollary 4.6)."""
    mass, table = occupancy(mdp, behaviour), _table(mdp, features)
    if table is None:
        return mdp.task.num_pairs * mass.min()
    return table.shape[1] * jnp.maximum(linalg.eigh(_moments(table, mass))[0].min(), 0)


def _table(mdp: MDP, features: ArrayLike | None) -> Array | None:
    return None if features is None else feature_rows(features, (mdp.num_states, mdp.num_actions))


def feature_rows(features: ArrayLike, shape: tuple[int, ...]) -> Float[Array, "S*A d"]:
    """Check a table of features against a `shape` (S, A), and give each pair a row."""
    table = inputs.as_floats("features", features)
    return jnp.asarray(inputs.as_shape("features", table, (*shape, table.shape[-1]))).reshape(-1, table.shape[-1])


def second_moments(table: Float[Array, "pairs d"], weight: Float[Array, " pairs"]) -> Float[Array, "d d"]:
    """Return Σ weight·φφᵀ. With few features, a whole batch of weights takes one product."""
    return in_full(ridge_gram(feature_table(table), weight, 0.0))


def _moments(table: Float[Array, "pairs d"], mass: Float[Array, "H S A"]) -> Float[Array, "H d d"]:
    """Return each step's Σ mass·φφᵀ."""
    return jax.vmap(lambda weight: second_moments(table, weight.ravel()))(mass)
