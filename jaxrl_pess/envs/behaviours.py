"""Logging policies. Each keeps to the feasible actions; any `Policy` or table can log as well."""

import jax
import jax.numpy as jnp

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import MDP, Policy, inputs, plan


def uniform(mdp: MDP) -> Policy:
    """Take every feasible action equally often."""
    allowed = jnp.ones((mdp.num_states, mdp.num_actions)) * mdp.task.allowed
    return Policy(allowed / allowed.sum(axis=1, keepdims=True))


def epsilon_optimal(mdp: MDP, epsilon: Scalar) -> Policy:
    """Act uniformly with probability `epsilon`, and otherwise optimally."""
    share = inputs.as_share("epsilon", epsilon)
    return Policy((1 - share) * plan(mdp).policy.table + share * uniform(mdp).table[None])


def softmax(mdp: MDP, temperature: Scalar) -> Policy:
    """Take each action with probability proportional to exp(Q*/temperature)."""
    scale = inputs.as_positive("temperature", temperature)
    allowed = None if mdp.task.feasible is None else mdp.task.feasible[None]
    return Policy(jax.nn.softmax(plan(mdp).q / scale, axis=-1, where=allowed))
