"""Compare algorithms on the same logs: what a spec and `Study.compare` both come down to."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jaxtyping import Array

from jaxrl_pess.core import InputError, as_pytree
from jaxrl_pess.ops import keys
from jaxrl_pess.simulate.collect import check_log_size
from jaxrl_pess.study.results.cells import Cell
from jaxrl_pess.study.run.plan import Group
from jaxrl_pess.study.spec.behaviours import Behaviour
from jaxrl_pess.study.spec.environments import Environment, Problem
from jaxrl_pess.study.spec.learners import Learner
from jaxrl_pess.study.spec.logs import Logs, log_source
from jaxrl_pess.study.spec.measures import Measure
from jaxrl_pess.study.spec.stacks import stack_by_shape, stack_of
from jaxrl_pess.study.spec.trial import Trial, behaviour_value, optimal_value

# A behaviour's value on continuous states is simulated, once for a study, from this many episodes.
_BEHAVIOUR_ROLLOUTS = 100_000


@dataclass(frozen=True)
class Comparison:
    """All but the environment, as functions of it."""

    behaviour: Callable[[Environment], Behaviour]
    measures: Callable[[Environment, Behaviour], list[Measure]]
    learners: Callable[[Environment, int], list[Learner]]
    """For logs of this many episodes."""
    cells: list[Cell]
    """One for each learner."""
    episodes: list[int]
    seed: int
    rollouts: int
    logs: Logs

    def __post_init__(self) -> None:
        if min(self.episodes, default=0) < 1 or len(set(self.episodes)) < len(self.episodes):
            raise InputError("give distinct, positive numbers of episodes.")
        if self.rollouts < 2:
            raise InputError(f"rollouts is {self.rollouts}; a standard error needs at least 2.")

    def groups(self, environment: Environment, redraw: Callable[[Array], Environment] | None = None) -> Iterator[Group]:
        """Yield a group for each size of log. With `redraw`, the environment is only an example of its shape."""
        problem, behaviour = environment.problem, self.behaviour(environment)
        check_log_size(self.rollouts, problem.task.horizon)
        measures = self._measures(environment, behaviour)
        optimal, logged = (None, None) if redraw else self._values(problem, behaviour)
        for size in self.episodes:
            learners = self.learners(environment, size)
            order, stacks = zip(*stack_by_shape(learners), strict=True)
            cells = [self.cells[index] | {"episodes": size} for index in itertools.chain(*order)]
            if redraw:
                trial = jax.tree_util.Partial(partial(self._on_fresh_model, redraw, size, order))
            else:
                assert optimal is not None
                draw = log_source(self.logs, problem, behaviour, size, learners, needs_steps=bool(measures))
                trial = Trial(problem, draw, list(stacks), optimal, logged, measures, self.rollouts)
            yield Group(cells, trial, {"optimal_value": optimal, "behaviour_value": logged})

    def _values(self, problem: Problem, behaviour: Behaviour) -> tuple[float, float | None]:
        """Return the optimal value, and the behaviour's if it is one policy."""
        if np.isnan(optimal := float(optimal_value(problem))):
            raise InputError("The environment leaves the grid on which its optimum is found. Try another seed.")
        logged = behaviour_value(keys(self.seed, 1)[0], problem, behaviour.policy, _BEHAVIOUR_ROLLOUTS)
        return optimal, None if logged is None else float(logged)

    def _on_fresh_model(
        self, redraw: Callable[[Array], Environment], size: int, order: tuple[list[int], ...], key: Array
    ) -> dict[str, Array]:
        # No episode, round or solve folds this number into the key.
        model_key, rollout_key = jax.random.split(jax.random.fold_in(key, np.uint32(2**32 - 3)))
        environment = redraw(model_key)
        problem, behaviour, learners = (
            environment.problem,
            self.behaviour(environment),
            self.learners(environment, size),
        )
        measures = self._measures(environment, behaviour)
        draw = log_source(self.logs, problem, behaviour, size, learners, needs_steps=bool(measures))
        stacks = [stack_of([learners[index] for index in indices]) for indices in order]
        logged = behaviour_value(rollout_key, problem, behaviour.policy, self.rollouts)
        return Trial(problem, draw, stacks, optimal_value(problem), logged, measures, self.rollouts)(key)

    def _measures(self, environment: Environment, behaviour: Behaviour) -> list[Measure]:
        return list(map(as_pytree, self.measures(environment, behaviour)))
