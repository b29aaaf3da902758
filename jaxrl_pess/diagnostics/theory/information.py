"""Information gain and effective dimensions (Jin et al., sections 4.2 and 4.4), for any estimator."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Scalar, linalg, safe_sqrt, scan_steps
from jaxrl_pess.core import MDP, Task, inputs
from jaxrl_pess.diagnostics.theory.decomposition import optimal_occupancy, under_optimum
from jaxrl_pess.estimators.experience import Targets
from jaxrl_pess.estimators.pairs import from_pairs, to_pairs
from jaxrl_pess.estimators.protocol import Estimator, Logged


@jax.jit
def widths(
    task: Task, counts: Float[Array, "H S A"], estimator: Estimator, ridge: Scalar = 1.0
) -> Float[Array, "H S A"]:
    """Return sqrt(φᵀΛₕ⁻¹φ) for every pair, given each step's counts: from `log_counts`, or expected ones."""
    prepared, status = _prepare(estimator, task)
    width, flags = jax.vmap(lambda count: _width(prepared, to_pairs(count), ridge))(counts)
    tables = jax.vmap(partial(from_pairs, num_states=task.num_states))(width)
    return jnp.where((status | jnp.max(flags)) == 0, tables, jnp.nan)


def expected_width(mdp: MDP, width: Float[Array, "H S A"]) -> Float[Array, ""]:
    """Return Σₕ E_π*[width]: the intrinsic uncertainty of Theorems 4.4 and 4.7, without the factor 2β."""
    return under_optimum(mdp, width)


def information_quantity(mdp: MDP, width: Float[Array, "H S A"]) -> Float[Array, ""]:
    """Return the I_D of Eq. 4.22, by way of the identity that one more point adds ln(1 + width²) to the log det."""
    return under_optimum(mdp, safe_sqrt(jnp.log1p(width**2)))


def effective_dimension(mdp: MDP, width: Float[Array, "H S A"]) -> Float[Array, ""]:
    """Return Σₕ sqrt(E_π*[width²]) (Definition 4.12).

    With the widths of a log's folds it is the sample one; with those of K/H times an occupancy, the population one.
    """
    return safe_sqrt(jnp.sum(optimal_occupancy(mdp) * width**2, axis=(1, 2))).sum()


def information_gain(gram: Float[Array, "n n"], ridge: Scalar = 1.0) -> Float[Array, ""]:
    """Return ½·ln det(I + gram/ridge), for the kernel matrix of some inputs, or equally for their Σ φφᵀ."""
    return jnp.log(jnp.diag(linalg.cholesky(jnp.eye(len(gram)) + gram / inputs.as_positive("ridge", ridge)))).sum()


@partial(jax.jit, static_argnames="points")
def maximal_information_gain(task: Task, points: int, estimator: Estimator, ridge: Scalar = 1.0) -> tuple[Array, Array]:
    """Return a lower and an upper bound on G(n, λ), the most that `points` pairs can gain (Eq. 4.20).

    Pairs may repeat. The lower bound is the greedy choice's gain, which submodularity puts within 1 − 1/e of the best.
    """
    prepared, status = _prepare(estimator, task)

    def add_widest(count: Array, _: None) -> tuple[Array, Array]:
        width, flags = _width(prepared, count, ridge)
        gain = jnp.where((status | flags) == 0, jnp.log1p(width.max() ** 2) / 2, jnp.nan)
        return count.at[width.argmax()].add(1), gain

    greedy = scan_steps(add_widest, jnp.zeros(task.num_pairs), None, inputs.as_count("points", points))[1].sum()
    return greedy, greedy / (1 - 1 / jnp.e)


def _prepare(estimator: Estimator, task: Task) -> tuple[Estimator, Flags]:
    state, action = (to_pairs(x) for x in jnp.indices((task.num_states, task.num_actions)))
    return estimator.prepare(task, Logged(state, action, jnp.ones(task.num_pairs), task.num_pairs, False))


def _width(prepared: Estimator, count: Array, ridge: Scalar) -> tuple[Array, Flags]:
    fit, flags = prepared.fit(count, ridge)
    return prepared.predict(fit, Targets(count, jnp.zeros_like(count), jnp.zeros(()))).width, flags
