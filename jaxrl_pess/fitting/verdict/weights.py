"""A policy laid on a log's rows, and the weights that turn the logger's episodes into the policy's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which imports its slow parts only when they are used

from jaxrl_pess.core import AbstractPolicy
from jaxrl_pess.fitting.arrays import rows_by_step
from jaxrl_pess.fitting.verdict.statistics import effective_count
from jaxrl_pess.fitting.verdict.units import unit_of_episodes
from jaxrl_pess.io import Log
from jaxrl_pess.io.rowwise import probabilities_in_blocks

MOST_WEIGHT = 1e100  # whose square does not overflow


def advice_on(policy: AbstractPolicy, log: Log) -> "scipy.sparse.csr_array":
    """Return the policy's probabilities [rows, A]. A row with no advice is empty."""
    blocks = probabilities_in_blocks(policy, log, np.arange(len(log)))
    return scipy.sparse.csr_array(scipy.sparse.vstack([scipy.sparse.csr_array(block) for block in blocks]))


def is_cut(log: Log) -> np.ndarray:
    """Mark the rows after which the episode went on, but the logging did not."""
    return ~log.goes_on & ~log.terminated & (log.step < log.horizon - 1)


@dataclass(frozen=True)
class WeightedEpisodes:
    """Episodes within the horizon. Where there is no advice the policy does as the logger did, at a weight of 1."""

    log: Log
    advice: "scipy.sparse.csr_array"
    propensity: np.ndarray | float = 1.0
    uncut_chance: np.ndarray | float = 1.0
    """Each row's chance that its episode is not cut there."""

    @cached_property
    def is_advised(self) -> np.ndarray:
        return np.diff(self.advice.indptr) > 0

    @cached_property
    def ratio(self) -> np.ndarray:
        """How much likelier the policy is than the logger to take each row's action."""
        chance = self.advice[np.arange(len(self.log)), self.log.action]
        return np.where(self.is_advised, chance / self.propensity, 1)

    @cached_property
    def cut_weight(self) -> np.ndarray:
        """The weight by which episodes that go on stand in for those that are cut."""
        return np.where(self.log.goes_on, 1 / self.uncut_chance, ~is_cut(self.log))

    @cached_property
    def weight(self) -> np.ndarray:
        """The product of the ratios up to each row."""
        weight = self.ratio.copy()
        for rows in rows_by_step(self.log)[1:]:
            weight[rows] = np.minimum(weight[rows] * weight[rows - 1] * self.cut_weight[rows - 1], MOST_WEIGHT)
        return weight

    @property
    def final_weight(self) -> np.ndarray:
        return (self.weight * self.cut_weight)[~self.log.goes_on]

    def effective_episodes(self) -> float:
        """Return how many episodes the weights are worth: none, if the sort that would carry most of them is absent."""
        # Where only short episodes happen to follow the advice, the weights are even but average far below 1.
        # Their mean may fall short by a tenth, plus two and a half standard errors.
        is_whole = self.final_weight.mean() >= 0.9 - 2.5 / max(self.effective_units(), 1) ** 0.5
        return effective_count(self.final_weight) * is_whole

    def effective_units(self) -> float:
        return effective_count(np.bincount(unit_of_episodes(self.log), self.final_weight))

    def weighted_mean(self, discount: float) -> float:
        """Return the importance sampling estimate, with weights that are normalised at each step.

        Unlike `weighted_importance_sampling`, it follows the logger where there is no advice, and compiles nothing.
        """
        step, is_last = self.log.step, ~self.log.goes_on
        ended = np.bincount(step[is_last], self.final_weight)
        mass = np.bincount(step, self.weight) + np.cumsum(ended) - ended
        paid = np.bincount(step, self.weight * self.log.reward) / np.where(mass > 0, mass, 1)
        return float(paid @ discount ** np.arange(len(paid)))
