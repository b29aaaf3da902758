"""Small logs with known answers, each a kind of mistake that offline tools make."""

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_pess as jp
from jaxrl_pess.estimators import Linear

DEFAULTS = [jp.PEVI(), jp.PlugIn(), jp.BehaviourCloning()]


def transitions(*rows, **options):
    return jp.Dataset.from_transitions(*map(np.array, zip(*rows, strict=True)), **options)


def test_truncation_keeps_the_future_and_termination_ends_it():
    task, episode = (
        jp.Task(5, 1, 1),
        {"state": [[0] * 3], "action": [[0] * 3], "reward": [[1] * 3], "next_state": [[0] * 3]},
    )
    assert jp.solve(jp.PlugIn(), task, jp.Dataset.from_episodes(**episode)).value == 5
    assert jp.solve(jp.PlugIn(), task, transitions((0, 0, 1, 0), terminated=[True])).value == 1
    ended = jp.Dataset.from_episodes(**episode, terminated=[True], length=[2])
    assert_allclose(jp.solve(jp.PlugIn(), task, ended).value, 2 - 2**-4)


def test_episodes_do_not_lead_into_each_other():
    data = jp.Dataset.from_episodes([[0], [2]], [[0], [0]], [[0], [1]], [[1], [2]])
    assert jp.solve(jp.PlugIn(), jp.Task(4, 3, 1), data).v[0].tolist() == [0, 0, 4]


def test_one_row_episodes_all_count():
    data = transitions((0, 0, 1, -1), (0, 0, 0, -1), (0, 1, 1, -1), terminated=[True] * 3)
    assert jp.solve(jp.PlugIn(), jp.Task(1, 1, 2), data).q.ravel().tolist() == [0.5, 1]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [*DEFAULTS, jp.PEVI.paper(beta=0.1)])
def test_padding_is_not_counted(algorithm):
    logs, task = (
        [transitions((1, 1, 0.5, 1)), transitions(*[(0, 0, 1, 1), (1, 0, 0.2, 0)] * 2, (0, 1, 0, 0))],
        jp.Task(3, 2, 2),
    )
    together = jp.batch(lambda data: jp.solve(algorithm, task, data))(jp.Dataset.stack(logs))
    for index, log in enumerate(logs):
        alone = jp.solve(algorithm, task, log)
        assert_allclose(together.q[index], alone.q, atol=1e-6)
        assert_allclose(together.value[index], alone.value, atol=1e-6)


def test_padding_may_hold_anything():
    data = jp.Dataset.from_episodes([[0, np.nan]], [[0, -7]], [[1, np.nan]], [[0, 2**40]], length=[1])
    assert jp.solve(jp.PlugIn(), jp.Task(2, 1, 1), data).value == 2


def test_a_million_states_need_no_transition_table():
    data = transitions((999_999, 3, 1, 0), terminated=[True])
    assert jp.solve(jp.PlugIn(), jp.Task(2, 10**6, 4), data).value == 1


@pytest.mark.slow
def test_counts_beyond_float32s_integers():
    rows = 2**24 + 2**22
    zeros, reward = np.zeros(rows, np.int8), (np.arange(rows) >= 2**24).astype(np.float32)
    data = jp.Dataset.from_transitions(zeros, zeros, reward, zeros)
    assert_allclose(jp.solve(jp.PlugIn(), jp.Task(1, 1, 1), data).value, 0.2, rtol=1e-4)


@pytest.mark.parametrize("algorithm", [*DEFAULTS, jp.PEVI(Linear(oracles.one_hot(1, 2)))])
def test_an_unseen_action_is_not_worth_zero(algorithm):
    data = transitions(*[(0, 1, -0.5, 0)] * 100, terminated=[True] * 100)
    assert jp.solve(algorithm, jp.Task(1, 1, 2, (-1, 0)), data).policy.table.ravel().tolist() == [0, 1]


@pytest.mark.parametrize("algorithm", DEFAULTS)
def test_a_state_with_no_data_is_worth_the_least_and_gets_no_advice(algorithm):
    solution = jp.solve(algorithm, jp.Task(3, 2, 2, (-1, 0)), transitions((0, 1, -0.5, 0)))
    assert solution.v[:, 1].tolist() == [-3, -2, -1]
    assert solution.policy.advised.tolist() == [[True, False]] * 3
    assert solution.policy.table[0].tolist() == [[0, 1], [0, 1]]
    assert solution.policy.or_else(np.full((2, 2), 0.5)).table[0].tolist() == [[0, 1], [0.5, 0.5]]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [jp.PSPO(), jp.CPPO(epochs=2), jp.RobustValueIteration()])
def test_model_based_defaults_are_pessimistic_in_any_unit(algorithm):
    def solved(scale, rows):
        data = transitions(*[(s, a, scale * r, 0) for s, a, r in rows], terminated=[True, True, False, False])
        return jp.solve(algorithm, jp.Task(3, 2, 2, (-scale, 0)), data, key=jax.random.key(0)).check()

    solution = solved(1, [(0, 1, -0.5)] * 4)
    assert solution.v[:, 1].tolist() == [-3, -2, -1] and solution.policy.advised.tolist() == [[True, False]] * 3
    assert solution.policy.table[:, 0].tolist() == [[0, 1]] * 3
    mixed = [(0, 0, -0.9), (0, 1, -0.2), (0, 0, -0.1), (0, 1, -0.4)]
    assert_allclose(solved(1000, mixed).policy.table, solved(1, mixed).policy.table, atol=1e-3)
    assert solved(0, mixed).value == 0


@pytest.mark.parametrize("algorithm", [*DEFAULTS, jp.PEVI(Linear(np.ones((1, 2, 1))))])
def test_all_rewards_zero(algorithm):
    solution = jp.solve(algorithm, jp.Task(3, 1, 2, (0, 0)), transitions((0, 0, 0, 0), (0, 1, 0, 0)))
    assert solution.ok and solution.value == 0


@pytest.mark.parametrize("algorithm", [*DEFAULTS, jp.PEVI.paper(beta=0.1)])
def test_a_policy_keeps_to_the_allowed_actions(algorithm):
    task = jp.Task(2, 2, 3).restrict([[0, 1, 1], [0, 0, 1]])
    table = jp.solve(algorithm, task, transitions((0, 0, 1, 0), (0, 1, 0.5, 1), (1, 0, 1, 1))).policy.table
    assert table.tolist() == [[[0, 1, 0], [0, 0, 1]]] * 2


@pytest.mark.parametrize("linear", [False, True])
def test_the_unit_of_reward_does_not_change_the_policy(linear, rng):
    algorithm = jp.PEVI(Linear(rng.random((8, 3, 4))) if linear else None)
    logs = [oracles.random_log(rng, 10, 5, 8, 3) for _ in range(200)]
    stacked = {name: np.stack([log[name] for log in logs]) for name in logs[0]}

    def actions(scale):
        data = jp.Dataset.from_episodes(**stacked | {"reward": scale * (stacked["reward"].round() - 0.3)})
        solve = jp.batch(jp.solve, (None, None, 0))
        return solve(algorithm, jp.Task(5, 8, 3, (-0.3 * scale, 0.7 * scale)), data).check().policy.actions

    assert_array_equal(actions(1), actions(1000))


def test_collinear_features_are_right_or_flagged(tolerance):
    data = transitions((0, 0, 1, 0), weight=[1e7])
    features = np.array([[[1, 1], [1, -1]]])
    solution = jp.solve(jp.PEVI.paper(Linear(features), beta=1), jp.Task(1, 1, 2, (-5, 1)), data)
    if tolerance < 1e-6:
        assert_allclose(solution.penalty[0, 0, 1], 2**0.5, rtol=1e-6)
        return
    assert np.isnan(solution.policy.table).all()
    with pytest.raises(jp.SolveError, match="float64"):
        solution.check()


BAD_ROWS = [
    ("action", 2, jp.Status.BAD_INDEX),
    ("action", 0.5, jp.Status.BAD_INDEX),
    ("next_state", 2, jp.Status.BAD_INDEX),
    ("state", -1, jp.Status.BAD_INDEX),
    ("state", np.nan, jp.Status.BAD_INDEX),
    ("state", 2**32, jp.Status.BAD_INDEX),
    ("reward", np.nan, jp.Status.BAD_REWARD),
    ("reward", 1.5, jp.Status.BAD_REWARD),
    ("weight", -1, jp.Status.BAD_EPISODE),
]


@pytest.mark.parametrize(("column", "value", "flag"), BAD_ROWS)
def test_a_bad_row_is_named_on_the_host_and_flagged_alone_in_a_batch(column, value, flag, rng):
    good, task = oracles.random_log(rng, 4, 3, 2, 2) | {"weight": np.ones((4, 3))}, jp.Task(3, 2, 2)
    bad = good | {column: np.where((np.arange(4) == 2)[:, None] & (np.arange(3) == 1), value, good[column])}
    with pytest.raises(jp.InputError, match=f"The {column} of episode 2, step 1"):
        jp.solve(jp.PEVI(), task, jp.Dataset.from_episodes(**bad))

    three = jp.Dataset.from_episodes(**{name: np.stack([good[name], bad[name], good[name]]) for name in good})
    solutions = jp.batch(jp.solve, (None, None, 0))(jp.PEVI(), task, three)
    assert solutions.status.tolist() == [0, flag, 0]
    assert np.isnan(solutions.value[1]) and np.isnan(solutions.policy.table[1]).all()
    assert_allclose(solutions.q[2], jp.solve(jp.PEVI(), task, jp.Dataset.from_episodes(**good)).q, atol=1e-6)
    with pytest.raises(jp.SolveError, match="1 of 3 solutions failed, the first at index 1"):
        solutions.check()
    failed = jax.tree.map(lambda x: x[1], solutions.policy)
    assert np.isnan(jp.evaluate(jp.MDP(*oracles.random_model(rng, 2, 2), 3), failed))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"terminated": [[0, 0], [1, 0]]}, "Episode 1 goes on at step 1 after it terminated"),
        ({"terminated": [[0, np.nan], [0, 0]]}, "terminated flag of episode 0, step 1"),
        ({"action": [[0.3, 1.7], [0, 0]]}, "Actions must be discrete"),
        ({"action": np.zeros((2, 2, 3))}, "discrete"),
        ({"reward": [[0, 0], [0, "high"]]}, r"reward holds 'high' at index \(1, 1\)"),
        ({"reward": [[0, None], [0, 0]]}, "reward of episode 0, step 1"),
        ({"reward": [[0], [0, 0]]}, "rectangular"),
        ({"length": [1, 3]}, "Episode 1 has length 3"),
        ({"length": [0, 0]}, "padding"),
    ],
)
def test_a_malformed_log_is_refused(change, message, rng):
    with pytest.raises(jp.InputError, match=message):
        jp.Dataset.from_episodes(**oracles.random_log(rng, 2, 2, 2, 2) | change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: jp.solve(jp.PEVI.paper(beta=1), jp.Task(1, 2, 2), data), "horizon is 1"),
        (lambda _: jp.solve(jp.PEVI(), jp.Task(2, 2, 2, stationary=False), transitions((0, 0, 0, 0))), "no step"),
        (lambda data: jp.solve(jp.PEVI(), jp.envs.river_swim(), data), "mdp.task"),
        (lambda data: jp.solve(jp.PEVI(Linear(np.ones((3, 2, 1)))), jp.Task(2, 2, 2), data), "features has shape"),
        (lambda _: Linear(np.full((1, 1, 1), np.nan)), "Feature 0 of state 0, action 0"),
        (lambda _: jp.PEVI(beta=-1), "beta is -1"),
        (lambda _: jp.PEVI(ridge=0), "ridge is 0"),
        (lambda _: jp.PEVI(beta=[1, 2]), "vmap"),
        (lambda _: jp.Task(1, 1, 1, (1, 0)), "reward_range"),
    ],
)
def test_a_bad_call_is_refused(call, message, rng):
    with pytest.raises(jp.InputError, match=message):
        call(jp.Dataset.from_episodes(**oracles.random_log(rng, 2, 2, 2, 2)))
