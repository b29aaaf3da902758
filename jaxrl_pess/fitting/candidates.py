"""The policy that was learned, and the baselines that it is compared with."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
import scipy
from equinox import combine
from jaxtyping import Array, Float

from jaxrl_pess.core import AbstractPolicy, ContinuousPolicy, Solution, replace
from jaxrl_pess.core.guarded import Guarded
from jaxrl_pess.io import Log
from jaxrl_pess.io.rowwise import at_steps, probabilities_at


class Candidates(NamedTuple):
    chosen: Solution
    swept: list[Solution]
    """It starts with the plug-in, and ends with PEVI for each of `betas`."""
    betas: list[float]
    baselines: list[AbstractPolicy]
    """The swept policies and then, if states are labels, behaviour cloning."""
    advice_on: Callable[[Log], "scipy.sparse.csr_array"]
    """The chosen policy's probabilities [rows, A] in a log. A row with no advice is empty."""


def probabilities_of_each(baselines: Sequence[AbstractPolicy], log: Log) -> list[np.ndarray]:
    """Return each policy's probabilities [rows, A] in a log that lies within its horizon."""
    if log.vectors is None or not baselines:
        return [probabilities_at(policy, log.step, log.state) for policy in baselines]
    found = at_steps(_advice_of_each, stacked(baselines), log.step, log.states_of(log.state))
    return list(np.nan_to_num(found).swapaxes(0, 1))


def stacked(sweep: Sequence[AbstractPolicy]) -> tuple[ContinuousPolicy, Guarded]:
    """Return what tells the policies of a sweep on continuous states apart, along a new axis, and the first of them.

    They share their features and factors, which are most of the work of asking them.
    """
    guarded = [policy for policy in sweep if isinstance(policy, Guarded)]
    return jax.tree.map(lambda *x: np.stack(x), *(replace(x.policy, factored=None) for x in guarded)), guarded[0]


def unstacked(own: ContinuousPolicy, first: Guarded) -> Guarded:
    """Complete one of the `stacked` policies with what it shares with the first."""
    return replace(first, policy=combine(own, first.policy))


def _advice_of_each(sweep: tuple[ContinuousPolicy, Guarded], step: Array, states: Array) -> Float[Array, "m sweep A"]:
    return jax.vmap(lambda own: unstacked(own, sweep[1]).advice(step, states), out_axes=1)(sweep[0])
