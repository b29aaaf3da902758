"""What a researcher adds: a value-iteration method, and an estimator that weights rows by their targets."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxrl_pess as jp
from jaxrl_pess.estimators import Linear

S, A, H, KEY = 4, 3, 3, jax.random.key(0)


@jp.register("soft")
class SoftPEVI(jp.FittedIteration):
    """Take covered actions in proportion to exp(Q / temperature)."""

    temperature: float = 0.1
    beta: float = 0.2

    def choose(self, step):
        q = step.to_q(jnp.clip(step.estimate.mean - self.beta * step.estimate.width, step.low, step.high))
        advised = step.covered.any(axis=1)
        eligible = jnp.where(advised[:, None], step.covered, step.task.allowed)
        chances = jax.nn.softmax(q / self.temperature, where=eligible)
        return jp.Choice(q, jnp.sum(chances * q, axis=1), chances, advised)


class Expectile(Linear):
    """Rows that did worse than expected count more."""

    def weights(self, targets, smooth):
        return 1 + 3 * jax.nn.sigmoid(5 * (smooth(targets) - targets))


def soft_oracle(log, embed, asked, ridge, weighted=False):
    """Return Q [H, asked, A] of SoftPEVI with pooled steps, for `embed(states, actions)`."""
    s, a, r, s2, continues = oracles.rows(log)
    x, q, v = embed(s, a), np.zeros((H, len(asked), A)), 0.0

    def regress(y, weight):
        inverse, mean = np.linalg.inv(x.T * weight @ x + ridge(x) * np.eye(x.shape[1])), np.average(y, weights=weight)
        return lambda z: (mean + z @ inverse @ x.T @ (weight * (y - mean)), np.sqrt(((z @ inverse) * z).sum(-1)))

    for h in reversed(range(H)):
        y = r + continues * v
        predict = regress(y, np.ones(len(y)))
        if weighted:
            predict = regress(y, 1 + 3 / (1 + np.exp(-5 * (predict(x)[0] - y))))
        everywhere = np.concatenate([s2, asked])
        mean, width = predict(np.stack([embed(everywhere, np.full(len(everywhere), b)) for b in range(A)], axis=1))
        values = np.clip(mean - 0.2 * width, 0, H - h)
        q[h], v = values[len(s2) :], (softmax(values / 0.1, axis=1) * values).sum(axis=1)[: len(s2)]
    return q


def test_the_method_is_one_short_class():
    assert len(inspect.getsource(SoftPEVI).splitlines()) < 30


@pytest.mark.parametrize("kind", [Linear, Expectile])
def test_it_matches_an_oracle_on_finite_states(kind, rng):
    log, features = oracles.random_log(rng, 60, H, S, A, ragged=True), rng.random((S, A, 5))
    solution = jp.solve(SoftPEVI(estimator=kind(features)), jp.Task(H, S, A), jp.Dataset.from_episodes(**log)).check()
    largest = (features**2).sum(-1).max()
    q = soft_oracle(log, lambda s, a: features[s, a], np.arange(S), lambda _: largest, kind is Expectile)
    assert_allclose(solution.q, q, atol=1e-4)
    assert_allclose(solution.policy(1, np.arange(S)), softmax(q[1] / 0.1, axis=1), atol=1e-3)


@pytest.mark.parametrize("kind", [Linear, Expectile])
def test_it_matches_an_oracle_on_continuous_states(kind, rng):
    def embed(states, actions, xp=np):
        return xp.stack([xp.ones_like(states[..., 0]), states[..., 0] * actions, states[..., 1], 1.0 * actions], -1)

    log, asked = oracles.continuous_log(rng, 60, H, 2, A, ragged=True), rng.normal(size=(5, 2))
    method = SoftPEVI(estimator=kind(lambda state, action: embed(state, action, jnp)))
    policy = jp.solve(method, jp.Task(H, None, A), jp.Dataset.from_episodes(**log)).check().policy
    q = soft_oracle(log, embed, asked, lambda x: (x**2).sum(1).mean(), kind is Expectile)
    assert_allclose([policy.q(h, asked) for h in range(H)], q, atol=1e-4)
    chances = softmax(q[0] / 0.1, axis=1)
    assert_allclose(policy(0, asked), chances, atol=1e-3)
    drawn = jax.vmap(lambda key: policy.act(0, asked[0], key))(jp.keys(0, 4000))
    assert_allclose(np.bincount(drawn, minlength=A) / 4000, chances[0], atol=0.04)


@pytest.mark.parametrize("env", ['{ name = "riverswim", horizon = 4 }', '{ name = "house-selling", horizon = 2 }'])
def test_it_sweeps_in_a_study(env, tmp_path):
    (tmp_path / "spec.toml").write_text(f"""
        replications = 4
        episodes = 60
        env = {env}
        behaviour = "uniform"
        algorithms = [{{ name = "soft", temperature = [0.002, 100] }}]
    """)
    cold, hot = jp.Study.from_toml(tmp_path / "spec.toml").run().values("value")
    assert (cold > hot).all()


@pytest.mark.parametrize("is_continuous", [False, True])
def test_it_is_fitted_by_name_and_its_file_gives_the_same_advice(is_continuous, rng, tmp_path):
    state, action = rng.normal(size=600) if is_continuous else rng.choice([-1, 1], 600), rng.integers(2, size=600)
    log = {"x": state, "action": action, "reward": 0.3 * (action == (state > 0)), "propensity": np.full(600, 0.5)}
    fitted = jp.fit(log, state="x", algorithm="soft", estimator="linear" if is_continuous else "table")
    assert fitted.summary["shown_better"]
    jp.save_policy(tmp_path / "policy.npz", fitted.advisor.policy, fitted.advisor.labels)
    asked = {"x": np.array([-1, 1] * 20)}
    before, after = (x.act(asked, seed=0) for x in (fitted.advisor, jp.load_policy(tmp_path)))
    assert before.action.tolist() == after.action.tolist() and np.mean(after.action == ["0", "1"] * 20) > 0.7
    assert_allclose(after.probability, before.probability)
    assert (after.probability < 1).all()


def test_weights_that_are_no_weights_are_flagged(rng):
    class Signed(jp.estimators.Table):
        def weights(self, targets, smooth):
            return targets - smooth(targets)

    data = jp.Dataset.from_episodes(**oracles.random_log(rng, 60, H, S, A))
    assert jp.solve(jp.PEVI(Signed()), jp.Task(H, S, A), data).status == jp.Status.BAD_WEIGHTS


def test_a_malformed_choice_is_explained(rng):
    class Careless(jp.FittedIteration):
        def choose(self, step):
            return jp.Choice(step.estimate.mean, step.estimate.mean, step.estimate.mean, step.covered)

    with pytest.raises(jp.InputError, match="`choose` must return"):
        jp.solve(Careless(), jp.Task(H, S, A), jp.Dataset.from_episodes(**oracles.random_log(rng, 60, H, S, A)))


@pytest.mark.parametrize("stationary", [True, False])
def test_the_empirical_model_is_the_log_s_frequencies(stationary, rng):
    log = oracles.random_log(rng, 400, H, S, A, ragged=True)
    found = jp.empirical_model(jp.Task(H, S, A, stationary=stationary), jp.Dataset.from_episodes(**log))
    if not stationary:
        found = jax.tree.map(lambda x: x[0], found)
        log = {name: x[:, :1] for name, x in log.items() if name != "length"}
    for ours, theirs in zip(found[::-1], oracles.empirical_model(log, S, A), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)
    unlogged = jp.empirical_model(jp.Task(H, S + 1, A), jp.Dataset.from_episodes(**log))
    assert not any(x[S].any() for x in unlogged)
