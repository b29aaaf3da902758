"""The trial of a spec: log once, solve with every algorithm, and score each policy."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_pess._backend import Scalar
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core import MDP, ContinuousPolicy, Dataset, InputError, Module, Policy, evaluate, field, plan
from jaxrl_pess.simulate.simulator import rollout
from jaxrl_pess.study.run.plan import FLAGS, RESERVED
from jaxrl_pess.study.spec.environments import Problem
from jaxrl_pess.study.spec.learners import Learner
from jaxrl_pess.study.spec.measures import Measure, Solved
from jaxrl_pess.study.spec.stacks import Stack


class Trial(Module):
    problem: Problem
    draw: Callable[[Array], Dataset]
    """A pytree that maps a key to a log."""
    learners: list[Stack[Learner]]
    optimal_value: Scalar
    behaviour_value: Scalar | None
    measures: list[Measure]
    rollouts: int = field(static=True)

    def __call__(self, key: Array) -> dict[str, Array]:
        data = self.draw(key)
        # Far above any episode's number, which a simulator folds into the same key.
        keys = jax.random.split(jax.random.fold_in(key, np.uint32(2**32 - 1)))
        return _side_by_side([stack.map(lambda learner: self._scored(learner, data, *keys)) for stack in self.learners])

    def _scored(self, learner: Learner, data: Dataset, solve_key: Array, rollout_key: Array) -> dict[str, Array]:
        try:
            solution = solve(learner.algorithm, learner.task, data, key=solve_key)
        except InputError as error:
            raise InputError(f"{type(learner.algorithm).__name__}: {error}") from None
        found = {name: x for name in ("lower", "upper", "radius") if (x := getattr(solution, name)) is not None}
        if isinstance(self.problem, MDP):
            value = evaluate(self.problem, solution.policy)
            # An exact gap is below 0 only by rounding. Clipping a simulated one would bias its mean.
            gap = jnp.maximum(self.optimal_value - value, 0)
        else:
            value, found["standard_error"] = rollout(rollout_key, self.problem, solution.policy, self.rollouts)
            gap = self.optimal_value - value

        def falls_short(of: Scalar) -> Array:
            rounding = 8 * jnp.finfo(value.dtype).eps * self.problem.task.horizon**0.5
            return value < of - rounding * jnp.maximum(abs(self.optimal_value), abs(of))

        found |= {"suboptimality": gap, "value": value, "estimate": solution.value, "status": solution.status}
        found |= {f"{name}_holds": ~falls_short(found[name]) for name in ("estimate", "lower") if name in found}
        if self.behaviour_value is not None:
            found["worse_than_logger"] = falls_short(self.behaviour_value)
        for measure in self.measures:
            more = measure(Solved(learner, data, solution))
            if taken := more.keys() & {*found, *RESERVED, *FLAGS}:
                raise InputError(f"A diagnostic gives the column {min(taken)!r}, which is taken. Rename or remove it.")
            found |= more
        return found


def _side_by_side(by_stack: list[dict[str, Array]]) -> dict[str, Array]:
    """Join the measures of several stacks of cells. One that a stack lacks is NaN there."""
    blanks = [jnp.full(len(next(iter(found.values()))), jnp.nan) for found in by_stack]
    return {
        name: jnp.concatenate([found.get(name, blank) for found, blank in zip(by_stack, blanks, strict=True)])
        for name in dict.fromkeys(name for found in by_stack for name in found)
    }


def optimal_value(problem: Problem) -> Array:
    return plan(problem).value if isinstance(problem, MDP) else problem.value()


def behaviour_value(
    key: Array, problem: Problem, policy: Policy | ContinuousPolicy | None, rollouts: int
) -> Array | None:
    if policy is None:
        return None
    return evaluate(problem, policy) if isinstance(problem, MDP) else rollout(key, problem, policy, rollouts).value
