"""The default PEVI, with steps pooled and rewards in [0, 1], in NumPy."""

import numpy as np
import scipy.linalg


def pevi(pair, reward, reached, S, A, H, features=None):
    """Solve logs [B, n] from their counts, with the table or with features [S·A, d]. Returns the value of state 0."""
    B, pairs, dtype = len(pair), S * A, reward.dtype
    cell = (np.arange(B)[:, None] * pairs + pair) * S + reached
    counts, paid = (
        np.bincount(cell.ravel(), x, B * pairs * S).reshape(B, pairs, S).astype(dtype) for x in (None, reward.ravel())
    )
    n, paid_at, paid_to, rows_to, squares = (
        counts.sum(2),
        paid.sum(2),
        paid.sum(1),
        counts.sum(1),
        np.vecdot(reward, reward),
    )
    least = np.full(B * S, np.inf, dtype)
    np.minimum.at(least, (np.arange(B)[:, None] * S + reached).ravel(), reward.ravel())
    if features is None:
        width, freedom = 1 / np.sqrt(n + 1), np.maximum(n - 1, 0).sum(1)
    else:
        norms = (features**2).sum(1)
        ridge = norms.max() * np.eye(features.shape[1], dtype=dtype)
        spread = features @ np.linalg.inv((features.T * n[:, None]) @ features + ridge)
        width = np.sqrt(np.vecdot(spread, features))
        freedom = np.vecdot(n, 1 - width**2)
        doubt = (norms.max() * width**2 / norms) ** 2
    v = np.zeros((B, S), dtype)
    for h in reversed(range(H)):
        anchor = lowest = (least.reshape(B, S) + v).min(1, keepdims=True)
        if features is not None:
            anchor = (paid_to + rows_to * v).sum(1, keepdims=True) / pair.shape[1]
        shift = v - anchor
        total = paid_at + (counts @ shift[..., None])[..., 0]
        residual = squares + np.vecdot(shift, 2 * paid_to + shift * rows_to)
        if features is None:
            mean, residual = total / (n + 1), residual - np.vecdot(total, total / np.maximum(n, 1))
        else:
            mean = (spread @ (total @ features)[..., None])[..., 0]
            residual = residual - np.vecdot(mean, 2 * total - n * mean)
            mean -= (anchor - lowest) * doubt
        q = np.clip(anchor + mean - np.sqrt(dtype.type(np.log(A)) * residual / freedom)[:, None] * width, 0, H - h)
        v = (q * (n > 0) if features is None else q).reshape(B, S, A).max(2)
    return v[:, 0]


def nystrom_pevi(states, action, reward, A, rank, lengthscale):
    """Solve one log of states [K, H + 1, dim], with a regression for each action. Returns the mean first value."""
    (K, H), dtype = action.shape, reward.dtype
    points = (states - states[:, :-1].mean((0, 1))) / states[:, :-1].std((0, 1)) / dtype.type(lengthscale)
    landmarks = points.reshape(-1, points.shape[2])[:: K * H // rank][:rank]

    def kernel(x):
        return np.exp(x @ landmarks.T - (x**2).sum(-1)[..., None] / 2 - (landmarks**2).sum(-1) / 2)

    values, vectors = np.linalg.eigh(kernel(landmarks))
    features = kernel(points.reshape(-1, points.shape[2])) @ (
        vectors * (values > 1e-6 * values[-1]) / np.sqrt(abs(values))
    )
    place = (np.arange(K)[:, None] * (H + 1) + np.arange(H)).ravel()
    solvers, widths, rows = [], [], [np.flatnonzero(action.ravel() == a) for a in range(A)]
    for own in rows:
        x = features[place[own]]
        root = scipy.linalg.solve_triangular(
            np.linalg.cholesky(x.T @ x + np.eye(rank, dtype=dtype)), np.eye(rank, dtype=dtype), lower=True
        )
        widths.append(np.sqrt(np.vecdot(whitened := features @ root.T, whitened)))
        solvers.append(root.T @ whitened[place[own]].T)
    widths, v = np.array(widths), np.zeros(len(features), dtype)
    freedom = (1 - widths[action.ravel(), place] ** 2).sum()
    doubt = (widths**2 + 1 - np.vecdot(features, features)) ** 2
    for h in reversed(range(H)):
        y = reward.ravel() + v[place + 1]
        centre = y.mean()
        mean = centre + np.array([solver @ (y[own] - centre) for solver, own in zip(solvers, rows)]) @ features.T
        spread = np.sqrt(dtype.type(np.log(A)) * ((y - mean[action.ravel(), place]) ** 2).sum() / freedom)
        v = np.clip((mean - spread * widths - (centre - y.min()) * doubt).max(0), 0, H - h)
    return v[:: H + 1].mean()
