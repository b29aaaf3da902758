"""A verdict in words: its reason, what it assumes, and the columns that it rests on."""

from jaxrl_pess.fitting.verdict.finding import Finding
from jaxrl_pess.io import Log
from jaxrl_pess.io.reading import names

Roles = dict[str, list[str] | str | None]
"""The column or columns in each role."""


def reason(found: Finding, is_better: bool) -> str:
    if is_better:
        return "The gain on the held-out episodes is too large to be chance, given the assumptions below."
    if found.gain.estimate > 0:
        return "The estimated gain could be chance. If the policy is better, this log cannot show it."
    return "The held-out episodes estimate no gain over the logged behaviour."


def rests_on(log: Log, found: Finding) -> Roles:
    is_reweighted = found.route != "Markov model"
    return {
        "state": log.labels.state_columns,
        "adjust": [column.name for column in log.adjusted] if is_reweighted else [],
        "propensity": (log.propensity_column or "propensity") if is_reweighted and log.propensity is not None else None,
        "unit": log.unit.name if log.unit else None,
    }


def described_columns(columns: Roles) -> str:
    """Put the result of `rests_on` in words."""
    roles = {
        "state": "the state",
        "adjust": "adjusting for",
        "propensity": "the propensities in",
        "unit": "the units in",
    }
    given = {roles[role]: [x] if isinstance(x, str) else x for role, x in columns.items() if x}
    return "; ".join(f"{role} {names.listed(x)}" for role, x in given.items()) or "the actions and rewards alone"


def assumptions(log: Log, found: Finding, is_proved: bool, has_cuts: bool) -> list[str]:
    """Return what no log can confirm, most doubtful first."""
    columns = rests_on(log, found)
    seen = names.listed(seen) if (seen := [*log.labels.state_columns, *(columns["adjust"] or [])]) else None
    if columns["propensity"]:
        actions = f"Column {columns['propensity']!r} holds the chances with which the logger really acted."
    elif found.route == "Markov model" and log.horizon > 1:
        same = ", in the same way at every step" * found.pools_steps
        actions = f"Nothing but {f'{seen} and ' if seen else ''}the action shapes what follows a decision{same}."
    else:
        known = " and ".join(filter(None, [seen, "the episode so far" * (log.horizon > 1)]))
        actions = f"Nothing{f' but {known}' * bool(known)} influenced both the logged action and its outcome."
    grouping = f"Episodes with different {columns['unit']!r}" if log.unit else "Episodes"
    low, high = log.reward_range
    return [
        actions,
        *["Whether an episode was cut short depended only on what is logged."] * has_cuts,
        f"{grouping} are independent, and the future is like the log.",
        f"Rewards always lie from {low:g} to {high:g}."
        if is_proved
        else "No large loss is too rare to have been logged.",
    ]
