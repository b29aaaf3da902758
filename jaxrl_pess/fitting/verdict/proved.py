"""Bounds that are proved, given the range of the rewards. They count the least possible wherever there is no advice."""

from functools import partial

import jax
import numpy as np

from jaxrl_pess.diagnostics.off_policy.proved import by_counts, least_mean, proved_bound
from jaxrl_pess.fitting.arrays import episodes_of
from jaxrl_pess.fitting.verdict.finding import FAILURE_PROBABILITY, Finding, Interval
from jaxrl_pess.fitting.verdict.markov import MarkovModel


def with_proof(found: Finding, model: MarkovModel) -> Finding:
    """Replace the bounds. The gain's shares the failure probability between the policy and the logged behaviour."""
    log, task, policy = model.log, model.task, jax.device_put(model.candidates.chosen.policy)
    if log.propensity is not None:
        bound = partial(proved_bound, task, log.arrays(by_step=True), policy, log.padded(log.propensity))
    else:
        episodes = episodes_of(log, task)
        bound = partial(by_counts, task, episodes.rows, policy, episodes.start, episodes.weight)
    most = float(task.value_range()[1][0])
    shortfall = np.maximum(most - model.returns_at_most, 0)
    logged_at_most = most - float(least_mean(shortfall, np.ones(len(shortfall)), FAILURE_PROBABILITY / 2))
    lower, for_gain = (float(bound(failure_probability=x)) for x in (FAILURE_PROBABILITY, FAILURE_PROBABILITY / 2))
    value, gain = found.value.estimate, found.gain.estimate
    return found._replace(
        route="Markov model" if log.propensity is None else "importance sampling",
        value=Interval(value, min(value, lower)),
        gain=Interval(gain, min(gain, for_gain - logged_at_most)),
    )
