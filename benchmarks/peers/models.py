"""PS-PO and CPPO on each model class, in NumPy, with a leading axis B of logs. Episodes start in state or node 0.

A class is a function from a batch of parameters to transitions [B, ..., S·A, S].
"""

import numpy as np
import scipy.special


def q_values(P, R, policy):
    """Return V [H + 1, ..., S] and Q [H, ..., S, A] for policies [H, ..., S, A]."""
    lead = np.broadcast_shapes(P.shape[:-2], policy.shape[1:-2])
    v, q = np.zeros((len(policy) + 1, *lead, len(R)), P.dtype), np.empty((len(policy), *lead, *R.shape), P.dtype)
    for h in reversed(range(len(policy))):
        q[h] = R + (P @ v[h + 1][..., None]).reshape(q[h].shape)
        v[h] = np.einsum("...a,...a->...", q[h], policy[h])
    return v, q


def occupancy(P, policy, initial):
    mass, states = np.empty((len(policy), *P.shape[:-2], *policy.shape[-2:]), P.dtype), initial
    for h in range(len(policy)):
        mass[h] = states[..., None] * policy[h]
        states = (mass[h].reshape(*P.shape[:-2], 1, -1) @ P)[..., 0, :]
    return mass


def pspo(sample, B, R, initial, H, iterations, step_size):
    """Return the last iterate's value in one more draw."""
    logits = np.zeros((H, B, *R.shape), R.dtype)
    for _ in range(iterations + 1):
        v, q = q_values(sample(), R, scipy.special.softmax(logits, axis=-1))
        logits += step_size * q
    return v[0] @ initial


def cppo(pool, transitions, gradient, oracle, R, initial, H, steps=300):
    """Ascend against the worst of a pool of parameters [B, M, ...], which Frank-Wolfe moves unless `oracle` is None."""
    B, P = len(pool), transitions(pool)
    logs, logits, mean_mass, mean = np.arange(B), np.zeros((H, B, *R.shape), R.dtype), 0, 0
    for step in range(steps):
        policy = scipy.special.softmax(logits, axis=-1)
        v, q = q_values(P, R, policy[:, :, None])
        worst = (v[0] @ initial).argmin(axis=1)
        v, q, mass = v[:, logs, worst], q[:, logs, worst], occupancy(P[logs, worst], policy, initial)
        if oracle is not None:
            by_transition = mass.reshape(H, B, -1).transpose(1, 2, 0) @ v[1:].swapaxes(0, 1)
            pool[logs, worst] += 0.3 * (oracle(gradient(P[logs, worst], by_transition)) - pool[logs, worst])
            P[logs, worst] = transitions(pool[logs, worst][:, None])[:, 0]
        states = mass.sum(axis=-1, keepdims=True) + 1e-6
        mean_mass = 0.9 * mean_mass + 0.1 * states if step else states
        logits += 3 / (1 + step / 10) ** 0.5 * states / mean_mass * (q - v[:-1, ..., None])
        mean = mean + policy / 25 * (step >= steps - 25)
    return (q_values(P, R, mean[:, :, None])[0][0] @ initial).min(axis=1)


def cheapest_rows(rows, cost, share, radius):
    """Minimise Σ cost·P over Σ share·‖P − rows‖₁² ≤ radius, for rows [B, n, S]."""
    order = np.argsort(-cost, axis=-1)
    mass, saving = (np.take_along_axis(x, order, -1) for x in (rows, cost))
    before, rate = mass.cumsum(-1) - mass, (saving - saving[..., -1:]) / np.maximum(share, 1e-12)[..., None]
    low, high = np.full((2, len(rows), 1, 1), [[[[-30]]], [[[30]]]], rows.dtype)
    for _ in range(24):
        middle = (low + high) / 2
        moved = np.clip(rate * np.exp(middle) - before, 0, mass).sum(-1)
        fits = (4 * np.vecdot(share, moved**2) <= radius)[:, None, None]
        low, high = np.where(fits, middle, low), np.where(fits, high, middle)
    mass -= (taken := np.clip(rate * np.exp(low) - before, 0, mass))
    mass[..., -1] += taken.sum(-1)
    return np.take_along_axis(mass, order.argsort(-1), -1)


class Tabular:
    def __init__(self, counts):
        self.counts, totals = counts, counts.sum(-1)
        self.estimate, self.share = counts / totals[..., None], totals / totals.sum(-1, keepdims=True)

    def sample(self, rng):
        return (draws := rng.standard_gamma(self.counts + 1, dtype=self.counts.dtype)) / draws.sum(-1, keepdims=True)

    def game(self, rng, radius):
        def oracle(cost):
            return cheapest_rows(self.estimate, cost, self.share, radius)

        pool = np.stack([oracle(rng.random(self.counts.shape, self.counts.dtype)) for _ in range(4)], axis=1)
        return pool, np.copy, lambda P, cost: cost, oracle


class Listed:
    """Members [M, S·A, S], all equally likely."""

    def __init__(self, counts, members):
        self.members, self.share = members, counts.sum(-1) / counts.sum((1, 2))[:, None]
        self.likelihood = (
            counts.reshape(len(counts), -1) @ np.log(np.maximum(members, 1e-30)).reshape(len(members), -1).T
        )

    def sample(self, rng):
        return self.members[(self.likelihood + rng.gumbel(size=self.likelihood.shape)).argmax(axis=1)]

    def game(self, rng, radius):
        best = self.likelihood.argmax(axis=1)
        gaps = abs(self.members[None] - self.members[best, None]).sum(-1)
        is_inside = (gaps**2 @ self.share[..., None])[..., 0] <= radius
        # Only as many members as the largest set has are valued.
        pool = np.argsort(~is_inside, axis=1)[:, : is_inside.sum(axis=1).max()]
        return (
            np.where(np.take_along_axis(is_inside, pool, 1), pool, best[:, None]),
            self.members.__getitem__,
            None,
            None,
        )


class Mixture:
    """Bases [d, S·A, S] under a flat prior: EM for the estimate, and a thinned Metropolis chain for the posterior."""

    def __init__(self, counts, bases, thinning=30):
        self.bases, self.cells, self.thinning = bases, bases.reshape(len(bases), -1) + 1e-30, thinning
        self.counts, self.share = counts.reshape(len(counts), -1), counts.sum(-1) / counts.sum((1, 2))[:, None]
        self.best = np.full((len(counts), len(bases)), 1 / len(bases), bases.dtype)
        for _ in range(200):
            self.best *= self.counts / (self.best @ self.cells) @ self.cells.T / self.counts.sum(axis=1, keepdims=True)
        self.point, self.level = self.best.copy(), self.log_likelihood(self.best)

    def log_likelihood(self, weights):
        return np.where((weights > 0).all(axis=1), np.vecdot(self.counts, np.log(abs(weights) @ self.cells)), -np.inf)

    def transitions(self, weights):
        return (weights @ self.cells).reshape(*weights.shape[:-1], *self.bases.shape[1:])

    def sample(self, rng):
        for _ in range(self.thinning):
            step = rng.standard_normal(self.point.shape, self.point.dtype) / self.counts[0].sum() ** 0.5
            level = self.log_likelihood(proposal := self.point + step - step.mean(axis=1, keepdims=True))
            moves = rng.exponential(size=len(level)) > self.level - level
            self.point[moves], self.level[moves] = proposal[moves], level[moves]
        return self.transitions(self.point)

    def game(self, rng, radius):
        """The distance is quadratic along a ray, so the edge is known in any direction. The oracle tries 256."""
        rays = rng.dirichlet(np.full(len(self.bases), 0.3), 256).astype(self.best.dtype) - self.best[:, None]
        reach = np.stack([abs(self.transitions(x)).sum(-1) ** 2 @ share for x, share in zip(rays, self.share)])
        edge = self.best[:, None] + rays * np.minimum(np.sqrt(radius / reach), 1)[..., None]

        def oracle(cost):
            return edge[np.arange(len(edge)), (edge @ cost[..., None])[..., 0].argmin(axis=1)]

        return edge[:, :4].copy(), self.transitions, lambda P, cost: cost.reshape(len(P), -1) @ self.cells.T, oracle


class Gaussian:
    """s′ = w·φ + noise on a line of nodes, with a N(0, 1) prior: the rows have features [B, n, p]."""

    def __init__(self, features, reached, table, nodes, noise, radius_unit):
        gram = features.mT.astype(float) @ features + noise**2 * np.eye(table.shape[1])
        self.means = (np.linalg.solve(gram, features.mT @ reached[..., None])[..., 0] @ table.T).astype(table.dtype)
        self.basis = table @ np.linalg.inv(np.linalg.cholesky(gram)).mT.astype(table.dtype)
        self.nodes, self.noise, self.unit = nodes, noise, radius_unit

    def transitions(self, shifts):
        means = self.means[:, None] + shifts @ self.basis.mT
        # Far below this the densities would be subnormal, which is slow.
        density = np.exp(np.maximum(-0.5 * ((self.nodes - means[..., None]) / self.noise) ** 2, -60))
        return density / density.sum(axis=-1, keepdims=True)

    def sample(self, rng):
        shape = len(self.basis), 1, self.basis.shape[2]
        return self.transitions(self.noise * rng.standard_normal(shape, self.basis.dtype))[:, 0]

    def game(self, rng, radius):
        def oracle(cost):
            return -radius * self.unit * cost / (np.linalg.norm(cost, axis=-1, keepdims=True) + 1e-30)

        def gradient(P, cost):
            by_mean = (P * cost) @ self.nodes - (P @ self.nodes) * np.vecdot(P, cost)
            return (by_mean[:, None] @ self.basis)[:, 0]

        starts = rng.standard_normal((len(self.basis), 4, self.basis.shape[2]), self.basis.dtype)
        return oracle(starts), self.transitions, gradient, oracle
