import doctest

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import slow
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxrl_pess import ops
from jaxrl_pess._backend import packed, scatter

EQUATIONS = ["ridge_gram", "ridge_factor", "ridge_solve", "whitener", "elliptical_bonus", "explained_variance"]
EQUATIONS += ["count_bonus", "backward_induction", "greedy", "mirror_step", "sum_by", "tally"]


@pytest.mark.parametrize("name", EQUATIONS)
def test_the_example_in_each_docstring_runs(name):
    names = {"jnp": jnp} | {each: getattr(ops, each) for each in ops.__all__}
    example = doctest.DocTestParser().get_doctest(getattr(ops, name).__doc__, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_ridge_and_bonus_match_numpy(rng, tolerance):
    x, weight, y = rng.normal(size=(40, 5)), rng.random(40), rng.normal(size=40)
    inverse = np.linalg.inv(x.T * weight @ x + 0.5 * np.eye(5))
    factor = ops.ridge_factor(ops.ridge_gram(jnp.array(x), jnp.array(weight), 0.5))
    assert_allclose(ops.ridge_solve(factor, jnp.array(x.T @ y)), inverse @ x.T @ y, atol=tolerance)
    assert_allclose(ops.elliptical_bonus(factor, jnp.array(x)), np.sqrt(np.diag(x @ inverse @ x.T)), atol=tolerance)


def test_the_ridge_kernels_take_a_packed_table(rng, tolerance):
    x, weight, moment = rng.normal(size=(40, 5)), rng.random(40), rng.normal(size=5)
    inverse = np.linalg.inv(x.T * weight @ x + 0.5 * np.eye(5))

    @jax.jit
    def regress(x, ridge):
        table = packed.feature_table(x)
        factor = ops.ridge_factor(ops.ridge_gram(table, jnp.array(weight), ridge))
        assert isinstance(factor, packed.PackedFactor)
        return ops.ridge_solve(factor, jnp.array(moment)), ops.elliptical_bonus(factor, table)

    coefficients, widths = regress(x, 0.5)
    assert_allclose(coefficients, inverse @ moment, atol=tolerance)
    assert_allclose(widths, np.sqrt(np.diag(x @ inverse @ x.T)), atol=tolerance)
    assert all(np.isnan(result).all() for result in regress(x[:, [0, 0, 1, 2, 3]], 1e-20))


@pytest.mark.parametrize("n", [1e2, 1e4, 1e6, 1e7, 1e8])
def test_a_collinear_bonus_is_right_or_nan(n, tolerance):
    factor = ops.ridge_factor(jnp.eye(2) + n * jnp.ones((2, 2)))
    bonus = ops.elliptical_bonus(factor, jnp.array([[1.0, -1.0]]))[0]
    may_fail = n >= 1e6 and factor.dtype == jnp.float32
    assert abs(bonus - 2**0.5) < 0.01 or (may_fail and np.isnan(bonus))


@pytest.mark.parametrize("d", [1, 2, 17])
def test_packed_kernels_match_numpy_under_nested_vmap(d, rng, tolerance):
    x, counts = rng.normal(size=(60, d)), rng.random((3, 3, 60))
    outer = ops.packed_outer(jnp.array(x))
    inverses = jax.vmap(jax.vmap(ops.packed_inverse))(jnp.array(counts) @ outer)
    expected = np.linalg.inv(x.T * counts[1, 2] @ x)
    assert_allclose(jax.vmap(ops.unpack)(inverses[1])[2], expected, atol=tolerance)
    assert_allclose(ops.packed_quadratic(inverses[1, 2], outer), np.diag(x @ expected @ x.T), atol=tolerance)


@pytest.mark.parametrize("rows", [9, 700])
def test_grouped_sums_match_bincount(rows, rng, tolerance):
    group, weight, value = rng.integers(6, size=(3, rows)), rng.random(rows), rng.normal(size=(3, rows))
    count, total = jax.vmap(lambda g, v: ops.tally(g, jnp.array(weight), v, 7))(jnp.array(group), jnp.array(value))
    sums = jax.vmap(lambda g, v: ops.sum_by(g, v, 7))(jnp.array(group), jnp.array(value))
    for lane in range(3):
        assert_allclose(count[lane], np.bincount(group[lane], weight, 7), atol=tolerance)
        assert_allclose(total[lane], np.bincount(group[lane], weight * value[lane], 7), atol=tolerance)
        assert_allclose(sums[lane], np.bincount(group[lane], value[lane], 7), atol=tolerance)


def test_lanes_too_many_for_one_scatter_are_split(monkeypatch, rng):
    def tallies(group, value):
        return jax.vmap(lambda g, v: ops.tally(g, jnp.ones_like(v), v, 7)[1])(group, value)

    group, value = rng.integers(7, size=(5, 9), dtype=np.int32), rng.random((5, 9), np.float32)
    monkeypatch.setattr(scatter, "_MOST_SLOTS", 14)
    lowered = jax.jit(tallies).lower(group, value)
    assert lowered.as_text().count('"stablehlo.scatter"') == 3
    expected = [np.bincount(*lane, 7) for lane in zip(group, value, strict=True)]
    assert_allclose(lowered.compile()(group, value), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(5, 1), (50, 3), (600, 40)])
def test_greedy_breaks_ties_low_and_never_hides_a_nan(shape, rng):
    q = rng.integers(3, size=shape).astype(np.float32)
    values, actions = ops.greedy(jnp.array(q))
    assert_array_equal(values, q.max(1))
    assert_array_equal(actions, q.argmax(1))
    q[1, -1] = np.nan
    assert jax.jit(ops.greedy)(q)[0][1] == np.inf


def test_backward_induction_shares_leaves_of_length_one():
    def backup(value, step):
        return step[0] + step[1] * value, value

    first, seen = ops.backward_induction(backup, 0.0, (jnp.array([1.0, 2.0, 4.0]), jnp.array([0.5])), 3)
    assert first == 1 + 0.5 * (2 + 0.5 * 4)
    assert seen.tolist() == [4, 4, 0]


def test_mirror_step_is_multiplicative_weights(rng, tolerance):
    policy, advantage = np.array([[0.2, 0.8, 0.0]]), rng.normal(size=(1, 3))
    expected = policy * np.exp(0.7 * advantage)
    stepped = ops.mirror_step(jnp.log(jnp.array(policy)), jnp.array(advantage), 0.7)
    assert_allclose(np.exp(stepped), expected / expected.sum(), atol=tolerance)
    logits = ops.mirror_step(jnp.log(jnp.array(policy)), jnp.array(advantage), 0.7, normalise=False)
    assert_allclose(np.exp(logits), expected / expected.max(), atol=tolerance)


def test_kernels_have_the_right_gradients_under_vmap(rng):
    def loss(x):
        factor = ops.ridge_factor(ops.ridge_gram(x, jnp.ones(6), 1.0))
        inverse = ops.packed_inverse(ops.packed_outer(x).sum(0))
        _, totals = ops.tally(jnp.arange(6) % 2, x[:, 0], ops.elliptical_bonus(factor, x), 2)
        values, _ = ops.greedy(ops.mirror_step(x, x**2, 0.3))
        return totals @ ops.ridge_solve(factor, x[0]) + inverse.sum() + values.sum()

    with jax.enable_x64():
        check_grads(jax.jit(jax.vmap(loss)), (jnp.array(rng.normal(size=(3, 6, 2))),), order=1)


@pytest.mark.parametrize("outcomes", [1, 2, 5, 64, slow(1000)])
def test_alias_tables_hold_exactly_their_distributions(outcomes, rng, tolerance):
    p = rng.dirichlet(np.full(outcomes, 0.2), 30) * (rng.random((30, outcomes)) < 0.7)
    p[:, -1] += 1e-3
    p[0], p[1] = 1, np.eye(outcomes)[0]
    p /= p.sum(1, keepdims=True)
    table = np.asarray(ops.alias_table(jnp.array(p))).astype(np.int64)
    width = table.shape[1]
    keep = table // width / (2**32 / width)
    for row, kept, entries in zip(p, keep, table, strict=True):
        held = (kept + np.bincount(entries % width, 1 - kept, width)) / width
        assert_allclose(held[:outcomes], row, atol=3e-7)
        assert not held[:outcomes][row == 0].any() and not held[outcomes:].any()


def test_rounding_is_shared_out_in_a_wide_table():
    table = np.asarray(ops.alias_table(jnp.full(100_000, 1.00001e-5))).astype(np.int64)
    keep = table // len(table) / (2**32 / len(table))
    held = (keep + np.bincount(table % len(table), 1 - keep, len(table))) / len(table)
    assert_allclose(held[:100_000], 1e-5, rtol=2e-4)


def test_alias_draws_follow_their_row():
    p = np.array([[0.5, 0.2, 0.3], [0.0, 0.999, 0.001]])
    draws = ops.alias_draw(
        ops.alias_table(jnp.array(p)), jnp.arange(2)[:, None], ops.random_bits(jax.random.key(1), 2, 10**6)
    )
    assert stats.chisquare(np.bincount(draws[0]), p[0] * 1e6).pvalue > 1e-3
    assert draws[1].min() == 1 and abs((draws[1] == 2).sum() - 1000) < 130


def test_bits_are_independent_along_and_across_streams():
    words = np.asarray(jax.vmap(lambda key: ops.random_bits(key, 2, 2**18))(ops.keys(0, 2)))
    for a, b in [(words[0, 0, ::2], words[0, 0, 1::2]), (words[0, 0], words[0, 1]), (words[0, 0], words[1, 0])]:
        for shift in (0, 13, 27):
            cells = (a >> shift & 31) * 32 + (b >> shift & 31)
            assert 1e-4 < stats.chisquare(np.bincount(cells, minlength=1024)).pvalue < 1 - 1e-4


def test_uniforms_stay_inside_the_interval(tolerance):
    low, middle, high = ops.to_uniform(jnp.array([0, 2**31, 2**32 - 1], jnp.uint32), jnp.result_type(float))
    assert 0 < low < 1e-6 and abs(middle - 0.5) < 1e-6 and 1 - 1e-6 < high < 1


def test_a_key_depends_only_on_its_seed_and_number():
    words = jax.random.key_data
    assert_array_equal(words(ops.keys(3, 10))[4:7], words(ops.keys(3, 3, start=4)))
    assert len(np.unique(np.concatenate([words(ops.keys(seed, 1000)) for seed in (0, 1)]), axis=0)) == 2000
    with pytest.raises(ValueError, match="seed"):
        ops.keys(2**32, 1)


@pytest.mark.parametrize("size", [7, slow(301)])
def test_the_whitener_explains_what_the_inverse_does(size, rng, tolerance):
    rows, asked = rng.normal(size=(2, 2 * size, size)) / size**0.5
    gram = rows.T @ rows + np.eye(size)
    explained = ops.explained_variance(ops.whitener(jnp.array(gram)), jnp.array(asked))
    assert_allclose(explained, np.einsum("ij,ji->i", asked, np.linalg.solve(gram, asked.T)), atol=tolerance)


def test_a_batch_of_small_factorisations_agrees_with_numpy(rng, tolerance):
    rows, right = rng.normal(size=(9, 12, 5)), rng.normal(size=(9, 5))
    grams = rows.mT @ rows + np.eye(5)
    grams[8, 2, 2] = -1
    factors = jax.vmap(ops.ridge_factor)(jnp.asarray(grams))
    assert np.isnan(factors[8]).all()
    assert_allclose(factors[:8], np.linalg.cholesky(grams[:8]), atol=tolerance)
    assert_allclose(jax.vmap(ops.whitener)(jnp.asarray(grams))[:8], np.linalg.inv(factors[:8]).mT, atol=tolerance)
    solved = jax.vmap(ops.ridge_solve)(factors, jnp.asarray(right))[:8]
    assert_allclose(solved, np.linalg.solve(grams, right[..., None])[:8, :, 0], atol=tolerance)
    widths = jax.vmap(ops.elliptical_bonus)(factors, jnp.asarray(rows))[:8]
    assert_allclose(widths**2, np.sum(rows.mT * np.linalg.solve(grams, rows.mT), axis=1)[:8], atol=tolerance)


def test_retried_draws_do_not_depend_on_the_rest_of_the_batch():
    draw = jax.jit(jax.vmap(lambda key: ops.binomial(key, jnp.full(70, 30), jnp.full(70, 0.4))))
    keys = ops.keys(0, 3)
    assert_array_equal(draw(keys)[0], draw(keys[np.array([2, 0, 0])])[1])
