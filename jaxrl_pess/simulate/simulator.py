"""Problems with continuous states: logs and values come from simulation."""

import abc
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_pess._backend import Scalar, matmul, scan_steps
from jaxrl_pess._backend.sharding import on_any_mesh
from jaxrl_pess.core import (
    AbstractPolicy,
    ArrayOrList,
    ContinuousPolicy,
    Dataset,
    Mixture,
    Rule,
    Task,
    inputs,
    on_vectors,
)
from jaxrl_pess.core.module import Module
from jaxrl_pess.core.status import InputError


class Simulator(Module):
    """An episodic problem whose states are vectors. Set `task` in a subclass, and supply `reset` and `step`.

    Both are written for one episode, and run under `jit` and `vmap`. So they draw only from their key, and branch with
    `jnp.where`. A state keeps its shape and its floating-point type, and a reward lies in the task's `reward_range`
    unless the task has `bounded=False`. The library ends an episode at the horizon. `checks.simulator` tests all this.

    `value` and `epsilon_optimal` are optional. Fields that set a shape or a branch are `field(static=True)`.
    """

    task: Task

    @abc.abstractmethod
    def reset(self, key: Array) -> Float[Array, " dim"]:
        """Draw a start state."""

    @abc.abstractmethod
    def step(
        self, key: Array, state: Float[Array, " dim"], action: Int[Array, ""]
    ) -> tuple[Float[Array, " dim"], Float[Array, ""], Bool[Array, ""]]:
        """Return the next state, the reward, and whether the episode terminates."""

    def value(self) -> Float[Array, ""]:
        """Return the optimal value, where it is known. Studies measure suboptimality from it."""
        raise InputError(f"The optimal value of {type(self).__name__} is not known.")

    def epsilon_optimal(self, epsilon: Scalar) -> Rule:
        """Return the policy that acts uniformly with probability `epsilon`, and otherwise optimally."""
        raise InputError(f"The optimal policy of {type(self).__name__} is not known.")


class Return(NamedTuple):
    """A Monte Carlo estimate of a mean, such as a policy's value."""

    value: Float[Array, ""]
    standard_error: Float[Array, ""]


def rollout(key: Array, simulator: Simulator, policy: AbstractPolicy | Rule, episodes: int = 1000) -> Return:
    """Estimate a policy's value from simulated episodes, all at once. An invalid or failed policy gives NaN."""
    if not isinstance(simulator, Simulator):
        raise InputError("rollout needs a Simulator. For an MDP, evaluate gives the exact value.")
    episodes = inputs.as_count("episodes", episodes)
    if isinstance(policy, Mixture):  # each component gets an equal share of the episodes
        share, keys = -(-episodes // len(policy)), jax.random.split(key, len(policy))
        rewards = jax.lax.map(lambda x: simulate(x[0], simulator, x[1], share).reward, (keys, policy.components))
    else:
        rewards = simulate(key, simulator, policy, episodes).reward
    return mean_of(matmul(rewards, simulator.task.discounts).ravel())


def mean_of(draws: Float[Array, " n"]) -> Return:
    return Return(draws.mean(), draws.std(ddof=1) / len(draws) ** 0.5)


def simulate(key: Array, simulator: Simulator, policy: AbstractPolicy | Rule | ArrayOrList, episodes: int) -> Dataset:
    """Log episodes of `policy`. With the same key, a larger log extends a smaller one."""
    return _simulate(key, simulator, on_vectors(policy), episodes)


@partial(jax.jit, static_argnums=3)
@on_any_mesh
def _simulate(key: Array, simulator: Simulator, policy: ContinuousPolicy, episodes: int) -> Dataset:
    horizon, actions = simulator.task.horizon, simulator.task.num_actions

    def advance(carry: tuple[Array, Array], at: tuple[Array, Array]) -> tuple[tuple[Array, Array], object]:
        (state, running), (step, key) = carry, at
        action_key, step_key = jax.random.split(key)
        chances = inputs.as_shape("The policy's result", jnp.asarray(policy(step, state), float), (actions,))
        action = jax.random.categorical(action_key, jnp.log(chances)).astype(jnp.int32)
        next_state, reward, ended = simulator.step(step_key, state, action)
        reward = jnp.where(inputs.is_distribution(chances.sum(), chances.min()), reward, jnp.nan)
        row = [jnp.where(running, x, jnp.zeros_like(x)) for x in (state, action, reward, next_state, ended)]
        return (next_state, running & jnp.logical_not(ended)), (row, running)

    def episode(number: Array) -> Dataset:
        keys = jax.random.split(jax.random.fold_in(key, number), horizon + 1)
        start = simulator.reset(keys[0]), jnp.bool_(True)
        _, (columns, running) = scan_steps(advance, start, (jnp.arange(horizon), keys[1:]), horizon)
        return Dataset(*columns, length=running.sum(dtype=jnp.int32))

    return jax.vmap(episode)(jnp.arange(episodes))
