"""The trial of a spec: log once, solve with every method, and score each policy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import Module, field
from jaxrl_pess.core.planning import evaluate, plan
from jaxrl_pess.core.status import InputError
from jaxrl_pess.simulate.simulator import Simulator, rollout
from jaxrl_pess.study.alike import Alike
from jaxrl_pess.study.measures import Measure, Solved
from jaxrl_pess.study.methods import Method
from jaxrl_pess.study.plan import side_by_side

_LOGGER_ROLLOUTS = 100_000


class Trial(Module):
    env: MDP | Simulator
    draw: Any
    """A pytree that maps a key to a log."""
    methods: list[Alike]
    optimal_value: float
    behaviour_value: float | None
    measures: list[Measure]
    rollouts: int = field(static=True)

    def __call__(self, key: Array) -> dict[str, Array]:
        data = self.draw(key)
        # Far above any episode's number, which a simulator folds into the same key.
        keys = jax.random.split(jax.random.fold_in(key, np.uint32(2**32 - 1)))
        return side_by_side([alike.map(lambda method: self._scored(method, data, *keys)) for alike in self.methods])

    def _scored(self, method: Method, data: Dataset, solve_key: Array, rollout_key: Array) -> dict[str, Array]:
        try:
            solution = solve(method.algorithm, method.task, data, key=solve_key)
        except InputError as error:
            raise InputError(f"{type(method.algorithm).__name__}: {error}") from None
        found = {name: x for name in ("lower", "upper", "radius") if (x := getattr(solution, name)) is not None}
        if isinstance(self.env, MDP):
            value = evaluate(self.env, solution.policy)
            # An exact gap is below 0 only by rounding. Clipping a simulated one would bias its mean.
            gap = jnp.maximum(self.optimal_value - value, 0)
        else:
            value, found["standard_error"] = rollout(rollout_key, self.env, solution.policy, self.rollouts)
            gap = self.optimal_value - value

        def falls_short(of: Any) -> Array:
            rounding = 8 * jnp.finfo(value.dtype).eps * self.env.task.horizon**0.5
            return value < of - rounding * jnp.maximum(abs(self.optimal_value), abs(of))

        found |= {"suboptimality": gap, "value": value, "estimate": solution.value, "status": solution.status}
        found |= {f"{name}_holds": ~falls_short(found[name]) for name in ("estimate", "lower") if name in found}
        if self.behaviour_value is not None:
            found["worse_than_logger"] = falls_short(self.behaviour_value)
        for measure in self.measures:
            found |= measure(Solved(method, data, solution))
        return found


def optimal_value(env: MDP | Simulator) -> float:
    value = float(plan(env).value if isinstance(env, MDP) else env.value())
    if np.isnan(value):
        raise InputError("The environment leaves the grid on which its optimum is found. Try another seed.")
    return value


def behaviour_value(key: Array, env: MDP | Simulator, policy: Any) -> float | None:
    if policy is None:
        return None
    return float(evaluate(env, policy) if isinstance(env, MDP) else rollout(key, env, policy, _LOGGER_ROLLOUTS).value)
