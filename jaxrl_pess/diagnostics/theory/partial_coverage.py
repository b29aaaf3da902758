"""The measures of partial coverage in Uehara and Sun.

Each compares two distributions of pairs, the comparator's and the offline one. A distribution is a table [S, A], such
as `visitation` gives, or a log, which stands for its rows and also serves for continuous states.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxrl_pess._backend import Numbers, matmul, safe_divide
from jaxrl_pess.core import MDP, Dataset, InputError, Mixture, Policy, inputs, occupancy
from jaxrl_pess.diagnostics.theory.coverage import feature_rows, second_moments
from jaxrl_pess.diagnostics.theory.decomposition import discounted
from jaxrl_pess.models import ModelClass, Regulator
from jaxrl_pess.models.continuous.shift_set import gaussian_l1
from jaxrl_pess.ops import ridge_gram
from jaxrl_pess.ops.spectral import largest_multiple

Distribution = ArrayLike | Dataset
# Laws that differ by less than this are one law, as far as float32 can tell.
_SAME_LAW = 1e-5


class Coefficient(NamedTuple):
    value: Float[Array, ""]
    is_exact: bool
    """If not, the value is a lower estimate: the most that was found among draws from the prior."""


def visitation(mdp: MDP, policy: Policy | Mixture | ArrayLike) -> Float[Array, "S A"]:
    """Return the paper's d^π: the occupancy averaged over steps, discounted and scaled to sum to 1."""
    mass = discounted(mdp, occupancy(mdp, policy)).sum(axis=0)
    return mass / mass.sum()


def density_ratio(comparator: ArrayLike, offline: ArrayLike) -> Float[Array, ""]:
    """Return C, the largest ratio of two tables; inf if the comparator goes where the offline one does not."""
    wanted, held = (inputs.as_floats(name, x) for name, x in (("comparator", comparator), ("offline", offline)))
    return _ratio(wanted, inputs.as_shape("offline", held, wanted.shape)).max()


def relative_condition_number(
    features: ArrayLike | Callable[[Array, Array], ArrayLike], comparator: Distribution, offline: Distribution
) -> Float[Array, ""]:
    """Return C̄, the largest ratio of E[(xᵀφ)²] under the two. Either covariance may be singular.

    Args:
        features: An array [S, A, d], or a function of state and action.
    """

    def covariance(distribution: Distribution) -> Array:
        state, action, weight = _rows(distribution)
        if callable(features):
            phi = features
            rows = jax.vmap(lambda *pair: jnp.ravel(jnp.asarray(phi(*pair), float)))(state, action)
        elif isinstance(distribution, Dataset):
            rows = jnp.asarray(features, float).at[state, action].get(mode="fill").reshape(len(weight), -1)
        else:
            rows = feature_rows(features, np.shape(distribution))
        return ridge_gram(rows, weight, 0.0) if isinstance(distribution, Dataset) else second_moments(rows, weight)

    return 1 / largest_multiple(covariance(offline), covariance(comparator))


def concentrability(
    key: Array,
    model: ModelClass,
    truth: MDP | Regulator,
    comparator: Distribution,
    offline: Distribution,
    draws: int = 256,
) -> Coefficient:
    """Return C†, the largest ratio of E‖P − P*‖₁² under the two, over the class (Definition 1).

    It is exact for `Finite`, `LowRank` and `Tabular`, for which it is the density ratio.
    """
    if not truth.task.stationary:
        raise InputError("The coefficient is defined for one law at all steps, but this model varies by step.")
    count, both = model.num_rivals(truth.task), (_rows(comparator), _rows(offline))

    def ratio(index: Array) -> Array:
        rival = model.rival(key, truth, index)
        return _ratio(*(matmul(weight, _distances(truth, rival, state, action) ** 2) for state, action, weight in both))

    ratios = jax.lax.map(ratio, jnp.arange(count or inputs.as_count("draws", draws)))
    return Coefficient(ratios.max(), count is not None)


def _ratio(wanted: Numbers, held: Numbers) -> Array:
    return jnp.where((held == 0) & (wanted > 0), jnp.inf, safe_divide(wanted, held))


def _rows(distribution: Distribution) -> tuple[Array, Array, Array]:
    if isinstance(distribution, Dataset):
        log = distribution.without_junk()
        state, action, weight = (jax.lax.collapse(x, 0, 2) for x in (log.state, log.action, log.row_weight))
        return state, action, weight / weight.sum()
    table = jnp.asarray(inputs.as_floats("A distribution", distribution))
    if table.ndim != 2:
        raise InputError(f"A distribution has shape {table.shape}; give a table [S, A] from visitation, or a log.")
    state, action = jnp.indices(table.shape).reshape(2, -1)
    return state, action, table.ravel()


def _distances(truth: MDP | Regulator, rival: Any, state: Array, action: Array) -> Array:
    """Return the L1 distance between the two models' laws at these pairs."""
    if isinstance(truth, MDP):
        distances = jnp.abs(truth.transitions - rival.transitions).sum(axis=-1)[state, action]
        return jnp.where(distances < _SAME_LAW, 0, distances)
    shifts = jax.vmap(truth.mean)(state, action) - jax.vmap(rival.mean)(state, action)
    return gaussian_l1(jnp.linalg.norm(shifts, axis=1) / truth.noise)
