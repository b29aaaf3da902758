import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import QUICK
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_pess as jp
from jaxrl_pess._batch.chunks import chunk_size
from jaxrl_pess._batch.plain import one_by_one, separate
from jaxrl_pess._batch.staging import split

TABLE = np.arange(12.0).reshape(4, 3)


def mixed(example, scale):
    shared = jax.jit(jnp.sort)(scale * jnp.cos(TABLE[:, 0]))
    return {"sum": shared @ example["x"].sum(1), "flag": example["n"] > 2, "shared": shared, "fixed": 1.0}


@pytest.mark.parametrize(("count", "chunk"), [(0, None), (1, None), (7, 1), (7, 3), (40_001, None), (40_001, 64)])
def test_batch_equals_vmap(count, chunk, rng, tolerance):
    examples = {"x": rng.normal(size=(count, 4, 3)), "n": np.arange(count)}
    ours, theirs = jp.batch(mixed, (0, None), chunk=chunk)(examples, 2.0), jax.vmap(mixed, (0, None))(examples, 2.0)
    for name in theirs:
        assert (ours[name].shape, ours[name].dtype) == (theirs[name].shape, theirs[name].dtype)
        assert_allclose(ours[name], theirs[name], atol=tolerance)


RIVER = jp.envs.river_swim(horizon=4)


def trial(key, algorithm):
    data = jp.collect(key, RIVER, np.full((6, 2), 0.5), 20)
    solution = jp.solve(algorithm, RIVER.task, data)
    return data.next_state, solution.value, jp.evaluate(RIVER, solution.policy)


def test_the_runtime_equals_a_plain_loop():
    arguments, batched = (jp.keys(0, 11), jp.PEVI()), jp.batch(trial, (0, None), chunk=4)
    logs, *values = one_by_one(trial, *separate((0, None), arguments, {}))
    for form in (batched, jax.jit(batched)):
        found = form(*arguments)
        assert_array_equal(found[0], logs)
        assert_allclose(found[1:], values, rtol=1e-5)


@pytest.mark.parametrize("mapping", [jp.batch, jax.vmap])
def test_an_empty_batch_of_trials_gives_empty_results(mapping):
    found = mapping(trial, (0, None))(jp.keys(0, 0), jp.PEVI())
    assert [(x.shape, x.dtype.kind) for x in found] == [((0, 20, 4), "i"), ((0,), "f"), ((0,), "f")]


def test_keyword_arguments_are_mapped():
    def line(x, slope, *, shift):
        return slope * x + shift

    x, batched = np.arange(3.0), jp.batch(line, (0, None))
    assert batched(x, 2.0, shift=10 * x).tolist() == jax.jit(batched)(x, 2.0, shift=10 * x).tolist() == [0, 12, 24]
    assert jp.batch(line, None)(1.0, 2.0, shift=x).tolist() == [2, 3, 4]


@pytest.mark.parametrize(("stats", "chunk"), [({"bytes_limit": 2**30}, 2**13), ({}, 2**16), (None, 2**16)])
def test_an_accelerator_need_not_report_its_memory(stats, chunk):
    stages = split(jax.make_jaxpr(jnp.sin)(np.ones(1024, np.float32)), [True])
    assert chunk_size(stages, SimpleNamespace(platform="gpu", memory_stats=lambda: stats)) == chunk


def test_keys_go_in_and_come_out():
    keys = jp.keys(0, 9)
    children = jp.batch(jax.random.split, chunk=4)(keys)
    assert_array_equal(jax.random.key_data(children), jax.random.key_data(jax.vmap(jax.random.split)(keys)))


@pytest.mark.parametrize("chunk", [1, 4, 5])
def test_every_example_is_run_once_however_the_windows_fall(chunk, rng):
    x = rng.normal(size=(500, 30_001)).astype(np.float32)
    ends = jp.batch(lambda row: row[::30_000], chunk=chunk)
    for rows in (x[:101], x[:3], x[::-1], jnp.array(x), jnp.array(x[:101]), jnp.array(x[:67])):
        assert_array_equal(ends(rows), rows[:, ::30_000])


def test_batch_composes_with_jit_grad_and_itself():
    x = jnp.arange(10.0)

    def total(scale):
        return jp.batch(lambda value: jnp.sin(scale * value), chunk=4)(x).sum()

    assert_allclose(jax.jit(jax.grad(total))(0.3), (x * np.cos(0.3 * x)).sum(), rtol=1e-4)
    assert_allclose(jp.batch(jp.batch(jnp.square))(x.reshape(2, 5)), x.reshape(2, 5) ** 2)
    assert jax.jit(lambda y: y + jp.batch(jnp.square)(x).sum())(1.0) == 286


def test_shared_work_leaves_the_loop():
    stages = split(jax.jit(mixed).trace({"x": TABLE, "n": 0}, 2.0).jaxpr, [True, True, False])
    assert "sort" in str(stages.prologue) and "sort" not in str(stages.body)


def test_new_settings_and_sizes_compile_nothing(compilations):
    mdp = jp.envs.river_swim(horizon=4)
    behaviour, few, many = jp.envs.uniform(mdp), jp.keys(0, 5), jp.keys(0, 500)
    jax.random.key_data(few), jax.random.key_data(many)

    def value(key, algorithm):
        return jp.solve(algorithm, mdp.task, jp.collect(key, mdp, behaviour, 20)).value

    first = jp.batch(value, (0, None))(few, jp.PEVI(beta=1))
    assert compilations
    compilations.clear()
    second = jp.batch(value, (0, None))(many, jp.PEVI(beta=0.2, ridge=np.float32(0.5)))
    assert not compilations
    assert (np.asarray(second)[:5] > first).all()


def test_a_few_costly_examples_are_not_padded_to_a_whole_chunk():
    seen = []

    def costly(x):
        jax.debug.callback(seen.append, x)
        return jax.lax.fori_loop(0, 10_000, lambda _, y: y + 1, jnp.full(128, x))[0]

    run = jp.batch(costly)
    assert_array_equal(run(np.array([3.0])), [10_003])
    jax.effects_barrier()
    assert len(seen) == 1
    assert_array_equal(run(np.arange(130.0)), 10_000 + np.arange(130))


def test_the_cost_of_an_example_leaves_out_shared_work():
    def powers(x, matrix):
        return jax.lax.scan(lambda y, _: (jnp.sin(matrix) @ y, None), x, length=7)[0]

    cost = split(jax.jit(powers).trace(np.ones(5), np.ones((5, 5))).jaxpr, [True, False]).cost
    assert cost == (20, 20, 20, 7 * 2 * 5 * 5, False)


def test_results_do_not_depend_on_the_chunk():
    mdp = jp.envs.river_swim(horizon=5)

    def log(key):
        return jp.collect(key, mdp, np.full((6, 2), 0.5), 8).next_state

    keys = jp.keys(0, 11)
    assert_array_equal(jp.batch(log, chunk=1)(keys), jp.batch(log, chunk=4)(keys))
    assert_array_equal(jp.batch(log, chunk=1)(keys)[10], log(keys[10]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.batch(jnp.add)(np.ones(2), np.ones(3)), "common leading axis"),
        (lambda: jp.batch(jnp.add)(np.ones(2), 1.0), "in_axes"),
        (lambda: jp.batch(jnp.add, (0, 1))(np.ones(2), np.ones(2)), "in_axes"),
        (lambda: jp.batch(jnp.abs)(np.array([2**32])), "too large for int32"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("check", ["shard_map", "placement", "trials_on_a_mesh", "explicit_axes"])
def test_four_devices(check):
    command = [sys.executable, Path(__file__).with_name("four_devices.py"), check]
    done = subprocess.run(command, env=QUICK, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_batched_lapack_call_is_left_to_deadlock(rng):
    def spectra(x):
        def step(matrix, _):
            return matrix + jnp.eye(4), jnp.linalg.eigvalsh(matrix) + jnp.linalg.solve(matrix, x[0])

        return jax.lax.scan(step, x @ x.T + jnp.eye(4), length=2)[1]

    matrices, batched = jnp.array(rng.random((9, 4, 4))), jp.batch(spectra)
    calls = [line for line in jax.jit(batched).lower(matrices).as_text().splitlines() if "@lapack_" in line]
    assert len(calls) >= 3 and not any("9x4x4" in line for line in calls)
    assert_allclose(batched(matrices), jax.vmap(spectra)(matrices), rtol=1e-5)
    ours, theirs = (jax.jit(jax.grad(lambda x, f=f: f(x).sum()))(matrices) for f in (batched, jax.vmap(spectra)))
    assert_allclose(ours, theirs, atol=1e-4)
