"""Slow, direct float64 NumPy versions of what the library computes. They share no code with it."""

import itertools

import numpy as np


def random_model(rng, S, A, H=None):
    steps = () if H is None else (H,)
    return rng.dirichlet(np.full(S, 0.5), (*steps, S, A)), rng.random((*steps, S, A)), rng.dirichlet(np.ones(S))


def random_log(rng, K, H, S, A, ragged=False):
    log = {
        "state": rng.integers(S, size=(K, H)),
        "action": rng.integers(A, size=(K, H)),
        "reward": rng.random((K, H)),
        "next_state": rng.integers(S, size=(K, H)),
    }
    if ragged:
        log["length"] = rng.integers(1, H + 1, K)
        log["terminated"] = (np.arange(H) == log["length"][:, None] - 1) & (rng.random((K, 1)) < 0.5)
    return log


def rows(log, step=None):
    """Return the real rows, of one step or of all, as (state, action, reward, next_state, continues)."""
    K, H = log["action"].shape
    real = np.arange(H) < log.get("length", np.full(K, H))[:, None]
    keep = real if step is None else real & (np.arange(H) == step)
    continues = ~log.get("terminated", np.zeros((K, H), bool))
    return *(log[name][keep] for name in ("state", "action", "reward", "next_state")), continues[keep]


def one_hot(S, A):
    return np.eye(S * A).reshape(S, A, -1)


def evaluate(P, R, initial, policy, discount=1.0):
    """Push the state distribution forwards; the library works backwards."""
    H, S, A = policy.shape
    P, R, mass, total = np.broadcast_to(P, (H, S, A, S)), np.broadcast_to(R, (H, S, A)), initial, 0.0
    for h in range(H):
        pairs = mass[:, None] * policy[h]
        total += discount**h * (pairs * R[h]).sum()
        mass = np.einsum("sa,sat->t", pairs, P[h])
    return total


def best_value(P, R, initial, H, discount=1.0):
    """Try every deterministic policy."""
    S, A = R.shape[-2:]
    choices = itertools.product(range(A), repeat=H * S)
    return max(evaluate(P, R, initial, np.eye(A)[np.reshape(c, (H, S))], discount) for c in choices)


def paper_pevi(log, features, H, beta, ridge):
    """Algorithm 2 of Jin, Yang and Wang."""
    S, A, d = features.shape
    q, v = np.zeros((H, S, A)), np.zeros(S)
    for h in reversed(range(H)):
        s, a, r, s2, continues = rows(log, h)
        x = features[s, a]
        inverse = np.linalg.inv(x.T @ x + ridge * np.eye(d))
        width = np.sqrt(np.einsum("sai,ij,saj->sa", features, inverse, features))
        q[h] = np.clip(features @ inverse @ x.T @ (r + continues * v[s2]) - beta * width, 0, H - h)
        v = q[h].max(1)
    return q


def default_pevi(log, S, A, H, *, features=None, pooled=True, reward_range=(0, 1), discount=1.0):
    """The default of docs/pevi.md, for a range that holds 0."""
    table = one_hot(S, A) if features is None else features / np.linalg.norm(features, axis=-1).max()
    q, v = np.zeros((H, S, A)), np.zeros(S)
    for h in reversed(range(H)):
        low, high = np.multiply(reward_range, sum(discount**i for i in range(H - h)))
        s, a, r, s2, continues = rows(log, None if pooled else h)
        x, y = table[s, a], r + discount * continues * v[s2]
        inverse = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
        m = y.min() if features is None else y.mean()
        w = inverse @ x.T @ (y - m)
        if features is None:
            groups = [y[s * A + a == pair] for pair in np.unique(s * A + a)]
            squares, freedom = sum(((g - g.mean()) ** 2).sum() for g in groups), len(y) - len(groups)
        else:
            squares, freedom = ((y - m - x @ w) ** 2).sum(), len(y) - np.trace(inverse @ x.T @ x)
        sigma = np.sqrt(squares / freedom) if freedom else (high - low) / 2
        width = np.sqrt(np.einsum("sai,ij,saj->sa", table, inverse, table))
        unlearned = width**2 / (table**2).sum(-1)
        penalty = np.sqrt(np.log(A)) * sigma * width + (m - y.min()) * unlearned**2
        q[h] = np.where(unlearned < 0.999, np.clip(m + table @ w - penalty, low, high), low)
        v = q[h].max(1)
    return q


def empirical_model(log, S, A):
    s, a, r, s2, continues = rows(log)
    count, P, R = np.zeros((S, A)), np.zeros((S, A, S)), np.zeros((S, A))
    np.add.at(count, (s, a), 1)
    np.add.at(P, (s, a, s2), continues)
    np.add.at(R, (s, a), r)
    return P / count[..., None], R / count, count


def kernel_pevi(log, kernel, A, H, beta, ridge, split=True):
    """Algorithm 3 of Jin, Yang and Wang, for `kernel(state, action, state, action)`. Returns q(step, states)."""
    size, fits = len(log["action"]) // H, {}

    def gram(left, right):
        return np.array([[kernel(*x, *y) for y in right] for x in left])

    def q(h, states):
        if h == H:
            return np.zeros((len(states), A))
        points, inverse, y = fits[h]
        asked = [(s, a) for s in states for a in range(A)]
        k, prior = gram(asked, points), np.array([kernel(*z, *z) for z in asked])
        width = np.sqrt((prior - np.einsum("ij,jk,ik->i", k, inverse, k)) / ridge)
        return np.clip(k @ inverse @ y - beta * width, 0, H - h).reshape(-1, A)

    for h in reversed(range(H)):
        fold = slice((H - 1 - h) * size, (H - h) * size) if split else slice(None)
        s, a, r, s2, continues = rows({name: column[fold] for name, column in log.items()}, h)
        points = list(zip(s, a, strict=True))
        inverse = np.linalg.inv(gram(points, points) + ridge * np.eye(len(points)))
        fits[h] = points, inverse, r + continues * q(h + 1, s2).max(1)
    return q


def continuous_log(rng, K, H, dim, A, ragged=False):
    states = rng.normal(size=(K, H + 1, dim))
    return random_log(rng, K, H, 1, A, ragged) | {"state": states[:, :-1], "next_state": states[:, 1:]}
