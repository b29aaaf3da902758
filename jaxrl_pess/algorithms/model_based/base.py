"""What the algorithms of Uehara and Sun share: fit a class, learn on its nodes, and hand the result out."""

import abc
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend.arrays import matmul
from jaxrl_pess.algorithms.model_based.reward_level import RewardLevel, raised_solution, raised_task
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import field, replace
from jaxrl_pess.core.planning import floor_infeasible, plan
from jaxrl_pess.core.solution import Kind, Solution
from jaxrl_pess.core.status import InputError, Status, first_cause, require
from jaxrl_pess.core.task import Task
from jaxrl_pess.models import GP, Fit, ModelClass, Tabular
from jaxrl_pess.models.on_task import fit_on_task
from jaxrl_pess.ops.induction import greedy_among

# Where a policy is extrapolated through its logarithm, an action that it never takes counts as this likely.
_RARE = 1e-6


class Learned(NamedTuple):
    solution: Solution
    probabilities: Float[Array, "H S A"]
    """The policy on the fit's states or nodes."""


class ModelBased(Algorithm):
    """An algorithm that knows a model class only through its `Fit`."""

    model: ModelClass | None
    """None stands for `Tabular()`, or with continuous states for `GP()`."""
    is_cautious: bool = field(static=True)
    """Whether learned rewards are penalised and unlogged actions avoided. A paper's listing does neither."""

    def __check_init__(self) -> None:
        if not isinstance(self.model, ModelClass | None):
            raise InputError(f"{self.model!r} is no model class; give models.Tabular() or the like.")

    @abc.abstractmethod
    def learn(self, fit: Fit, key: Array | None) -> Learned: ...

    def run(self, task: Task, data: Dataset, key: Array | None) -> Solution:
        model, level = self.model or (GP() if task.is_continuous else Tabular()), RewardLevel.of(task, data)
        if model.is_shift_invariant:
            lowered = raised_task(task, -level.shared), replace(data, reward=data.reward - level.shared)
            return raised_solution(self._solve(model, *lowered, level.spread, key), task, level.shared)
        solution = self._solve(model, task, data, level.spread, key)
        return replace(solution, status=first_cause(solution.status, level.check_rounding(task)))

    def scaled_to(self, spread: Float[Array, ""]) -> Self:
        """Return this algorithm with any setting that was left open chosen for rewards that differ by this much."""
        return self

    def _solve(self, model: ModelClass, task: Task, data: Dataset, spread: Array, key: Array | None) -> Solution:
        fit = fit_on_task(task, data, model.fit(task, data, self.is_cautious))
        solution = fit.publish(*self.scaled_to(jnp.where(spread > 0, spread, task.reward_span)).learn(fit, key))
        # A traced setting that is out of range has become NaN.
        dtype = jnp.result_type(float)
        settings = jnp.array(
            [leaf for leaf in jax.tree.leaves(self) if jnp.ndim(leaf) == 0 and jnp.result_type(leaf) == dtype], float
        )
        causes = require(~jnp.isnan(settings), Status.BAD_SETTING), fit.status, solution.status
        return replace(solution, status=first_cause(*causes))


def learned(fit: Fit, probabilities: Array, v: Array, q: Array, kind: Kind, scores: Any = None, **more: Any) -> Learned:
    """Put a policy on the fit's states together with its values."""
    assert fit.task.initial is not None
    policy = fit.policy(probabilities, jnp.log(probabilities + _RARE) if scores is None else scores)
    fields: Any = {"policy": policy, "status": jnp.int32(0), "route": fit.route} | more
    return Learned(
        Solution(matmul(fit.task.initial, v[0]), v, floor_infeasible(fit.task, q), kind=kind, **fields), probabilities
    )


def best_allowed(mdp: MDP, logits: Float[Array, "H S A"]) -> tuple[Float[Array, "H S A"], Float[Array, ""]]:
    """Plan among the actions that are not barred, with ties to the preferred. Return the policy and its value."""
    eligible, (low, _) = logits > -jnp.inf, mdp.task.target_range(with_rewards=True)
    best: Any = plan(replace(mdp, mean_rewards=jnp.where(eligible, mdp.mean_rewards, -jnp.inf)))
    _, actions = jax.vmap(greedy_among)(eligible, best.q, logits, low)
    return jax.nn.one_hot(actions, mdp.num_actions), best.value
