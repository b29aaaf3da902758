import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

import jaxrl_pess as jp


@pytest.mark.parametrize("varies", [False, True])
def test_plan_matches_brute_force(varies, rng, tolerance):
    P, R, initial = oracles.random_model(rng, 3, 2, 3 if varies else None)
    mdp = jp.MDP(transitions=P, rewards=R - 0.7, initial=initial, horizon=3, discount=0.9)
    solution = jp.plan(mdp).check()
    assert_allclose(solution.value, oracles.best_value(P, R - 0.7, initial, 3, 0.9), atol=tolerance)
    assert_allclose(jp.suboptimality(mdp, solution.policy), 0, atol=tolerance)
    assert solution.kind == "exact" and mdp.task.stationary != varies
    assert_allclose(mdp.transitions, P, atol=1e-7)


@pytest.mark.parametrize(("S", "A"), [(4, 3), (60, 9)])
def test_evaluation_and_occupancy_match_forward_simulation(S, A, rng, tolerance):
    P, R, initial = oracles.random_model(rng, S, A, 4)
    mdp = jp.MDP(P, R, initial, 4, discount=0.8)
    table, actions = rng.dirichlet(np.ones(A), (4, S)), rng.integers(A, size=(4, S))
    for policy, as_table in [
        (table, table),
        (table[0], np.stack([table[0]] * 4)),
        (jp.Policy(actions=actions, num_actions=A), np.eye(A)[actions]),
    ]:
        expected = oracles.evaluate(P, R, initial, as_table, 0.8)
        assert_allclose(jp.evaluate(mdp, policy), expected, atol=tolerance)
        assert_allclose(
            np.einsum("hsa,hsa,h", jp.occupancy(mdp, policy), R, 0.8 ** np.arange(4)), expected, atol=tolerance
        )
        assert_allclose(initial @ (jp.policy_values(mdp, policy).q[0] * as_table[0]).sum(1), expected, atol=tolerance)


def test_endings_and_transition_rewards_in_both_forms(rng, tolerance):
    P, _, initial = oracles.random_model(rng, 3, 2)
    paid, terminal = rng.normal(size=P.shape), np.array([False, False, True])
    listed = jp.Outcomes(P[..., ::-1], np.broadcast_to([2, 1, 0], P.shape))
    expected = oracles.best_value(P * ~terminal, (P * paid).sum(-1), initial, 3)
    for transitions, rewards in [(P, paid), (listed, paid[..., ::-1])]:
        mdp = jp.MDP(transitions, None, initial, 3, transition_rewards=rewards, terminal=terminal)
        solution = jp.plan(mdp)
        assert_allclose([solution.value, jp.evaluate(mdp, solution.policy)], expected, atol=tolerance)
        assert_allclose((jp.occupancy(mdp, solution.policy) * mdp.rewards[None]).sum(), expected, atol=tolerance)
        assert_allclose(mdp.transitions, P, atol=1e-7)


def test_the_gradient_of_the_optimal_value_is_the_occupancy(rng):
    P, R, initial = oracles.random_model(rng, 4, 3)
    gradient = jax.grad(lambda rewards: jp.plan(jp.MDP(P, rewards, initial, 5)).value)(jnp.array(R))
    mdp = jp.MDP(P, R, initial, 5)
    assert_allclose(gradient, jp.occupancy(mdp, jp.plan(mdp).policy).sum(0), atol=1e-5)


@pytest.mark.parametrize("marked_by", ["zero row", "-inf reward", "mask"])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_an_infeasible_action_is_never_chosen(marked_by, transform):
    P, R, feasible = np.ones((1, 2, 1)), np.array([[0.0, -1.0]]), None
    if marked_by == "mask":
        P[0, 0], feasible = np.nan, [[False, True]]
    else:
        P[0, 0], R[0, 0] = (0, 0) if marked_by == "zero row" else (1, -np.inf)

    def run(P, R):
        mdp = jp.MDP(P, R, [1.0], 3, feasible=feasible)
        return jp.plan(mdp), jp.evaluate(mdp, jp.envs.uniform(mdp)), jp.evaluate(mdp, jp.envs.softmax(mdp, 1.0))

    solution, *loggers = transform(run)(P, R)
    assert solution.value == -3 and loggers == [-3, -3] and np.isfinite(solution.q).all()
    assert (solution.policy.actions == 1).all()


@pytest.mark.parametrize("row", [[0.45, 0.9, 0.45], [1.2, -0.2, 0], [np.nan, 1, 0]])
def test_a_bad_row_is_named_on_the_host_and_flagged_in_a_batch(row):
    P = np.full((2, 3, 2, 3), np.float32(1 / 3))
    P[1, 2, 1] = row

    def planned(transitions):
        return jp.plan(jp.MDP(transitions, np.ones((3, 2)), [1, 0, 0], 2))

    with pytest.raises(jp.InputError, match="state 2, action 1"):
        planned(P[1])
    both = jp.batch(planned)(P)
    assert both.status.tolist() == [0, jp.Status.BAD_MODEL] and np.isnan(both.value[1])
    assert_allclose(both.value[0], 2, rtol=1e-6)


GOOD = {"transitions": np.full((2, 2, 2), 0.5), "rewards": np.eye(2), "initial": [1, 0], "horizon": 3}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": np.full((2, 2, 4), 0.25)}, "transitions has shape"),
        ({"transitions": np.zeros((2, 2, 2))}, "State 0 has no feasible action"),
        ({"transitions": jp.Outcomes(np.ones((2, 2, 1)), np.full((2, 2, 1), 2))}, "leads to no state"),
        ({"rewards": np.zeros((2, 2, 2))}, "rewards has shape"),
        ({"rewards": [[0, np.nan], [0, 0]]}, "state 0, action 1 is not finite"),
        ({"rewards": 2 * np.eye(2), "noise": jp.Bernoulli()}, "Bernoulli"),
        ({"reward_range": (0, 0.5)}, "Widen reward_range"),
        ({"initial": [1, 1]}, "initial sums to 2"),
        ({"horizon": 0}, "horizon is 0"),
        ({"horizon": 2.5}, "plain integer"),
        ({"horizon": 10**10}, "above the limit"),
        ({"discount": 1.5}, "discount is 1.5"),
    ],
)
def test_a_bad_model_is_refused(change, message):
    with pytest.raises(jp.InputError, match=message):
        jp.MDP(**GOOD | change)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (np.full((2, 2), 0.4), "state 0 sum to 0.8"),
        (np.full((5, 2, 2), 0.5), "has shape"),
        (np.full((2, 2), 0.5), "state 1, action 1, which is infeasible"),
        (jp.Policy(actions=[2, 0], num_actions=2), "action 2 in state 0"),
        (jp.Policy(actions=[0, 1], num_actions=2), "action 1 in state 1"),
    ],
)
def test_a_bad_policy_is_refused_on_the_host_and_nan_under_jit(policy, message):
    mdp = jp.MDP(**GOOD, feasible=[[1, 1], [1, 0]])
    with pytest.raises(jp.InputError, match=message):
        jp.evaluate(mdp, policy)
    if message != "has shape":
        assert np.isnan(jax.jit(jp.evaluate)(mdp, policy))
