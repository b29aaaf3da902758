"""Decide whether a cell's logs are drawn as episodes or as counts."""

from collections.abc import Callable
from typing import Literal

from jaxtyping import Array

from jaxrl_pess.algorithms.model_based.base import ModelBased
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.value.iteration import FittedIteration
from jaxrl_pess.algorithms.value.pevi import PaperPEVI
from jaxrl_pess.algorithms.value.refined import RefinedPEVI
from jaxrl_pess.core import MDP, Dataset, InputError, Module, field
from jaxrl_pess.simulate import counting
from jaxrl_pess.simulate.collect import check_log_size
from jaxrl_pess.study.spec.behaviours import Behaviour
from jaxrl_pess.study.spec.environments import Problem
from jaxrl_pess.study.spec.learners import Learner

Logs = Literal["auto", "episodes", "counts"]
# Smaller logs are always episodes, so that each extends the last.
_LEAST_COUNTED_ROWS = 2**20
# Drawing a count costs about as much as drawing this many rows.
_ROWS_PER_COUNT = 12


class _AsEpisodes(Module):
    draw: Callable[..., Dataset]
    episodes: int = field(static=True)

    def __call__(self, key: Array) -> Dataset:
        return self.draw(key, episodes=self.episodes)


class _AsCounts(Module):
    draw: Callable[..., Dataset]
    episodes: int
    pooled: bool = field(static=True)
    way: counting.Way = field(static=True)

    def __call__(self, key: Array) -> Dataset:
        return self.draw(key, episodes=self.episodes, pooled=self.pooled, way=self.way)


def log_source(
    logs: Logs, problem: Problem, behaviour: Behaviour, episodes: int, learners: list[Learner], needs_steps: bool
) -> Callable[[Array], Dataset]:
    """Return a pytree that maps a key to a log."""
    rows = episodes * behaviour.rows_per_episode * problem.task.horizon
    if isinstance(problem, MDP) and behaviour.draw_counts is not None and not any(map(_splits, learners)):
        may_pool = all(map(_pools, learners)) and not needs_steps
        pooled = problem.task.stationary and behaviour.policy is not None and may_pool
        if logs == "counts" or (logs == "auto" and _counts_pay(problem, rows, pooled, learners)):
            if episodes >= counting.MOST_EPISODES:
                raise InputError(f"{episodes:,} episodes are above the limit of {counting.MOST_EPISODES - 1:,}.")
            is_long = rows > _ROWS_PER_COUNT * counting.cells_of(problem, pooled=False)
            way = "direct" if is_long and counting.can_draw_counts(problem) else "streamed"
            return _AsCounts(behaviour.draw_counts, episodes, pooled, way)
    elif logs == "counts":
        raise InputError(
            'logs = "counts" needs an MDP, a fixed policy or "pulls" or "every-pair", and no split into folds.'
        )
    check_log_size(episodes * behaviour.rows_per_episode, problem.task.horizon)
    return _AsEpisodes(behaviour.draw, episodes)


def _counts_pay(mdp: MDP, rows: int, pooled: bool, learners: list[Learner]) -> bool:
    """Say whether counts are much smaller than the rows, and give every algorithm the same result."""
    is_exact, cells = all(_can_read_counts(x.algorithm, mdp) for x in learners), counting.cells_of(mdp, pooled)
    return is_exact and rows >= max(_LEAST_COUNTED_ROWS, 2 * cells) and cells <= counting.MOST_CELLS


def _can_read_counts(algorithm: Algorithm, mdp: MDP) -> bool:
    """An algorithm of another kind than these may read whole episodes."""
    if counting.can_draw_counts(mdp):
        return isinstance(algorithm, FittedIteration | ModelBased | RefinedPEVI)
    # Two values stand for a transition's noisy rewards, which is enough for plain least squares.
    return isinstance(algorithm, FittedIteration) and not algorithm.estimator_for(mdp.task).weighs_rows


def _pools(learner: Learner) -> bool:
    algorithm = learner.algorithm
    return isinstance(algorithm, ModelBased) or (isinstance(algorithm, FittedIteration) and not algorithm.is_literal)


def _splits(learner: Learner) -> bool:
    return isinstance(learner.algorithm, PaperPEVI) and learner.algorithm.splits(learner.task)
