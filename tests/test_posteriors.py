import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from test_model_based import CLASSES, KEY, problem, slow

import jaxrl_pess as jp
from jaxrl_pess import diagnostics, envs, models
from jaxrl_pess.estimators import RBF


def draws(model, task, data, read, count=4000):
    return np.asarray(jp.batch(lambda key: read(model.fit(task, data).sample(key)))(jp.keys(0, count)), float)


def assert_moments(sample, mean, deviation):
    assert (np.abs(sample.mean(0) - mean) <= 4.5 * deviation / len(sample) ** 0.5 + 1e-5).all()
    assert_allclose(sample.std(0), deviation, rtol=0.08, atol=1e-5)


def one_pair(next_states):
    zeros = np.zeros(len(next_states), int)
    return jp.Dataset.from_transitions(zeros, zeros, zeros, next_states)


def test_gamma_draws_are_exact(tolerance):
    alpha = np.array([0.01, 0.4, 1, 3.5, 1e5, 0, np.nan])
    sample = np.concatenate(jp.batch(lambda key: jp.ops.log_gamma(key, jnp.tile(alpha, (1001, 1))))(jp.keys(0, 100)))
    assert min(stats.kstest(sample[:, i], stats.loggamma(alpha[i]).cdf).pvalue for i in range(5)) > 1e-3
    assert (sample[:, 5] == -np.inf).all() and np.isnan(sample[:, 6]).all()
    assert np.abs(np.corrcoef(sample[:, :5].T) - np.eye(5)).max() < 0.015


def test_the_tabular_posteriors_have_dirichlet_moments():
    task, data = jp.Task(1, 3, 1), one_pair([0, 0, 0, 1])
    exact = stats.dirichlet([3.5, 1.5, 0.5])
    assert_moments(
        draws(models.Tabular(0.5), task, data, lambda x: x.transitions[0, 0]), exact.mean(), exact.var() ** 0.5
    )
    together = np.asarray(jax.jit(lambda: models.Tabular(0.5).fit(task, data).samples(KEY, 4000).seeds[:, 0, :, 0])())
    assert_moments(together, exact.mean(), exact.var() ** 0.5)
    # One row pays 1 and three, by their weight, pay 0.2, which is also what the pseudo-counts pay.
    data, exact = jp.Dataset.from_transitions([0, 0], [0, 0], [1, 0.2], [0, 0], weight=[1, 3]), stats.beta(1, 7)
    values = draws(models.Tabular(pseudo_counts=4), task, data, lambda x: jp.plan(x).value)
    assert_moments(values, 0.2 + 0.8 * exact.mean(), 0.8 * exact.std())


def test_listed_posteriors_follow_bayes_rule(rng):
    phi, mu, seen = rng.random((2, 3, 1, 2)), rng.random((3, 2, 3)), [0, 2, 2, 1, 2]
    P = np.einsum("msad,kdt->mksat", phi, mu).reshape(6, 3, 1, 3)
    P, uneven = P / P.sum(-1, keepdims=True), rng.dirichlet(np.ones(6))
    for model, prior in [(models.Finite(P, uneven), uneven), (models.LowRank(phi, mu), 1)]:
        weights = prior * P[:, 0, 0, seen].prod(1)
        mean, square = (np.average(P[:, :, 0] ** power, 0, weights) for power in (1, 2))
        sample = draws(model, jp.Task(1, 3, 1), one_pair(seen), lambda x: x.transitions[:, 0])
        assert_moments(sample, mean, np.sqrt(square - mean**2))


@pytest.mark.parametrize("counts", [(1, 0, 2), slow((3000, 1500, 500))], ids=["broad", "narrow, at an edge"])
def test_the_mixture_posterior_matches_quadrature(counts):
    bases = np.tile(np.array([[0.7, 0.2, 0.1], [0.2, 0.7, 0.1], [0.3, 0.2, 0.5]])[:, None, None], (1, 3, 1, 1))
    bases[:, 1, 0] = np.eye(3)  # the unlogged state shows the weights themselves
    first, second = (np.indices((1500, 1500)).reshape(2, -1) + np.array([[0.3], [0.4]])) / 1500
    theta = np.stack([first, second, 1 - first - second], 1)[first + second < 1]
    log_density = np.log(theta @ bases[:, 0, 0]) @ counts + 0.5 * np.log(theta).sum(1)
    mean, square = (np.average(theta**power, 0, np.exp(log_density - log_density.max())) for power in (1, 2))
    data, model = one_pair(np.repeat(range(3), counts)), models.LinearMixture(bases, prior=1.5)
    assert_moments(draws(model, jp.Task(1, 3, 1), data, lambda x: x.transitions[1, 0]), mean, np.sqrt(square - mean**2))
    chain = np.asarray(jax.jit(lambda: model.fit(jp.Task(1, 3, 1), data).samples(KEY, 4000).seeds[:, 0])(), float)
    assert_moments(chain, mean, np.sqrt(square - mean**2))
    assert np.abs(np.diag(np.corrcoef(chain[1:].T, chain[:-1].T), 3)).max() < 0.15


@pytest.mark.parametrize("kind", ["knr", "gp"])
def test_gaussian_posteriors_match_scikit_learn(kind, rng):
    state, nodes, grid = rng.uniform(-1, 0.5, (30, 1)), np.linspace(-4, 4, 41), models.Grid(-4, 4, 41)
    reached = np.sin(state) + 0.3 * rng.normal(size=(30, 1))
    model, kernel = {
        "knr": (models.KNR(lambda s, a: jnp.append(s, 1), 0.3, scale=0.5, space=grid), kernels.DotProduct(1)),
        "gp": (models.GP(RBF(0.8), 0.3, scale=0.5, space=grid), kernels.RBF(0.8)),
    }[kind]
    process = GaussianProcessRegressor(0.25 * kernel, alpha=0.09, optimizer=None).fit(state, reached)
    data = jp.Dataset.from_transitions(state, np.zeros(30, int), np.zeros(30), reached)

    def means(mdp):
        return jax.tree.map(lambda x: x[0], mdp.dynamics).expect(jnp.array(nodes))[10:31, 0]

    assert_moments(
        draws(model, jp.Task(1, None, 1), data, means), *process.predict(nodes[10:31, None], return_std=True)
    )


@pytest.mark.parametrize("kind", [*CLASSES, "bilinear"])
@pytest.mark.slow
def test_simulation_based_calibration(kind):
    """The truth's rank among posterior draws is uniform."""
    env, model = envs.random_bilinear(KEY, 4, 3, 3, 2) if kind == "bilinear" else problem(kind)
    is_finite = isinstance(env, jp.MDP)

    def trial(key):
        keys = jax.random.split(key, 4)
        truth = model.draw(keys[0], env.task)
        pairs = np.full((4, 3), 1 / 12) if is_finite else lambda k: (jax.random.normal(k, (1,)) / 2, 1)
        fit = model.fit(env.task, jp.collect_pairs(keys[1], truth, pairs, 12))
        points = jnp.arange(4.0) if is_finite else fit.family.nodes.points[:, 0]
        at = 1 if is_finite else len(points) // 2

        def statistic(mdp):
            return jax.tree.map(lambda x: x[0], mdp.dynamics).expect(points)[at, 1]

        sampled = jax.vmap(lambda k: statistic(fit.sample(k)))(jax.random.split(keys[2], 7))
        actual = statistic(truth) if is_finite else truth.mean(points[at][None], 1)[0]
        jitter = 1e-5 * jax.random.normal(keys[3], (8,))  # breaks the ties of finite classes
        return jnp.sum(sampled + jitter[1:] < actual + jitter[0]), jnp.abs(sampled.mean() - actual), actual

    ranks, errors, actual = jp.batch(trial)(jp.keys(0, 400))
    assert stats.chisquare(np.bincount(ranks, minlength=8)).pvalue > 1e-3
    assert errors.mean() < np.abs(actual - actual.mean()).mean() * 1.1


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.slow
def test_the_default_radius_reaches_the_truth(kind):
    env, model = problem(kind)

    def trial(key):
        truth = model.draw(key, env.task) if kind != "gp" else models.Regulator(env.task, bump, 0.3)
        behaviour = np.full((4, 3), 1 / 3) if isinstance(env, jp.MDP) else lambda *_: jnp.full(3, 1 / 3)
        data = jp.collect(jax.random.fold_in(key, 99), truth, behaviour, 20)
        fit = model.fit(env.task, data)
        radius, _ = fit.radius(key, 0.1)
        if isinstance(env, jp.MDP):
            gaps = jnp.abs(truth.transitions - fit.estimate().transitions).sum(-1)
            return jnp.mean(gaps[data.state, data.action] ** 2) <= radius * 1.0001
        errors = fit.family.nodes.on_pairs(truth.mean, 3) - fit.family.means
        shift = jnp.linalg.lstsq(fit.family.basis, errors, rcond=1e-4)[0] / (0.3 if kind == "gp" else 1)
        return jnp.linalg.norm(shift) <= radius

    def bump(state, action):  # its norm is the GP's scale
        return 0.5 * jnp.exp(-((state - action / 2) ** 2) / 2)

    assert jp.batch(trial)(jp.keys(0, 60)).mean() >= 0.82


@pytest.mark.slow
def test_coverage_measures_match_their_definitions(rng):
    mdp, model = problem("finite")
    best, offline = diagnostics.visitation(mdp, jp.plan(mdp).policy), rng.dirichlet(np.ones(12)).reshape(4, 3)
    assert_allclose(best, jp.occupancy(mdp, jp.plan(mdp).policy).mean(0), atol=1e-6)
    ratio = diagnostics.density_ratio(best, offline)
    assert_allclose(ratio, (best / offline).max())
    gaps = np.abs(model.members.dense().reshape(-1, 4, 3, 4) - mdp.transitions[None]).sum(-1) ** 2
    expected = max((best * gap).sum() / (offline * gap).sum() for gap in np.asarray(gaps) if gap.max() > 1e-9)
    for each, value in [(model, expected), (models.Tabular(), ratio)]:
        assert_allclose(diagnostics.concentrability(KEY, each, mdp, best, offline), (value, True), rtol=1e-4)

    # The features span two of three dimensions, and the log sees only two pairs.
    features, offline = rng.random((4, 3, 2)) @ rng.random((2, 3)), np.r_[0.5, 0.5, [0] * 10].reshape(4, 3)
    held, needed = (np.einsum("sa,sai,saj->ij", x, features, features) for x in (offline, np.asarray(best, float)))
    number = diagnostics.relative_condition_number(features, best, offline)
    assert_allclose(number, np.linalg.eigvals(np.linalg.pinv(held, 1e-9) @ needed).real.max(), rtol=2e-2)
    assert diagnostics.density_ratio(best, offline) == np.inf
    assert diagnostics.relative_condition_number(rng.random((4, 3, 3)), best, offline) == np.inf


def test_condition_numbers_resolve_close_eigenvalues_in_any_batch(tolerance):
    features, comparator = np.eye(3)[:, None], np.array([[0.4], [0.4 - 3e-4], [0]])
    regular, singular = [[0.25], [0.25], [0.5]], [[0.5], [0.5], [0]]
    numbers = jax.jit(jax.vmap(lambda offline: diagnostics.relative_condition_number(features, comparator, offline)))
    assert_allclose(numbers(np.array([regular] * 8)), 1.6, rtol=tolerance)
    assert_allclose(numbers(np.array([regular] * 7 + [singular])), [1.6] * 7 + [0.8], rtol=tolerance)


def test_a_condition_number_ignores_units_and_sees_rare_pairs(rng):
    number = jax.jit(diagnostics.relative_condition_number)
    features, (comparator, offline) = rng.normal(size=(4, 1, 4)), rng.dirichlet(np.ones(4), 2)[..., None]
    assert_allclose(number(features * [1, 1, 1e-3, 1e3], comparator, offline), (comparator / offline).max(), rtol=1e-3)
    one_hot, rare = np.eye(4)[:, None], np.array([[0.5], [0.25], [0.25], [1e-6]])
    assert_allclose([number(one_hot, rare, rare * [[1], [1], [1], [x]]) for x in (0.1, 0)], [10, np.inf], rtol=1e-4)
    with pytest.raises(jp.InputError, match="features has shape"):
        diagnostics.relative_condition_number(features[:3], comparator, offline)


@pytest.mark.slow
def test_a_regulators_coefficient_is_below_its_condition_number():
    env, model = problem("knr")
    best, offline = (jp.collect(KEY, env, env.epsilon_optimal(epsilon), 200) for epsilon in (0, 1))
    value, is_exact = diagnostics.concentrability(KEY, model, env, best, offline)
    assert not is_exact and 1 < value < diagnostics.relative_condition_number(model.features, best, offline)


@pytest.mark.slow
def test_the_bayesian_gap_matches_a_closed_form():
    # Two actions win with uniform chances, and the log says nothing of them: the gap is E max − 1/2 = 1/6.
    task, model = jp.Task(2, 2, 2, rewards=[[0, 0], [1, 1]], initial=[1, 0]), models.Tabular(prior=1.0)
    elsewhere = np.array([[0, 0], [0.5, 0.5]])
    gap = diagnostics.bayesian_gap(
        KEY, jp.OneSample(model), model, task, lambda key, truth: jp.collect_pairs(key, truth, elsewhere, 2), 4000
    )
    assert abs(gap.value - 1 / 6) < 4 * gap.standard_error < 0.02
