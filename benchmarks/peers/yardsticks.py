"""What a user would run instead of jaxrl_pess: the yardsticks for every speed ratio.

Each job comes as plain NumPy (what most people write) and, where that is faster, as
hand-tuned parallel Numba (what an expert writes). They compute the papers' algorithms
literally, so they also serve as references for the answer. Make one faster if you can,
never slower.

Axes: B datasets, K episodes, H steps, S states, A actions, d features.
"""

import numba
import numpy as np
import scipy.linalg

f32 = np.float32


# Tabular study: log K episodes, run PEVI (ridge 1), value its policy exactly. Starts in state 0.


def tabular_study_numpy(seed, datasets, P, R, behaviour, H, K, beta):
    S, A = R.shape
    rng = np.random.default_rng(seed)
    keep, alias = _alias_tables(P, behaviour)
    states, values = np.arange(S), np.empty(datasets)
    for b in range(datasets):
        s, log = np.zeros(K, int), []
        for u in rng.random((H, K)) * (A * S):
            slot = u.astype(int)
            a, s_next = np.divmod(np.where(u - slot < keep[s, slot], slot, alias[s, slot]), S)
            log.append((s * A + a, s_next))
            s = s_next
        v_hat, v_true = np.zeros(S), np.zeros(S)
        for h in reversed(range(H)):
            pair, s_next = log[h]
            n = np.bincount(pair, minlength=S * A) + 1.0
            total = np.bincount(pair, R.ravel()[pair] + v_hat[s_next], S * A)
            q = np.clip(total / n - beta / np.sqrt(n), 0, H - h).reshape(S, A)
            act = q.argmax(1)
            v_hat, v_true = q[states, act], R[states, act] + P[states, act] @ v_true
        values[b] = v_true[0]
    return values


def tabular_study_numba(seed, datasets, P, R, behaviour, H, K, beta):
    S, A = R.shape
    keep, alias = _alias_tables(P, behaviour)
    threshold = np.minimum(keep * 2.0**32, 2**32 - 1).astype(np.uint32)
    outcomes = np.stack([np.broadcast_to(np.arange(A * S), alias.shape), alias], -1)
    pair = np.arange(S)[:, None, None] * A + outcomes // S
    packed = (pair << 12 | outcomes % S).astype(np.uint32)  # at most 4,096 states
    seeds = np.random.default_rng(seed).integers(2**63, size=datasets, dtype=np.uint64)
    return _tabular_batch(seeds, threshold, packed, P.astype(f32), R.astype(f32), H, K, f32(beta))


def _alias_tables(P, behaviour):
    """Walker's tables for drawing (action, next state) jointly, one row per state."""
    S, A, _ = P.shape
    keep = (behaviour[:, :, None] * P).reshape(S, A * S) * (A * S)
    alias = np.tile(np.arange(A * S), (S, 1))
    fill_alias(keep, alias)
    return keep, alias


@numba.njit
def fill_alias(keep, alias):
    for s in range(len(keep)):
        small, large = list(np.flatnonzero(keep[s] < 1)), list(np.flatnonzero(keep[s] >= 1))
        while small and large:
            low, high = small.pop(), large.pop()
            alias[s, low] = high
            keep[s, high] -= 1 - keep[s, low]
            (small if keep[s, high] < 1 else large).append(high)


@numba.njit(parallel=True)
def _tabular_batch(seeds, threshold, packed, P, R, H, K, beta):
    values = np.empty(len(seeds))
    for b in numba.prange(len(seeds)):
        values[b] = _tabular_one(seeds[b], threshold, packed, P, R, H, K, beta)
    return values


@numba.njit(fastmath=True, error_model="numpy")
def _tabular_one(seed, threshold, packed, P, R, H, K, beta):
    S, A = R.shape
    u64, u32 = np.uint64, np.uint32
    log = np.zeros((H + 1, K), np.uint32)
    for h in range(H):
        for k in range(K):
            seed += u64(0x9E3779B97F4A7C15)  # SplitMix64
            x = (seed ^ seed >> u64(30)) * u64(0xBF58476D1CE4E5B9)
            x = (x ^ x >> u64(27)) * u64(0x94D049BB133111EB)
            x ^= x >> u64(31)
            s, slot = u32(log[h, k] & u32(4095)), (x >> u64(32)) * u64(A * S) >> u64(32)
            log[h + 1, k] = packed[s, slot, u32(u32(x) >= threshold[s, slot])]
    v_hat, v_true, v_new = np.zeros(S, f32), np.zeros(S, f32), np.zeros(S, f32)
    n, q, r = np.empty(S * A, f32), np.empty(S * A, f32), R.ravel()
    for h in range(H - 1, -1, -1):
        n[:], q[:] = 1, 0
        for x in log[h + 1]:
            n[u32(x >> u32(12))] += f32(1)
            q[u32(x >> u32(12))] += v_hat[u32(x & u32(4095))]
        for z in range(S * A):
            q[z] = min(max((q[z] + (n[z] - f32(1)) * r[z]) / n[z] - beta / np.sqrt(n[z]), f32(0)), f32(H - h))
        for s in range(S):
            act = 0
            for a in range(1, A):
                act = a if q[s * A + a] > q[s * A + act] else act
            total = R[s, act]
            for t in range(S):
                total += P[s, act, t] * v_true[t]
            v_hat[s], v_new[s] = q[s * A + act], total
        v_true, v_new = v_new, v_true
    return v_true[0]


# Linear PEVI (ridge 1) on given logs [B, H, K], features [S, A, d]. Returns the estimate at state 0.


def linear_pevi_numpy(features, pair, reward, next_state, beta):
    S, A, d = features.shape
    table, H, values = features.reshape(-1, d), pair.shape[1], []
    for z, r, s_next in zip(pair, reward, next_state):
        v = np.zeros(S, table.dtype)
        for h in reversed(range(H)):
            x = table[z[h]]
            inverse = np.linalg.inv(x.T @ x + np.eye(d, dtype=table.dtype))
            mean = table @ (inverse @ (x.T @ (r[h] + v[s_next[h]])))
            width = np.sqrt(np.einsum("ij,ij->i", table @ inverse, table))
            v = np.clip(mean - beta * width, 0, H - h).reshape(S, A).max(1)
        values.append(v[0])
    return np.array(values)


@numba.njit(parallel=True)
def linear_pevi_numba(features, pair, reward, next_state, beta):
    values = np.empty(len(pair))
    for b in numba.prange(len(pair)):
        values[b] = _linear_one(features, pair[b], reward[b], next_state[b], f32(beta))
    return values


@numba.njit(fastmath=True, error_model="numpy")
def _linear_one(features, pair, reward, next_state, beta):
    S, A, d = features.shape
    table, (H, K), v = features.reshape(-1, d), pair.shape, np.zeros(S, f32)
    weighted = np.empty_like(table)
    for h in range(H - 1, -1, -1):
        n, total = np.zeros(S * A, f32), np.zeros(S * A, f32)
        for k in range(K):
            n[pair[h, k]] += 1
            total[pair[h, k]] += reward[h, k] + v[next_state[h, k]]
        for z in range(S * A):
            for j in range(d):
                weighted[z, j] = n[z] * table[z, j]
        inverse = np.linalg.inv(weighted.T @ table + np.eye(d, dtype=f32))
        mean, mapped = table @ (inverse @ (total @ table)), table @ inverse
        for s in range(S):
            v[s] = 0
            for z in range(s * A, s * A + A):
                square = f32(0)
                for j in range(d):
                    square += mapped[z, j] * table[z, j]
                v[s] = max(v[s], min(mean[z] - beta * np.sqrt(square), f32(H - h)))
    return v[0]


# Kernel PEVI (RBF, ridge 1) on one dataset already split into folds: logged points [H, m, dim],
# and for each step the points where its value is asked, [H, m, A, dim].


def kernel_pevi_numpy(points, reward, asked, lengthscale, beta):
    H, m, A, dim = asked.shape

    def kernel(x, y):
        x, y = x / lengthscale, y / lengthscale
        return np.exp(x @ y.T - 0.5 * (x * x).sum(1)[:, None] - 0.5 * (y * y).sum(1))

    def whiten(factor, x):
        return scipy.linalg.solve_triangular(factor, x, lower=True, check_finite=False)

    v = np.zeros(m, points.dtype)
    for h in reversed(range(H)):
        gram = kernel(points[h], points[h]) + np.eye(m, dtype=points.dtype)
        factor = scipy.linalg.cholesky(gram, lower=True, check_finite=False)
        cross = whiten(factor, kernel(asked[h].reshape(-1, dim), points[h]).T)
        width = np.sqrt(np.maximum(1 - np.einsum("ij,ij->j", cross, cross), 0))
        v = np.clip(whiten(factor, reward[h] + v) @ cross - beta * width, 0, H - h).reshape(m, A).max(1)
    return v


def kernel_pevi_sklearn(points, reward, asked, lengthscale, beta):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    H, m, A, dim = asked.shape
    v = np.zeros(m)
    for h in reversed(range(H)):
        process = GaussianProcessRegressor(kernels.RBF(lengthscale), alpha=1.0, optimizer=None, copy_X_train=False)
        mean, width = process.fit(points[h], reward[h] + v).predict(asked[h].reshape(-1, dim), return_std=True)
        v = np.clip(mean - beta * width, 0, H - h).reshape(m, A).max(1)
    return v


# Linear PEVI (ridge 1) on continuous states [B, H + 1, K, dim], with features φ(s, a) = max(0, s @ weights + bias[a]).
# A few datasets go through each NumPy call. Returns the mean estimate at the first states.


def continuous_pevi_numpy(weights, bias, states, action, reward, beta, chunk=4):
    (A, d), (_, H, K), values = bias.shape, action.shape, []
    for start in range(0, len(action), chunk):
        s, a, r = (x[start : start + chunk] for x in (states, action, reward))
        v = np.zeros((len(a), K), f32)
        for h in reversed(range(H)):
            hidden = s[:, h] @ weights
            x = np.maximum(hidden + bias[a[:, h]], 0)
            inverse = np.linalg.inv(x.swapaxes(1, 2) @ x + np.eye(d, dtype=f32))
            w = inverse @ (x.swapaxes(1, 2) @ (r[:, h] + v)[..., None])
            every = np.maximum(hidden[:, None] + bias[:, None], 0).reshape(len(a), A * K, d)
            width = np.sqrt(np.einsum("bij,bij->bi", every @ inverse, every))
            v = np.clip((every @ w)[..., 0] - beta * width, 0, H - h).reshape(-1, A, K).max(1)
        values.append(v.mean(1))
    return np.concatenate(values)


# Tabular PS-PO from Dirichlet posteriors [B, S, A, S]. Returns the last iterates [B, H, S, A].


@numba.njit(parallel=True)
def pspo_numba(concentration, R, H, iterations, step_size):
    policies = np.empty((len(concentration), H, *R.shape), f32)
    for b in numba.prange(len(concentration)):
        policies[b] = _pspo_one(concentration[b], R, H, iterations, f32(step_size))
    return policies


@numba.njit(fastmath=True, error_model="numpy")
def _pspo_one(concentration, R, H, iterations, step_size):
    S, A = R.shape
    alpha, P = concentration.reshape(S * A, S), np.empty((S * A, S), f32)
    policy, logits = np.full((H, S, A), 1 / A, f32), np.zeros((H, S, A), f32)
    for _ in range(iterations):
        for z in range(S * A):
            total = 1e-30
            for t in range(S):
                P[z, t] = np.random.standard_gamma(alpha[z, t])
                total += P[z, t]
            for t in range(S):
                P[z, t] /= total
        v = np.zeros(S, f32)
        for h in range(H - 1, -1, -1):
            q = R + (P @ v).reshape(S, A)
            for s in range(S):
                v[s], top, total = 0, -np.inf, 0.0
                for a in range(A):
                    v[s] += policy[h, s, a] * q[s, a]
                for a in range(A):
                    logits[h, s, a] += step_size * (q[s, a] - v[s])
                    top = max(top, logits[h, s, a])
                for a in range(A):
                    policy[h, s, a] = np.exp(logits[h, s, a] - top)
                    total += policy[h, s, a]
                for a in range(A):
                    policy[h, s, a] /= total
    return policy


# Planning in many known models [B, S, A, S]. Returns the optimal value at state 0.


def plan_quantecon(P, R, H):
    from quantecon.markov import DiscreteDP, backward_induction

    return np.array([backward_induction(DiscreteDP(r, p, 1.0), H)[0][0, 0] for p, r in zip(P, R)])


def plan_numpy(P, R, H):
    values = []
    for p, r in zip(P, R):
        rows, v = p.reshape(-1, len(p)), np.zeros(len(p), p.dtype)
        for _ in range(H):
            v = (r + (rows @ v).reshape(r.shape)).max(1)
        values.append(v[0])
    return np.array(values)


# CPPO's problem on the table: models P [S, A, S] with Σ share·‖P − estimate‖₁² ≤ radius. Starts in state 0.


def policy_value_numpy(P, R, policy):
    """Return the value in each model [B, S, A, S], and its gradient."""
    H, S, A = policy.shape
    v, mass, gradient = np.zeros((H + 1, len(P), S)), np.tile(np.eye(S)[0], (len(P), 1)), np.zeros_like(P)
    rows = P.reshape(len(P), S * A, S)
    for h in reversed(range(H)):
        v[h] = ((R + (rows @ v[h + 1][..., None]).reshape(-1, S, A)) * policy[h]).sum(-1)
    for h in range(H):
        pairs = mass[:, :, None] * policy[h]
        gradient += (pairs[..., None] + 1e-9) * v[h + 1][:, None, None]
        mass = (pairs.reshape(-1, 1, S * A) @ rows)[:, 0]
    return v[0, :, 0], gradient


def worst_value_numpy(estimate, share, radius, R, policy, rng, random_starts=44, steps=40):
    """Search for a policy's worst case by Frank-Wolfe, from a trap at every state and from random starts."""
    S, A = R.shape

    def cheapest(cost):
        order = np.argsort(-cost, axis=-1)
        mass, saving = (np.take_along_axis(x, order, -1) for x in (estimate + 0 * cost, cost))
        before, rate = mass.cumsum(-1) - mass, (saving - saving[..., -1:]) / np.maximum(share, 1e-30)[..., None]
        low, high = np.full((len(cost), 1, 1, 1), -30.0), np.full((len(cost), 1, 1, 1), 30.0)
        for _ in range(24):
            middle = (low + high) / 2
            moved = np.clip(rate * np.exp(middle) - before, 0, mass).sum(-1, keepdims=True)
            fits = (share[..., None] * 4 * moved**2).sum((1, 2), keepdims=True) <= radius
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
        taken = np.clip(rate * np.exp(low) - before, 0, mass)
        mass -= taken
        mass[..., -1] += taken.sum(-1)
        return np.take_along_axis(mass, order.argsort(-1), -1)

    traps = -np.eye(S)[:, :, None, None] * np.eye(S)[:, None, None] * np.ones((1, 1, A, 1))
    P, least = cheapest(np.concatenate([traps, rng.normal(size=(random_starts, S, A, S))])), np.inf
    for step in range(steps):
        values, gradient = policy_value_numpy(P, R, policy)
        P, least = P + min(1, 4 / (step + 2)) * (cheapest(gradient) - P), min(least, values.min())
    return least


def cppo_slsqp(estimate, share, radius, R, H):
    """Maximise over policies with SLSQP, each value being an SLSQP search for the worst model. Returns the value.

    The L1 distance is made smooth by splitting each change into a rise and a fall. Both levels have exact gradients.
    """
    from scipy.optimize import minimize

    (S, A), n = R.shape, estimate.size
    sums = np.kron(np.eye(S * A), np.ones(S))
    balance = np.hstack([sums, -sums])
    constraints = [
        {"type": "eq", "fun": lambda x: balance @ x, "jac": lambda x: balance},
        {
            "type": "ineq",
            "fun": lambda x: radius - share.ravel() @ (2 * sums @ x[n:]) ** 2,
            "jac": lambda x: np.r_[np.zeros(n), -8 * (share.ravel() * (sums @ x[n:])) @ sums],
        },
    ]
    bounds, warm = [(0, 1)] * n + [(0, p) for p in estimate.ravel()], np.zeros(2 * n)

    def model(x):
        return estimate + (x[:n] - x[n:]).reshape(estimate.shape)

    def loss(flat):
        policy = flat.reshape(H, S, A)

        def value(x):
            values, gradient = policy_value_numpy(model(x)[None], R, policy)
            return values[0], np.r_[gradient.ravel(), -gradient.ravel()]

        warm[:] = minimize(value, warm, jac=True, method="SLSQP", bounds=bounds, constraints=constraints).x
        P, q, v, mass = model(warm), np.zeros((H, S, A)), np.zeros(S), np.eye(S)[0]
        for h in reversed(range(H)):
            q[h] = R + P @ v
            v = (q[h] * policy[h]).sum(1)
        for h in range(H):
            q[h] *= mass[:, None]
            mass = np.einsum("s,sa,sat->t", mass, policy[h], P)
        return -v[0], -q.ravel()

    rows = np.kron(np.eye(H * S), np.ones(A))
    simplex = {"type": "eq", "fun": lambda x: rows @ x - 1, "jac": lambda x: rows}
    start = np.full(H * S * A, 1 / A)
    return -minimize(loss, start, jac=True, method="SLSQP", bounds=[(0, 1)] * len(start), constraints=simplex).fun
