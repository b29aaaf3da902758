"""PEVI tailored to the hard instance (Jin et al., appendix C.4)."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Scalar, safe_divide
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.core import Dataset, InputError, Policy, Solution, Status, Task, inputs, require
from jaxrl_pess.ops import tally

_START, _GOOD = 0, 1


class RefinedPEVI(Algorithm):
    """PEVI that knows everything about `envs.hard_instance` but the first step's chances (Eqs. C.28 to C.31).

    Each first action is worth (H − 1)·(its success rate − sqrt(ln(2A/ξ) / (1 + n))). On any other problem this is
    meaningless, so a log that the hard instance cannot produce is flagged.
    """

    failure_probability: Scalar

    def __init__(self, failure_probability: Scalar = 0.05) -> None:
        self.failure_probability = inputs.as_probability("failure_probability", failure_probability)

    def run(self, task: Task, data: Dataset, key: Array | None) -> Solution:
        if task.num_states != 3 or not data.timed:
            raise InputError("RefinedPEVI is only for episodes of envs.hard_instance. For other problems use PEVI.")
        actions, weight, (_, most) = task.num_actions, data.row_weight, task.value_range()
        data = data.without_junk()
        succeeded = (data.next_state[:, 0] == _GOOD).astype(float)
        pulls, successes = tally(jnp.clip(data.action[:, 0], 0, actions - 1), weight[:, 0], succeeded, actions)
        prize = task.discount * most[1]

        shape = task.horizon, 3, actions
        estimate = (
            jnp.zeros(shape).at[:, _GOOD].set(most[:-1, None]).at[0, _START].set(prize * safe_divide(successes, pulls))
        )
        radius = prize * jnp.sqrt(jnp.log(2 * actions / self.failure_probability) / (1 + pulls))
        # The start state cannot recur, and is valued at 0 after the first step with a penalty that admits as much.
        penalty = jnp.zeros(shape).at[:, _START].set(most[:-1, None]).at[0, _START].set(radius)
        q = jnp.maximum(estimate - penalty, 0)
        policy = Policy(actions=q.argmax(axis=-1), num_actions=actions)

        is_first = jnp.arange(weight.shape[1])[None] == 0
        moves_right = jnp.where(
            is_first, (data.state == _START) & (data.next_state != _START), data.next_state == data.state
        )
        status = require((moves_right & (data.reward == (data.state == _GOOD))) | (weight == 0), Status.WRONG_PROBLEM)
        v = q.max(axis=-1)
        return Solution(v[0, _START], v, q, policy, jnp.int32(status), "penalised estimate", estimate, penalty)
