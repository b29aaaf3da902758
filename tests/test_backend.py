"""What the compiler is given: no batched LAPACK call on a CPU, and none of the CPU's workarounds on a GPU."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from conftest import slow
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import jaxrl_pess as jp
from jaxrl_pess import ops
from jaxrl_pess._backend import linalg
from jaxrl_pess.estimators import RBF, Kernel, Linear


def lowered(function, *arguments, platform="cpu"):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def operand_shapes(text, library="lapack"):
    """Return the shape of the first operand of each call into the library."""
    shapes = re.findall(rf"custom_call @{library}.* : \(tensor<([\dx]+)xf\d+>", text)
    return [tuple(map(int, shape.split("x"))) for shape in shapes]


def assert_never_batched(function, *arguments):
    assert {len(shape) for shape in operand_shapes(lowered(function, *arguments))} == {2}


def factorisations(x):
    gram = x.T @ x + jnp.eye(3)
    solved = linalg.solve_lower(linalg.cholesky(gram), x.T, transpose=True)
    return (
        solved.sum() + linalg.eigh(gram)[0][0] + linalg.qr(x)[1].sum() + linalg.svd(x)[1][1] + linalg.spectral_norm(x)
    )


def test_factorisations_and_their_derivatives_are_right_and_never_batched(rng):
    def by_numpy(x):
        gram, singular = x.T @ x + np.eye(3), np.linalg.svd(x)[1]
        solved = np.linalg.solve(np.linalg.cholesky(gram).T, x.T)
        return solved.sum() + np.linalg.eigvalsh(gram)[0] + np.linalg.qr(x)[1].sum() + singular[1] + singular[0]

    x, nested = rng.normal(size=(2, 2, 5, 3)), jax.jit(jax.vmap(jax.vmap(factorisations)))
    with jax.enable_x64():
        assert_allclose(nested(x), [list(map(by_numpy, row)) for row in x])
        check_grads(nested, (x,), order=1)
    assert_never_batched(nested, x)
    assert_never_batched(jax.grad(lambda x: nested(x).sum()), x)
    assert_never_batched(jax.vmap(partial(jax.lax.map, jax.hessian(factorisations))), x)


def test_a_gpu_keeps_the_batched_call_and_gets_no_barrier():
    def function(x):
        return factorisations(x), ops.greedy(x)

    on_cpu, on_gpu = (lowered(jax.vmap(function), np.ones((7, 5, 3)), platform=name) for name in ("cpu", "cuda"))
    assert {shape[0] for shape in operand_shapes(on_gpu, "cusolver")} == {7}
    assert "optimization_barrier" in on_cpu and "optimization_barrier" not in on_gpu and "while" not in on_gpu


def test_a_shared_factor_is_one_solve_and_is_not_copied():
    text = lowered(jax.vmap(jax.vmap(ops.ridge_solve, (None, 0)), (None, 0)), np.eye(5), np.ones((30, 40, 5)))
    assert operand_shapes(text) == [(5, 5)] * 2 and "while" not in text and "x5x5x" not in text


@pytest.mark.parametrize(
    "algorithm",
    [
        lambda x: jp.PEVI(Linear(lambda s, a: x * jnp.append(s, a))),
        lambda x: jp.PEVI(Kernel(RBF(x))),
        slow(lambda x: jp.PEVI(Kernel(RBF(x), rank=4))),
        lambda x: jp.PSPO(jp.models.GP(RBF(x), rank=4, space=jp.models.Grid(-2, 2, 3)), iterations=1),
        slow(lambda x: jp.CPPO(jp.models.KNR(jnp.append, noise=x, space=jp.models.Grid(-2, 2, 3)))),
    ],
    ids=["linear", "kernel", "nystrom", "gp", "knr"],
)
def test_no_solve_reaches_lapack_batched(algorithm, rng):
    log = oracles.continuous_log(rng, 6, 2, 2, 2)

    def value(x):
        data = jp.Dataset.from_episodes(**log | {"state": x * log["state"]})
        return jp.solve(algorithm(x), jp.Task(2, None, 2), data, key=jax.random.key(0)).value

    is_pevi = isinstance(algorithm(1.0), jp.PEVI)
    assert_never_batched(jax.vmap(jax.grad(value) if is_pevi else value), np.ones(3))


def test_no_diagnostic_reaches_lapack_batched(rng):
    mdp = jp.MDP(rng.dirichlet(np.ones(3), (3, 2)), rng.random((3, 2)), np.eye(3)[0], 2)

    def measures(features):
        coverage = jp.diagnostics.sufficient_coverage(mdp, jnp.ones((2, 3, 2)), features)
        exploration = jp.diagnostics.exploration(mdp, np.full((3, 2), 0.5), features)
        return coverage, exploration, jp.diagnostics.information_gain(features[0] @ features[0].T)

    assert_never_batched(jax.vmap(measures), rng.random((3, 3, 2, 4)))
