import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxrl_pess as jp
from jaxrl_pess.simulate.counting import collect_counts

KEY = jax.random.key(0)


def test_binomial_draws_have_their_distribution(tolerance):
    cases = [(1, 0.3), (19, 0.5), (21, 0.5), (45, 0.77), (10**3, 0.0099), (10**3, 0.0101), (10**9, 3e-9), (10**8, 0.4)]
    cases += [(2**31 - 2, 0.5), (0, 0.5), (7, 0.0), (7, -0.0), (7, 1.0)]
    count, chance = (np.repeat(x, 100_000).reshape(len(cases), -1) for x in zip(*cases, strict=True))
    draws = np.asarray(jax.jit(jp.ops.binomial)(KEY, count.astype(np.int32), jax.numpy.asarray(chance)))
    assert [set(x) for x in draws[-4:]] == [{0}, {0}, {0}, {7}]
    for (n, p), drawn in zip(cases[:-4], draws, strict=False):
        edges = np.unique(stats.binom.ppf([1e-3, *np.linspace(0.02, 0.98, 25), 0.999], n, p))
        edges = edges[edges < n]
        expected = np.diff(stats.binom.cdf(edges, n, p), prepend=0, append=1) * len(drawn)
        found = np.bincount(np.searchsorted(edges, drawn), minlength=len(expected))
        assert stats.chisquare(found, expected).pvalue > 1e-4, (n, p)


@pytest.mark.parametrize(
    ("noise", "way", "pooled"),
    [
        pytest.param(None, "direct", False, marks=pytest.mark.slow),
        pytest.param(jp.Bernoulli(), "direct", True, marks=pytest.mark.slow),
        pytest.param(jp.Bernoulli(), "streamed", False, marks=pytest.mark.slow),
        (jp.Gaussian(), None, True),
    ],
)
def test_counts_have_the_distribution_of_episodes(noise, way, pooled, rng, monkeypatch):
    monkeypatch.setattr("jaxrl_pess.simulate.counting._BLOCK_ROWS", 64)
    P, R, logger = rng.dirichlet(np.ones(3), (3, 3)), rng.random((3, 3)), rng.dirichlet(np.ones(3), 3)
    mdp = jp.MDP(P, R, [0.7, 0.3, 0], 4, terminal=[0, 0, 1], noise=noise)

    def statistics(data):
        weight = data.row_weight
        in_pair = weight * (data.state == 1) * (data.action == 2)
        value = jp.solve(jp.PEVI(), mdp.task, data).value
        return jax.numpy.array([weight.sum(), in_pair.sum(), (weight * data.reward).sum(), value])

    def both(key):
        counted = collect_counts(key, mdp, logger, 50, pooled=pooled, way=way)
        return statistics(counted), statistics(jp.collect(jax.random.fold_in(key, 999), mdp, logger, 50))

    for counted, logged in zip(*(np.asarray(x).T for x in jp.batch(both)(jp.keys(0, 1500))), strict=True):
        assert stats.ks_2samp(counted.round(3), logged.round(3)).pvalue > 1e-3


@pytest.mark.slow
def test_a_billion_episodes_follow_the_occupancy():
    mdp = jp.envs.river_swim(horizon=8)
    logger = jp.envs.epsilon_optimal(mdp, 0.5)
    counts = jp.diagnostics.log_counts(mdp.task, collect_counts(KEY, mdp, logger, 10**9))
    assert_allclose(counts / 1e9, jp.occupancy(mdp, logger), atol=1e-4)
    every = jp.diagnostics.log_counts(mdp.task, jp.collect_every_pair_counts(KEY, mdp, 10**6))
    assert_allclose(every, np.full((8, 6, 2), 1e6))
