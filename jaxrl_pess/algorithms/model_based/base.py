"""What the algorithms of Uehara and Sun share: fit a class, learn on its nodes, and hand the result out."""

import abc

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxrl_pess._backend import Flags, matmul
from jaxrl_pess.algorithms.model_based.reward_level import RewardLevel, raised_solution, raised_task
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.core import MDP, Dataset, Kind, Solution, Task
from jaxrl_pess.core.module import field, replace
from jaxrl_pess.core.planning import floor_infeasible, plan
from jaxrl_pess.core.status import InputError, Status, first_cause, require
from jaxrl_pess.models import GP, Fit, ModelClass, Tabular
from jaxrl_pess.models.on_task import fit_on_task
from jaxrl_pess.ops.induction import greedy_among

# Where a policy is extrapolated through its logarithm, an action that it never takes counts as this likely.
_RARE = 1e-6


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
    def learn(self, fit: Fit, key: Array | None, spread: Float[Array, ""]) -> Solution:
        """Return the solution, by way of `solution_of`. `spread`, above 0, is how much the rewards differ."""

    def run(self, task: Task, data: Dataset, key: Array | None) -> Solution:
        model, level = self.model or (GP() if task.is_continuous else Tabular()), RewardLevel.of(task, data)
        if model.is_shift_invariant:
            lowered = raised_task(task, -level.shared), replace(data, reward=data.reward - level.shared)
            return raised_solution(self._solve(model, *lowered, level.spread, key), task, level.shared)
        solution = self._solve(model, task, data, level.spread, key)
        return replace(solution, status=first_cause(solution.status, level.check_rounding(task)))

    def _solve(self, model: ModelClass, task: Task, data: Dataset, spread: Array, key: Array | None) -> Solution:
        fit = fit_on_task(task, data, model.fit(task, data, self.is_cautious))
        solution = self.learn(fit, key, jnp.where(spread > 0, spread, task.reward_span))
        # A traced setting that is out of range has become NaN.
        dtype = jnp.result_type(float)
        settings = [leaf for leaf in jax.tree.leaves(self) if jnp.ndim(leaf) == 0 and jnp.result_type(leaf) == dtype]
        causes = require(~jnp.isnan(jnp.array(settings, float)), Status.BAD_SETTING), fit.status, solution.status
        return replace(solution, status=first_cause(*causes))


def solution_of(
    fit: Fit, probabilities: Array, v: Array, q: Array, kind: Kind, status: Flags = 0, scores: Array | None = None
) -> Solution:
    """Hand out a policy on the fit's states or nodes, with its values. `scores` are as `Fit.policy` takes them."""
    assert fit.task.initial is not None
    value, q = matmul(fit.task.initial, v[0]), floor_infeasible(fit.task, q)
    policy = fit.policy(probabilities, jnp.log(probabilities + _RARE) if scores is None else scores)
    return fit.publish(Solution(value, v, q, policy, jnp.int32(status), kind, route=fit.route), probabilities)


def first_logits(fit: Fit, is_cautious: bool) -> Float[Array, "H S A"]:
    """Return the logits from which to start, and so to break ties; −inf bars an action.

    Caution prefers better covered actions. Unless rewards are known it keeps to covered ones, and where there is
    none, to the one that is best covered overall, give or take rounding.
    """
    task, weight = fit.task, jnp.ones_like(fit.coverage)
    feasible = True if task.feasible is None else task.feasible[None]
    if is_cautious and task.rewards is None:
        overall = jnp.where(feasible, fit.coverage.sum(axis=1, keepdims=True), -1)
        weight = jnp.where(fit.advised[..., None], fit.coverage, overall >= 0.999 * overall.max(-1, keepdims=True))
    elif is_cautious:
        weight += fit.coverage
    return jnp.broadcast_to(jnp.log(weight * feasible), (task.horizon, task.num_states, task.num_actions))


def best_allowed(mdp: MDP, logits: Float[Array, "H S A"]) -> tuple[Float[Array, "H S A"], Float[Array, ""]]:
    """Plan among the actions that are not barred, with ties to the preferred. Return the policy and its value."""
    eligible, (low, _) = logits > -jnp.inf, mdp.task.target_range(with_rewards=True)
    best = plan(replace(mdp, mean_rewards=jnp.where(eligible, mdp.mean_rewards, -jnp.inf)))
    assert best.q is not None
    _, actions = jax.vmap(greedy_among)(eligible, best.q, logits, low)
    return jax.nn.one_hot(actions, mdp.num_actions), best.value
