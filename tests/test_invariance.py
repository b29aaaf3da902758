"""Constants, units and long horizons must not change the advice of the default algorithms."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from conftest import slow
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import jaxrl_pess as jp
from jaxrl_pess import diagnostics
from jaxrl_pess.estimators import Kernel, Linear, PolynomialFeatures
from jaxrl_pess.fitting.choices import choose

LINE = Linear(PolynomialFeatures(1))


def solved(algorithm, task, log):
    return jp.solve(algorithm, task, jp.Dataset.from_episodes(**log)).check()


def moved(log, offset):
    return log | {name: log[name] + offset for name in ("state", "next_state")}


def sign_log(rng, K=200, H=2, dim=2):
    """The action that matches the sign of the first measurement pays 1."""
    log = oracles.continuous_log(rng, K, H, dim, 2)
    return log | {"reward": 1.0 * (log["action"] == (log["state"][..., 0] > 0))}


def as_table(log, **columns):
    episode, step = np.indices(log["action"].shape)
    states = {f"state_{i}": x for i, x in enumerate(np.moveaxis(log["state"], -1, 0))}
    columns = {"episode": episode, "step": step, "action": log["action"], "reward": log["reward"], **states, **columns}
    return {name: column.ravel() for name, column in columns.items()}


@pytest.mark.parametrize("kind", ["table", "ends at the horizon", "linear"])
def test_a_constant_in_the_rewards_shifts_the_values_of_finite_states(kind, rng):
    log = oracles.random_log(rng, 12, 3, 8, 3)
    log["reward"] = (log["reward"] * 64).round() / 64
    if kind == "ends at the horizon":
        log["terminated"] = np.ones(12, bool)
    estimator = Linear(rng.random((9, 3, 4))) if kind == "linear" else None

    def found(scale, offset):
        task = jp.Task(3, 9, 3, (offset, offset + scale), stationary=kind != "ends at the horizon")
        data = jp.Dataset.from_episodes(**log | {"reward": scale * log["reward"] + offset})
        solution = jp.solve(jp.PEVI(estimator), task, data)
        # The uniform policy takes actions that were never logged, which are worth the least possible.
        uniform = diagnostics.fitted_q_value(task, data, np.full((9, 3), 1 / 3), estimator)
        values = np.append(solution.q - offset * np.array([3, 2, 1])[:, None, None], uniform - 3 * offset)
        return solution.policy.actions, values / scale

    actions, values = found(1, 0)
    for change in [(1, 1000), (1, -1e4), (1e-3, 0), (500, 1e5)]:
        assert_array_equal(found(*change)[0], actions)
        assert_allclose(found(*change)[1], values, atol=5e-3)


def test_where_episodes_can_end_a_constant_in_the_rewards_matters():
    # Stopping pays 1 once; going on pays 0 at each of three steps.
    data = [0] * 40, [0, 1] * 20, np.array([1.0, 0.0] * 20), [0] * 40

    def advice(offset):
        log = jp.Dataset.from_transitions(*data[:2], data[2] + offset, data[3], terminated=[True, False] * 20)
        return jp.solve(jp.PEVI(), jp.Task(3, 2, 2, (offset, offset + 1)), log)

    assert advice(-1000).policy.actions[0, 0] == 0 and advice(1000).policy.actions[0, 0] == 1
    assert_allclose(advice(1000).v[:, 1], 0, atol=1e-3)


@pytest.mark.parametrize(
    "algorithm", [slow(jp.PEVI()), jp.PEVI(LINE), slow(jp.PlugIn(Kernel(rank=24)))], ids=["kernel", "linear", "nystrom"]
)
def test_constants_and_units_do_not_change_advice_on_measurements(algorithm, rng):
    log, asked = sign_log(rng), rng.normal(size=(300, 2))

    def found(scale, offset, origin):
        task = jp.Task(2, None, 2, (offset, offset + scale))
        changed = moved(log, origin) | {"reward": scale * log["reward"] + offset}
        policy, data = solved(algorithm, task, changed).policy, jp.Dataset.from_episodes(**changed)
        estimate = diagnostics.fitted_q_value(task, data, policy, algorithm.estimator)
        return policy.act(0, asked + origin), (np.append(policy.q(0, asked + origin), estimate) - 2 * offset) / scale

    actions, values = found(1, 0, 0)
    assert np.mean(actions == (asked[:, 0] > 0)) > 0.93 and values[-1] > 1.5
    for change in [(1, 1e4, 0), (1, -1000, 0), (1e-4, 0, 0), (1, 0, 1e4)]:
        assert_array_equal(found(*change)[0], actions)
        assert_allclose(found(*change)[1], values, atol=5e-3)


def test_the_plug_in_is_ridge_regression_about_the_mean(rng, tolerance):
    log = oracles.continuous_log(rng, 150, 1, 3, 2)
    x, action, y = log["state"][:, 0], log["action"][:, 0], log["reward"][:, 0]
    features = np.c_[np.ones(150), (x - x.mean(0)) / x.std(0)]
    fits = [Ridge(4, fit_intercept=False).fit(features[action == a], y[action == a] - y.mean()) for a in range(2)]
    found = solved(jp.PlugIn(LINE), jp.Task(1, None, 2), log).policy.q(0, x)
    assert_allclose(found.T, [y.mean() + fit.predict(features) for fit in fits], atol=tolerance)


@pytest.mark.parametrize("estimator", [LINE, Kernel()], ids=["linear", "kernel"])
def test_a_small_trial_is_valued_among_its_returns(estimator, rng):
    log = oracles.continuous_log(rng, 210, 2, 5, 2)
    log["reward"] = 3.5 + log["action"] + 0.5 * log["state"][..., 0] + rng.normal(size=(210, 2))
    task = jp.Task(2, None, 2, (-10, 20), stationary=False)
    solution = solved(jp.PEVI(estimator), task, log)
    estimate = diagnostics.fitted_q_value(task, jp.Dataset.from_episodes(**log), solution.policy, estimator)
    # Always treating is worth 9, and the logger 8.
    assert 7.5 < solution.value < estimate and abs(estimate - 9) < 0.4


@pytest.mark.slow
def test_a_rare_bad_action_does_not_borrow_the_mean_outcome(rng):
    log = oracles.continuous_log(rng, 500, 1, 5, 1)
    log["action"][:2] = 1
    log["reward"] = log["state"][..., 0] - log["action"]
    task, asked = jp.Task(1, None, 3, (-9, 9)), rng.normal(size=(500, 5))
    assert np.mean(solved(jp.PEVI(LINE), task, log).policy.act(0, asked) == 0) > 0.9
    assert not np.any(solved(jp.PlugIn(LINE), task, log).policy.act(0, asked) == 2)
    data, rare = jp.Dataset.from_episodes(**log), lambda step, state: jnp.eye(3)[1]
    assert diagnostics.held_out_bound(jax.random.key(0), task, data, rare, LINE, resamples=19).lower < -1


def test_advice_reaches_ordinary_new_states_but_not_distant_ones(rng, tmp_path):
    log, asked = sign_log(rng, 500, 1, 30), rng.normal(size=(1000, 30))
    log["state"][..., 1], asked[:, 1] = rng.uniform(30, 90, (500, 1)), rng.uniform(28, 92, 1000)
    jp.save_policy(tmp_path / "policy.npz", solved(jp.PEVI(LINE), jp.Task(1, None, 2), log).policy)
    policy = jp.load_policy(tmp_path / "policy.npz").policy
    assert policy.advised(0, asked).all()
    for age in (500, -100):
        asked[:, 1] = age
        assert not policy.advised(0, asked).any()


@pytest.mark.slow
def test_landmarks_give_no_advice_in_a_gap_that_the_exact_kernel_leaves_open(rng):
    log = sign_log(rng, 200, 1, 1)
    log["state"] += 12 * np.sign(log["state"])
    for rank in (None, 24):
        policy = solved(jp.PEVI(Kernel(jp.estimators.RBF(0.2), rank=rank)), jp.Task(1, None, 2), log).policy
        assert_array_equal(policy.advised(0, [[-12.5], [0.0], [12.5]]), [True, False, True])


def test_variation_that_float32_would_lose_is_refused(rng):
    log = sign_log(rng, 50)
    stamps = moved(log | {name: 30 * log[name] for name in ("state", "next_state")}, np.array([0, 1.7e9]))
    flags = log | {"state": 1e7 + (log["state"] > 0)}
    for bad, name in [
        (stamps, "Measurement 1"),
        (flags, "Measurement 0"),
        (log | {"reward": 1e9 + log["reward"]}, "The reward"),
    ]:
        with pytest.raises(jp.InputError, match=f"{name}.*Subtract"):
            jp.Dataset.from_episodes(**bad)
        with jax.enable_x64():
            jp.Dataset.from_episodes(**bad)
    stamps["state"][0, 1] = 0  # padding must not pass for variation
    with pytest.raises(jp.InputError, match="Measurement 1"):
        jp.Dataset.from_episodes(**stamps, length=np.r_[1, np.full(49, 2)])
    constant = np.sin(log["state"]) ** 2 + np.cos(log["state"]) ** 2
    jp.Dataset.from_episodes(**log | {"state": constant, "reward": 1e6 + log["reward"]})


@pytest.mark.parametrize("discount", [0.999, 1.0])
def test_a_long_horizon_does_not_round_a_small_gain_away(discount):
    action = np.repeat([0, 1], [60, 40])
    data = jp.Dataset.from_transitions(0 * action, action, 0.1 + 1e-4 * action, 0 * action)
    value = 0.1001 * (discount ** np.arange(10_000)).sum()
    mdp = jp.MDP(np.ones((1, 2, 1)), [[0.1, 0.1001]], [1], 10_000, discount=discount)
    solutions = [
        jp.solve(algorithm, jp.Task(10_000, 1, 2, bounds, discount=discount), data)
        for algorithm in (jp.PEVI(), jp.PlugIn())
        for bounds in ((-1, 1), (0.1, 0.1001))
    ]
    for solution in [*solutions, jp.plan(mdp)]:
        assert np.all(solution.policy.actions == 1)
        assert_allclose(solution.value, value, rtol=2e-4)


@pytest.mark.parametrize("sparse", [False, True])
def test_planning_ignores_a_constant_in_the_rewards(sparse, rng):
    P, R, initial = oracles.random_model(rng, 12, 3)
    law, R = jp.Outcomes(P, np.broadcast_to(np.arange(12), P.shape)) if sparse else P, (R * 64).round() / 64
    plain, raised = (jp.plan(jp.MDP(law, R + offset, initial, 500)) for offset in (0, 1e4))
    assert_array_equal(raised.policy.actions, plain.policy.actions)
    assert_allclose(raised.value, 5e6 + oracles.evaluate(P, R, initial, np.asarray(plain.policy.table)), rtol=1e-6)


def test_every_estimate_shifts_with_the_rewards_where_advice_is_missing(rng):
    log, chance = oracles.random_log(rng, 200, 3, 3, 2), np.full((200, 3), 0.5)
    policy = jp.Policy(np.full((3, 3, 2), 0.5), advised=np.arange(9).reshape(3, 3) != 4)

    def estimates(offset):
        data = jp.Dataset.from_episodes(**log | {"reward": log["reward"] + offset})
        given = jp.Task(3, 3, 2, (offset, offset + 1)), data, policy
        return np.array(
            [
                diagnostics.weighted_importance_sampling(*given, chance),
                diagnostics.doubly_robust(*given, chance),
                diagnostics.held_out_bound(jax.random.key(0), *given, resamples=19).lower,
            ]
        )

    assert_allclose(estimates(1000) - 3000, estimates(0), atol=5e-3)


@pytest.mark.parametrize("stationary", [True, False])
def test_a_known_reward_function_replaces_the_logged_rewards(stationary, rng):
    def reward(state, action):
        return 5 + jnp.where(action == 1, state[0], 0.25)

    log = oracles.continuous_log(rng, 300, 2, 1, 2)
    # The action sets the next state, so waiting for state 1 is worth 0.75 more than waiting for state 0.
    log["state"], log["next_state"] = 1.0 * (log["state"] > 0), 1.0 - log["action"][..., None]
    task = jp.Task(2, None, 2, (0, 6), rewards=reward, stationary=stationary)
    policy = solved(jp.PEVI(LINE), task, log).policy
    assert_allclose(policy.q(1, [[0.0], [1.0]]), [[5.25, 5], [5.25, 6]], atol=1e-5)
    assert_allclose(policy.q(0, [[0.0], [1.0]]), [[11.25, 10.25], [11.25, 11.25]], atol=0.02)


@pytest.mark.parametrize("continuous", [False, True])
def test_the_paper_door_shrinks_negative_rewards_to_the_least_value(continuous, rng):
    log, features = oracles.random_log(rng, 15, 3, 4, 2), oracles.one_hot(4, 2)
    expected = oracles.paper_pevi(log, features, 3, 0.1, 1.0) - np.array([3, 2, 1])[:, None, None]
    log["reward"] -= 1
    if continuous:
        log |= {name: 1.0 * log[name][..., None] for name in ("state", "next_state")}
        estimator = Linear(lambda state, action: jnp.asarray(features)[state[0].astype(int), action])
        policy = solved(jp.PEVI.paper(estimator, beta=0.1), jp.Task(3, None, 2, (-1, 0)), log).policy
        found = [policy.q(h, np.arange(4.0)[:, None]) for h in range(3)]
    else:
        found = solved(jp.PEVI.paper(beta=0.1), jp.Task(3, 4, 2, (-1, 0)), log).q
    assert_allclose(found, expected, atol=1e-5)


def test_cross_validation_ignores_a_constant_in_the_rewards(rng):
    log = sign_log(rng)

    def errors(offset):
        data = jp.Dataset.from_episodes(**log | {"reward": log["reward"] + offset})
        return diagnostics.prediction_errors(jp.Task(2, None, 2, (offset, offset + 1)), data, LINE)

    assert_allclose(errors(1000), errors(0), rtol=1e-3)


def test_a_line_is_chosen_unless_a_kernel_is_clearly_better(rng):
    log = oracles.continuous_log(rng, 1000, 1, 4, 2)
    x, noise = log["state"][..., 0] * (2 * log["action"] - 1), rng.normal(size=(1000, 1))

    def chosen(reward):
        return choose(jp.read_log(as_table(log | {"reward": reward})), 1.0, "auto", "auto").name

    assert chosen(0.3 * x + noise) == chosen(1e9 + 0.3 * x + noise) == chosen(0.3 * x - np.exp(noise)) == "linear"
    assert chosen(np.cos(1.5 * x) + 0.5 * noise) == chosen(1e9 + np.cos(1.5 * x) + 0.5 * noise) == "kernel"


def test_logs_of_like_size_share_the_programs_that_choose(rng, compilations):
    log = jp.read_log(as_table(sign_log(rng, 1000, 1, 4)))
    choose(log, 1.0, "auto", "auto")
    compilations.clear()
    choose(log.only(np.arange(1000) < 983), 1.0, "auto", "auto")
    assert not compilations


def test_a_flag_at_the_horizon_is_not_pooled_as_an_early_ending(rng):
    log = sign_log(rng)
    read = jp.read_log(as_table(log | {"reward": log["reward"] + 1000}, done=np.tile([0, 1], (200, 1))))
    view = choose(read, 1.0, "linear", "stationary").view(read)
    assert 2001.5 < jp.solve(jp.PEVI(LINE), view.task(), view.dataset()).value <= 2002
