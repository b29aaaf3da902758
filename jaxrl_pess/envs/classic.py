"""Small problems with a point to make."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import MDP, Gaussian, InputError, Noise, Outcomes, inputs


def bandit(means: Sequence[float] | ArrayLike, noise: Noise | None = None) -> MDP:
    """Return a problem of one state and one step, whose arms have these mean rewards."""
    arms = inputs.as_floats("means", means)
    if arms.ndim != 1:
        raise InputError(f"means has shape {arms.shape}; give one number for each arm.")
    return MDP(np.ones((1, len(arms), 1)), arms[None], np.ones(1), horizon=1, noise=noise)


def many_armed_bandit(arms: int = 100, gap: Scalar = 0.5) -> MDP:
    """Return the bandit of Jin et al., section 3.2: the last arm pays `gap`, the rest 0, all with N(0, 1) noise.

    When the log favours the best arm, some rarely pulled arm looks better by chance, and plug-in picks it.
    The best arm is last so that breaking ties towards the lowest action cannot find it.
    """
    is_last, numbers = np.arange(inputs.as_count("arms", arms)) == arms - 1, jnp if inputs.is_traced(gap) else np
    return bandit(numbers.where(is_last, gap, 0), Gaussian(1.0))


def river_swim(horizon: int = 20, states: int = 6, discount: Scalar = 1.0) -> MDP:
    """Return RiverSwim: drifting left (action 0) pays 5 at the bank, and swimming right pays 10,000 at the source."""
    if inputs.as_count("states", states) < 2:
        raise InputError("RiverSwim needs at least 2 states.")
    left = np.eye(states, k=-1)
    right = 0.1 * np.eye(states, k=-1) + 0.6 * np.eye(states) + 0.3 * np.eye(states, k=1)
    left[0, 0], right[0, 0], right[-1, -2:] = 1, 0.7, (0.7, 0.3)
    rewards = np.zeros((states, 2, states))
    rewards[0, 0, 0], rewards[-1, 1, -1] = 5, 10_000
    transitions = np.stack([left, right], axis=1)
    return MDP(transitions, None, np.eye(states)[0], horizon, transition_rewards=rewards, discount=discount)


def gambler(goal: int = 50, heads: Scalar = 0.45, horizon: int = 100) -> MDP:
    """Return the gambler's problem: stake up to min(s, goal − s) on a coin, and get 1 on reaching `goal`.

    The action is the stake. Action 0 gives up, and is worth 0. The start is uniform over all of 0 to `goal`.
    """
    capital, stake = np.indices((inputs.as_count("goal", goal) + 1, goal // 2 + 1))
    feasible = stake <= np.minimum(capital, goal - capital)
    next_state = np.where((feasible & (stake > 0))[..., None], capital[..., None] + stake[..., None] * [1, -1], 0)
    chance = inputs.as_share("heads", heads)
    probability = np.broadcast_to([1.0, 0.0], next_state.shape) * (2 * chance - 1) + (1 - chance)
    initial = np.full(goal + 1, 1 / (goal + 1))
    outcomes, wins = Outcomes(probability, next_state), next_state == goal
    return MDP(outcomes, None, initial, horizon, transition_rewards=wins, feasible=feasible, reward_range=(0, 1))
