"""Where a policy's suboptimality comes from (Jin et al., section 3.1)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess.core import MDP, InputError, Solution, occupancy, plan
from jaxrl_pess.core.planning import expected_next


class Decomposition(NamedTuple):
    """The three terms of Lemma 3.1, which sum to the suboptimality."""

    spurious_correlation: Float[Array, ""]
    intrinsic_uncertainty: Float[Array, ""]
    optimisation_error: Float[Array, ""]


@jax.jit
def evaluation_error(mdp: MDP, solution: Solution) -> Float[Array, "H S A"]:
    """Return ι, the true backup of the solution's values less its Q (Eq. 3.1); 0 at infeasible pairs."""
    return where_feasible(mdp, true_backup(mdp, solution) - _q(mdp, solution))


@jax.jit
def decompose(mdp: MDP, solution: Solution) -> Decomposition:
    """Split the suboptimality of the solution's policy (Lemma 3.1). With a discount, step h counts discount**h."""
    error, best = evaluation_error(mdp, solution), plan(mdp).policy
    regret = jnp.sum(_q(mdp, solution) * (best.table - solution.policy.table), axis=-1, keepdims=True)
    spurious = -jnp.sum(discounted(mdp, occupancy(mdp, solution.policy)) * error)
    return Decomposition(spurious, under_optimum(mdp, error), under_optimum(mdp, regret))


def true_backup(mdp: MDP, solution: Solution) -> Float[Array, "H S A"]:
    """Return the true Bellman operator applied to the solution's next values, at every step."""
    _q(mdp, solution)
    assert solution.v is not None
    return mdp.mean_rewards + expected_next(mdp, solution.v)


def optimal_occupancy(mdp: MDP) -> Float[Array, "H S A"]:
    """Return the occupancy of π*, which among optimal policies is the one that `plan` returns."""
    return occupancy(mdp, plan(mdp).policy)


def under_optimum(mdp: MDP, quantity: Float[Array, "H S #A"]) -> Float[Array, ""]:
    """Return the discounted sum over steps of the expectation under π*."""
    mass = discounted(mdp, optimal_occupancy(mdp))
    return jnp.sum(jnp.where(mass == 0, 0, mass * quantity))


def discounted(mdp: MDP, per_step: Float[Array, "H S A"]) -> Float[Array, "H S A"]:
    return per_step * mdp.task.discounts[:, None, None]


def where_feasible(mdp: MDP, quantity: Float[Array, "H S A"]) -> Float[Array, "H S A"]:
    return quantity if mdp.task.feasible is None else jnp.where(mdp.task.feasible[None], quantity, 0)


def _q(mdp: MDP, solution: Solution) -> Array:
    if not isinstance(mdp, MDP) or solution.q is None or solution.q.shape != (mdp.horizon, *mdp.mean_rewards.shape[1:]):
        raise InputError("Diagnostics need an MDP and one solution of its task. Map them over a batch with batch.")
    return solution.q
