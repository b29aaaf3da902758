import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_pess as jp
from jaxrl_pess.estimators import FourierFeatures, Kernel, Linear, LinearKernel, Table

# Between them, these sizes reach every layout of a log: rows or counts, in one block or several.
LOGS = [(7, 3, 15, False), (3, 2, 6000, False), (40, 3, 9000, True), (60, 5, 5000, True), (130, 5, 4000, True)]


@pytest.mark.parametrize(("S", "A", "K", "ragged"), LOGS[:4])
def test_the_paper_table_matches_the_oracle(S, A, K, ragged, rng, tolerance):
    log = oracles.random_log(rng, K, 4, S, A, ragged)
    solution = jp.solve(jp.PEVI.paper(Table(), beta=0.2, ridge=0.7), jp.Task(4, S, A), jp.Dataset.from_episodes(**log))
    expected = oracles.paper_pevi(log, oracles.one_hot(S, A), 4, 0.2, 0.7)
    assert expected.max() > 0.3
    assert_allclose(solution.q, expected, atol=tolerance)
    assert_array_equal(solution.policy.table.argmax(-1), np.asarray(solution.q).argmax(-1))
    assert_allclose(solution.value, expected[0].max(1)[log["state"][:, 0]].mean(), atol=tolerance)


@pytest.mark.parametrize(("d", "K", "draw"), [(5, 60, "normal"), (12, 3000, "random"), (60, 200, "normal")])
def test_the_linear_listing_matches_the_oracle(d, K, draw, rng, tolerance):
    features = getattr(rng, draw)(size=(20, 4, d)) / d**0.5
    features[..., 0] = 0.5
    log = oracles.random_log(rng, K, 5, 20, 4, ragged=True)
    algorithm = jp.PEVI.paper(Linear(features), beta=0.3, ridge=1.0)
    solution = jp.solve(algorithm, jp.Task(5, 20, 4), jp.Dataset.from_episodes(**log))
    expected = oracles.paper_pevi(log, features, 5, 0.3, 1.0)
    assert expected.max() > 0.3
    assert_allclose(solution.q, expected, atol=tolerance)


@pytest.mark.parametrize(("S", "K", "paper"), [(4, 30, False), (4, 5000, True), (90, 50, False), (150, 1500, False)])
def test_a_collected_log_solves_as_its_arrays_do(S, K, paper, rng):
    mdp = jp.MDP(rng.dirichlet(np.ones(S), (S, 3)), rng.random((S, 3)), np.full(S, 1 / S), 4)
    algorithm = jp.PEVI.paper(beta=0.1) if paper else jp.PEVI()
    logs = jp.batch(lambda key: jp.collect(key, mdp, np.full((S, 3), 1 / 3), K))(jp.keys(0, 3))
    found = jp.batch(lambda log: jp.solve(algorithm, mdp.task, log).q)(logs)
    last = jp.Dataset.from_episodes(logs.state[2], logs.action[2], logs.reward[2], logs.next_state[2])
    assert_allclose(found[2], jp.solve(algorithm, mdp.task, last).q, atol=1e-3)


def test_one_hot_features_equal_the_table(rng, tolerance):
    data, task = jp.Dataset.from_episodes(**oracles.random_log(rng, 30, 4, 5, 3)), jp.Task(4, 5, 3)
    table, *linear = (
        jp.solve(jp.PEVI.paper(estimator, beta=0.4), task, data)
        for estimator in (Table(), Linear(oracles.one_hot(5, 3)), Linear(lambda s, a: jax.nn.one_hot(3 * s + a, 15)))
    )
    for solution in linear:
        assert_allclose(solution.q, table.q, atol=tolerance)
        assert_array_equal(solution.policy.actions, table.policy.actions)
        assert_array_equal(solution.policy.advised, table.policy.advised)


def test_the_paper_door_clips_at_the_steps_left_whatever_the_range():
    data = jp.Dataset.from_episodes(*np.zeros((2, 50, 1), int), np.full((50, 1), 0.5), np.zeros((50, 1), int))
    algorithm = jp.PEVI.paper(Linear(np.array([[[1.0], [1.5], [9.0]]])), beta=0)
    assert_allclose(jp.solve(algorithm, jp.Task(1, 1, 3, (0.4, 0.5)), data).q[0, 0], [25 / 51, 37.5 / 51, 1], rtol=1e-5)


@pytest.mark.parametrize(
    ("S", "A", "K", "ragged", "pooled"), [(*LOGS[i], True) for i in (0, 1, 4)] + [(*LOGS[i], False) for i in (0, 2)]
)
def test_the_default_table_matches_the_oracle(S, A, K, ragged, pooled, rng, tolerance):
    log = oracles.random_log(rng, K, 3, S, A, ragged)
    log["reward"] = 3 * log["reward"] - 2
    task = jp.Task(3, S, A, (-2, 1), discount=0.9, stationary=pooled)
    expected = oracles.default_pevi(log, S, A, 3, pooled=pooled, reward_range=(-2, 1), discount=0.9)
    assert_allclose(jp.solve(jp.PEVI(), task, jp.Dataset.from_episodes(**log)).q, expected, atol=tolerance)


@pytest.mark.parametrize("pooled", [True, False])
def test_the_default_linear_matches_the_oracle(pooled, rng, tolerance):
    features, log = 7 * rng.random((9, 3, 4)), oracles.random_log(rng, 80, 3, 9, 3, ragged=True)
    task = jp.Task(3, 9, 3, (-1, 1), stationary=pooled)
    expected = oracles.default_pevi(log, 9, 3, 3, features=features, pooled=pooled, reward_range=(-1, 1))
    assert_allclose(
        jp.solve(jp.PEVI(Linear(features)), task, jp.Dataset.from_episodes(**log)).q, expected, atol=tolerance
    )


def test_a_large_reward_offset_does_not_cancel_the_spread(rng):
    log = oracles.random_log(rng, 3000, 1, 2, 2)
    log["reward"] += 1000
    solution = jp.solve(jp.PEVI(), jp.Task(1, 2, 2, (0, 1001)), jp.Dataset.from_episodes(**log))
    assert_allclose(solution.q, oracles.default_pevi(log, 2, 2, 1, reward_range=(0, 1001)), atol=3e-4, rtol=0)


def test_the_baselines_act_in_the_empirical_model(rng, tolerance):
    log = oracles.random_log(rng, 60, 3, 3, 2, ragged=True)
    P, R, count = oracles.empirical_model(log, 3, 2)
    initial, data = np.array([0.2, 0.3, 0.5]), jp.Dataset.from_episodes(**log)
    task, frequencies = jp.Task(3, 3, 2, initial=initial), np.stack([count / count.sum(1, keepdims=True)] * 3)
    assert_allclose(jp.solve(jp.PlugIn(), task, data).value, oracles.best_value(P, R, initial, 3), atol=tolerance)
    clone = jp.solve(jp.BehaviourCloning(), task, data)
    assert_allclose(clone.policy.table, frequencies, atol=tolerance)
    assert_allclose(clone.value, oracles.evaluate(P, R, initial, frequencies), atol=tolerance)


def test_known_rewards_replace_the_logged_ones(rng):
    log, known = oracles.random_log(rng, 60, 3, 3, 2), rng.random((3, 2))
    P, _, _ = oracles.empirical_model(log, 3, 2)
    task = jp.Task(3, 3, 2, rewards=known, initial=[1, 0, 0])
    solution = jp.solve(jp.PlugIn(), task, jp.Dataset.from_episodes(**log))
    assert_allclose(solution.value, oracles.best_value(P, known, np.eye(3)[0], 3), atol=1e-5)
    assert_allclose(jp.solve(jp.PEVI(), task, jp.Dataset.from_episodes(**log)).q[-1], known, atol=1e-6)


def test_a_weight_counts_like_repeated_episodes(rng):
    log, times = oracles.random_log(rng, 12, 3, 4, 2), rng.integers(4, size=12)
    weighted = jp.Dataset.from_episodes(**log, weight=times)
    repeated = jp.Dataset.from_episodes(**{name: column.repeat(times, 0) for name, column in log.items()})
    first, second = (jp.solve(jp.PEVI(), jp.Task(3, 4, 2), data) for data in (weighted, repeated))
    assert_allclose(first.q, second.q, atol=1e-5)
    assert_allclose(first.value, second.value, atol=1e-5)


def test_settings_are_leaves(rng, compilations):
    data, task = jp.Dataset.from_episodes(**oracles.random_log(rng, 50, 3, 4, 2)), jp.Task(3, 4, 2)
    jp.solve(jp.PEVI.paper(beta=1), task, data)
    compilations.clear()
    values = [jp.solve(jp.PEVI.paper(beta=beta, ridge=2), task, data).value for beta in (0, 0.25, np.float64(0.5))]
    assert not compilations
    swept = jax.vmap(lambda beta: jp.solve(jp.PEVI.paper(beta=beta, ridge=2), task, data).value)(jnp.arange(3) / 4)
    assert_allclose(swept, values, atol=1e-6)
    assert values[0] > values[1] > values[2]


@pytest.mark.parametrize("linear", [False, True])
def test_the_value_is_differentiable(linear, rng):
    log = oracles.random_log(rng, 14, 3, 5, 3, ragged=True)

    def value(beta, ridge, features, reward):
        algorithm = jp.PEVI(Linear(features) if linear else Table(), beta=beta, ridge=ridge)
        return jp.solve(
            algorithm, jp.Task(3, 5, 3, (-1, 2)), jp.Dataset.from_episodes(**log | {"reward": reward})
        ).value

    with jax.enable_x64():
        arguments = jax.tree.map(jnp.array, (0.3, 1.1, rng.random((5, 3, 2)), log["reward"]))
        check_grads(jax.jit(value), arguments, order=1, modes=["rev"], eps=1e-7)


@pytest.mark.slow
def test_every_product_is_full_precision_on_a_gpu():
    mdp, features = jp.envs.random_linear(jax.random.key(0), 4, 2, horizon=3, dimension=3)

    def trial(key):
        data = jp.collect(key, mdp, jp.envs.uniform(mdp), 40)
        algorithms = (
            jp.PEVI(),
            jp.PEVI(Linear(features)),
            jp.PEVI(Linear(jnp.tile(features, 20))),
            jp.BehaviourCloning(),
        )
        policies = [jp.solve(algorithm, mdp.task, data).policy for algorithm in algorithms]
        market = jp.envs.HouseSelling(horizon=2)
        sales = jp.collect(key, market, market.epsilon_optimal(0.5), 150)
        estimators = Kernel(), Kernel(LinearKernel(), rank=4), Linear(FourierFeatures(key, 4))
        values = [jp.rollout(key, market, jp.solve(jp.PEVI(x), market.task, sales).policy, 2) for x in estimators]
        counted = [jp.collect_counts(key, mdp, jp.envs.uniform(mdp), 99, way=way) for way in ("direct", "streamed")]
        chance, diagnostics = np.full(data.action.shape, 0.5), jp.diagnostics
        values += [
            [
                jp.solve(method, mdp.task, log).value
                for method, log in zip((jp.BehaviourCloning(), jp.PlugIn()), counted, strict=True)
            ],
            diagnostics.held_out_bound(key, mdp.task, data, policies[0], resamples=19),
            diagnostics.doubly_robust(mdp.task, data, policies[0], chance),
            [diagnostics.proved_bound(mdp.task, data, policies[0], given) for given in (chance, None)],
            diagnostics.prediction_errors(market.task, sales),
        ]
        return values, [jp.suboptimality(mdp, policy) for policy in policies], jp.occupancy(mdp, policies[0])

    text = jax.jit(jax.vmap(trial)).trace(jp.keys(0, 2)).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)
