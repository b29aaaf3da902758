"""Take out what all of a problem's rewards share, so that neither step sizes nor rounding depend on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags
from jaxrl_pess.core import Dataset, RewardFunction, Solution, Status, Task, replace, require
from jaxrl_pess.estimators.experience import is_pooled, may_end_early

# As a share of the rewards' spread.
_MOST_ROUNDING = 0.01


class RewardLevel(NamedTuple):
    """Where a problem's rewards lie."""

    shared: Float[Array, ""]
    """How far the rewards all lie from 0. It is 0 if episodes can end early, as it then bears on the policy."""
    spread: Float[Array, ""]
    """The largest reward less the least."""

    @staticmethod
    def of(task: Task, data: Dataset) -> "RewardLevel":
        """Measure the known rewards, or else the logged ones: a task's range may be far wider than either."""
        rewards, counts = (data.reward, data.row_weight > 0) if task.rewards is None else (task.rewards, task.allowed)
        rewards, counts = jax.lax.stop_gradient(rewards), jnp.broadcast_to(counts, rewards.shape)
        extremes = jnp.where(counts, rewards, jnp.inf).min(), jnp.where(counts, rewards, -jnp.inf).max()
        least, most = jnp.clip(jnp.stack(extremes), *task.reward_range)
        may_end = may_end_early(task, data, is_pooled(task, data))
        return RewardLevel(jnp.where(may_end, 0, jnp.clip(0, least, most)), most - least)

    def check_rounding(self, task: Task) -> Flags:
        """Flag values so far from 0 that rounding blurs the differences between rewards."""
        rounding = jnp.finfo(self.shared.dtype).eps * jnp.abs(self.shared) * task.discounts.sum()
        return require((self.spread <= 0) | ~(rounding > _MOST_ROUNDING * self.spread), Status.ILL_CONDITIONED)


def raised_task(task: Task, amount: Array) -> Task:
    """Return the task in which every step pays `amount` more."""
    function = task.reward_function
    return replace(
        task,
        reward_range=tuple(bound + amount for bound in task.reward_range),
        rewards=None if task.rewards is None else task.rewards + amount,
        reward_function=None if function is None else jax.tree_util.Partial(_raised_reward, function, amount),
    )


def raised_solution(solution: Solution, task: Task, amount: Array) -> Solution:
    """Return the solution of the task in which every step pays `amount` more."""
    gain = amount * jnp.cumsum(task.discounts)[::-1]
    gains = dict.fromkeys(("value", "lower", "upper"), gain[0]) | {"v": gain[:, None], "q": gain[:, None, None]}
    raised = {name: old + more for name, more in gains.items() if (old := getattr(solution, name)) is not None}
    if (worst := solution.worst_model) is not None:
        raised["worst_model"] = replace(
            worst, task=raised_task(worst.task, amount), mean_rewards=worst.mean_rewards + amount
        )
    return replace(solution, **raised)


def _raised_reward(function: RewardFunction, amount: Array, state: Array, action: Array) -> Array:
    return function(state, action) + amount
