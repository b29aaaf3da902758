"""Run by test_batch.py with the name of a check, because the number of devices is fixed when JAX starts."""

import contextlib
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import jaxrl_pess as jp

jax.config.update("jax_num_cpu_devices", 4)
DEVICES = jax.devices()
EXPLICIT, AUTO = (jax.make_mesh((4,), ("x",), axis_types=(kind,)) for kind in (AxisType.Explicit, AxisType.Auto))
GRID = jax.make_mesh((2, 2), ("x", "y"), axis_types=(AxisType.Explicit,) * 2)


def on(mesh, tree, *axes):
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(*axes)))


def linear_mdp():
    return jp.envs.random_linear(jax.random.key(0), 5, 2, horizon=3, dimension=3)


def gap(key, mdp, algorithm):
    data = jp.collect(key, mdp, np.full((5, 2), 0.5), 30)
    solution = jp.solve(algorithm, mdp.task, data, key=key)
    return jnp.stack([solution.value, jp.suboptimality(mdp, solution.policy)])


def shard_map():
    mdp, features = linear_mdp()
    ending = jp.MDP(mdp.transitions, mdp.rewards, mdp.initial, 3, terminal=np.arange(5) == 4)
    behaviour = jp.envs.uniform(mdp)

    def trial(key):
        data = jp.collect(key, ending, behaviour, 2000)
        solutions = [
            jp.solve(a, ending.task, data) for a in (jp.PEVI(), jp.PEVI.paper(jp.estimators.Linear(features), beta=1))
        ]
        x = jax.random.normal(key, (6, 2))
        factor = jp.ops.ridge_factor(jp.ops.ridge_gram(x, jnp.ones(6), 1.0))
        kernels = (
            jp.ops.elliptical_bonus(factor, x)[0]
            + jp.ops.ridge_solve(factor, x[0])[0]
            + jp.ops.mirror_step(x, x, 1.0)[0, 0]
        )
        mass = jp.occupancy(ending, solutions[0].policy).sum()
        return jnp.stack(
            [solutions[0].value, solutions[1].value, jp.suboptimality(ending, solutions[0].policy), mass, kernels]
        )

    keys = jp.keys(0, 12)
    expected = jax.jit(jax.vmap(trial))(keys)
    assert np.isfinite(expected).all()
    assert_allclose(jp.batch(trial, chunk=2)(keys[:11]), expected[:11], atol=1e-4)
    split = PartitionSpec("devices")
    sharded = jax.shard_map(jax.vmap(trial), mesh=Mesh(DEVICES, ("devices",)), in_specs=split, out_specs=split)
    assert_allclose(jax.jit(sharded)(keys), expected, atol=1e-4)


def placement():
    """`batch` gives the numbers that `jit(vmap)` gives, in the same place."""

    def like_vmap(function, *arguments):
        ours, theirs = jp.batch(function, (0, None))(*arguments), jax.jit(jax.vmap(function, (0, None)))(*arguments)
        for found, expected in zip(ours, theirs, strict=True):
            assert found.sharding.is_equivalent_to(expected.sharding, found.ndim), (found.sharding, expected.sharding)
            assert found.committed == expected.committed
        assert_allclose(ours[0], theirs[0], atol=1e-6)
        assert_allclose(jax.random.key_data(ours[1]), jax.random.key_data(theirs[1]))

    def draws(offset, key, scale):
        return scale * jax.random.normal(key, (4,)) + offset.sum(), jax.random.fold_in(key, 1)

    keys, scale = jp.keys(0, 8), np.arange(4, dtype=np.float32)
    function = partial(draws, jax.device_put(scale, DEVICES[1]))
    for given in (keys, keys[:7], keys[:0], jax.device_put(keys, DEVICES[0]), jax.device_put(keys, DEVICES[2])):
        like_vmap(function, given, scale)
    like_vmap(function, keys, jax.device_put(scale, DEVICES[3]))
    for default in (DEVICES[3], "cpu"):
        with jax.default_device(default):
            like_vmap(function, keys, scale)
            like_vmap(function, jax.device_put(keys, DEVICES[2]), scale)
    with pytest.raises(ValueError, match="different devices"):
        jp.batch(function, (0, None))(jax.device_put(keys, DEVICES[2]), jax.device_put(scale, DEVICES[3]))

    for mesh in (EXPLICIT, AUTO, GRID):
        for context in (contextlib.nullcontext, partial(jax.set_mesh, mesh)):
            with context():
                like_vmap(function, on(mesh, keys, "x"), scale)
                like_vmap(function, keys, on(mesh, scale))
                like_vmap(partial(draws, on(mesh, scale)), on(mesh, keys, "x"), on(mesh, scale))
        with jax.set_mesh(mesh):
            like_vmap(function, keys, scale)
        batched = jp.batch(function, (0, None))
        for form in (batched, jax.jit(batched)):
            assert_allclose(form(on(mesh, keys, "x"), on(mesh, scale, "x"))[0], batched(keys, scale)[0], atol=1e-6)
        with jax.set_mesh(mesh):
            slope = jax.grad(lambda s, x: jp.batch(jnp.multiply, (0, None))(x, s).sum())(2.0, on(mesh, scale, "x"))
        assert slope == scale.sum()
        assert batched(on(mesh, keys[:0], "x"), scale)[0].shape == (0, 4)


def trials_on_a_mesh():
    mdp, keys, trials = linear_mdp()[0], jp.keys(0, 8), jp.batch(gap, (0, None, None))
    expected = trials(jax.device_put(keys, DEVICES[2]), mdp, jp.PEVI())
    for mesh in (EXPLICIT, AUTO):
        assert_allclose(trials(on(mesh, keys, "x"), on(mesh, mdp), jp.PEVI()), expected, atol=1e-4)
        with jax.set_mesh(mesh):
            closing = jp.batch(partial(gap, mdp=on(mesh, mdp), algorithm=jp.PEVI()))
            assert_allclose(closing(on(mesh, keys, "x")), expected, atol=1e-4)
            assert_allclose(trials(keys, mdp, jp.PEVI()), expected, atol=1e-4)


def explicit_axes():
    (mdp, features), keys, estimators = linear_mdp(), jp.keys(0, 8), jp.estimators
    linear, kernel = estimators.Linear(features), estimators.Kernel(estimators.RBF(), features)
    for algorithm in (jp.PEVI(), jp.PEVI(linear), jp.PEVI(kernel), jp.PSPO(iterations=5), jp.CPPO(epochs=2, steps=5)):
        trials = jax.jit(jax.vmap(partial(gap, mdp=mdp, algorithm=algorithm)))
        found = trials(on(EXPLICIT, keys, "x"))
        assert found.sharding.spec[0] == "x" and np.isfinite(found).all()
        assert_allclose(found, trials(keys), atol=1e-4)

    def solved(scale):  # with explicit axes, a closure keeps the solve from changing the mesh's type
        estimator = estimators.Linear(lambda state, action: scale * (state + action))
        data = jp.Dataset.from_transitions(np.ones((4, 1)), np.arange(4) % 2, np.ones(4), np.ones((4, 1)))
        return jp.solve(jp.PEVI(estimator), jp.Task(1, None, 2), data).value

    expected = float(solved(jnp.ones(1)))
    with jax.set_mesh(EXPLICIT):
        assert_allclose(solved(jnp.ones(1)), expected, atol=1e-4)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
