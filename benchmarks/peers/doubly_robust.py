"""What an analyst would write with scikit-learn for a trial with two arms and known propensities."""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def judge(table, rng):
    """Learn a policy on half the episodes. Return it, and a doubly robust lower bound on its gain from the rest."""
    steps = table["step"].max() + 1 if "step" in table else 1
    states = np.column_stack([column for name, column in table.items() if name.startswith("state_")])
    columns = states, table["action"], table["reward"], table["propensity"]
    x, action, reward, propensity = (column.reshape(steps, -1, *column.shape[1:]) for column in columns)
    count = action.shape[1]
    is_fitting, models, value, score = rng.permutation(count) < count // 2, {}, np.zeros(count), np.zeros(count)

    def q(step, states):
        return np.column_stack([model.predict(states) for model in models[step]])

    for h in reversed(range(steps)):
        arms = [is_fitting & (action[h] == arm) for arm in (0, 1)]
        ridge = lambda: make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 4, 11)))  # noqa: E731
        models[h] = [ridge().fit(x[h, rows], (reward[h] + value)[rows]) for rows in arms]
        value, best = q(h, x[h]).max(axis=1), q(h, x[h]).argmax(axis=1)
        score = value + (action[h] == best) / propensity[h] * (reward[h] + score - value)
    gains = (score - reward.sum(axis=0))[~is_fitting]
    return lambda step, states: q(step, states).argmax(axis=1), gains.mean() - 1.645 * gains.std() / len(gains) ** 0.5
