import equinox
import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from conftest import slow
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_pess as jp
from jaxrl_pess.estimators import FourierFeatures, Kernel, Linear, NetworkFeatures, PolynomialFeatures, TileFeatures

MARKET = jp.envs.HouseSelling(horizon=5)


def selling_log(episodes):
    return jp.collect(jax.random.key(0), MARKET, MARKET.epsilon_optimal(1.0), episodes)


@pytest.mark.parametrize("door", ["paper", "pooled", "by step"])
def test_states_as_vectors_equal_states_as_numbers(door, rng, tolerance):
    features, log = rng.random((7, 3, 4)), oracles.random_log(rng, 12_000 if door == "pooled" else 40, 3, 7, 3, True)
    vectors = log | {name: log[name][..., None].astype(float) for name in ("state", "next_state")}
    estimator = Linear(lambda state, action: jnp.asarray(features)[state[0].astype(int), action])
    if door == "paper":
        algorithm, expected = jp.PEVI.paper(estimator, beta=0.2), oracles.paper_pevi(log, features, 3, 0.2, 1.0)
    else:
        features[:] = features / np.linalg.norm(features, axis=-1, keepdims=True)
        algorithm = jp.PEVI(estimator)
        expected = oracles.default_pevi(log, 7, 3, 3, features=features, pooled=door == "pooled")
    task = jp.Task(3, None, 3, stationary=door == "pooled")
    solution = jp.solve(algorithm, task, jp.Dataset.from_episodes(**vectors))
    assert expected.max() > 0.3
    assert_allclose([solution.policy.q(h, np.arange(7.0)[:, None]) for h in range(3)], expected, atol=tolerance)
    assert_allclose(solution.value, expected[0].max(1)[log["state"][:, 0]].mean(), atol=tolerance)


@pytest.mark.parametrize("epsilon", [0, 0.6])
def test_rollouts_match_the_closed_form(epsilon):
    assert_allclose(jp.envs.HouseSelling(horizon=3).value(), 89 / 128)
    value, error = jp.rollout(jax.random.key(1), MARKET, MARKET.epsilon_optimal(epsilon), episodes=40_000)
    assert abs(value - MARKET.value(epsilon)) < 4 * error < 0.01


def test_the_standard_error_is_the_spread_of_repeated_rollouts():
    values, errors = jp.batch(lambda key: jp.rollout(key, MARKET, MARKET.epsilon_optimal(0.5), 100))(jp.keys(0, 2000))
    assert_allclose(errors.mean(), values.std(), rtol=0.06)


@pytest.mark.parametrize(
    "estimator",
    [
        lambda: None,
        slow(lambda: Kernel(jp.estimators.Matern())),
        lambda: Linear(PolynomialFeatures(2)),
        slow(lambda: Linear(TileFeatures())),
        lambda: Linear(FourierFeatures(jax.random.key(0), 32)),
        slow(lambda: Linear(NetworkFeatures(equinox.nn.MLP(1, 16, 16, 1, key=jax.random.key(0))))),
    ],
    ids=["default", "matern", "polynomial", "tile", "fourier", "network"],
)
def test_every_feature_map_learns_when_to_sell(estimator):
    policy = jp.solve(jp.PEVI(estimator()), MARKET.task, selling_log(3000)).check().policy
    assert MARKET.value(1.0) + 0.2 < MARKET.value() - 0.02 < jp.rollout(jax.random.key(1), MARKET, policy, 20_000).value


def test_the_default_ignores_the_units_of_the_state(rng):
    log = oracles.continuous_log(rng, 60, 2, 3, 2)
    log["state"][..., 2] = log["next_state"][..., 2] = 0.1
    log["reward"] = 1.0 * (log["action"] == (log["state"][..., 0] > 0))

    def q(scale, shift):
        moved = log | {name: log[name] * scale + shift for name in ("state", "next_state")}
        solution = jp.solve(jp.PEVI(), jp.Task(2, None, 2), jp.Dataset.from_episodes(**moved))
        return solution.policy.q(0, moved["state"][:, 0])

    assert np.ptp(q(1, 0)) > 0.5
    assert_allclose(q(np.array([1e4, 1e-3, 7]), np.array([5e4, 0, 100])), q(1, 0), atol=1e-3)


@pytest.mark.parametrize("episodes", [100, slow(3000)])
def test_far_from_the_log_there_is_no_advice(episodes):
    policy = jp.solve(jp.PEVI(), MARKET.task, selling_log(episodes)).policy
    assert_array_equal(policy.advised(0, [[0.5], [50.0]]), [True, False])
    assert_array_equal(policy.q(0, [50.0]), 0)
    assert policy.act(0, [np.nan]) == -1
    with pytest.raises(jp.InputError, match="steps are 0 to 4"):
        policy.act(5, [0.5])
    with pytest.raises(jp.InputError, match="states of 1 numbers"):
        policy.act(0, [0.5, 0.5])


def test_a_bad_state_is_named_or_flagged_and_padding_may_hold_anything(rng):
    log = oracles.continuous_log(rng, 20, 3, 2, 2)
    log["length"] = np.r_[2, np.full(19, 3)]
    good, bad = (log | {"state": log["state"].copy()} for _ in range(2))
    good["state"][0, 2] = bad["state"][4, 1] = np.nan
    with pytest.raises(jp.InputError, match="state of episode 4, step 1"):
        jp.Dataset.from_episodes(**bad)

    def run(data):
        solution = jp.solve(jp.PEVI(), jp.Task(3, None, 2), data)
        return solution.value, solution.policy.act(0, jnp.zeros(2))

    stacked = jp.Dataset.from_episodes(**{name: np.stack([x[name] for x in (log, good, bad)]) for name in log})
    values, actions = jp.batch(run)(stacked)
    assert values[0] == values[1] > 0 and np.isnan(values[2]) and actions[2] == -1


def test_mismatched_pieces_get_a_clear_error():
    data = selling_log(10)
    for call, message in [
        (lambda: jp.solve(jp.PEVI(), jp.Task(5, 3, 2), data), "disagree on whether states are continuous"),
        (lambda: jp.solve(jp.PEVI(jp.estimators.Table()), MARKET.task, data), "needs finitely many states"),
        (lambda: jp.solve(jp.PEVI(Linear(np.ones((3, 2, 1)))), MARKET.task, data), "must be a function"),
        (lambda: jp.solve(jp.PEVI(Linear(TileFeatures(5000))), MARKET.task, data), "the limit is"),
        (lambda: jp.evaluate(MARKET, MARKET.epsilon_optimal(0)), "rollout"),
    ]:
        with pytest.raises(jp.InputError, match=message):
            call()
