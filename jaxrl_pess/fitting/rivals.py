"""Ask the policies of one sweep together. On continuous states they share features, which are most of the work."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxrl_pess.core.guarded import Guarded
from jaxrl_pess.core.module import replace
from jaxrl_pess.io.reading.log import Log
from jaxrl_pess.io.rowwise import at_steps, probabilities_at


def own_parts(policies: Sequence[Guarded]) -> Any:
    """Stack what tells the policies apart."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *(replace(x.policy, factored=None) for x in policies))


def whole_policy(own: Any, first: Guarded) -> Guarded:
    """Complete one of `own_parts` from the first policy of its sweep."""
    return replace(first, policy=replace(own, factored=first.policy.factored))


def probabilities_of_each(policies: Sequence[Any], log: Log) -> list[np.ndarray]:
    """Return each policy's probabilities [rows, A] in a log that lies within its horizon."""
    if log.vectors is None or not policies:
        return [probabilities_at(policy, log.step, log.state) for policy in policies]
    found = at_steps(_advice_of_each, (own_parts(policies), policies[0]), log.step, log.states_of(log.state))
    return list(np.nan_to_num(found).swapaxes(0, 1))


def _advice_of_each(sweep: tuple[Any, Guarded], step: Array, states: Array) -> Float[Array, "m policies A"]:
    return jax.vmap(lambda own: whole_policy(own, sweep[1]).advice(step, states), out_axes=1)(sweep[0])
