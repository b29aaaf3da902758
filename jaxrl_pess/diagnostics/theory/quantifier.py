"""Whether a penalty covers its estimate's error, and what follows if it does (Jin et al., section 4.1)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxrl_pess._backend import Scalar, scan_steps
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core import MDP, Dataset, InputError, Solution, inputs
from jaxrl_pess.diagnostics.theory.decomposition import true_backup, under_optimum, where_feasible
from jaxrl_pess.ops import batch

# Sixteen halvings narrow this range of β to 0.04%.
_LEAST_BETA, _MOST_BETA, _BISECTIONS = 1e-4, 1e8, 16


@jax.jit
def is_valid_quantifier(mdp: MDP, solution: Solution) -> Bool[Array, ""]:
    """Say whether |estimate − true backup| ≤ Γ at every step and feasible pair, up to rounding (Eq. 4.1)."""
    truth, penalty = true_backup(mdp, solution), _penalty(solution)
    assert solution.estimate is not None
    rounding = 4 * jnp.finfo(truth.dtype).eps * jnp.abs(truth)
    return solution.ok & jnp.all(where_feasible(mdp, jnp.abs(truth - solution.estimate) - penalty - rounding) <= 0)


@jax.jit
def pessimism_bound(mdp: MDP, solution: Solution) -> Float[Array, ""]:
    """Return 2·Σₕ E_π*[Γₕ] (Theorem 4.2). It bounds the suboptimality of `PEVI.paper` if `is_valid_quantifier`."""
    return 2 * under_optimum(mdp, _penalty(solution))


def smallest_valid_beta(
    mdp: MDP, logs: Dataset, algorithm: Callable[[Scalar], Algorithm], *, failure_probability: Scalar = 0.05
) -> Float[Array, ""]:
    """Estimate the least β whose penalty fails on at most this share of a batch of logs (Definition 4.1).

    Each log bisects ln β from 10⁻⁴ to 10⁸, to 0.1%, which assumes that a valid penalty stays valid as β grows. The
    values depend on β, so every trial β solves the log again. The result is inf if no β is enough.

    Args:
        logs: A batch of logs; or one, to get the least β that is valid on it.
        algorithm: Builds the algorithm from β, such as `lambda beta: PEVI.paper(beta=beta)`.
    """
    allowed = inputs.as_probability("failure_probability", failure_probability)

    def needed(data: Dataset) -> Array:
        def halve(bracket: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
            low, high = bracket
            middle = (low + high) / 2
            is_enough = is_valid_quantifier(mdp, solve(algorithm(jnp.exp(middle)), mdp.task, data))
            return (jnp.where(is_enough, low, middle), jnp.where(is_enough, middle, high)), is_enough

        (_, high), found = scan_steps(halve, (jnp.log(_LEAST_BETA), jnp.log(_MOST_BETA)), None, _BISECTIONS)
        return jnp.where(found.any(), jnp.exp(high), jnp.inf)

    if logs.action.ndim == 2:
        return needed(logs)
    betas = jnp.sort(batch(needed)(logs))
    return betas[jnp.argmax(jnp.arange(len(betas))[::-1] <= allowed * len(betas) * (1 + 1e-6))]


def _penalty(solution: Solution) -> Array:
    if solution.penalty is None:
        raise InputError("This solution has no table of penalties. Solve with PEVI, on finitely many states.")
    return solution.penalty
