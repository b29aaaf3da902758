"""Models of the outcome and of the logger that generalise between rows: linear ones, and trees.

scikit-learn is slow to import, so each loads what it needs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl_pess.fitting.cells import action_indicators, commonest
from jaxrl_pess.fitting.verdict.cell_models import cell_shares
from jaxrl_pess.fitting.verdict.observations import Encoding, Examples, Observations, Predictor
from jaxrl_pess.fitting.verdict.statistics import critical, unexplained

Encoder = Callable[[Observations, np.ndarray], np.ndarray]
"""From observations and an action for each, to a learner's inputs."""

MOST_ACTIONS = 64
_RIDGES, _LEAST_ROWS_OF_AN_ACTION = np.logspace(-1, 5, 13), 10
_MOST_MULTIPLIED, _MOST_PRODUCTS, _MOST_SCORED_ACTIONS, _MOST_DEVIATIONS, _PRODUCT_LEVEL = 128, 24, 8, 4.0, 0.2


def _without_actions(examples: Examples) -> Encoder:
    encode = Encoding(examples.observed)
    return lambda observed, _: encode(observed)


def _with_actions(examples: Examples) -> Encoder:
    encode, common = Encoding(examples.observed), commonest(examples.action, MOST_ACTIONS)
    return lambda observed, action: np.column_stack([encode(observed), action[:, None] == common])


def _with_products(encode: Encoder, examples: Examples, targets: np.ndarray) -> Encoder:
    """Add the few squares and products that evidently predict some targets. Trees are slow to find those."""
    inputs = encode(examples.observed, examples.action)
    clipped, pairs = inputs[:, :_MOST_MULTIPLIED].clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), set()
    left, right = np.triu_indices(clipped.shape[1])
    for target in unexplained(targets, inputs).T:
        weighted = clipped * target[:, None]
        scores = (abs(clipped.T @ weighted) / np.sqrt((clipped**2).T @ weighted**2 + 1e-12))[left, right]
        strongest = np.argsort(-scores, kind="stable")[:_MOST_PRODUCTS]
        pairs |= set(strongest[scores[strongest] > critical(_PRODUCT_LEVEL, len(scores))].tolist())
    left, right = left[sorted(pairs)], right[sorted(pairs)]

    def extended(observed: Observations, action: np.ndarray) -> np.ndarray:
        inputs = encode(observed, action)
        factors = (inputs[:, side].clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) for side in (left, right))
        return np.column_stack([inputs, np.multiply(*factors)])

    return extended


def _with_scores(encode: Encoder, examples: Examples, targets: np.ndarray) -> Encoder:
    """Add products, and then the linear prediction of each target, along which a tree can bend."""
    encode = _with_products(encode, examples, targets)
    inputs = encode(examples.observed, examples.action)
    gram = inputs.T @ inputs + np.eye(inputs.shape[1])
    weights = np.linalg.solve(gram, inputs.T @ (targets - targets.mean(axis=0)))
    return lambda observed, action: np.column_stack([inputs := encode(observed, action), inputs @ weights])


def ridges(examples: Examples) -> Predictor:
    """One regression that the actions share, and one for what each adds to it."""
    from sklearn.linear_model import RidgeCV

    def solved(inputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        model: Any = RidgeCV(_RIDGES).fit(inputs, target)  # pyright: ignore
        return np.append(model.coef_, model.intercept_)

    encode = _with_products(_with_actions(examples), examples, examples.target[:, None])
    inputs, action = encode(examples.observed, examples.action), examples.action
    shared = solved(inputs, examples.target)
    missed = examples.target - inputs @ shared[:-1] - shared[-1]
    weights = np.tile(shared, (action.max() + 2, 1))
    for each in commonest(action, MOST_ACTIONS):
        if (rows := action == each).sum() >= _LEAST_ROWS_OF_AN_ACTION:
            weights[each] += solved(inputs[rows], missed[rows])

    def predict(observed: Observations, action: np.ndarray) -> np.ndarray:
        own = weights[np.minimum(action, len(weights) - 1)]
        return np.einsum("ij,ij->i", encode(observed, action), own[:, :-1]) + own[:, -1]

    return predict


def _boosting(rows: int) -> dict[str, Any]:
    """The trees grow with the log, as their error must shrink along with the bound's margin."""
    rounds, leaves = int(np.clip(rows**0.5 / 2, 25, 100)), 6 if rows < 10_000 else 16
    return {"max_iter": rounds, "max_leaf_nodes": leaves, "learning_rate": 0.25, "early_stopping": False}


def boosted_means(examples: Examples) -> Predictor:
    from sklearn.ensemble import HistGradientBoostingRegressor

    encode = _with_scores(_with_actions(examples), examples, examples.target[:, None])
    model = HistGradientBoostingRegressor(**_boosting(len(examples.action)))
    model.fit(encode(examples.observed, examples.action), examples.target)
    return lambda observed, action: model.predict(encode(observed, action))


def logistic(examples: Examples) -> Predictor:
    from sklearn.linear_model import LogisticRegression

    return _shares_by(LogisticRegression(tol=1e-3, max_iter=1000), examples, _with_products)


def boosted_shares(examples: Examples) -> Predictor:
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(l2_regularization=1, **_boosting(len(examples.action)))
    return _shares_by(model, examples, _with_scores)


def tree_shares(examples: Examples) -> Predictor:
    from sklearn.tree import DecisionTreeClassifier

    sizes: Any = {"max_leaf_nodes": 64, "min_samples_leaf": 4 * len(np.unique(examples.action))}
    return _shares_by(DecisionTreeClassifier(criterion="entropy", random_state=0, **sizes), examples, _with_scores)


def _shares_by(model: Any, examples: Examples, extend: Callable[[Encoder, Examples, np.ndarray], Encoder]) -> Predictor:
    encode = extend(_without_actions(examples), examples, action_indicators(examples.action, _MOST_SCORED_ACTIONS))
    if not np.any(inputs := encode(examples.observed, examples.action)) or not np.ptp(examples.action):
        return cell_shares(examples)
    model.fit(inputs, examples.action)

    def predict(observed: Observations, action: np.ndarray) -> np.ndarray:
        return np.sum(model.predict_proba(encode(observed, action)) * (model.classes_ == action[:, None]), axis=1)

    return predict
