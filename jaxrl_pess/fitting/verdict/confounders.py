"""Columns with no role that look like confounders. Only the user knows whether they came before the decision."""

import numpy as np

from jaxrl_pess.fitting.arrays import rows_by_step, sample_of
from jaxrl_pess.fitting.cells import action_indicators, centred, indicators, mean_of_others, numbered
from jaxrl_pess.fitting.verdict.finding import WithheldError
from jaxrl_pess.fitting.verdict.observations import Encoding, Observations
from jaxrl_pess.fitting.verdict.statistics import is_significant, unexplained, without_rounding, z_scores
from jaxrl_pess.fitting.verdict.units import unit_of_rows
from jaxrl_pess.io import Log
from jaxrl_pess.io.reading import names
from jaxrl_pess.io.reading.covariates import Covariate

# Of the test on the action, over all columns; and of that on the outcome, for each.
_ACTION_LEVEL, _OUTCOME_LEVEL = 0.01, 0.05
_MOST_ROWS, _MOST_ENTRIES, _MOST_LABELS, _MOST_ACTIONS = 2**17, 2**22, 16, 8


def check_spare_columns(log: Log, discount: float) -> list[str]:
    """Withhold the verdict if a column predicts the action and the outcome. Return those that predict the outcome."""
    if not log.spare and log.unit is None:
        return []
    log = sample_of(log, _MOST_ROWS)
    log = sample_of(log, _MOST_ENTRIES // (Encoding(Observations.of(log)).width + len(log.spare) + 1))
    residuals = _Residuals(log, discount)
    tested = [(x.name, np.column_stack([features_of(x), *residuals.group_means(x)])) for x in log.spare]
    prognostic = [(name, x) for name, x in tested if residuals.predicts_outcome(x) or residuals.stands_in_for_action(x)]
    if log.unit is not None:
        # Units may differ in their outcomes. Only if those that act differently also fare differently do they confound.
        means = residuals.group_means(log.unit, of_taken=True)
        prognostic += [(log.unit.name, x) for x in means if residuals.predicts_outcome(x)]
    if suspects := [name for name, x in prognostic if residuals.predicts_action(x, _ACTION_LEVEL / len(prognostic))]:
        raise WithheldError(
            f"{names.listed(suspects)} {'predicts' if len(suspects) == 1 else 'predict'} both the action and the "
            "outcome, so may be the real cause of any gain. Name a column that was known before the decision with "
            "--state, or with --adjust if the advice is not to depend on it; one that came after with --ignore; and "
            "one whose groups were given their actions at random with --unit."
        )
    return [name for name, _ in prognostic if log.unit is None or name != log.unit.name]


def features_of(column: Covariate) -> np.ndarray:
    """Return features that show most ways in which a column could matter: its labels, or its rank, squared too."""
    if column.is_label:
        return indicators(column.values, _MOST_LABELS)
    level, is_missing = numbered(column.values), np.isnan(column.values)
    count = np.bincount(level)
    rank = np.where(is_missing, 0, (np.cumsum(count) - count / 2)[level] / np.sum(~is_missing) - 0.5)
    return np.column_stack([rank, rank**2, is_missing])


class _Residuals:
    """What the state, the step, the history and the adjusted columns leave of the action and of the outcome."""

    def __init__(self, log: Log, discount: float) -> None:
        observed = Observations.of(log)
        self.episode, self.unit, self.cell = log.episode, unit_of_rows(log), numbered(observed.state, observed.step)
        self.controls = centred(Encoding(observed)(observed), self.cell)
        self.taken = indicators(log.action, _MOST_ACTIONS)
        self.action = self.of(action_indicators(log.action, _MOST_ACTIONS))
        self.outcome = self.of(_returns_to_go(log, discount)[:, None], given_action=True)

    def of(self, values: np.ndarray, given_action: bool = False) -> np.ndarray:
        controls = np.column_stack([self.controls, centred(self.taken, self.cell)]) if given_action else self.controls
        return without_rounding(unexplained(centred(values, self.cell), controls), values)

    def group_means(self, column: Covariate, of_taken: bool = False) -> list[np.ndarray]:
        """Describe a column of many recurring labels by how the other episodes with the same label acted and fared."""
        group = numbered(column.values)
        if not (column.is_label or column.is_whole) or not _MOST_LABELS <= group.max() < len(group) / 2:
            return []
        values = self.taken if of_taken else np.column_stack([self.action, self.outcome])
        means = mean_of_others(values, group, self.episode)
        return [np.where(np.isnan(means), values if of_taken else 0, means)]

    def predicts_action(self, features: np.ndarray, level: float) -> bool:
        return is_significant(z_scores(self.of(features), self.action, self.unit), level)

    def predicts_outcome(self, features: np.ndarray) -> bool:
        return is_significant(z_scores(self.of(features, given_action=True), self.outcome, self.unit), _OUTCOME_LEVEL)

    def stands_in_for_action(self, features: np.ndarray) -> bool:
        """Say whether a column is so like the action that any effect of its own would pass for the action's."""
        before, after = self.of(features).var(axis=0), self.of(features, given_action=True).var(axis=0)
        return bool((after < before / 2).any())


def _returns_to_go(log: Log, discount: float) -> np.ndarray:
    total = np.append(log.reward, 0.0)
    for rows in reversed(rows_by_step(log)):
        total[rows] += discount * np.where(log.step[rows] + 1 < log.lengths[log.episode[rows]], total[rows + 1], 0)
    return total[:-1]
