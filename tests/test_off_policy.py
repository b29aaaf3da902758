import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxrl_pess as jp
from jaxrl_pess import diagnostics
from jaxrl_pess.core.module import replace
from jaxrl_pess.diagnostics.off_policy.episodes import Episodes
from jaxrl_pess.diagnostics.off_policy.proved import least_mean

S, A, H = 3, 2, 3


@pytest.fixture(scope="module")
def population():
    """Every possible episode of a small problem, weighted by its chance: all estimates must be exact on it."""
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(S), (S, A)), rng.uniform(-1, 2, (S, A))
    logger, policy = rng.dirichlet(np.ones(A), S), rng.dirichlet(np.ones(A), (H, S))
    mdp = jp.MDP(P, R, [0.6, 0.4, 0], H, discount=0.9, terminal=[0, 0, 1])
    paths = np.array(list(itertools.product(range(2), *[range(A), range(S)] * H)))
    state, action, next_state = paths[:, :-1:2], paths[:, 1::2], paths[:, 2::2]
    weight = np.array([0.6, 0.4])[state[:, 0]] * (logger[state, action] * P[state, action, next_state]).prod(axis=1)
    length = np.where((next_state == 2).any(axis=1), (next_state == 2).argmax(axis=1) + 1, H)
    columns = state, action, R[state, action], next_state
    data = jp.Dataset.from_episodes(*columns, terminated=next_state == 2, length=length, weight=weight)
    return mdp, data, policy, logger[state, action]


def test_every_estimate_is_exact_on_the_population(population):
    mdp, data, table, propensity = population
    # With no advice in state 1 at step 1, the two steps from there on pay the least.
    advised = np.ones((H, S), bool)
    advised[1, 1] = False
    reach, exact = jp.occupancy(mdp, table)[1, 1].sum(), jp.policy_values(mdp, table)
    expected = exact.value + 0.9 * reach * (1.9 * mdp.task.reward_range[0] - exact.v[1, 1])
    policy = jp.Policy(table, advised=advised)
    found = [
        diagnostics.fitted_q_value(mdp.task, data, policy),
        diagnostics.model_based_value(mdp.task, data, policy),
        diagnostics.weighted_importance_sampling(mdp.task, data, policy, propensity),
        diagnostics.doubly_robust(mdp.task, data, policy, propensity),
        # The ridge ruins these Q values, which right propensities must make up for.
        diagnostics.doubly_robust(mdp.task, data, policy, propensity, jp.estimators.Linear(np.ones((S, A, 1)))),
    ]
    assert_allclose(found, np.full(5, expected), atol=1e-5)
    assert_allclose(diagnostics.doubly_robust(mdp.task, data, policy, 0.5 + 0 * propensity), expected, atol=1e-5)


@pytest.mark.parametrize("stationary", [True, False])
def test_fitted_q_on_continuous_states_is_that_on_finite_ones(population, stationary):
    mdp, data, table, _ = population
    states = {name: jax.nn.one_hot(getattr(data, name), S) for name in ("state", "next_state")}
    vectors = replace(data, **states, weight=1e5 * data.weight)
    task = jp.Task(H, None, A, mdp.task.reward_range, discount=0.9, stationary=stationary)
    linear = jp.estimators.Linear(lambda state, action: jax.numpy.kron(state, jax.nn.one_hot(action, A)))
    found = diagnostics.fitted_q_value(task, vectors, lambda h, x: x @ jax.numpy.asarray(table, float)[h], linear)
    assert_allclose(found, jp.evaluate(mdp, table), atol=2e-3)


@pytest.mark.slow
def test_bounds_hold_as_often_as_they_say():
    mdp = jp.envs.random_tabular(jax.random.key(0), 3, 2, horizon=3, concentration=1.0, noise=jp.Bernoulli())
    policy, value = jp.plan(mdp).policy, jp.plan(mdp).value

    def bounds(key):
        data = jp.collect(key, mdp, jp.envs.uniform(mdp), 300)
        approximate = diagnostics.held_out_bound(key, mdp.task, data, policy, resamples=39).lower
        by_ratios = diagnostics.proved_bound(mdp.task, data, policy, np.full((300, 3), 0.5))
        return approximate, by_ratios, diagnostics.proved_bound(mdp.task, data, policy)

    approximate, *proved = map(np.asarray, jp.batch(bounds)(jp.keys(0, 200)))
    assert 0.92 <= (approximate <= value).mean() < 1 and approximate.mean() > 0.8 * value
    assert all((bound <= value).mean() >= 0.95 and bound.mean() < approximate.mean() for bound in proved)


def test_proved_bounds_close_in_on_the_value(population):
    mdp, data, table, propensity = population
    many = replace(data, weight=1e6 * data.weight)
    for given in (propensity, None):
        assert 0 < jp.evaluate(mdp, table) - diagnostics.proved_bound(mdp.task, many, table, given) < 0.15


def test_a_proved_bound_does_not_take_loose_rows_for_starts():
    # Episodes start and stay in state 0, which pays nothing. Nearly all rows are of state 1.
    data, policy = jp.Dataset.from_transitions([0, 1], [0, 0], [0, 1], [0, 1], weight=[10, 1e4]), np.ones((2, 1))
    bounds = [diagnostics.proved_bound(jp.Task(2, 2, 1, initial=start), data, policy) for start in np.eye(2)]
    assert bounds[0] == 0 and 1.98 < bounds[1] < 2
    with pytest.raises(jp.InputError, match="where episodes start"):
        diagnostics.proved_bound(jp.Task(2, 2, 1), data, policy)


def test_an_episode_is_cut_only_if_it_stops_early_without_ending():
    task, columns = jp.Task(2, 1, 1), np.zeros((4, 3, 2), int)
    whole = jp.Dataset.from_episodes(*columns, length=[2, 1, 0], terminated=[False, True, False])
    by_weight = jp.Dataset.from_episodes(*columns, weight=[[1, 1], [1, 0], [0, 0]])
    assert Episodes.of(task, whole).cut_at is None
    assert Episodes.of(task, by_weight).cut_at.step.tolist() == [2, 1, 2]


def test_a_run_of_luck_is_not_taken_for_certainty():
    data = jp.Dataset.from_episodes(*[np.zeros((30, 1), int)] * 2, np.ones((30, 1)), np.zeros((30, 1), int))
    found = diagnostics.held_out_bound(jax.random.key(0), jp.Task(1, 1, 1), data, np.ones((1, 1)), resamples=999)
    assert_allclose(found.lower, stats.beta.ppf(0.05, 30, 1), atol=0.02)  # Clopper and Pearson's


def test_the_betting_bound_is_valid_and_near_the_exact_binomial_one():
    successes = np.arange(101)
    bounds = jax.vmap(lambda k: least_mean(np.array([0.0, 1.0]), jax.numpy.array([100.0 - k, k]), 0.05))(successes)
    for chance in (0.02, 0.3, 0.9):
        assert stats.binom.pmf(successes, 100, chance)[np.asarray(bounds) > chance].sum() <= 0.05
    assert 0 < stats.beta.ppf(0.05, 50, 51) - bounds[50] < 0.08


def test_cross_validation_tells_whether_dynamics_vary():
    for stationary in (True, False):
        mdp = jp.envs.random_tabular(jax.random.key(0), 5, 2, horizon=4, stationary=stationary, noise=jp.Bernoulli())
        errors = diagnostics.prediction_errors(
            jp.Task(4, 5, 2), jp.collect(jax.random.key(1), mdp, jp.envs.uniform(mdp), 500)
        )
        assert (errors.stationary < errors.per_step) == (errors.drift < 3) == stationary
