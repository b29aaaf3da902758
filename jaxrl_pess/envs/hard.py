"""The instance behind the lower bound of Jin et al. (section 5.3.1)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import MDP, Dataset, InputError, inputs


def hard_instance(
    first: Scalar, second: Scalar, actions: int = 3, horizon: int = 2
) -> tuple[MDP, Float[Array, "3 A A+2"]]:
    """Return the linear MDP M(p₁, p₂, min(p₁, p₂)) of Eqs. 5.6 to 5.8, and its features (Eq. 5.9).

    From state 0, action j leads with chance pⱼ to state 1, which pays 1 at each later step, and otherwise to
    state 2, which pays nothing. The paper keeps the chances in [1/4, 3/4].
    """
    if inputs.as_count("actions", actions) < 3 or inputs.as_count("horizon", horizon) < 2:
        raise InputError("The hard instance needs at least 3 actions and a horizon of at least 2.")
    first, second = inputs.as_probability("first", first), inputs.as_probability("second", second)
    chance = jnp.full(actions, jnp.minimum(first, second)).at[0].set(first).at[1].set(second)
    stays = jnp.tile(jnp.eye(3)[:, None], (1, actions, 1))
    transitions = stays.at[0].set(jnp.stack([0 * chance, chance, 1 - chance], axis=1))
    rewards = np.tile([[0.0], [1.0], [0.0]], (1, actions))
    feature = np.array([np.arange(actions), np.full(actions, actions), np.full(actions, actions + 1)])
    return MDP(transitions, rewards, np.eye(3)[0], horizon), jax.nn.one_hot(feature, actions + 2)


def hard_instance_log(key: Array, mdp: MDP, pulls: Sequence[int]) -> Dataset:
    """Return the paper's log of a `hard_instance`, in which exactly `pulls[j]` episodes start with action j."""
    if len(pulls) != mdp.num_actions or min(pulls) < 0 or sum(pulls) == 0:
        raise InputError(f"pulls is {pulls}; give a count for each of the {mdp.num_actions} actions, not all 0.")
    first = np.repeat(np.arange(len(pulls)), pulls)
    reached = jnp.where(jax.random.bernoulli(key, mdp.transitions[0, first, 1]), 1, 2)
    next_state = jnp.tile(reached[:, None], (1, mdp.horizon))
    state = next_state.at[:, 0].set(0)
    return Dataset.from_episodes(state, np.tile(first[:, None], (1, mdp.horizon)), state == 1, next_state)
