"""Failure as data: one check raises an error on the host, and sets a flag in compiled code."""

import enum
from collections.abc import Callable
from functools import reduce

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxrl_pess._backend import Flags
from jaxrl_pess._backend.reductions import union_of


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
    BAD_KERNEL = enum.auto()
    WRONG_PROBLEM = enum.auto()
    ILL_CONDITIONED = enum.auto()
    NOT_FINITE = enum.auto()
    ZERO_LIKELIHOOD = enum.auto()
    EMPTY_SET = enum.auto()
    NOT_CONVERGED = enum.auto()
    OFF_GRID = enum.auto()
    TOO_COARSE = enum.auto()
    BAD_WEIGHTS = enum.auto()

    @property
    def advice(self) -> str:
        """The cause and the remedy of each flag that is set."""
        return " ".join(_ADVICE[flag] for flag in self)


_ADVICE = {
    Status.BAD_MODEL: "The model has a row that is no distribution, or a reward that is not finite. "
    "Build it outside jit to see which.",
    Status.BAD_POLICY: "The policy comes from a failed solve, is no distribution, or takes an infeasible action.",
    Status.BAD_SETTING: "A setting is out of range: beta must be at least 0, the ridge above 0, "
    "the discount in [0, 1], the reward range in order, and scales and probabilities positive.",
    Status.BAD_INDEX: "A logged state or action is outside the task, or not finite. "
    "Number them from 0, or enlarge the task.",
    Status.BAD_REWARD: "A logged reward is NaN or outside the task's reward_range: correct the one or widen the other. "
    "(A log collected from an invalid model or policy has NaN rewards.)",
    Status.BAD_EPISODE: "The log is empty or too small for its folds, or has rows after a termination, "
    "an impossible length or a negative weight. Solve it outside jit to see where.",
    Status.BAD_FEATURES: "A feature is NaN or infinite. Correct the feature map.",
    Status.BAD_KERNEL: "The kernel is not positive semi-definite on these inputs. Correct it, or use a built-in one.",
    Status.WRONG_PROBLEM: "The log cannot come from the problem that this algorithm assumes. "
    "Use a general one, such as PEVI.",
    Status.ILL_CONDITIONED: "The logged features are too collinear for this precision, or the rewards too far from 0. "
    "Drop redundant features, raise the ridge, centre the rewards, or enable float64 (JAX_ENABLE_X64=1).",
    Status.NOT_FINITE: "The values overflowed. Scale the rewards or features down, or enable float64.",
    Status.ZERO_LIKELIHOOD: "No model of the class could have produced the log. Widen the class, or use Tabular(). "
    "(Of the classes, only Tabular can end an episode.)",
    Status.EMPTY_SET: "The confidence set is empty, because its radius is negative or NaN. Give one of at least 0.",
    Status.NOT_CONVERGED: "A search stopped before it converged. Allow it more steps, or enable float64.",
    Status.OFF_GRID: "The log, or the policy in the estimated model, leaves the grid. Widen it, or use Rollouts().",
    Status.TOO_COARSE: "The grid's spacing is above twice the noise, or the kernel needs a higher rank on it. "
    "Give more nodes or a higher rank, or use Rollouts().",
    Status.BAD_WEIGHTS: "The estimator's `weights` are negative or not finite. Put a floor under what they divide by.",
}


def first_cause(*statuses: Flags) -> Array:
    """Return the first status that is not 0. Trouble that follows from it would only distract from it."""
    return jnp.asarray(reduce(lambda first, later: jnp.where(first == 0, later, first), statuses))


def require(holds: ArrayLike, flag: Status, explain: Callable[..., str] | None = None) -> Flags:
    """Check a condition at every index. A traced one gives `flag` if it fails, and a known one raises.

    Args:
        explain: Gives the message, from the first index at which the condition fails.
    """
    flags = require_each(holds, flag, explain)
    return flags if isinstance(flags, int) else union_of(flags)


def require_each(holds: ArrayLike, flag: Status, explain: Callable[..., str] | None = None) -> Flags:
    """Like `require`, with a status for each index, so that several checks can share one pass."""
    if isinstance(holds, jax.core.Tracer):
        return jnp.where(holds, np.int32(0), np.int32(flag))
    if not np.all(holds):
        first = map(int, np.unravel_index(np.argmin(np.asarray(holds)), np.shape(holds)))
        raise InputError(explain(*first) if explain else flag.advice)
    return 0
