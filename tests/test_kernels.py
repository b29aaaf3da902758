import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from conftest import slow
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import kernels as reference

import jaxrl_pess as jp
from jaxrl_pess.estimators import (
    RBF,
    DeltaKernel,
    Kernel,
    KernelFunction,
    Linear,
    LinearKernel,
    Matern,
    PolynomialKernel,
    Table,
)


def joined(state, action):
    return jnp.append(state, action)


def rbf(x, y, lengthscale):
    return np.exp(-np.sum((x - y) ** 2) / (2 * lengthscale**2))


class Indefinite(KernelFunction):
    def __call__(self, x, y):
        return 1 - jnp.sum((x - y) ** 2)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RBF(0.7), reference.RBF(0.7)),
        *[(Matern(1.3, nu), reference.Matern(1.3, nu=nu)) for nu in (0.5, 1.5, 2.5)],
        (LinearKernel(), reference.DotProduct(0)),
        (PolynomialKernel(3, offset=4), reference.DotProduct(2) ** 3),
    ],
)
@pytest.mark.parametrize("dim", [3, 20])
def test_kernels_match_scikit_learn(ours, theirs, dim, rng):
    x, y = rng.random((5, dim)), rng.random((4, dim))
    assert_allclose(ours.gram(jnp.array(x), jnp.array(y)), theirs(x, y), rtol=1e-5)


@pytest.mark.parametrize(("S", "K"), [(4, 62), (30, 47)], ids=["fewer pairs than rows", "more pairs than rows"])
def test_algorithm_3_matches_the_oracle_on_finite_states(S, K, rng, tolerance):
    features, log = rng.random((S, 3, 2)), oracles.random_log(rng, K, 3, S, 3, ragged=True)
    algorithm = jp.PEVI.paper(Kernel(RBF(0.5), features), beta=0.3, ridge=1.2)
    solution = jp.solve(algorithm, jp.Task(3, S, 3), jp.Dataset.from_episodes(**log))
    q = oracles.kernel_pevi(log, lambda s, a, t, b: rbf(features[s, a], features[t, b], 0.5), 3, 3, 0.3, 1.2)
    expected = np.array([q(h, range(S)) for h in range(3)])
    assert expected.max() > 0.3 and solution.route == "exact"
    assert_allclose(solution.q, expected, atol=tolerance)


@pytest.mark.parametrize("K", [50, 450])
def test_algorithm_3_matches_the_oracle_at_unseen_states(K, rng, tolerance):
    log, unseen = oracles.continuous_log(rng, K, 3, 2, 2, ragged=K < 100), rng.normal(size=(9, 2))
    algorithm = jp.PEVI.paper(Kernel(RBF(1.5), joined), beta=0.2, ridge=0.8)
    solution = jp.solve(algorithm, jp.Task(3, None, 2), jp.Dataset.from_episodes(**log))
    q = oracles.kernel_pevi(log, lambda s, a, t, b: rbf(s, t, 1.5) * rbf(a, b, 1.5), 2, 3, 0.2, 0.8)
    assert q(0, unseen).max() > 0.3
    for h in range(3):
        assert_allclose(solution.policy.q(h, unseen), q(h, unseen), atol=tolerance)
    assert_array_equal(solution.policy.act(0, unseen), q(0, unseen).argmax(1))


@pytest.mark.parametrize("K", [21, slow(200)])
@pytest.mark.parametrize("split", [True, False])
def test_the_linear_kernel_is_linear_pevi_and_the_delta_kernel_the_table(K, split, rng, tolerance):
    features, ids = rng.random((8, 3, 4)), np.arange(24.0).reshape(8, 3, 1)
    data = jp.Dataset.from_episodes(**oracles.random_log(rng, K, 3, 8, 3))

    def q(estimator):
        return jp.solve(jp.PEVI.paper(estimator, beta=0.1, split=split), jp.Task(3, 8, 3), data).check().q

    assert q(Table()).max() > 0.2
    assert_allclose(q(Kernel(LinearKernel(), features)), q(Linear(features)), atol=tolerance)
    assert_allclose(q(Kernel(DeltaKernel(), ids)), q(Table()), atol=tolerance)


def test_the_default_door_uses_every_row(rng):
    features, log = rng.random((9, 3, 4)), oracles.random_log(rng, 2, 4, 9, 3)
    solution = jp.solve(jp.PEVI(Kernel(LinearKernel(), features)), jp.Task(4, 9, 3), jp.Dataset.from_episodes(**log))
    assert_allclose(solution.q, oracles.default_pevi(log, 9, 3, 4, features=features), atol=1e-4)


@pytest.mark.slow
def test_nystrom_is_chosen_from_the_size_and_is_close_to_exact():
    market = jp.envs.HouseSelling(horizon=4)
    small, large = (jp.collect(jax.random.key(0), market, market.epsilon_optimal(0.5), K) for K in (400, 4000))
    exact, chosen = (jp.solve(jp.PEVI(), market.task, data).check() for data in (small, large))
    forced = jp.solve(jp.PEVI(Kernel(rank=64)), market.task, small).check()
    assert [x.route for x in (exact, chosen, forced)] == ["exact", "nystrom", "nystrom"]
    offers = np.linspace(0, 1, 11)[:, None]
    assert_allclose(forced.policy.q(0, offers), exact.policy.q(0, offers), atol=2e-3)


@pytest.mark.slow
def test_duplicate_points_count_as_weights(rng):
    log = oracles.continuous_log(rng, 6, 2, 2, 2)
    repeated = jp.Dataset.from_episodes(**{name: column.repeat(40, 0) for name, column in log.items()})
    weighted = jp.Dataset.from_episodes(**log, weight=np.full(6, 40))
    for estimator in (Kernel(), Kernel(rank=64)):
        first, second = (jp.solve(jp.PEVI(estimator), jp.Task(2, None, 2), x).check() for x in (repeated, weighted))
        assert_allclose(first.policy.q(0, log["state"][:, 0]), second.policy.q(0, log["state"][:, 0]), atol=1e-3)


@pytest.mark.parametrize("rank", [None, 16])
@pytest.mark.parametrize("continuous", [True, False])
def test_bad_kernels_and_features_are_flagged(rank, continuous, rng):
    log = oracles.continuous_log(rng, 30, 2, 2, 2) if continuous else oracles.random_log(rng, 30, 2, 6, 2)
    task, data = jp.Task(2, None if continuous else 6, 2), jp.Dataset.from_episodes(**log)
    indefinite = jp.solve(jp.PEVI(Kernel(Indefinite(), joined, rank=rank)), task, data)
    assert indefinite.status == jp.Status.BAD_KERNEL and np.isnan(indefinite.value)
    undefined = jp.solve(jp.PEVI(Kernel(RBF(), lambda s, a: jnp.sqrt(joined(s, a) - 0.5), rank=rank)), task, data)
    assert undefined.status == jp.Status.BAD_FEATURES


def test_too_few_episodes_and_too_many_points_are_refused(rng):
    algorithm = jp.PEVI.paper(Kernel(RBF(1), joined), beta=1)
    with pytest.raises(jp.InputError, match="2 episodes cannot fill 3 folds"):
        jp.solve(algorithm, jp.Task(3, None, 2), jp.Dataset.from_episodes(**oracles.continuous_log(rng, 2, 3, 1, 2)))
    huge = jp.Dataset.from_episodes(**oracles.continuous_log(rng, 100_000, 1, 1, 2))
    with pytest.raises(jp.InputError, match=r"100,000 points.*too large"):
        jp.solve(algorithm, jp.Task(1, None, 2), huge)


def test_padding_does_not_shift_the_folds(rng):
    logs = [jp.Dataset.from_episodes(**oracles.continuous_log(rng, K, 3, 2, 2)) for K in (13, 30, 2)]

    def value(data):
        solution = jp.solve(jp.PEVI.paper(Kernel(RBF(2), joined), beta=0.1), jp.Task(3, None, 2), data)
        return solution.value, solution.status

    values, status = jp.batch(value)(jp.Dataset.stack(logs))
    assert status.tolist() == [0, 0, jp.Status.BAD_EPISODE]
    assert_allclose(values[:2], [value(log)[0] for log in logs[:2]], atol=1e-5)


@pytest.mark.parametrize(("continuous", "rank"), [slow(False, None), (True, None), slow(True, 6)])
def test_the_value_is_differentiable_in_the_lengthscale(continuous, rank, rng):
    log = oracles.continuous_log(rng, 20, 2, 2, 2) if continuous else oracles.random_log(rng, 20, 2, 4, 2)

    def value(lengthscale):
        algorithm = jp.PEVI(Kernel(RBF(lengthscale), rank=rank), beta=0.1)
        return jp.solve(algorithm, jp.Task(2, None if continuous else 4, 2), jp.Dataset.from_episodes(**log)).value

    with jax.enable_x64():
        check_grads(jax.jit(value), (0.9,), order=1, modes=["rev"], eps=1e-6)


@pytest.mark.parametrize("estimator", [Linear(joined), Kernel(RBF(0.7), joined)])
def test_the_effective_dimension_is_the_sum_of_the_squared_widths(estimator, rng, tolerance):
    @jax.jit
    def both(inputs, count):
        factor = estimator.factorise(inputs, count, 0.3)
        return estimator.effective_dimension(factor, inputs, count, 0.3), estimator.width(factor, inputs)

    count = np.arange(9.0) % 3
    dimension, width = both(rng.normal(size=(9, 4)), count)
    assert_allclose(dimension, count @ np.square(width), rtol=tolerance)


def test_a_subclass_of_linear_keeps_its_methods_on_finite_states(rng):
    class Wider(Linear):
        def width(self, factor, inputs):
            return 2 * super().width(factor, inputs)

    features, data = rng.random((8, 3, 4)), jp.Dataset.from_episodes(**oracles.random_log(rng, 21, 3, 8, 3))
    wider, doubled = (
        jp.solve(jp.PEVI.paper(kind(features), beta=beta), jp.Task(3, 8, 3), data).q
        for kind, beta in ((Wider, 0.1), (Linear, 0.2))
    )
    assert doubled.max() > 0.2
    assert_allclose(wider, doubled, atol=1e-4)
