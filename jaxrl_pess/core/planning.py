"""Exact dynamic programming in a known model."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Scalar, matmul, scan_steps, sum_along
from jaxrl_pess._backend.sharding import on_any_mesh
from jaxrl_pess.core.acting import AbstractPolicy, Mixture
from jaxrl_pess.core.dynamics import Dense, Operator, Sparse
from jaxrl_pess.core.inputs import ArrayOrList
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.policy import Policy, for_task
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.core.task import Task
from jaxrl_pess.ops import backward_induction, greedy


@jax.jit
@on_any_mesh
def plan(mdp: MDP) -> Solution[Policy]:
    """Return an optimal policy, ties to the lowest action, with its exact values."""

    def backup(next_values: Array, step: tuple[Operator, Array, Array]) -> tuple[Array, tuple[Array, Array, Array]]:
        dynamics, rewards, left_out = step
        q = rewards + dynamics.expect(mdp.task.discount * next_values)
        values, actions = greedy(q if mdp.task.feasible is None else jnp.where(mdp.task.feasible, q, -jnp.inf))
        return values, (values + left_out, q + left_out, actions)

    shared = _shared_reward(mdp)
    left_out = shared * jnp.cumsum(mdp.task.discounts)[::-1]
    per_step = mdp.dynamics.for_repeated_use(), mdp.mean_rewards - shared, left_out
    first, (v, q, actions) = backward_induction(backup, jnp.zeros(mdp.num_states), per_step, mdp.horizon)
    return _exact(mdp, first + left_out[0], v, q, Policy(actions=actions, num_actions=mdp.num_actions), 0)


def _shared_reward(mdp: MDP) -> Scalar:
    """Return what every step is sure to pay. Over a long horizon it would round away the gaps between actions."""
    dynamics = mdp.dynamics
    if isinstance(dynamics, Sparse):
        may_end = dynamics.successor.max() >= mdp.num_states
    elif isinstance(dynamics, Dense) and dynamics.terminal is None:
        may_end = False
    else:
        return 0.0
    return jax.lax.stop_gradient(jnp.clip(0, *mdp.task.step_range(may_end)))


def evaluate(mdp: MDP, policy: AbstractPolicy | ArrayOrList) -> Float[Array, ""]:
    """Return the exact value of a `Policy`, or of probabilities [S, A] or [H, S, A], from the start distribution."""
    if isinstance(policy, Mixture):
        return policy.average(partial(evaluate, mdp))
    return _value(mdp, *for_task(policy, mdp.task))


def policy_values(mdp: MDP, policy: AbstractPolicy | ArrayOrList) -> Solution[Policy]:
    """Like `evaluate`, with the value of every state and pair at every step."""
    return _policy_values(mdp, *for_task(policy, mdp.task))


def suboptimality(mdp: MDP, policy: AbstractPolicy | ArrayOrList) -> Float[Array, ""]:
    """Return the optimal value less the policy's (Jin et al., Eq. 2.6, averaged over the start distribution)."""
    return plan(mdp).value - evaluate(mdp, policy)


def occupancy(mdp: MDP, policy: AbstractPolicy | ArrayOrList) -> Float[Array, "H S A"]:
    """Return the chance that step h takes action a in state s. It is not discounted, and ended episodes drop out."""
    if isinstance(policy, Mixture):
        return policy.average(partial(occupancy, mdp))
    return _occupancy(mdp, *for_task(policy, mdp.task))


@jax.jit
def _value(mdp: MDP, policy: Policy, status: Flags) -> Array:
    return _policy_values(mdp, policy, status).value


@jax.jit
@on_any_mesh
def _policy_values(mdp: MDP, policy: Policy, status: Flags) -> Solution[Policy]:
    first, (v, q) = _backward(mdp, policy)
    every_step = jax.tree.map(lambda x: jnp.broadcast_to(x, (mdp.horizon, *x.shape[1:])), policy)
    return _exact(mdp, first, v, q, every_step, status)


@jax.jit
@on_any_mesh
def _occupancy(mdp: MDP, policy: Policy, status: Flags) -> Array:
    return jnp.where((mdp.status | status) == 0, mass_under(mdp, policy), jnp.nan)


def values_under(mdp: MDP, policy: Policy) -> tuple[Float[Array, "H S"], Float[Array, "H S A"]]:
    """Return V and Q, with no checks, for a policy that has a leading axis of steps."""
    return _backward(mdp, policy)[1]


def expected_next(mdp: MDP, v: Float[Array, "H S"]) -> Float[Array, "H S A"]:
    """Return each pair's discounted expectation of the next step's values, for all steps at once."""
    later = mdp.task.discount * jnp.pad(v[1:], [(0, 1), (0, 0)])
    # With one law, all the steps are one product. A sparse law would hold a gathered copy of its outcomes for each.
    if all(len(leaf) == 1 for leaf in jax.tree.leaves(mdp.dynamics)) and not isinstance(mdp.dynamics, Sparse):
        return jax.vmap(jax.tree.map(lambda x: x[0], mdp.dynamics).expect)(later)
    return scan_steps(lambda _, step: (None, step[0].expect(step[1])), None, (mdp.dynamics, later), len(v))[1]


def mass_under(mdp: MDP, policy: Policy) -> Float[Array, "H S A"]:
    """Return the occupancy, with no checks."""

    def advance(mass: Array, step: tuple[Operator, Policy]) -> tuple[Array, Array]:
        dynamics, rule = step
        pairs = mass[:, None] * rule.table
        return dynamics.push(pairs), pairs

    return scan_steps(advance, mdp.initial.astype(float), (mdp.dynamics, policy), mdp.horizon)[1]


def value_under(mdp: MDP, policy: Policy, otherwise: Float[Array, " H"] | None = None) -> Float[Array, ""]:
    """Return the value from the start distribution, with no checks.

    Args:
        otherwise: What each step is worth in a state whose probabilities are all 0.
    """
    return matmul(mdp.initial, _backward(mdp, policy, otherwise)[0])


def _backward(mdp: MDP, policy: Policy, otherwise: Array | None = None) -> tuple[Array, tuple[Array, Array]]:
    def backup(later: Array, step: tuple[Operator, Array, Policy, Array | None]) -> tuple[Array, tuple[Array, Array]]:
        dynamics, rewards, rule, floor = step
        discounted = mdp.task.discount * later
        q = rewards + dynamics.expect(discounted)
        if rule.actions is None:
            values = sum_along(rule.table * q) if floor is None else floor + sum_along(rule.table * (q - floor))
        else:  # only the chosen rows are needed; the compiler drops `q` if no one reads it
            action = jnp.clip(rule.actions, 0, mdp.num_actions - 1)
            values = dynamics.backup_at(rewards, discounted, action)
        return values, (values, q)

    per_step = mdp.dynamics.for_repeated_use(), mdp.mean_rewards, policy, otherwise
    return backward_induction(backup, jnp.zeros(mdp.num_states), per_step, mdp.horizon)


def _exact(mdp: MDP, first: Array, v: Array, q: Array, policy: Policy, status: Flags) -> Solution[Policy]:
    value, q = matmul(mdp.initial, first), floor_infeasible(mdp.task, q)
    return Solution(value, v, q, policy, jnp.int32(status), "exact").flag(mdp.status)


def floor_infeasible(task: Task, q: Float[Array, "H S A"]) -> Float[Array, "H S A"]:
    """Report infeasible pairs at the least possible value. At −inf, 0·q would be NaN."""
    return q if task.feasible is None else jnp.where(task.feasible[None], q, task.value_range()[0][:-1, None, None])
