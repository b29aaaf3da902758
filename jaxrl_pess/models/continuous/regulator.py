"""A true model with continuous states: a known mean next state, plus Gaussian noise."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import MDP, InputError, Rule, Solution, Task, as_pytree, inputs, occupancy, plan
from jaxrl_pess.models.continuous.grid import Grid, Lattice
from jaxrl_pess.models.continuous.space import PairFunction, States
from jaxrl_pess.simulate.simulator import Simulator


class Regulator(Simulator):
    """s′ = mean(s, a) + noise·N(0, I).

    Args:
        task: With a reward function, and start states that are equally likely.
        grid: With its corners, if `value` and `epsilon_optimal` are wanted. They are as accurate as the grid.
    """

    mean: PairFunction
    noise: Scalar
    grid: Grid | None

    def __init__(self, task: Task, mean: PairFunction, noise: Scalar, grid: Grid | None = None) -> None:
        starts_of(task)
        self.task, self.mean, self.noise, self.grid = task, as_pytree(mean), inputs.as_positive("noise", noise), grid

    def reset(self, key: Array) -> Array:
        return jax.random.choice(key, starts_of(self.task).points)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, Array]:
        assert self.task.reward_function is not None
        next_state = self.mean(state, action) + self.noise * jax.random.normal(key, state.shape)
        return next_state, jnp.asarray(self.task.reward_function(state, action), float), jnp.bool_(False)

    def value(self) -> Array:
        """Return the optimal value, or NaN if the grid is too small or too coarse."""
        return _plan(self)[1].value

    def epsilon_optimal(self, epsilon: Scalar) -> Rule:
        share, (lattice, best) = inputs.as_share("epsilon", epsilon), _plan(self)
        table = (1 - share) * best.policy.table + share / self.task.num_actions
        return lattice.extend(table, table)


def starts_of(task: Task) -> States:
    if task.reward_function is None or task.starts is None:
        raise InputError("A true model needs a task with num_states=None, a function as `rewards`, and `initial`.")
    return States(task.starts, jnp.ones(len(task.starts)))


@jax.jit
def _plan(regulator: Regulator) -> tuple[Lattice, Solution]:
    if regulator.grid is None or regulator.grid.low is None:
        raise InputError(
            "The optimum of a Regulator is found on a grid. Give it Grid(low, high), in up to 3 dimensions."
        )
    starts = starts_of(regulator.task)
    lattice = regulator.grid.lattice(starts)
    task, means = lattice.task(regulator.task, starts), lattice.on_pairs(regulator.mean, regulator.task.num_actions)
    assert task.rewards is not None
    mdp = MDP.of(task, lattice.operator(means, regulator.noise), task.rewards)
    best = plan(mdp)
    escapes = lattice.check_escape(occupancy(mdp, best.policy), means, regulator.noise)
    return lattice, best.flag(escapes | lattice.check_cover(starts, regulator.noise, 0.0))
