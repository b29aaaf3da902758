"""Plan in a model that is known, where there is nothing to fit."""

import jax

from jaxrl_pess.core import plan
from jaxrl_pess.fitting import policy_table
from jaxrl_pess.fitting.result import Fitted
from jaxrl_pess.fitting.summary import blank
from jaxrl_pess.io import Advisor
from jaxrl_pess.io.reading.models import KnownModel

_SHOWN_STATES = 100


def plan_known(model: KnownModel) -> Fitted:
    """Return the optimal policy of a model from `read_mdp`, in the form that `fit` gives."""
    mdp, labels, notes = model
    solution = jax.device_get(plan(mdp)).check()
    summary = blank(labels, mdp.horizon, float(mdp.task.discount), solution) | {
        "algorithm": "planning",
        "verdict": "optimal",
        "reason": "The model is known, so the policy is optimal in it and its value is exact.",
        "inferred": list(notes),
    }
    columns = policy_table.on_states(solution, None, labels)
    first = zip(labels.state_names()[:_SHOWN_STATES], solution.policy.actions[0], solution.v[0].tolist(), strict=False)
    first_step = [(state, labels.actions[action], value) for state, action, value in first]
    return Fitted(Advisor(solution.policy, labels), summary, lambda: (columns, {"first_step": first_step}))
