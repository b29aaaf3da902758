"""Decide whether a cell's logs are drawn as episodes or as counts."""

from collections.abc import Callable
from typing import Literal

from jaxtyping import Array

from jaxrl_pess.algorithms.model_based.base import ModelBased
from jaxrl_pess.algorithms.value.iteration import FittedIteration
from jaxrl_pess.algorithms.value.pevi import PaperPEVI
from jaxrl_pess.algorithms.value.refined import RefinedPEVI
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import Module, field
from jaxrl_pess.core.status import InputError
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
        pooled = problem.task.stationary and all(map(_pools, learners)) and not needs_steps
        pooled = pooled and behaviour.policy is not None
        if logs == "counts" or (logs == "auto" and _counts_pay(problem, rows, pooled, learners)):
            if episodes >= counting.MOST_EPISODES:
                raise InputError(f"{episodes:,} episodes are above the limit of {counting.MOST_EPISODES - 1:,}.")
            is_direct = counting.can_draw_counts(problem) and rows > _ROWS_PER_COUNT * counting.cells_of(problem, False)
            return _AsCounts(behaviour.draw_counts, episodes, pooled, "direct" if is_direct else "streamed")
    elif logs == "counts":
        raise InputError(
            'logs = "counts" needs an MDP, a fixed policy or "pulls" or "every-pair", and no split into folds.'
        )
    check_log_size(episodes * behaviour.rows_per_episode, problem.task.horizon)
    return _AsEpisodes(behaviour.draw, episodes)


def _counts_pay(mdp: MDP, rows: int, pooled: bool, learners: list[Learner]) -> bool:
    """Say whether counts are much smaller than the rows, and give every algorithm the same result."""
    # Only value iteration needs no more of a noisy reward than two values can stand for. And an algorithm of none of
    # these kinds may read whole episodes.
    kinds = FittedIteration | ModelBased | RefinedPEVI if counting.can_draw_counts(mdp) else FittedIteration
    is_exact, cells = all(isinstance(x.algorithm, kinds) for x in learners), counting.cells_of(mdp, pooled)
    return is_exact and rows >= max(_LEAST_COUNTED_ROWS, 2 * cells) and cells <= counting.MOST_CELLS


def _pools(learner: Learner) -> bool:
    return isinstance(learner.algorithm, FittedIteration | ModelBased) and not isinstance(learner.algorithm, PaperPEVI)


def _splits(learner: Learner) -> bool:
    return isinstance(learner.algorithm, PaperPEVI) and learner.algorithm.splits(learner.task)
