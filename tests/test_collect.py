import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxrl_pess as jp

KEY = jax.random.key(0)


@pytest.mark.parametrize("joint_limit", [2**20, 0], ids=["one table", "two tables"])
def test_whole_episodes_have_their_exact_distribution(joint_limit, rng, monkeypatch, tolerance):
    monkeypatch.setattr("jaxrl_pess.simulate.collect._MOST_JOINT_ENTRIES", joint_limit)
    P, R, initial = oracles.random_model(rng, 3, 3, 2)
    P, policy, K = 0.7 * P + 0.1, 0.7 * rng.dirichlet(np.ones(3), (2, 3)) + 0.1, 200_000 + bool(joint_limit)
    data = jax.device_get(jp.collect(KEY, jp.MDP(P, R, initial, 2), policy, K))
    assert_array_equal(data.next_state[:, 0], data.state[:, 1])
    assert_allclose(data.reward, R[np.arange(2), data.state, data.action], atol=tolerance)
    path = (data.state[:, 0], data.action[:, 0], data.state[:, 1], data.action[:, 1], data.next_state[:, 1])
    seen = np.bincount(np.ravel_multi_index(path, (3,) * 5), minlength=3**5)
    expected = np.einsum("s,sa,sat,tb,tbu->satbu", initial, policy[0], P[0], policy[1], P[1])
    assert stats.chisquare(seen, K * expected.ravel()).pvalue > 1e-3


def test_episodes_stop_at_a_termination():
    mdp = jp.MDP(np.tile([0.75, 0.25], (2, 1, 1)), np.ones((2, 1)), [1, 0], 4, terminal=[False, True])
    data = jax.device_get(jp.collect(KEY, mdp, np.ones((2, 1)), 20_000))
    assert_array_equal(data.reward.sum(1), data.length)
    assert_array_equal(data.terminated, data.next_state == 1)
    assert data.terminated[data.length < 4].any(1).all()
    assert stats.chisquare(np.bincount(data.length)[1:], 20_000 * np.array([16, 12, 9, 27]) / 64).pvalue > 1e-3


def test_reward_noise_has_its_distribution():
    def rewards(noise):
        return np.asarray(jp.collect(KEY, jp.envs.bandit([0.3], noise), [[1.0]], 50_000).reward[:, 0])

    assert stats.kstest(rewards(jp.Gaussian(2.0)), "norm", (0.3, 2.0)).pvalue > 1e-3
    coins = rewards(jp.Bernoulli())
    assert set(coins) == {0, 1} and abs(coins.mean() - 0.3) < 0.008


def test_a_larger_log_extends_a_smaller_one():
    mdp = jp.envs.river_swim()
    small, large = (jp.collect(KEY, mdp, jp.envs.uniform(mdp), K) for K in (5, 50))
    assert_array_equal(small.action, large.action[:5])


def test_a_log_from_an_invalid_policy_cannot_be_solved():
    mdp = jp.envs.bandit([0.2, 0.8], jp.Bernoulli())
    solution = jax.jit(lambda table: jp.solve(jp.PEVI(), mdp.task, jp.collect(KEY, mdp, table, 9)))(np.ones((1, 2)))
    with pytest.raises(jp.SolveError, match="invalid model or policy"):
        solution.check()


def test_an_absurd_log_is_refused():
    with pytest.raises(jp.InputError, match="limit"):
        jp.collect(KEY, jp.envs.river_swim(), np.full((6, 2), 0.5), 10**9)
