"""Look for signs that the state is not enough: anything else that predicts a step's outcome, given its action."""

from collections.abc import Callable, Iterator

import numpy as np

from jaxrl_pess.fitting.arrays import pair_counts, sample_of
from jaxrl_pess.fitting.candidates import Candidates
from jaxrl_pess.fitting.cells import centred, indicators, mean_of_others, numbered
from jaxrl_pess.fitting.verdict.confounders import features_of
from jaxrl_pess.fitting.verdict.finding import WithheldError
from jaxrl_pess.fitting.verdict.observations import mean_so_far, previous
from jaxrl_pess.fitting.verdict.split import Split
from jaxrl_pess.fitting.verdict.statistics import is_significant, unexplained, without_rounding, z_scores
from jaxrl_pess.fitting.verdict.units import unit_of_rows
from jaxrl_pess.fitting.verdict.weights import is_cut
from jaxrl_pess.io import Log

_LEVEL = 0.003  # of the checks together, and again of those on the step
_MOST_ROWS, _MOST_ENTRIES, _MOST_LABELS, _LANDMARKS = 2**18, 2**23, 8, 128
# Steps can be told apart if an episode meets this few cells, on average, with under this many rows.
_MOST_THIN_VISITS, _THIN = 0.05, 5
# A regression on measurements is never exact, and in a long log its own errors pass for significant.
_LEAST_CORRELATION = 0.1

Check = tuple[str, np.ndarray]
"""What would be wrong and its remedy, and the features whose predicting the outcome would show it."""


def check_table(split: Split, candidates: Candidates) -> bool:
    """Withhold the verdict if the log refutes that its states are Markov. Return whether its steps may be pooled."""
    # The tests hold for any values, but are sharpest for some that are roughly the policy's.
    values, pools = np.asarray(candidates.swept[0].v), split.selection.bound_may_pool_steps
    log = sample_of(split.whole, min(_MOST_ROWS, _MOST_ENTRIES // (32 + len(split.whole.spare))))
    log = log.within_horizon().completed(stationary=pools)
    pair, unit = numbered(log.state, log.action), unit_of_rows(log)
    has_future = (log.step < log.horizon - 1) & (log.terminated | (log.next_state >= 0))

    def outcome_residuals(cell: np.ndarray, step: np.ndarray | int) -> np.ndarray:
        """Return the reward, and that plus the next value where it is known, each less its cell's mean."""
        later = values[np.minimum(step, log.horizon - 1), log.next_state] * ~log.terminated
        both = np.column_stack([log.reward, np.where(has_future, log.reward + split.discount * later, 0)])
        parts = centred(both[:, :1], cell), centred(both[:, 1:], numbered(cell, has_future))
        return without_rounding(np.column_stack(parts), both)

    cell, residuals = pair, outcome_residuals(pair, 1)
    if pools and log.padded_length > 1:
        steps = np.column_stack([log.step, (log.step - log.step.mean()) ** 2])
        by_action = np.column_stack([steps, log.step[:, None] * indicators(log.action, _MOST_LABELS)])
        drifts = is_significant(z_scores(_against_others(log, by_action, pair), residuals, unit), _LEVEL)
        pools = not drifts and not (_logger_varies(log, steps) and _is_dense(split.held, candidates))
    by_step = numbered(pair, log.step)
    if not pools:
        cell, residuals = by_step, outcome_residuals(by_step, log.step + 1)

    def predicts(check: Check, level: float) -> bool:
        # A logger may vary by step and yet see only the state.
        features = _against_others(log, check[1], by_step if check[0] is _HIDDEN else cell)
        return is_significant(z_scores(features, residuals, unit), level)

    earlier = [previous(log, values[np.minimum(log.step, 1), log.state])[:, None], _previous_labels(log, log.state)]
    _withhold_if(predicts, list(_checks(log, candidates, earlier)))
    return pools


def check_measured(log: Log, candidates: Candidates, error: np.ndarray) -> None:
    """Withhold the verdict if more than the state and the action predicts fitted Q's Bellman errors."""
    from sklearn.kernel_approximation import Nystroem  # slow to import

    states, seen = log.states_of(log.state), ~is_cut(log)
    standard = (states - states.mean(axis=0)) / np.where(states.std(axis=0), states.std(axis=0), 1)
    placed = np.column_stack([standard, log.step / (log.step.std() or 1)])
    landmarks = min(_LANDMARKS, len(log) // 16 + 1)
    curved = Nystroem(gamma=0.5 / placed.shape[1], n_components=landmarks, random_state=0).fit_transform(placed)
    controls = np.column_stack([placed, curved, log.step == 0])

    def residuals_of(values: np.ndarray) -> np.ndarray:
        residuals = np.zeros(values.shape)
        for action in np.unique(log.action[seen]):
            rows = seen & (log.action == action)
            residuals[rows] = unexplained(values[rows], controls[rows]) * (rows.sum() > 2 * controls.shape[1])
        return without_rounding(residuals, values)

    residuals, unit = residuals_of(error[:, None]), unit_of_rows(log)

    def predicts(check: Check, level: float) -> bool:
        features = residuals_of(check[1])
        lengths = np.linalg.norm(features, axis=0) * np.linalg.norm(residuals)
        is_material = abs(residuals[:, 0] @ features) > _LEAST_CORRELATION * lengths
        return is_significant(z_scores(features[:, is_material], residuals, unit), level * is_material.mean() or level)

    earlier = [previous(log, column)[:, None] for column in standard.T[: 4 * _MOST_LABELS]]
    _withhold_if(predicts, list(_checks(log, candidates, earlier)))


_HISTORY = "What happened earlier in an episode predicts its outcomes. Add it to --state."
_HIDDEN = "The propensities predict the outcomes, so the logger saw more than the state holds. Add that to --state."


def _checks(log: Log, candidates: Candidates, earlier_states: list[np.ndarray]) -> Iterator[Check]:
    taken = indicators(log.action, _MOST_LABELS)
    if log.padded_length > 1:
        reward, followed = log.reward - log.reward.mean(), candidates.advice_on(log)[np.arange(len(log)), log.action]
        so_far = [mean_so_far(log, column) for column in (reward, followed, *taken.T)]
        first = taken[log.starts][log.episode] * (log.step > 0)[:, None]
        lagged = previous(log, reward), _previous_labels(log, log.action), *earlier_states
        yield _HISTORY, np.column_stack([*lagged, *so_far, first])
    if log.propensity is not None:  # by action, or the slopes could cancel
        yield _HIDDEN, log.propensity[:, None] * taken
    for column in (*log.adjusted, *log.spare):
        remedy = "Add it to --state, or --ignore it if it came after the decision."
        yield f"Column {column.name!r} predicts the outcomes. {remedy}", features_of(column)


def _withhold_if(predicts: Callable[[Check, float], bool], checks: list[Check]) -> None:
    if failed := next((check[0] for check in checks if predicts(check, _LEVEL / len(checks))), None):
        raise WithheldError(
            f"Too few episodes follow the advice to reweight them, and the state is not enough for a model. {failed}"
        )


def _against_others(log: Log, features: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """Centre features in their cells, without the episode's own rows: where those fall depends on this row's luck."""
    return without_rounding(np.nan_to_num(features - mean_of_others(features, cell, log.episode)), features)


def _previous_labels(log: Log, labels: np.ndarray) -> np.ndarray:
    return np.column_stack([previous(log, column) for column in indicators(labels, _MOST_LABELS).T])


def _logger_varies(log: Log, steps: np.ndarray) -> bool:
    """If it does, a drift too small to detect would confound a model that pools the steps."""
    state = numbered(log.state)
    actions = centred(indicators(log.action, _MOST_LABELS), state)
    return is_significant(z_scores(_against_others(log, steps, state), actions, unit_of_rows(log)), _LEVEL)


def _is_dense(held: Log, candidates: Candidates) -> bool:
    """Say whether each step has rows enough of its own, wherever the logged episodes went."""
    log, counts = sample_of(held, _MOST_ROWS).within_horizon(), pair_counts(held, stationary=False)
    advice = candidates.advice_on(log).tocoo()
    is_thin = counts[log.step[advice.row], log.state[advice.row], advice.col] < _THIN
    return float(advice.data @ is_thin) <= _MOST_THIN_VISITS * len(log.lengths)
