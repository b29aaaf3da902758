"""Constrained pessimistic policy optimisation (Uehara and Sun, Algorithm 1), and two simpler uses of its set."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import Flags, Scalar
from jaxrl_pess.algorithms.model_based.base import ModelBased, best_allowed, first_logits, solution_of
from jaxrl_pess.algorithms.model_based.maxmin import search
from jaxrl_pess.core import MDP, Policy, Solution, Status, field, first_cause, inputs, plan, replace, require
from jaxrl_pess.core.planning import value_under, values_under
from jaxrl_pess.models import Fit, ModelClass
from jaxrl_pess.models.on_task import SetOnTask

# As shares of the range of a return: the gap at which a search stops, and above which it has failed.
_TOLERANCE, _FAILURE = 1e-4, 5e-3


class _OnConfidenceSet(ModelBased):
    """An algorithm that does its best against the models within a radius of the estimate."""

    is_coupled: ClassVar[bool] = False
    """Whether the pairs share the radius, which takes a search. If not, each takes its own worst law."""

    radius: Scalar | None
    failure_probability: Scalar
    constant: Scalar | None
    """If given, the default radius is the corollary's."""

    def __init__(
        self, model: ModelClass | None = None, radius: Scalar | None = None, *, failure_probability: Scalar = 0.05
    ) -> None:
        self.model, self.is_cautious, self.constant = model, True, None
        self.radius = None if radius is None else inputs.as_scalar("radius", radius)
        self.failure_probability = inputs.as_probability("failure_probability", failure_probability)
        if self.radius is not None:
            _check_radius(self.radius)

    @abc.abstractmethod
    def learn_against(self, fit: Fit, models: SetOnTask, key: Array) -> Solution: ...

    def learn(self, fit: Fit, key: Array | None, spread: Array) -> Solution:
        # These algorithms define one answer, and draw only to compute it, so any key will do.
        key = jax.random.key(0) if key is None else key
        radius_key, search_key = jax.random.split(key) if self.is_coupled else (key, key)
        if self.radius is not None:
            radius, kind = jnp.asarray(self.radius, float), "given"
        elif self.constant is not None:
            radius, kind = fit.corollary_radius(self.failure_probability, self.constant), "corollary"
        else:
            radius, kind = (fit.radius if self.is_coupled else fit.pair_radius)(radius_key, self.failure_probability)
        models = SetOnTask(fit.confidence_set(radius), fit.task)
        solution = self.learn_against(fit, models, search_key)
        status = first_cause(_check_radius(radius) | models.estimate().status, solution.status)
        return replace(solution, radius=radius, radius_kind=kind, status=status)


class CPPO(_OnConfidenceSet):
    """Maximise the policy's value in its worst model, among those within `radius` of the estimate.

    The solution has `lower` ≤ `value` ≤ `upper`, the `worst_model` found, and the `radius` with its `radius_kind`.
    The value is the policy's in that model: an estimate of its worst case, and exactly that for a finite class.

    Args:
        model: By default `Tabular()`, or `GP()` if states are continuous.
        radius: The paper's ξ. By default it comes from the data, and misses the truth with `failure_probability`.
        epochs: Rounds of ascent, each of 25 steps and one search from new starts. A finite class may need fewer.
        steps: The most that the last search for the worst model may take.
    """

    is_coupled = True
    epochs: int = field(static=True)
    steps: int = field(static=True)

    def __init__(
        self,
        model: ModelClass | None = None,
        radius: Scalar | None = None,
        *,
        failure_probability: Scalar = 0.05,
        epochs: int = 12,
        steps: int = 100,
    ) -> None:
        super().__init__(model, radius, failure_probability=failure_probability)
        self.epochs, self.steps = inputs.as_count("epochs", epochs), inputs.as_count("steps", steps)

    @staticmethod
    def paper(
        model: ModelClass | None = None,
        radius: Scalar | None = None,
        *,
        constant: Scalar = 1.0,
        failure_probability: Scalar = 0.05,
        epochs: int = 12,
        steps: int = 100,
    ) -> "CPPO":
        """Return Algorithm 1 to the letter. By default the radius is the class's corollary's, times `constant`."""
        algorithm = CPPO(model, radius, failure_probability=failure_probability, epochs=epochs, steps=steps)
        return replace(algorithm, is_cautious=False, constant=inputs.as_positive("constant", constant))

    def learn_against(self, fit: Fit, models: SetOnTask, key: Array) -> Solution:
        logits, scale = first_logits(fit, self.is_cautious), fit.task.reward_span * fit.task.discounts.sum()
        found = search(key, models, logits, epochs=self.epochs, steps=self.steps, tolerance=_TOLERANCE * scale)

        worst, policy = models.model(found.worst), Policy(found.table)
        converged = require(found.gap <= _FAILURE * scale, Status.NOT_CONVERGED)
        solution = solution_of(fit, found.table, *values_under(worst, policy), "estimate", converged)
        lower = solution.value if models.members.is_finite else value_under(models.relaxed(), policy)
        upper = jax.vmap(lambda parameters: plan(models.model(parameters)).value)(found.seen).min()
        # Where a bound is tight, rounding could put it on the wrong side.
        lower, upper = jnp.minimum(lower, solution.value), jnp.maximum(upper, solution.value)
        return replace(solution, lower=lower, upper=upper, worst_model=worst)


class RobustValueIteration(_OnConfidenceSet):
    """Plan as if each pair, at each step, could take its own worst law in the set. The value is also `lower`.

    For `Tabular()` that is an L1 ball for each pair, and the default radius is the smaller one that such balls need.
    """

    def learn_against(self, fit: Fit, models: SetOnTask, key: Array) -> Solution:
        return _planned(fit, models.relaxed())


class RewardPenalty(_OnConfidenceSet):
    """Plan in the estimate with rewards r − H·σ, where σ bounds each pair's L1 error (section 5.2.1).

    H is scaled by the range of a reward. The value is also `lower`, and may be far below any possible return.
    """

    def learn_against(self, fit: Fit, models: SetOnTask, key: Array) -> Solution:
        mdp, penalty = models.estimate(), fit.task.horizon * fit.task.reward_span * models.members.deviation()
        return _planned(fit, replace(mdp, mean_rewards=mdp.mean_rewards - penalty))


def _planned(fit: Fit, mdp: MDP) -> Solution:
    """Plan in a model that is worse than every member, so that the value is also a lower bound."""
    table, _ = best_allowed(mdp, first_logits(fit, is_cautious=True))
    solution = solution_of(fit, table, *values_under(mdp, Policy(table)), "penalised estimate")
    return replace(solution, lower=solution.value)


def _check_radius(radius: Scalar) -> Flags:
    is_valid = (radius >= 0) & (radius < jnp.inf)
    return require(is_valid, Status.EMPTY_SET, lambda: f"radius is {radius}; give a finite number of at least 0.")
