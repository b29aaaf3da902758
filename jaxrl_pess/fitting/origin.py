"""Measure a log's numbers from among themselves, so that float32 loses nothing of a timestamp or the like."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxrl_pess.core.guarded import Guarded
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.io.reading.log import Log

_SAMPLE = 4096


class Origin(NamedTuple):
    states: np.ndarray | None = None
    """As `Guarded` holds it."""
    reward: float = 0.0
    values: np.ndarray = np.zeros(1)
    """What `reward` adds up to from each step on."""

    @staticmethod
    def of(log: Log, discount: float) -> "Origin":
        middle = np.median(log.states_of(log.state[:: len(log) // _SAMPLE + 1]), axis=0)
        coarse = middle.astype(np.float32)
        states = np.stack([coarse, (middle - coarse).astype(np.float32)])
        # An ended episode earns 0 from then on, so where one ends early the rewards' own zero matters.
        reward = 0.0 if (log.terminated & (log.step != log.horizon - 1)).any() else log.reward_range[0]
        return Origin(states, reward, reward * np.cumsum(discount ** np.arange(log.horizon))[::-1])

    def subtracted_from(self, log: Log) -> Log:
        if self.states is None or log.vectors is None:
            return log
        vectors, (low, high) = log.vectors - self.states[0] - self.states[1], log.reward_range
        rewards: Any = {"reward": log.reward - self.reward, "reward_range": (low - self.reward, high - self.reward)}
        return dataclasses.replace(log, vectors=vectors, **rewards)

    def restored_to(self, solution: Solution) -> Solution:
        policy = solution.policy
        if isinstance(policy, Guarded) and self.states is not None:
            policy = replace(policy, origin=self.states, value_origin=self.values)
        return replace(solution, policy=policy, value=float(solution.value) + self.values[0])
