"""Kernels that guard against the optimiser, compiled as a user's are. Other tests are compiled unoptimised.

A fused computation may be repeated for each of its users, and round differently each time.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxrl_pess import ops

USUAL = {"xla_backend_optimization_level": 3}
if jax.__version_info__ < (0, 11):
    USUAL["xla_cpu_use_fusion_emitters"] = True
optimised = partial(jax.jit, compiler_options=USUAL)

# Few actions are compared one by one, and many by a reduction.
TABLES = [(5, 67, 3), (5, 600, 40)]


def penalised(mean, count, beta):
    """Fused into a subtraction, the last product is not rounded, so no entry less the largest is 0."""
    return 0.9 * (mean - beta * count * mean + 0.3 * count)


@pytest.mark.parametrize("shape", TABLES)
def test_greedy_finds_the_best_of_recomputed_values_and_every_nan(shape, rng):
    mean, count = rng.random((2, *shape), np.float32)
    mean[0, np.arange(shape[2]), np.arange(shape[2])] = np.nan
    values, actions = optimised(jax.vmap(lambda *x: ops.greedy(penalised(*x, 0.7))))(mean, count)

    q = penalised(mean.astype(float), count, 0.7)
    assert_allclose(values, np.where(np.isnan(q), np.inf, q).max(axis=2), atol=1e-6)
    assert_allclose(np.take_along_axis(q, np.array(actions)[..., None], 2)[1:, :, 0], q[1:].max(axis=2), atol=1e-6)


@pytest.mark.parametrize("shape", TABLES)
def test_greedy_has_the_gradient_of_the_action_that_it_chose(shape, rng):
    def value(beta, mean, count):
        return ops.greedy(penalised(mean, count, beta))[0].mean()

    mean, count = rng.random((2, *shape), np.float32)
    slopes = optimised(jax.vmap(jax.grad(value), (None, 0, 0)))(0.7, mean, count)
    best = penalised(mean.astype(float), count, 0.7).argmax(axis=2)[..., None]
    assert_allclose(slopes, np.take_along_axis(-0.9 * count * mean, best, 2).mean(axis=(1, 2)), atol=1e-5)


def test_every_rejected_gamma_draw_is_drawn_again():
    """Among millions of proposals, a few are accepted or rejected by their last bit."""

    def summary(key, scale):
        logs = ops.log_gamma(key, scale * jnp.linspace(0.5, 1.5, 10_007))
        return jnp.isfinite(logs).all(), logs.mean()

    scales = np.geomspace(1, 1e5, 400, dtype=np.float32)
    is_finite, means = optimised(jax.vmap(summary))(ops.keys(0, len(scales)), scales)
    assert is_finite.all()
    assert_allclose(means, special.digamma(scales[:, None] * np.linspace(0.5, 1.5, 1001)).mean(axis=1), atol=0.07)


@pytest.mark.parametrize("outcomes", [5, 100])
def test_alias_tables_do_not_depend_on_the_optimiser(outcomes, rng):
    chances = rng.dirichlet(np.full(outcomes, 0.2), (3, 30)).astype(np.float32)
    tables = optimised(jax.vmap(ops.alias_table))(chances)
    unoptimised = jax.jit(ops.alias_table, compiler_options={"xla_backend_optimization_level": 0})
    assert_array_equal(tables[1], unoptimised(chances[1]))
