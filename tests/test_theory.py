import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_pess as jp
from jaxrl_pess import diagnostics
from jaxrl_pess.algorithms.value.penalties import Bernstein, Hoeffding
from jaxrl_pess.estimators import RBF, Kernel, Linear, Table


def random_problem(key, discount=1.0):
    model_key, log_key = jax.random.split(key)
    mdp, features = jp.envs.random_linear(
        model_key, 4, 3, 3, dimension=3, concentration=0.5, stationary=False, discount=discount, noise=jp.Bernoulli()
    )
    return mdp, features, jp.collect(log_key, mdp, jp.envs.epsilon_optimal(mdp, 0.8), 150)


@pytest.mark.parametrize(
    "algorithm",
    [
        jp.PEVI(),
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in (jp.PEVI.paper(beta=0.3), jp.PlugIn(), jp.BehaviourCloning())
        ),
    ],
)
def test_the_decomposition_sums_to_the_suboptimality(algorithm):
    def trial(key):
        mdp, _, data = random_problem(key, discount=0.9)
        solution = jp.solve(algorithm, mdp.task, data)
        return diagnostics.decompose(mdp, solution), jp.suboptimality(mdp, solution.policy)

    terms, gaps = jp.batch(trial)(jp.keys(0, 200))
    assert gaps.max() > 0.05
    assert_allclose(sum(terms), gaps, atol=1e-5)
    assert (terms.optimisation_error.max() < 1e-5) != isinstance(algorithm, jp.BehaviourCloning)


def test_the_evaluation_error_matches_its_definition(rng):
    P, R, initial = oracles.random_model(rng, 4, 2, H=3)
    mdp = jp.MDP(P, R, initial, 3, discount=0.8)
    solution = jp.solve(jp.PEVI(), mdp.task, jp.collect(jax.random.key(0), mdp, jp.envs.uniform(mdp), 30))
    backup = R + 0.8 * np.einsum("hsat,ht->hsa", P, np.vstack([solution.v[1:], np.zeros(4)]))
    assert_allclose(diagnostics.evaluation_error(mdp, solution), backup - solution.q, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [lambda _: Table(), Linear, lambda features: Kernel(RBF(1), features)])
def test_lemma_5_1_and_theorem_4_2_hold_whenever_the_quantifier_is_valid(estimator):
    def trial(key, beta):
        mdp, features, data = random_problem(key)
        solution = jp.solve(jp.PEVI.paper(estimator(features), beta=beta), mdp.task, data)
        error = diagnostics.evaluation_error(mdp, solution)
        lemma = jnp.all((error >= -1e-5) & (error <= 2 * solution.penalty + 1e-5))
        theorem = jp.suboptimality(mdp, solution.policy) <= diagnostics.pessimism_bound(mdp, solution)
        return diagnostics.is_valid_quantifier(mdp, solution), lemma, theorem

    valid, lemma, theorem = jp.batch(trial)(jp.keys(0, 600), np.geomspace(0.01, 5, 600))
    assert 0.1 < valid.mean() < 0.9 and not lemma.all() and not theorem.all()
    assert lemma[valid].all() and theorem[valid].all()


def test_the_smallest_valid_beta_is_a_quantile_when_there_is_one_step():
    means = np.array([0.3, 0.6])
    mdp = jp.envs.bandit(means, jp.Bernoulli())
    logs = jp.batch(lambda key: jp.collect(key, mdp, jp.envs.uniform(mdp), 40))(jp.keys(0, 500))
    pulled = np.asarray(logs.action) == [0, 1]
    count = pulled.sum(1) + 1
    needed = (abs((pulled * np.asarray(logs.reward)).sum(1) / count - means) * count**0.5).max(1)
    beta = diagnostics.smallest_valid_beta(mdp, logs, lambda beta: jp.PEVI.paper(beta=beta), failure_probability=0.1)
    assert_allclose(beta, np.sort(needed)[449], rtol=2e-3)


def test_count_penalties_match_their_formulas(rng):
    log = oracles.random_log(rng, 4000, 1, 2, 2)
    groups = [log["reward"][(log["state"] == s) & (log["action"] == a)] for s in range(2) for a in range(2)]
    n, mean, variance = (np.array([f(g) for g in groups]) for f in (len, np.mean, np.var))
    scale = 14 / 3 * np.log(16 / 0.1)
    for penalty, expected in [
        (Hoeffding(failure_probability=0.1), np.sqrt(np.log(8 / 0.1) / (2 * n))),
        (Bernstein(failure_probability=0.1), np.sqrt(scale * variance / n) + scale / n),
    ]:
        solution = jp.solve(jp.PEVI.paper(penalty=penalty), jp.Task(1, 2, 2), jp.Dataset.from_episodes(**log))
        assert_allclose(solution.q.ravel(), mean - expected, atol=1e-5)
    with pytest.raises(jp.InputError, match="needs counts"):
        algorithm = jp.PEVI.paper(Linear(np.ones((2, 2, 1))), penalty=Hoeffding())
        jp.solve(algorithm, jp.Task(1, 2, 2), jp.Dataset.from_episodes(**log))


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [Hoeffding(), Bernstein()])
def test_count_penalties_are_valid_on_adaptive_logs(penalty):
    mdp = jp.MDP(np.full((2, 2, 2), 0.5), [[0.9, 0.6], [0.5, 0.8]], [0.5, 0.5], 2, noise=jp.Bernoulli())
    uniform = jp.envs.uniform(mdp)

    def greedy_so_far(log):
        return 0.7 * jp.solve(jp.PlugIn(), mdp.task, log).policy.table + 0.15

    def trial(key):
        data = jp.collect_adaptively(key, mdp, uniform, greedy_so_far, episodes=2001, rounds=4)
        solution = jp.solve(jp.PEVI.paper(penalty=penalty, split=True), mdp.task, data)
        optimal = data.action == jp.plan(mdp).policy.actions[jnp.arange(2)[None], data.state]
        return diagnostics.is_valid_quantifier(mdp, solution), solution.value, optimal.mean(axis=1)

    valid, values, optimal = jp.batch(trial)(jp.keys(0, 200))
    assert valid.mean() >= 0.95 and values.min() > 0.2
    assert abs(optimal[:, :501].mean() - 0.5) < 0.01 and optimal[:, 501:].mean() > 0.7


@pytest.mark.slow
def test_the_gambler_figures_are_reproduced():
    mdp = jp.envs.gambler()
    assert_allclose(jp.plan(mdp).v[0, [1, 10]], [0.01057309, 0.15046039], rtol=2e-5)

    def gap(key):
        data = jp.collect_every_pair(key, mdp, draws=54)
        return jp.suboptimality(mdp, jp.solve(jp.PEVI.paper(penalty=Bernstein(0.05)), mdp.task, data).policy)

    gaps = jp.batch(gap)(jp.keys(0, 8))
    assert abs(gaps.mean() - 0.029) < 0.001 + 2 * gaps.std() / 8**0.5


@pytest.mark.slow
def test_the_closed_forms_of_the_hard_instance(rng):
    (mdp, features), pulls = jp.envs.hard_instance(0.4, 0.7, actions=4, horizon=5), [9, 20, 3, 0]
    policy = rng.dirichlet(np.ones(4), (5, 3))
    assert_allclose(jp.suboptimality(mdp, policy), 4 * (0.7 - policy[0, 0] @ [0.4, 0.7, 0.4, 0.4]), rtol=1e-5)  # 5.11

    data = jp.envs.hard_instance_log(jax.random.key(0), mdp, pulls)
    good = np.sum(data.next_state[:, 0] == 1)
    expected = 21**-0.5 + 4 * (0.7 / (1 + good) ** 0.5 + 0.3 / (33 - good) ** 0.5)  # C.3
    width = diagnostics.widths(mdp.task, diagnostics.log_counts(mdp.task, data), Linear(features))
    assert_allclose(diagnostics.expected_width(mdp, width), expected, rtol=1e-5)
    solution = jp.solve(jp.PEVI.paper(Linear(features), beta=3), mdp.task, data)
    assert_allclose(diagnostics.pessimism_bound(mdp, solution), 6 * expected, rtol=1e-5)


@pytest.mark.slow
def test_the_refined_algorithm_is_valid_and_within_its_bound():
    mdp, _ = jp.envs.hard_instance(0.7, 0.5, horizon=4)

    def trial(key):
        solution = jp.solve(jp.RefinedPEVI(0.1), mdp.task, jp.envs.hard_instance_log(key, mdp, [60, 200, 2]))
        bound = diagnostics.pessimism_bound(mdp, solution)
        return diagnostics.is_valid_quantifier(mdp, solution), jp.suboptimality(mdp, solution.policy), bound

    valid, gaps, bounds = jp.batch(trial)(jp.keys(0, 500))
    assert valid.mean() >= 0.9 and 0 < gaps.mean() < 0.2
    assert_allclose(bounds, 2 * 3 * np.sqrt(np.log(60) / 61), rtol=1e-5)
    other = jp.envs.random_tabular(jax.random.key(0), 3, 3, 4)
    data = jp.collect(jax.random.key(0), other, jp.envs.uniform(other), 20)
    assert jp.solve(jp.RefinedPEVI(), other.task, data).status == jp.Status.WRONG_PROBLEM


@pytest.mark.slow
def test_coverage_conditions_match_generalised_eigenvalues():
    mdp, features, data = random_problem(jax.random.key(3))
    counts, features = diagnostics.log_counts(mdp.task, data), np.asarray(features, float)

    def moments(mass):
        return np.einsum("hsa,sai,saj->hij", mass, features, features)

    def from_start(initial):
        best = jp.occupancy(jp.MDP(mdp.transitions, mdp.rewards, initial, 3), jp.plan(mdp).policy)
        pairs = zip(150 * moments(best), moments(counts), strict=True)
        return 1 / max(scipy.linalg.eigvalsh(*pair)[-1] for pair in pairs)

    assert_allclose(diagnostics.sufficient_coverage(mdp, counts, features), min(map(from_start, np.eye(4))), rtol=1e-3)
    for table in (None, oracles.one_hot(4, 3)):  # only state 0 is logged at step 0
        assert diagnostics.sufficient_coverage(mdp, counts, table) == 0
    own = [diagnostics.sufficient_coverage(mdp, counts, x, every_start=False) for x in (None, oracles.one_hot(4, 3))]
    assert own[0] > 0.05
    assert_allclose(*own, rtol=1e-4)
    least = np.linalg.eigvalsh(moments(jp.occupancy(mdp, jp.envs.uniform(mdp)))).min()
    assert_allclose(diagnostics.exploration(mdp, jp.envs.uniform(mdp), features), 3 * least, rtol=1e-3)


@pytest.mark.slow
def test_information_measures_match_their_definitions():
    mdp, features, data = random_problem(jax.random.key(1))
    table, best = np.asarray(features, float), np.asarray(jp.occupancy(mdp, jp.plan(mdp).policy))
    counts = diagnostics.log_counts(mdp.task, data, split=True)
    assert_array_equal(counts.sum((1, 2)), 50)
    width = diagnostics.widths(mdp.task, counts, Linear(features), ridge=2.0)
    held, needed = (np.einsum("hsa,sai,saj->hij", mass, table, table) for mass in (counts, best))
    dimension = np.sqrt(np.einsum("hii->h", np.linalg.solve(held + 2 * np.eye(3), needed))).sum()
    assert_allclose(diagnostics.effective_dimension(mdp, width), dimension, rtol=1e-4)

    def log_det(matrix):
        return np.linalg.slogdet(np.eye(matrix.shape[-1]) + matrix / 2)[1]

    gain = log_det(held[:, None, None] + np.einsum("sai,saj->saij", table, table)) - log_det(held)[:, None, None]
    assert_allclose(diagnostics.information_quantity(mdp, width), (best * gain**0.5).sum(), rtol=1e-4)
    assert_allclose(diagnostics.information_gain(jnp.array(held[0]), 2.0), log_det(held[0]) / 2, rtol=1e-5)

    rows = table.reshape(12, 3)
    most = max(log_det(x.T @ x) / 2 for x in map(np.array, itertools.combinations_with_replacement(rows, 3)))
    low, high = diagnostics.maximal_information_gain(mdp.task, 3, Linear(features), ridge=2.0)
    assert 0.9 * most < low <= most + 1e-5 < high


def test_the_formulas_for_beta_and_the_ridge():
    log_kh, log_k, options = np.log(4000 / 0.1), np.log(1000 / 0.1), {"failure_probability": 0.1, "constant": 3}
    assert_allclose(jp.theory.linear_beta(5, 4, 1000, **options), 60 * np.log(4e5) ** 0.5, rtol=1e-6)
    for spectrum, beta, ridge in [
        ("finite", (6 * log_kh) ** 0.5, 6 * log_k),
        ("exponential", log_kh ** (7 / 12), log_k ** (7 / 6)),
        ("polynomial", 250 ** (3 / 16) * log_kh**0.5, 250 * log_k),
    ]:
        ours = jp.theory.kernel_beta(spectrum, 6, 4, 1000, ridge=4, dimension=2, **options)
        assert_allclose(ours, 12 * (2 + beta), rtol=1e-6)
        assert_allclose(jp.theory.kernel_ridge(spectrum, 6, 4, 1000, growth=0.25, **options), 3 * ridge, rtol=1e-6)
