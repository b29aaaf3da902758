"""A known model: what studies collect logs from and score policies in."""

from types import ModuleType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, Numbers, Scalar
from jaxrl_pess._backend.reductions import row_sums
from jaxrl_pess.core import inputs
from jaxrl_pess.core.dynamics import Dense, Dynamics, Operator, Sparse
from jaxrl_pess.core.inputs import ArrayOrList
from jaxrl_pess.core.module import Module, assemble, replace
from jaxrl_pess.core.noise import Noise
from jaxrl_pess.core.status import InputError, Status, require
from jaxrl_pess.core.task import Task, check_feasible

_NEGATIVE = "The transitions of {pair} include {value:.6g}. Make them probabilities."
_NOT_ONE = (
    "The transitions of {pair} sum to {value:.6g}. "
    "Make them sum to 1, or to 0 at every step if the action is infeasible."
)
_NOT_FINITE = "The reward of {pair} is not finite. Give a number, or -inf at every step if the action is infeasible."


class Outcomes(NamedTuple):
    """Sparse transitions: up to M outcomes for each pair, as arrays [S, A, M] or [H, S, A, M].

    Outcomes may repeat a next state. Give the unused ones probability 0.
    """

    probability: ArrayOrList
    next_state: ArrayOrList
    terminated: ArrayOrList = False


class MDP(Module):
    """A finite episodic Markov decision process.

    An action with an all-zero row of transitions, or a reward of −inf, is infeasible.

    Args:
        transitions: Next-state probabilities [S, A, S] or [H, S, A, S], or `Outcomes`.
        rewards: Mean rewards [S, A] or [H, S, A]. Leave them out if you give `transition_rewards`.
        initial: [S], the start distribution.
        horizon: The most steps in an episode, H.
        discount: Step h counts discount**h.
        transition_rewards: A reward for each transition, shaped like `transitions`.
        terminal: [S], the states on entering which an episode ends.
        feasible: [S, A], which actions each state allows.
        noise: `Bernoulli()` or `Gaussian(scale)`, applied to logged rewards.
        reward_range: What learners are told that a step can pay. By default, the span of the rewards.
    """

    task: Task
    """What a learner may know: the sizes, reward range, discount, feasible actions and start distribution."""
    dynamics: Operator
    mean_rewards: Float[Array, "#H S A"]
    outcome_rewards: Float[Array, "#H S A M"] | None
    noise: Noise | None

    def __init__(
        self,
        transitions: ArrayOrList | Outcomes,
        rewards: ArrayOrList | None = None,
        initial: ArrayOrList | None = None,
        horizon: int | None = None,
        *,
        discount: Scalar = 1.0,
        transition_rewards: ArrayOrList | None = None,
        terminal: ArrayOrList | None = None,
        feasible: ArrayOrList | None = None,
        noise: Noise | None = None,
        reward_range: tuple[Scalar, Scalar] | None = None,
    ) -> None:
        if initial is None or (rewards is None) == (transition_rewards is None):
            raise InputError("An MDP needs `initial`, and exactly one of `rewards` and `transition_rewards`.")
        horizon = inputs.as_count("horizon", horizon)
        # Known arrays stay in NumPy, so that their checks can raise.
        xp: ModuleType = jnp if inputs.is_traced(transitions, rewards, transition_rewards, terminal, feasible) else np

        probability = _read_probability(transitions, horizon)
        _, states, actions, _ = probability.shape
        paid = _read_rewards(xp, rewards, transition_rewards, probability, horizon)
        ends = None if terminal is None else inputs.as_mask("terminal", terminal, (states,))

        permitted = ~(paid == -np.inf).any(-1).all(0)
        if feasible is not None:
            permitted &= inputs.as_mask("feasible", feasible, (states, actions))
        if feasible is not None or (xp is np and not permitted.all()):
            # What an infeasible action leads to is never used, but a NaN there would spread through products.
            probability = xp.where(permitted[None, :, :, None], probability, 0)
        allowed, status = _check_rows(xp, probability, paid, ends, permitted)
        status |= check_feasible(allowed)
        counted = allowed[None, :, :, None] & (True if transition_rewards is None else probability > 0)
        span = xp.where(counted, paid, np.inf).min(), xp.where(counted, paid, -np.inf).max()
        widest = span if noise is None else noise.reward_range(*span)
        self.task = task = Task(
            horizon,
            states,
            actions,
            widest if reward_range is None else reward_range,
            discount=discount,
            stationary=len(probability) == len(paid) == 1,
            feasible=None if xp is np and allowed.all() else allowed,
            initial=initial,
            bounded=noise is None or noise.bounded,
        )
        status |= _check_span(span, widest, task)

        paid = xp.where(allowed[None, :, :, None], paid, 0)
        self.dynamics, successor_status = _build_dynamics(xp, transitions, probability, ends)
        self.outcome_rewards = None if transition_rewards is None else jnp.asarray(paid)
        self.mean_rewards = jnp.asarray(paid[..., 0] if transition_rewards is None else (probability * paid).sum(-1))
        self.noise = noise
        self.task = replace(task, status=task.status | status | successor_status)

    @staticmethod
    def of(task: Task, dynamics: Operator, rewards: Float[Array, "#H S A"]) -> "MDP":
        """Put a model together from parts that need no check. The task must have a start distribution."""
        return assemble(MDP, task=task, dynamics=dynamics, mean_rewards=rewards, outcome_rewards=None, noise=None)

    @property
    def sampled(self) -> Dynamics:
        if not isinstance(self.dynamics, Dynamics):
            raise InputError("A learned model cannot be sampled. Build an MDP from its transitions and rewards.")
        return self.dynamics

    @property
    def horizon(self) -> int:
        return self.task.horizon

    @property
    def num_states(self) -> int:
        return self.task.num_states

    @property
    def num_actions(self) -> int:
        return self.task.num_actions

    @property
    def initial(self) -> Float[Array, " S"]:
        assert self.task.initial is not None
        return self.task.initial

    @property
    def status(self) -> Flags:
        """Nonzero if the model was built under `jit` from invalid arrays."""
        return self.task.status

    @property
    def transitions(self) -> Float[Array, "*H S A S"]:
        """Next-state probabilities as a dense array, with a step axis only if they vary."""
        rows = self.dynamics.dense()
        dense = rows.reshape(*rows.shape[:-2], self.num_states, self.num_actions, self.num_states)
        return dense.squeeze(-4) if dense.shape[-4] == 1 else dense

    @property
    def rewards(self) -> Float[Array, "*H S A"]:
        """Mean rewards, with a step axis only if they vary."""
        return self.mean_rewards.squeeze(-3) if self.mean_rewards.shape[-3] == 1 else self.mean_rewards


def _read_probability(transitions: ArrayOrList | Outcomes, horizon: int) -> Numbers:
    is_sparse = isinstance(transitions, Outcomes)
    probability = inputs.as_floats("transitions", transitions.probability if is_sparse else transitions)
    if probability.ndim not in (3, 4) or 0 in probability.shape:
        raise InputError(f"transitions has shape {probability.shape}; it must be [S, A, S] or [H, S, A, S].")
    states, actions, outcomes = probability.shape[-3:]
    if not is_sparse and states != actions == outcomes:
        raise InputError(
            f"transitions has shape {probability.shape}, which looks like [A, S, S]; it must be [S, A, S]. "
            "Transpose it with np.swapaxes(transitions, -3, -2)."
        )
    shape = states, actions, outcomes if is_sparse else states
    return inputs.with_step_axis("transitions", probability, horizon, shape)


def _read_rewards(
    xp: ModuleType, rewards: object, transition_rewards: object, probability: Numbers, horizon: int
) -> Numbers:
    """Return rewards [#H, S, A, #M]: one for each pair, or for each outcome."""
    if transition_rewards is None:
        paid = inputs.as_floats("rewards", rewards)
        return inputs.with_step_axis("rewards", paid, horizon, probability.shape[1:3])[..., None]
    paid = inputs.as_floats("transition_rewards", transition_rewards)
    paid = inputs.with_step_axis("transition_rewards", paid, horizon, probability.shape[1:])
    return xp.where(probability > 0, paid, 0)


def _check_span(span: tuple[Scalar, Scalar], widest: tuple[Scalar, Scalar], task: Task) -> Flags:
    """The means' span must lie within the noise's, and that within the task's range."""
    return require(
        (span[0] >= widest[0]) & (span[1] <= widest[1]) & task.allows_reward(widest[0]) & task.allows_reward(widest[1]),
        Status.BAD_MODEL,
        lambda: (
            f"Rewards run from {span[0]:g} to {span[1]:g}, which reward_range or the noise does not allow. "
            "Widen reward_range; with Bernoulli noise, keep the means in [0, 1] and let the range cover it."
        ),
    )


def _check_rows(
    xp: ModuleType, probability: Numbers, paid: Numbers, terminal: Numbers | None, permitted: Numbers
) -> tuple[Numbers, Flags]:
    """Return which pairs are feasible, and the status of their probabilities and rewards."""
    total = probability.sum(-1, dtype=float) if xp is np else row_sums(jnp.asarray(probability))
    if terminal is not None:  # nothing follows a terminal state, so its rows may be left empty
        total = xp.where((total == 0) & terminal[None, :, None], 1, total)
    allowed = permitted & (total != 0).any(0)
    status = _require_at(probability >= 0, probability, _NEGATIVE)
    status |= _require_at(inputs.is_distribution(total, 0) | ~allowed[None], total, _NOT_ONE)
    return allowed, status | _require_at(xp.isfinite(paid).all(-1) | ~allowed[None], paid, _NOT_FINITE)


def _require_at(holds: Numbers, values: Numbers, message: str) -> Flags:
    """Check an array [#H, S, A, ...]. The message may name the first bad `pair`, and its `value`."""

    def explain(*at: int) -> str:
        return message.format(pair=inputs.place(len(values), *at[:3]), value=values[at])

    return require(holds, Status.BAD_MODEL, explain)


def _build_dynamics(
    xp: ModuleType, transitions: object, probability: Numbers, terminal: Numbers | None
) -> tuple[Dynamics, Flags]:
    steps, states, _, outcomes = probability.shape
    rows = jnp.asarray(probability.reshape(steps, -1, outcomes))
    if not isinstance(transitions, Outcomes):
        return Dense(states, rows, None if terminal is None else jnp.asarray(terminal[None])), 0
    next_state = inputs.as_indices("next_state", transitions.next_state)
    next_state = inputs.with_step_axis("next_state", next_state, steps, probability.shape[1:])
    next_state = xp.where(probability > 0, next_state, 0)
    leads_nowhere = f"An outcome of {{pair}} leads to no state; number states from 0 to {states - 1}."
    status = _require_at(((next_state >= 0) & (next_state < states)).all(-1), next_state, leads_nowhere)
    ends = inputs.as_numbers("terminated", transitions.terminated) != 0
    if ends.ndim:
        ends = inputs.with_step_axis("terminated", ends, steps, probability.shape[1:])
    if terminal is not None:
        ends = ends | xp.asarray(terminal)[next_state]
    return Sparse(states, rows, jnp.asarray((next_state + states * ends).reshape(rows.shape), jnp.uint32)), status
