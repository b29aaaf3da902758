"""How often the logger took each action, given the state and the step. Advice is confined to what it sometimes did."""

from typing import Any

import numpy as np

from jaxrl_pess.core import AbstractPolicy, InputError, Policy, on_vectors, replace
from jaxrl_pess.core.guarded import Guarded, HabitTree, least_propensity, supported
from jaxrl_pess.fitting.arrays import pair_counts, sample_of
from jaxrl_pess.fitting.cells import action_indicators
from jaxrl_pess.io import Log

# A step's own count of an action overrules that of all steps once this many would be expected.
_TELLING_COUNT = 5
_LEAVES, _DEPTH, _LEAST_LEAF, _FOLDS = 32, 8, 10, 4
_MOST_ROWS, _MOST_ENTRIES, _MOST_SCORED_ACTIONS, _BLOCK = 2**15, 2**20, 8, 2**15


class TableHabits:
    """The logger's share of each action [H, S, A], where states are labels."""

    def __init__(self, log: Log) -> None:
        by_step, pooled = pair_counts(log, stationary=False), shares(pair_counts(log, stationary=True))
        is_telling = by_step.sum(axis=-1, keepdims=True) * pooled >= _TELLING_COUNT
        self.chances = np.maximum(shares(by_step), pooled * ~is_telling)

    def chance(self, log: Log, action: np.ndarray | int) -> np.ndarray:
        """Return the logger's approximate probability of an action in each row."""
        return self.chances[np.minimum(log.step, log.horizon - 1), log.state, action]

    def guard(self, policy: AbstractPolicy) -> Policy:
        """Return the policy with no advice where the logger seldom does as it says.

        Unlike `Guarded` this is worked out once, so that the result is a plain table, of actions if it was one.
        """
        if not isinstance(policy, Policy):
            raise InputError(f"States are labels, so the algorithm must give a Policy, not a {type(policy).__name__}.")
        advised = True if policy.advised is None else np.asarray(policy.advised)
        if policy.actions is not None:
            actions = np.broadcast_to(policy.actions, self.chances.shape[:2])
            logged = np.take_along_axis(self.chances, actions[..., None], axis=-1)[..., 0]
            return replace(policy, actions=actions, advised=advised & (logged >= least_propensity(policy.num_actions)))
        table = np.broadcast_to(np.asarray(policy.probabilities), self.chances.shape)
        kept = supported(table, self.chances)
        is_kept = np.asarray(kept.any(axis=-1))
        return replace(policy, probabilities=np.where(is_kept[..., None], kept, table), advised=advised & is_kept)


class TreeHabits:
    """A small decision tree of the logger's actions, where states are measured."""

    def __init__(self, log: Log) -> None:
        from sklearn.tree import DecisionTreeClassifier  # slow to import

        assert log.vectors is not None
        log, actions = sample_of(log, min(_MOST_ROWS, _MOST_ENTRIES // log.vectors.shape[1])), len(log.labels.actions)
        states = log.states_of(log.state)
        weights, scores = _linear_scores(states, action_indicators(log.action, _MOST_SCORED_ACTIONS))
        features = np.column_stack([states, scores, log.step])
        # A split must gain more likelihood than the best of so many would by chance.
        least_gain = (np.log(features.size) + min(actions, _MOST_SCORED_ACTIONS)) / (len(log) * np.log(2))
        sizes: Any = {"max_depth": _DEPTH, "max_leaf_nodes": _LEAVES, "min_samples_leaf": _LEAST_LEAF}
        model = DecisionTreeClassifier(criterion="entropy", min_impurity_decrease=least_gain, random_state=0, **sizes)
        grown: Any = model.fit(features, log.action).tree_

        children = np.column_stack([grown.children_left, grown.children_right])
        children = np.where(children < 0, np.arange(len(children))[:, None], children).astype(np.int32)
        chances = np.zeros((len(children), actions))
        chances[:, model.classes_] = grown.value[:, 0]
        columns = np.maximum(grown.feature, 0).astype(np.int32), grown.threshold, children, chances
        # Trees of one size share their compiled programs.
        padded = (np.resize(x, (2 * _LEAVES, *x.shape[1:])) for x in columns)
        self.tree = HabitTree(weights, *padded, depth=_DEPTH)  # pyright: ignore

    def chance(self, log: Log, action: np.ndarray | int) -> np.ndarray:
        """Return the logger's approximate probability of an action in each row."""
        blocks = (slice(at, at + _BLOCK) for at in range(0, len(log), _BLOCK))
        leaf = np.concatenate([self.tree.leaf(log.step[rows], log.states_of(log.state[rows])) for rows in blocks])
        return np.asarray(self.tree.chances)[leaf, action]

    def guard(self, policy: AbstractPolicy) -> Guarded:
        """Return the policy with no advice where the logger seldom does as it says."""
        return Guarded(on_vectors(policy), self.tree)


Habits = TableHabits | TreeHabits


def shares(counts: np.ndarray) -> np.ndarray:
    """Scale the last axis to sum to 1, where it is not all 0."""
    total = counts.sum(axis=-1, keepdims=True)
    return counts / np.where(total > 0, total, 1)


def _linear_scores(states: np.ndarray, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Regress the commonest actions on the state, so that the tree can follow a rule that weighs several numbers.

    Return the weights, and each row's scores from a regression on the other folds, so that noise earns no split.
    """
    mean, scale = states.mean(axis=0), np.where(states.std(axis=0), states.std(axis=0), 1)
    standard, fold = (states - mean) / scale, np.arange(len(states)) % _FOLDS

    def weights(rows: np.ndarray) -> np.ndarray:
        known, own = standard[rows], taken[rows] - taken[rows].sum(axis=0) / max(rows.sum(), 1)
        return np.linalg.solve(known.T @ known + np.eye(len(mean)), known.T @ own)

    scores, whole = np.zeros(taken.shape), weights(fold >= 0) / scale[:, None]
    for each in range(_FOLDS):
        scores[fold == each] = standard[fold == each] @ weights(fold != each)
    return whole, scores + mean @ whole
