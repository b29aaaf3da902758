"""Measure a log's numbers from among themselves, so that float32 loses nothing of a timestamp or the like."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxrl_pess.core import Solution, replace
from jaxrl_pess.io import Log

_MOST_ROWS = 4096
# Numbers this many times their spread from 0 keep only three digits of that spread in float32.
_FAR = 2**14


class Origin(NamedTuple):
    reward: float = 0.0
    states: np.ndarray | None = None
    """As `Guarded` holds it."""
    values: np.ndarray = np.zeros(1)
    """What `reward` adds up to from each step on."""

    @staticmethod
    def of(log: Log, discount: float, only_if_far: bool) -> "Origin":
        """Return the median state and the least reward, or with `only_if_far` 0 for all that float32 holds anyway."""
        states = log.states_of(log.state[:: len(log) // _MOST_ROWS + 1])
        middle, reward = np.median(states, axis=0), reward_origin(log)
        if only_if_far:
            middle = middle * (abs(middle) > _FAR * np.where(states.std(axis=0), states.std(axis=0), np.inf))
            reward = reward * (abs(reward) > _FAR * (log.reward_range[1] - log.reward_range[0]))
        coarse = middle.astype(np.float32)
        values = reward * np.cumsum(discount ** np.arange(log.horizon))[::-1]
        return Origin(reward, np.stack([coarse, (middle - coarse).astype(np.float32)]), values)

    def subtracted_from(self, log: Log) -> Log:
        if self.states is not None and log.vectors is not None:
            log = dataclasses.replace(log, vectors=log.vectors - self.states[0] - self.states[1])
        if not self.reward:
            return log
        low, high = (end - self.reward for end in log.reward_range)
        return dataclasses.replace(log, reward=log.reward - self.reward, reward_range=(low, high))

    def restored_to(self, solution: Solution) -> Solution:
        policy = solution.policy
        if self.states is not None:
            policy = replace(policy, origin=self.states, value_origin=self.values)
        return replace(solution, policy=policy, value=float(solution.value) + self.values[0])


def reward_origin(log: Log) -> float:
    """Return the least reward. But an ended episode earns 0 from then on, so where one ends early, return that 0."""
    ends_early = log.horizon > 1 and (log.terminated & (log.step != log.horizon - 1)).any()
    return 0.0 if ends_early else log.reward_range[0]
