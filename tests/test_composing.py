"""Modules under `jit`, `vmap`, `jax.export` and `repr`."""

import gc
import subprocess
import sys
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import QUICK
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_pess as jp
from jaxrl_pess.core.guarded import Guarded, HabitTree
from jaxrl_pess.core.module import Module, field

KEY = jax.random.key(0)
RIVER = jp.envs.river_swim(horizon=4)
POINTS = np.linspace(0.05, 0.95, 5, dtype=np.float32)[:, None]


@cache
def river_log():
    return jp.collect(KEY, RIVER, jp.envs.uniform(RIVER), 20)


@cache
def market():
    simulator = jp.envs.HouseSelling(horizon=2)
    return simulator.task, jp.collect(KEY, simulator, simulator.epsilon_optimal(1.0), 40)


@cache
def policy_and_states(kind):
    if kind == "tabular":
        return jp.plan(RIVER).policy, np.arange(6)
    if kind == "fitted":
        return jp.solve(jp.PEVI(jp.estimators.Linear(jp.estimators.PolynomialFeatures())), *market()).policy, POINTS
    if kind == "kernel":
        return jp.solve(jp.PEVI(jp.estimators.Kernel(jp.estimators.RBF())), *market()).policy, POINTS
    if kind == "guarded":
        leaf = np.zeros((1, 0)), np.zeros(1, int), np.zeros(1), np.zeros((1, 2), int), np.array([[0.5, 0.5]])
        return Guarded(policy_and_states("fitted")[0], HabitTree(*leaf, depth=1)), POINTS
    task = jp.Task(2, None, 2, rewards=lambda state, action: jax.nn.sigmoid(state[0] * action), initial=[[0.5]])
    state, reached = np.random.default_rng(0).random((2, 40, 1))
    data = jp.Dataset.from_transitions(state, np.arange(40) % 2, np.zeros(40), reached)
    model = jp.models.KNR(jp.estimators.PolynomialFeatures(1), space=jp.models.Grid(-2, 3, 31))
    return jp.solve(jp.OneSample(model), task, data, key=KEY).check().policy, POINTS


@pytest.mark.parametrize("kind", ["tabular", "fitted", "guarded", "node"])
def test_a_policy_and_its_methods_can_be_transformed(kind):
    policy, states = policy_and_states(kind)
    actions = policy.act(0, states)
    assert (actions >= 0).all()
    assert_array_equal(jax.jit(policy.act)(0, states), actions)
    assert_array_equal(jax.vmap(policy.act, (None, 0))(0, states), actions)
    assert_allclose(jax.jit(policy)(0, states), policy(0, states), atol=1e-6)
    if kind in ("fitted", "guarded"):
        assert_allclose(jax.jit(policy.q)(0, states), policy.q(0, states), atol=1e-5)


def test_different_policies_never_share_a_program():
    kept = []
    for action in range(6):  # some are freed, so that a later one may take their address
        policy = jp.Policy(actions=[action], num_actions=6)
        programs = jax.jit(policy.act), jax.jit(policy), jax.jit(lambda held: held.act(0, 0), static_argnums=0)
        assert programs[0](0, 0) == programs[1](0, 0).argmax() == programs[2](policy) == action
        kept += programs * (action % 3 == 0)
        del policy, programs
        gc.collect(0)


def test_a_traced_policy_can_be_jitted_twice_and_a_method_is_an_argument():
    def twice(policy):
        methods = jax.jit(policy.act), jax.jit(policy.act)
        wholes = jax.jit(policy), jax.jit(jax.tree.map(lambda x: x, policy))
        return [each(0, 0) for each in methods] + [each(0, 0).argmax() for each in wholes]

    policy = jp.Policy(actions=[2], num_actions=3)
    assert jax.jit(twice)(policy) == [2, 2, 2, 2]
    assert jax.jit(lambda act: act(0, 0))(policy.act) == 2
    assert jax.jit(RIVER.task.value_range)()[1][0] == 4 * 10_000


def test_modules_compare_by_value():
    assert jp.Policy(np.eye(2)) == jp.Policy(np.eye(2)) != jp.Policy(1 - np.eye(2))
    assert len({jp.PEVI(beta=0.5), jp.PEVI(beta=0.5), jp.PEVI(beta=0.25)}) == 2


def exported(function, *arguments):
    return jax.export.export(jax.jit(function))(*arguments).serialize()


_ELSEWHERE = """
import sys, jax, jaxrl_pess as jp
solve, plan = (jax.export.deserialize(bytearray(open(path, "rb").read())) for path in sys.argv[1:])
mdp = jp.envs.river_swim(horizon=4)
data = jp.collect(jax.random.key(0), mdp, jp.envs.uniform(mdp), 20)
print(solve.call(jp.PEVI(beta=0.25), mdp.task, data), plan.call(mdp).actions.tolist())
"""


def test_an_exported_solve_runs_in_a_fresh_process(tmp_path):
    (tmp_path / "solve").write_bytes(exported(jp.solve, jp.PEVI(), RIVER.task, river_log()))
    (tmp_path / "plan").write_bytes(exported(lambda mdp: jp.plan(mdp).policy, RIVER))
    command = [sys.executable, "-c", _ELSEWHERE, tmp_path / "solve", tmp_path / "plan"]
    done = subprocess.run(command, env=QUICK, capture_output=True, text=True)
    solution = jp.solve(jp.PEVI(beta=0.25), RIVER.task, river_log())
    assert done.stdout == f"{solution} {jp.plan(RIVER).policy.actions.tolist()}\n", done.stderr


@pytest.mark.parametrize("kind", ["fitted", "kernel", "guarded", "node"])
def test_a_policy_on_continuous_states_can_be_an_exported_result(kind):
    policy = policy_and_states(kind)[0]
    restored = jax.export.deserialize(exported(lambda: policy)).call()
    assert_allclose(restored(0, POINTS), policy(0, POINTS), atol=1e-6)


def test_code_is_not_serialised():
    class Scaled(Module):
        scale: float
        function: object = field(static=True)

    with pytest.raises(jp.InputError, match="Scaled holds code"):
        exported(lambda scaled: scaled.scale, Scaled(1.0, jnp.sin))


def test_a_repr_shows_the_numbers():
    solution = jp.plan(jp.MDP(np.ones((1, 2, 1)), np.array([[0.25, 0.5]]), np.ones(1), horizon=5))
    assert " ".join(repr(solution).split()) == (
        "Solution(value=2.5, v=[[2.5], [2], [1.5], [1], [0.5]], q=float32[5, 1, 2], "
        "policy=Policy(actions=[[1], [1], [1], [1], [1]], num_actions=2), status=OK, kind='exact')"
    )
    failed = solution.flag(jp.Status.BAD_MODEL)
    assert "value=nan" in repr(failed) and "status=BAD_MODEL," in repr(failed)
    both = repr(jax.tree.map(lambda *x: np.stack(x), solution, failed))
    assert "value=[2.5, nan]" in both and "status=BAD_MODEL in 1 of 2" in both
    traced = []
    jax.eval_shape(lambda given: traced.append(repr(given)), solution)
    assert "value=float32[]" in traced[0] and "status=int32[]" in traced[0]


def test_reprs_are_short_and_hide_what_is_absent_or_private():
    for module in (RIVER, RIVER.task, river_log(), jp.PEVI(), jp.CPPO(), policy_and_states("fitted")[0]):
        text = repr(module)
        assert len(text.splitlines()) <= 8 and not any(noise in text for noise in ("None", " _", "(_", "=_", "0x"))
    assert "num_states=6" in repr(RIVER.task) and "beta=0.3" in repr(jp.PEVI(beta=0.3))
