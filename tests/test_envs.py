from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jaxrl_pess as jp
from jaxrl_pess.cli.main import app


@pytest.mark.slow
def test_icu_sepsis_has_its_published_values():
    mdp, clinicians = jp.envs.icu_sepsis(horizon=200)
    values = jp.evaluate(mdp, jp.envs.uniform(mdp)), jp.evaluate(mdp, clinicians), jp.plan(mdp).value
    assert_allclose(values, [0.780071, 0.781845, 0.875142], atol=3e-6)
    assert jp.envs.icu_sepsis_admissible().any(1).all()


def test_frozen_lake_has_its_published_value():
    assert_allclose(
        jp.plan(jp.envs.from_gymnasium(gymnasium.make("FrozenLake-v1"), horizon=100)).value, 0.744190, atol=3e-6
    )


def test_river_swim_values():
    assert_allclose(jp.plan(jp.envs.river_swim(horizon=20)).value, 3653.3745, rtol=1e-5)
    assert jp.evaluate(jp.envs.river_swim(horizon=20), np.eye(2)[[0] * 6]) == 100


def test_repeated_outcomes_add_up_and_keep_their_rewards():
    P = {0: {0: [(1 / 3, 0, -1, False), (1 / 3, 1, -1, False), (1 / 3, 0, -100, False)]}, 1: {0: [(1, 1, -1, False)]}}
    mdp = jp.envs.from_gymnasium(SimpleNamespace(P=P), horizon=1, initial=[1, 0])
    assert_allclose(mdp.transitions[0, 0], [2 / 3, 1 / 3], rtol=1e-6)
    assert_allclose(mdp.rewards[0, 0], -34, rtol=1e-6)
    assert np.unique(jp.collect(jax.random.key(0), mdp, np.ones((2, 1)), 100).reward).tolist() == [-100, -1]


def test_an_end_state_need_not_absorb():
    env = SimpleNamespace(P={0: {0: [(1, 1, 1, True)]}, 1: {0: [(1, 1, 1, False)]}}, initial_state_distrib=[1, 0])
    assert jp.plan(jp.envs.from_gymnasium(env, horizon=5)).v[0].tolist() == [1, 5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gymnasium.make("CartPole-v1"), "no transition table"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (lambda: SimpleNamespace(P={0: {0: [(1, 0, 0, False)]}}), "initial"),
        (lambda: SimpleNamespace(P={0: {0: [(0.5, 0, 0, False)]}}, initial_state_distrib=[1]), "state 0, action 0"),
        (lambda: SimpleNamespace(P={0: {0: [(1, 7, 0, False)]}}, initial_state_distrib=[1]), "leads to no state"),
    ],
)
def test_an_unusable_environment_is_refused(make, message):
    with pytest.raises(jp.InputError, match=message):
        jp.envs.from_gymnasium(make(), horizon=5)


def test_a_linear_mdp_has_linear_action_values():
    mdp, features = jp.envs.random_linear(jax.random.key(0), 12, 3, horizon=5, dimension=4, stationary=False)
    q, x = np.asarray(jp.plan(mdp).q).reshape(5, -1).T, np.asarray(features).reshape(-1, 4)
    assert q.std() > 0.1
    assert_allclose(x @ np.linalg.lstsq(x, q)[0], q, atol=1e-4)


def test_models_can_be_drawn_inside_a_batch():
    def value(key):
        return jp.plan(jp.envs.random_tabular(key, 1, 3, horizon=2)).value

    assert abs(jp.batch(value)(jp.keys(0, 4000)).mean() - 2 * 0.75) < 0.03  # the mean of the largest of 3 uniforms


def test_behaviours():
    mdp = jp.envs.bandit([0.0, 1.0, 0.0])
    assert_allclose(jp.envs.epsilon_optimal(mdp, 0.3).table.ravel(), [0.1, 0.8, 0.1], rtol=1e-6)
    assert_allclose(jp.envs.softmax(mdp, 1 / np.log(2)).table.ravel(), [0.25, 0.5, 0.25], rtol=1e-6)


def test_plug_in_falls_for_spurious_correlation_and_pevi_does_not():
    mdp = jp.envs.many_armed_bandit(arms=100, gap=0.5)

    def gaps(key):
        data = jp.collect(key, mdp, jp.envs.epsilon_optimal(mdp, 0.5), 400)
        return [jp.suboptimality(mdp, jp.solve(a, mdp.task, data).policy) for a in (jp.PEVI(), jp.PlugIn())]

    pevi, plug_in = jp.batch(gaps)(jp.keys(0, 200))
    assert pevi.mean() < 0.02 and plug_in.mean() > 0.48


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "dimension", "logged", "sampled"),
    [
        (jp.envs.random_gp, 1, [1.2595, -0.0807, -0.1394], [2.2524, 2.1737, 1.5663]),
        (jp.envs.random_gp, 2, [0.2895, 0.0370, 0.4636], [1.5450, 1.2872, 1.4330]),
        (jp.envs.random_knr, 1, [0.3736, -0.4955, -0.1410], [1.9697, 1.3557, 1.7583]),
    ],
)
def test_a_key_means_the_same_model_log_and_posterior_draw_everywhere(draw, dimension, logged, sampled):
    key = jax.random.key(0)

    @jax.jit
    def drawn(env, model):
        data = jp.collect(key, env, lambda *_: jax.numpy.full(3, 1 / 3), 2)
        q = jp.plan(model.fit(env.task, data).sample(key)).q[0]
        return data.next_state[0, :, 0], q[len(q) // 2]

    states, q = drawn(*draw(key, dimension, 3, 3))
    assert_allclose(states, logged, atol=2e-3)
    assert_allclose(q, sampled, atol=1e-2)


def test_a_drawn_gp_has_its_kernel_as_covariance():
    states = np.array([[0.0, 0.0], [1.0, 0.1], [-2.0, 2.5]])

    def means(key):
        return jax.vmap(jp.envs.random_gp(key, 2, 2, 2)[0].mean)(states, np.array([0, 0, 1]))[:, 1]

    near = np.exp(-1.01 / 4)
    expected = 0.25 * np.array([[1, near, 0], [near, 1, 0], [0, 0, 1]])
    assert_allclose(np.cov(jp.batch(means)(jp.keys(0, 3000)).T), expected, atol=0.025)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("knr", "dimension=4", "dimension cannot be 4. The choices are: 1, 2, 3."),
        ("gp", "dimension=1 actions=2 horizon=2 noise=1e308", "noise is 1e+308"),
        ("gp", "dimension=1 actions=2 horizon=2 lengthscale=1e-45", "not finite"),
        ("knr", "dimension=1 actions=1e12 horizon=2", "the limit is"),
        ("house-selling", "horizon=1e12", "the limit is"),
        ("house-selling", "dimension=1e12", "the limit is"),
        ("finite", "states=-1 actions=2 horizon=2", "states is -1"),
        ("many-armed-bandit", "gap=inf", "not finite"),
        ("FrozenLake-v1", "reward_schedule=[1]", "cannot make"),
    ],
)
def test_collect_gives_one_message_for_an_odd_setting(env, settings, message, tmp_path):
    options = [f"--set={setting}" for setting in settings.split()]
    result = CliRunner().invoke(app, ["collect", env, "--out", str(tmp_path / "log.csv"), "--episodes=2", *options])
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())
