import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from test_model_based import slow

import jaxrl_pess as jp
from benchmarks.peers.yardsticks import worst_value_numpy
from jaxrl_pess import models
from jaxrl_pess.estimators import RBF
from jaxrl_pess.ops.simplex import least_in_ellipsoid


def log_of(counts):
    state, action, next_state = np.repeat(np.indices(counts.shape).reshape(3, -1), counts.ravel(), axis=1)
    return jp.Dataset.from_transitions(state, action, np.zeros(len(state)), next_state)


TASK = jp.Task(2, 2, 2, rewards=[[0, 0], [1, 1]], initial=[1, 0])
LOG = log_of(np.array([[[9, 21], [24, 46]], [[0, 0], [0, 0]]]))


@pytest.mark.parametrize("tolerance", ["float32", slow("float64")], indirect=True)
def test_the_closed_form_is_reproduced(tolerance):
    counts = np.array([[[18, 42], [49, 91]], [[0, 0], [0, 0]]])
    solution = jp.solve(jp.CPPO(models.Tabular(), radius=0.05), TASK, log_of(counts)).check()
    assert_allclose([solution.value, solution.upper], 0.5555697, atol=1e-4)
    assert_allclose(solution.policy.table[0, 0], [0.396, 0.604], atol=5e-3)
    assert_allclose(jp.evaluate(solution.worst_model, solution.policy), solution.value, atol=1e-6)
    assert solution.radius_kind == "given"


def test_the_baselines_have_their_closed_forms():
    robust, penalised = (jp.solve(kind(radius=0.05), TASK, LOG) for kind in (jp.RobustValueIteration, jp.RewardPenalty))
    reach = (0.05 / 0.7) ** 0.5
    assert_allclose([robust.value, robust.lower], 46 / 70 - reach / 2, rtol=1e-5)
    # The unlogged state costs H·2 at the last step, and the other H·reach.
    assert_allclose(penalised.value, -2 * reach + (46 * (1 - 4) - 24 * 2 * reach) / 70, rtol=1e-5)


def test_the_radius_says_where_it_comes_from():
    mdp = jp.MDP(np.full((2, 2, 2), 0.5), TASK.rewards[0], [1, 0], 2)
    pairs = jp.collect_pairs(jax.random.key(0), mdp, np.full((2, 2), 0.25), 100)

    def described(algorithm, data):
        return jax.eval_shape(lambda: jp.solve(algorithm, TASK, data)).radius_kind

    algorithms = [(jp.CPPO(), pairs), (jp.CPPO(), LOG), (jp.CPPO.paper(), LOG)]
    assert [described(*x) for x in algorithms] == ["proved", "calibrated", "corollary"]

    @jax.jit
    def radii(data):
        fit = models.Tabular().fit(TASK, data)
        return fit.radius(None, 0.05)[0], fit.corollary_radius(0.05, 3)

    expected = (2 + np.sqrt(8 * np.log(20))) ** 2 / 100, 3 * 8 * np.log(400 / 0.05) / 100
    assert_allclose(radii(pairs), expected, rtol=1e-5)


@pytest.mark.parametrize("outcomes", [5, slow(120)])
def test_the_oracles_solve_their_programs(outcomes, rng):
    rows, cost = np.zeros((3, outcomes)), rng.normal(size=(3, outcomes))
    rows[:, :4], weight = rng.dirichlet(np.ones(4), 3), np.array([0.7, 0.3, 0])

    def least(row, values, distance):
        rises = np.r_[np.ones(outcomes), np.zeros(outcomes)]
        bounds = [(0, 1)] * outcomes + [(0, p) for p in row]
        return row @ values + linprog(np.r_[values, -values], [rises], [distance / 2], [2 * rises - 1], [0], bounds).fun

    distances = np.array([0.1, 0.9, 2])
    expected = [least(row, cost[0], distance) for row, distance in zip(rows, distances, strict=True)]
    assert_allclose(jp.ops.least_expectation(*map(jnp.array, (rows, cost[0], distances))), expected, atol=1e-5)

    def total(angle):
        spent = 0.2**0.5 * np.abs([np.cos(angle[0]), np.sin(angle[0])]) / weight[:2] ** 0.5
        return sum(map(least, rows, cost, [*spent, 2]))

    worst = np.asarray(jp.ops.worst_rows(*map(jnp.array, (rows, cost, weight)), 0.2))
    assert worst.min() >= 0 and weight @ np.abs(worst - rows).sum(1) ** 2 <= 0.2 + 1e-6
    assert_allclose((worst * cost).sum(), minimize(total, [0.7], method="Nelder-Mead").fun, atol=1e-3)


@pytest.mark.parametrize("rank", [2, 8], ids=["singular", "regular"])
def test_the_oracle_on_simplices_matches_slsqp(rank, rng):
    cost, centre = rng.normal(size=(12, 2, 4)), rng.dirichlet(np.full(4, 0.3), (12, 2))
    root = rng.normal(size=(rank, 8))
    moves = jax.vmap(least_in_ellipsoid, (0, 0, None, None))(*map(jnp.array, (cost, centre, root.T @ root)), 0.3)
    limits = {"type": "ineq", "fun": lambda x: 0.3 - np.sum((root @ x) ** 2)}
    sums = {"type": "eq", "fun": lambda x: x.reshape(2, 4).sum(1)}
    for each, start, move in zip(cost.reshape(12, 8), centre.reshape(12, 8), moves.reshape(12, 8), strict=True):
        best = minimize(each.dot, np.zeros(8), bounds=[(-p, 1) for p in start], constraints=[limits, sums], tol=1e-9)
        assert min(limits["fun"](move), (start + move).min(), -np.abs(sums["fun"](move)).max()) > -1e-4
        assert_allclose(each @ move, best.fun, atol=2e-3)


def test_a_finite_set_ascends_only_if_no_plan_meets_the_upper_bound():
    def solved(*wins):
        P = np.tile([0.0, 1.0], (2, 2, 2, 1))
        P[:, 0] = np.stack([1 - np.array(wins), wins], -1)
        return jp.solve(jp.CPPO(models.Finite(P), radius=4), TASK, LOG).check()

    plain, hedged = solved([0.6, 0.7], [0.9, 0.8]), solved([0.9, 0.3], [0.1, 0.5])
    assert plain.policy.table[0, 0].tolist() == [0, 1]
    assert_allclose([plain.value, plain.upper, hedged.value, hedged.upper], [0.7, 0.7, 0.42, 0.5], atol=3e-3)


def brute_force(wins, R):
    """Try 21³ policies in every model, for 2 states, 2 actions and 3 steps. `wins` is the chance of state 1."""
    first, second, best = np.linspace(0, 1, 21), np.array(list(itertools.product(np.linspace(0, 1, 21), repeat=2))), 0
    q = R + R.max(1)[0] + wins * np.diff(R.max(1))
    v = q[None, ..., 0] + second[:, None] * (q[..., 1] - q[..., 0])
    q = R[0] + v[..., :1] + wins[:, 0] * np.diff(v)
    for chance in first:
        best = max(best, (q[..., 0] + chance * (q[..., 1] - q[..., 0])).min(1).max())
    return best


@pytest.mark.parametrize("kind", [slow("tabular"), "finite", "low-rank", "mixture"])
def test_tiny_cases_match_brute_force(kind, rng):
    def case():
        R, counts, radius = (
            rng.random((2, 2)) * 0.1 + [[0], [0.9]],
            rng.integers(4, 12, (2, 2, 2)),
            rng.uniform(0.02, 0.2),
        )
        share = counts.sum(-1) / counts.sum()
        if kind == "tabular":
            # State 1 is the better one, so the worst models lower every chance of it, until the budget is spent.
            moves, centre = np.abs(rng.normal(size=(3000, 2, 2))), counts[..., 1] / counts.sum(-1)
            for _ in range(50):
                spent = (4 * share * np.minimum(moves, centre) ** 2).sum((1, 2), keepdims=True)
                moves *= np.sqrt(radius / spent)
            return models.Tabular(), R, counts, radius, np.maximum(centre - moves, 0)
        chances = rng.uniform(0.25, 0.75, (3 if kind == "mixture" else 25, 2, 2))
        P = np.stack([1 - chances, chances], -1)
        if kind == "low-rank":
            mu = rng.dirichlet([9, 9], (5, 2)) + np.eye(2)
            model, P = models.LowRank(P[:5], mu), np.einsum("msad,kdt->mksat", P[:5], mu / 2).reshape(-1, 2, 2, 2)
        elif kind == "mixture":
            theta = np.array([(i, j, 150 - i - j) for i in range(151) for j in range(151 - i)]) / 150
            model, P, radius = models.LinearMixture(P), np.einsum("bd,dsat->bsat", theta, P), radius / 4
        else:
            model = models.Finite(P)
        wins = P[..., 1]
        spent = (4 * share * (wins - wins[(counts * np.log(P)).sum((1, 2, 3)).argmax()]) ** 2).sum((1, 2))
        return model, R, counts, radius, wins[spent <= radius]

    def solved(model, R, counts, radius):
        state, action, next_state = np.indices((2, 2, 2)).reshape(3, -1)
        data = jp.Dataset.from_transitions(state, action, np.zeros(8), next_state, weight=counts.ravel())
        return jp.solve(jp.CPPO(model, radius), jp.Task(3, 2, 2, rewards=R, initial=[1, 0]), data).check()

    for _ in range(5):
        model, R, counts, radius, wins = case()
        solution, expected = solved(model, R, counts, radius), brute_force(wins, R)
        assert abs(solution.value - expected) < 0.005
        assert solution.lower - 0.003 <= expected <= solution.upper + 0.003  # the brute force's own resolution


@pytest.mark.parametrize("kind", ["knr", slow("gp")])
def test_tiny_regulators_match_brute_force(kind, rng):
    state, action, grid = rng.normal(size=(24, 1)) / 2, np.arange(24) % 2, models.Grid(-3, 3, 31)
    reached = 0.5 + 0.05 * action[:, None] + 0.3 * state + 0.1 * rng.normal(size=(24, 1))
    model, kernel, radius = {
        "knr": (
            models.KNR(lambda s, a: jnp.kron(jnp.eye(2)[a], jnp.append(s, 1)), 0.3, space=grid),
            kernels.DotProduct(1),
            0.9,
        ),
        "gp": (models.GP(RBF(1), 0.3, space=grid), kernels.RBF(1), 3.0),
    }[kind]
    processes = [
        GaussianProcessRegressor(kernel, alpha=0.09, optimizer=None).fit(state[a::2], reached[a::2]) for a in (0, 1)
    ]
    mean, deviation = np.array([process.predict([[0.0]], return_std=True) for process in processes])[..., 0].T
    angle, chance = np.linspace(0, 2 * np.pi, 2000), np.linspace(0, 1, 201)[:, None]
    means = mean + 3 * deviation * np.stack([np.cos(angle), np.sin(angle)], 1)
    values = np.exp(-(means**2) / (2 * 1.09)) / 1.09**0.5
    expected = 1 + ((1 - chance) * values[:, 0] + chance * values[:, 1]).min(1).max()

    task = jp.Task(2, None, 2, rewards=lambda s, a: jnp.exp(-(s[0] ** 2) / 2), initial=[[0.0]])
    solution = jp.solve(jp.CPPO(model, radius), task, jp.Dataset.from_transitions(state, action, np.zeros(24), reached))
    assert abs(solution.value - expected) < 0.002 and 0.1 < solution.policy(0, [0.0])[0] < 0.9
    assert solution.lower <= expected <= solution.upper + 1e-4


@pytest.mark.slow
def test_the_estimate_is_near_a_many_start_search(rng):
    def trial(key):
        mdp = jp.envs.random_tabular(key, 20, 4, 10, concentration=0.3)
        data = jp.collect_pairs(key, mdp, np.full((20, 4), 1 / 80), 1500)
        solution = jp.solve(jp.CPPO(radius=0.05), mdp.task.knowing(mdp.rewards), data)
        return (
            solution.value,
            solution.lower,
            solution.policy.table,
            solution.worst_model.transitions,
            mdp.rewards,
            data,
        )

    excess = []
    for value, lower, table, worst, R, data in (jax.device_get(jax.jit(trial)(key)) for key in jp.keys(11, 3)):
        counts = np.zeros((20, 4, 20))
        np.add.at(counts, (data.state, data.action, data.next_state), 1)
        estimate, share = counts / counts.sum(-1, keepdims=True), counts.sum(-1) / 1500
        searched = worst_value_numpy(estimate, share, 0.05, R, table, rng, random_starts=10, steps=25)
        assert lower <= searched and (share * np.abs(worst - estimate).sum(-1) ** 2).sum() <= 0.05 + 1e-6
        excess.append(value - searched)
    assert np.mean(excess) < 0.01


@pytest.mark.slow
def test_an_empty_set_and_an_unfinished_search_are_flagged(monkeypatch):
    mdp = jp.envs.random_tabular(jax.random.key(0), 5, 2, 6, concentration=1.0)
    data = jp.collect(jax.random.key(0), mdp, jp.envs.uniform(mdp), 100)
    monkeypatch.setattr("jaxrl_pess.algorithms.model_based.maxmin._RESTART_STEPS", 1)
    solutions = jax.vmap(lambda x: jp.solve(jp.CPPO(radius=x, epochs=1, steps=1), mdp.task, data))(
        jnp.array([0, -1, 0.3])
    )
    assert solutions.status.tolist() == [0, jp.Status.EMPTY_SET, jp.Status.NOT_CONVERGED]
    assert np.isnan(solutions.policy.table[1:]).all() and np.isnan(solutions.lower[1:]).all()


@pytest.mark.slow
def test_a_mixture_may_repeat_a_model(rng):
    bases = rng.dirichlet(np.full(4, 0.5), (8, 4, 4, 2))
    bases[:, 1], bases[4:] = bases[:, 0], bases[4:, :1]
    task, (state, action, next_state) = jp.Task(2, 4, 2), np.indices((4, 2, 4)).reshape(3, -1)

    def searched(bases):
        data = jp.Dataset.from_transitions(state, action, 0 * state, next_state, weight=1e6 * bases.mean(0).ravel())
        fit = models.LinearMixture(bases).fit(task, data)
        found = fit.confidence_set(1e-6)
        return fit.status, fit.estimate().transitions, found.distance(found.start(jax.random.key(0), 0) - found.best)

    status, estimate, spent = jax.jit(jax.vmap(searched))(bases)
    assert not status.any() and (spent <= 1.01e-6).all()
    assert_allclose(estimate, bases.mean(1), atol=1e-4)
