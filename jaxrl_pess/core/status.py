"""Failure as data: one check raises an error on the host, and sets a flag in compiled code."""

import enum
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class InputError(ValueError):
    """An argument is invalid. The message names the cause and the remedy."""


class SolveError(RuntimeError):
    """A solution failed its check. The message names the cause and the remedy."""


class Status(enum.IntFlag):
    """What went wrong in a solve. Flags combine with `|`."""

    OK = 0
    BAD_MODEL = enum.auto()
    BAD_POLICY = enum.auto()
    BAD_SETTING = enum.auto()
    BAD_INDEX = enum.auto()
    BAD_REWARD = enum.auto()
    BAD_EPISODE = enum.auto()
    BAD_FEATURES = enum.auto()
    ILL_CONDITIONED = enum.auto()
    NOT_FINITE = enum.auto()

    @property
    def advice(self) -> str:
        """The cause and the remedy of each flag that is set."""
        return " ".join(_ADVICE[flag] for flag in self)


_ADVICE = {
    Status.BAD_MODEL: "The model has a row that is no distribution, or a reward that is not finite. "
    "Build it outside jit to see which.",
    Status.BAD_POLICY: "The policy comes from a failed solve, is no distribution, or takes an infeasible action.",
    Status.BAD_SETTING: "A setting is out of range: beta must be at least 0, the ridge above 0, "
    "the discount in [0, 1] and the reward range in order.",
    Status.BAD_INDEX: "A logged state or action is outside the task. Number them from 0, or enlarge the task.",
    Status.BAD_REWARD: "A logged reward is NaN or outside the task's reward_range: correct the one or widen the other. "
    "(A log collected from an invalid model or policy has NaN rewards.)",
    Status.BAD_EPISODE: "The log is empty, or has rows after a termination, an impossible length or a negative weight. "
    "Solve it outside jit to see where.",
    Status.BAD_FEATURES: "A feature is NaN or infinite. Correct the feature map.",
    Status.ILL_CONDITIONED: "The logged features are too collinear for this precision. "
    "Drop redundant features, raise the ridge, or enable float64 (JAX_ENABLE_X64=1).",
    Status.NOT_FINITE: "The values overflowed. Scale the rewards or features down, or enable float64.",
}


def require(holds: Any, flag: Status, explain: Callable[..., str] | None = None) -> Any:
    """Check a condition at every index, and return the status.

    A traced condition gives `flag` where it fails. A known one raises `explain(*first failing index)`.
    """
    if isinstance(holds, jax.core.Tracer):
        return jnp.where(jnp.all(holds), jnp.int32(0), jnp.int32(flag))
    holds = np.asarray(holds)
    if not holds.all():
        first = map(int, np.unravel_index(holds.argmin(), holds.shape))
        raise InputError(explain(*first) if explain else flag.advice)
    return 0
