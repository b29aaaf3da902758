"""Decide whether a cell's logs are drawn as episodes or as counts."""

from collections.abc import Callable
from typing import Any, Literal

from jaxtyping import Array

from jaxrl_pess.algorithms.value.iteration import FittedIteration
from jaxrl_pess.algorithms.value.pevi import PaperPEVI
from jaxrl_pess.algorithms.value.refined import RefinedPEVI
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.module import Module, field
from jaxrl_pess.core.status import InputError
from jaxrl_pess.simulate import counting
from jaxrl_pess.simulate.collect import check_log_size
from jaxrl_pess.study.loggers import Logger
from jaxrl_pess.study.methods import Method
from jaxrl_pess.study.worlds import World

Logs = Literal["auto", "episodes", "counts"]
# Smaller logs are always episodes, so that each extends the last. And drawing a count costs about as much as this
# many rows.
_LEAST_COUNTED_ROWS, _ROWS_PER_COUNT = 2**20, 12


class _Episodes(Module):
    draw: Callable[[Array, int], Dataset]
    episodes: int = field(static=True)

    def __call__(self, key: Array) -> Dataset:
        return self.draw(key, self.episodes)


class _Counts(Module):
    count: Callable[..., Dataset]
    episodes: Any
    pooled: bool = field(static=True)
    way: counting.Way = field(static=True)

    def __call__(self, key: Array) -> Dataset:
        return self.count(key, self.episodes, self.pooled, self.way)


def log_source(
    logs: Logs, world: World, logger: Logger, episodes: int, methods: list[Method], needs_steps: bool
) -> Callable[[Array], Dataset]:
    """Return a pytree that maps a key to a log."""
    env, rows = world.env, episodes * logger.rows_per_episode * world.env.task.horizon
    if isinstance(env, MDP) and logger.draw_counts is not None and not any(map(_splits, methods)):
        pools = all(not isinstance(method.algorithm, PaperPEVI | RefinedPEVI) for method in methods)
        pooled = env.task.stationary and pools and not needs_steps and logger.policy is not None
        if logs == "counts" or (logs == "auto" and _counts_pay(env, rows, pooled, methods)):
            if episodes >= counting.MOST_EPISODES:
                raise InputError(f"{episodes:,} episodes are above the limit of {counting.MOST_EPISODES - 1:,}.")
            is_direct = counting.can_draw_counts(env) and rows > _ROWS_PER_COUNT * counting.cells_of(env, pooled=False)
            return _Counts(logger.draw_counts, episodes, pooled, "direct" if is_direct else "streamed")
    elif logs == "counts":
        raise InputError(
            'logs = "counts" needs an MDP, a fixed policy or "pulls" or "every-pair", and no split into folds.'
        )
    check_log_size(episodes * logger.rows_per_episode, env.task.horizon)
    return _Episodes(logger.draw, episodes)


def _counts_pay(mdp: MDP, rows: int, pooled: bool, methods: list[Method]) -> bool:
    """Say whether counts are much smaller than the rows, and give every method the same result."""
    # Other methods than these see more of a reward's distribution than two values can stand for.
    is_exact = counting.can_draw_counts(mdp) or all(isinstance(x.algorithm, FittedIteration) for x in methods)
    cells = counting.cells_of(mdp, pooled)
    return is_exact and rows >= max(_LEAST_COUNTED_ROWS, 2 * cells) and cells <= counting.MOST_CELLS


def _splits(method: Method) -> bool:
    return isinstance(method.algorithm, PaperPEVI) and method.algorithm.splits(method.task)
