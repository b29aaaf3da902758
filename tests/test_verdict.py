"""The verdict of `fit`. How often it is right is measured by `python -m benchmarks bounds`; here are its parts."""

import csv
import itertools
import json

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from test_own_method import SoftPEVI
from typer.testing import CliRunner

import jaxrl_pess as jp
from benchmarks import designs
from jaxrl_pess.cli.main import app
from jaxrl_pess.fitting.verdict import doubly_robust, statistics
from jaxrl_pess.fitting.verdict.weights import WeightedEpisodes


def gain_is_near(summary, truth):
    """The estimate is within about four standard errors, which no unlucky draw will break."""
    estimate, lower = summary["gain"].values()
    return lower <= estimate and abs(estimate - truth) <= 2.5 * (estimate - lower) + 1e-9


class Always(jp.Algorithm):
    """A user's algorithm with a plain policy, which lets a test choose what is judged."""

    action: int = eqx.field(static=True)

    def run(self, task, data, key):
        policy = jp.Policy(actions=np.full(task.num_states, self.action), num_actions=task.num_actions)
        return jp.Solution(jax.numpy.zeros(()), None, None, policy, jax.numpy.int32(0), "estimate")


@pytest.mark.parametrize(
    ("design", "action", "truth"),
    [(designs.ramp, 1, -0.005), (designs.hidden, 1, -0.025), (designs.delayed_harm, 1, -0.035)],
)
def test_what_a_regression_would_advise_is_valued_rightly(design, action, truth, rng):
    """Always taking action 1 looks best in each log's cell means, and is worse than the logger."""
    summary = jp.fit(design(rng, n=60_000), algorithm=Always(action)).summary
    assert summary["route"] == "doubly robust" and not summary["shown_better"] and gain_is_near(summary, truth)
    assert summary["gain"]["estimate"] - summary["gain"]["lower"] < 0.012
    assert_allclose(summary["estimates"]["weighted_importance_sampling"], summary["logged_return"] + truth, atol=0.025)


def test_propensities_keep_the_policy_from_being_confounded(rng):
    log = designs.hidden(rng, n=60_000)
    states = {"state": [0, 1, 2]}
    assert jp.fit(log).advisor.act(states).action.tolist() == ["0"] * 3
    assert jp.fit(log, propensity="none").advisor.act(states).action.tolist() == ["1"] * 3


def test_scores_average_to_the_value_over_all_episodes_whatever_the_model():
    """Every episode of a three-step problem that is not Markov, weighted by its chance, with cuts and silences."""
    lean, stay, discount = (0.3, 0.6, 0.5), 0.8, 0.9

    def reward(actions):
        return actions[-1] - 2.0 * actions[0] * (len(actions) == 3) + 0.5

    def chance(actions, of):
        return np.prod([of[h] if a else 1 - of[h] for h, a in enumerate(actions)])

    paths = [path for length in (2, 3) for path in itertools.product((0, 1), repeat=length)]
    rows = [(e, h, a, reward(path[: h + 1])) for e, path in enumerate(paths) for h, a in enumerate(path)]
    log = jp.read_log(
        dict(zip(("episode", "step", "action", "reward"), np.array(rows).T, strict=True)), short_episodes="cut"
    )
    advice = sparse.csr_array(np.array([[0.25, 0.75], [0, 0], [1, 0]])[log.step])
    propensity = np.where(log.action, np.take(lean, log.step), 1 - np.take(lean, log.step))
    followed = WeightedEpisodes(log, advice, propensity, np.where(log.step == 1, stay, 1))
    scores = doubly_robust._Outcomes(followed, discount).scores(followed).robust

    logged = [chance(path, lean) * (stay if len(path) == 3 else 1 - stay) for path in paths]
    returns = {path: sum(discount**h * reward(path[: h + 1]) for h in range(3)) for path in paths[4:]}
    assert_allclose(logged @ scores, sum(chance(path, (0.75, lean[1], 0)) * x for path, x in returns.items()))


def test_the_bound_is_student_s_on_symmetric_scores_and_holds_on_skewed_ones(rng):
    half, units = rng.uniform(size=100), np.arange(200)
    scores = np.r_[half, -half]
    found = statistics.interval(scores, units, 0.05, 199, 0.0, 0)
    assert_allclose(found.lower, stats.t.ppf(0.05, 199) * stats.sem(scores), rtol=0.1)
    repeated = statistics.interval(scores.repeat(7), units.repeat(7), 0.05, 199, 0.0, 0)
    assert_allclose(repeated.lower, found.lower, rtol=0.01)
    unseen = statistics.interval(np.zeros(200), units, 0.05, 199, -1.0, 0)
    assert -5 / 200 < unseen.lower < -3 / 200  # near the rule of three
    lowers = [statistics.interval(x, units[:60], 0.05, 59, 0.0, 0).lower for x in -rng.exponential(size=(1500, 60))]
    assert 0.925 < np.mean(np.array(lowers) <= -1) < 0.975


@pytest.mark.slow
def test_a_propensity_score_is_read_as_the_chance_of_treatment(rng):
    treated = rng.random(4000) < 0.2
    log = {"treatment": 1 * treated, "outcome": 1 * (rng.random(4000) < np.where(treated, 0.5, 0.3))}
    score, exact = (log | {"propensity_score": x} for x in (np.full(4000, 0.2), np.where(treated, 0.2, 0.8)))
    summary = jp.fit(score, bound="proved", reward_range=(0, 1)).summary
    assert "read as the probability of action '1'" in summary["inferred"][-1] and 0.35 < summary["lower_bound"] < 0.53
    assert_allclose(summary["lower_bound"], jp.fit(exact, bound="proved", reward_range=(0, 1)).summary["lower_bound"])
    with pytest.raises(jp.InputError, match="--reward-range"):
        jp.fit(exact, bound="proved")


def test_propensities_that_the_actions_contradict_are_refused(rng):
    """Half of all rows are treated, as the column says; but not half of those in each state."""
    state = rng.integers(2, size=4000)
    log = {
        "state": state,
        "action": designs.coin(rng, 0.2 + 0.6 * state),
        "reward": designs.coin(rng, np.full(4000, 0.5)),
    }
    summary = jp.fit(log | {"propensity": np.full(4000, 0.5)}).summary
    assert summary["lower_bound"] is summary["route"] is None and "--propensity none" in summary["reason"]


@pytest.mark.slow
def test_a_spare_confounder_is_asked_about_and_can_be_adjusted_for(rng):
    log = designs.unnamed(rng, n=8000)
    with pytest.raises(jp.InputError, match="--state rest"):
        jp.fit(log)
    summary = jp.fit(log, state="none").summary
    assert summary["lower_bound"] is None and summary["reason"].startswith("'severity' predicts both")
    assert all(flag in summary["reason"] for flag in ("--state", "--adjust", "--ignore"))

    fitted = jp.fit(log, adjust="rest")
    assert fitted.advisor.act({"who": [0]}).action[0] == "1" and gain_is_near(fitted.summary, 0.05)
    assert fitted.summary["rests_on"]["adjust"] == ["age", "severity"] and "'severity'" in fitted.summary["assumes"][0]


def test_what_came_after_a_randomised_decision_changes_nothing(rng):
    log = designs.hidden(rng)
    later = log | {"satisfied": log["reward"] + log["action"] + rng.normal(size=4000)}
    assert jp.fit(later, ignore="satisfied").summary["gain"] == jp.fit(log).summary["gain"]
    assert gain_is_near(jp.fit(later, algorithm=Always(0)).summary, 0.025)


def test_time_is_adjusted_for(rng):
    log = designs.ramp(rng, n=30_000)
    log = {"week": np.arange(30_000) // 10_000, "action": log["action"], "reward": log["reward"]}
    summary = jp.fit(log, algorithm=Always(1)).summary
    assert summary["rests_on"]["adjust"] == ["week"] and gain_is_near(summary, -0.005)


def test_a_change_that_coincides_with_another_shows_nothing(rng):
    """Before and after: the new action came with a better season."""
    after, state = np.arange(2000) // 1000, rng.integers(2, size=2000)
    log = {"state": state, "action": after, "reward": designs.coin(rng, 0.3 + 0.3 * after)}
    assert "'season' predicts both" in jp.fit(log | {"season": np.take(["wet", "dry"], after)}).summary["reason"]
    for options in ({}, {"bound": "proved", "reward_range": (0, 1)}):
        summary = jp.fit(log | {"week": np.arange(2000) // 100}, **options).summary
        assert summary["lower_bound"] is None
    assert "too seldom took" in jp.fit(log | {"season": after}, adjust="season").summary["reason"]


def test_a_plain_policy_of_one_s_own_is_written_out(rng, tmp_path):
    jp.fit(designs.hidden(rng), algorithm=Always(1)).save(tmp_path / "out")
    assert jp.load_policy(tmp_path / "out").act({"state": [2, 9]}).action.tolist() == ["1", None]


def test_episodes_that_were_assigned_together_count_as_one(rng):
    log = designs.by_account(rng)
    named = {"school": log["account_id"], "action": log["action"], "reward": log["reward"]}

    def margin(summary):
        return summary["held_out_estimate"] - summary["lower_bound"]

    found = [jp.fit(log), jp.fit(named, unit="school"), jp.fit(named | {"propensity": np.full(4000, 0.5)})]
    assert [x.summary["rests_on"]["unit"] for x in found] == ["account_id", "school", "school"]
    assert min(margin(x.summary) for x in found) > 1.7 * margin(jp.fit(log, ignore="account_id").summary)
    assert "--unit" in jp.fit(named, state="none").summary["reason"]
    assert "20 values of 'school'" in jp.fit({k: x[:1000] for k, x in named.items()}, unit="school").summary["reason"]


def test_units_that_both_act_and_fare_differently_are_confounders(rng):
    account, lean = np.arange(4000) // 40, rng.uniform(0.1, 0.9, 100).repeat(40)
    log = {"account_id": account, "action": designs.coin(rng, lean), "reward": designs.coin(rng, lean)}
    assert jp.fit(log).summary["reason"].startswith("'account_id' predicts both")
    assert gain_is_near(jp.fit(log, adjust="account_id").summary, 0)


@pytest.mark.slow
def test_long_episodes_are_modelled_only_if_the_log_does_not_refute_it(rng):
    summary = jp.fit(designs.habits(rng, n=1000, horizon=20)).summary
    assert summary["lower_bound"] is None and "What happened earlier" in summary["reason"]

    mdp = jp.envs.random_tabular(jax.random.key(0), 3, 2, 20, noise=jp.Bernoulli())
    logger = jp.envs.uniform(mdp)
    fitted = jp.fit(jp.Log.from_dataset(mdp.task, jp.collect(jax.random.key(1), mdp, logger, 1000)))
    truth = jp.evaluate(mdp, fitted.advisor.policy) - jp.evaluate(mdp, logger)
    assert fitted.summary["route"] == "Markov model" and fitted.summary["shown_better"]
    assert gain_is_near(fitted.summary, truth)


def test_no_advice_adds_nothing_to_the_gain(rng):
    """In state 1 the better action is taken once in a hundred, which is too seldom to advise it."""
    state = rng.integers(2, size=20_000)
    action = designs.coin(rng, np.where(state, 0.01, 0.5))
    fitted = jp.fit({"state": state, "action": action, "reward": 5.0 + action})
    assert fitted.advisor.act({"state": [0, 1]}).action.tolist() == ["1", None]
    assert gain_is_near(fitted.summary, 0.25) and fitted.summary["shown_better"]


@pytest.fixture(scope="module")
def signs():
    """The action that matches the sign of x pays 1. Beyond 1, the logger always takes the other."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    action = designs.coin(rng, np.where(x > 1, 0, 0.5))
    log = {"state": x, "action": action, "reward": 1.0 * (action == (x > 0))}
    return log, jp.fit(log, estimator="linear")


@pytest.mark.slow
def test_measured_states_get_advice_only_where_the_logger_tried_it(signs, tmp_path):
    signs[1].save(tmp_path / "out")
    advisor, asked = jp.load_policy(tmp_path / "out"), np.array([-1.5, 0.7, 1.6, -500])
    assert advisor.act({"state": asked}).action.tolist() == ["0", "1", None, None]
    assert jax.jit(lambda x: advisor.policy.advised(0, x))(asked[:, None]).tolist() == [True, True, False, False]
    assert signs[1].summary["shown_better"]


@pytest.mark.parametrize(("start", "scale", "bonus"), [(0, 1, 1000), (1.7e9, 30, 0), (1.7e9, 0.01, -1e9)])
def test_constants_change_neither_the_advice_nor_the_verdict(start, scale, bonus, signs, tmp_path):
    log, plain = signs
    moved = log | {"state": start + scale * log["state"], "reward": log["reward"] + bonus}
    (fitted := jp.fit(moved, estimator="linear")).save(tmp_path / "out")
    assert_array_equal(jp.load_policy(tmp_path / "out").act(moved).action, plain.advisor.act(log).action)
    assert_allclose(*(list(x.summary["gain"].values()) for x in (fitted, plain)), atol=2e-3)
    for name in ("value", "lower_bound", "held_out_estimate", "logged_value"):
        assert_allclose(fitted.summary[name] - bonus, plain.summary[name], atol=2e-3)


class Cautious(SoftPEVI):
    """Randomised, and with no advice where the state is below −2."""

    def choose(self, step):
        choice = super().choose(step)
        return choice._replace(advised=choice.advised & (step.states[:, 0] > -2))


@pytest.mark.slow
def test_a_randomised_method_of_one_s_own_is_judged_and_written_out(signs, tmp_path):
    log, method = signs[0] | {"state": signs[0]["state"] - 1}, Cautious(temperature=0.5)
    (fitted := jp.fit(log, algorithm=method, estimator="linear")).save(tmp_path / "out")
    policy, x = fitted.advisor.policy, np.random.default_rng(1).normal(size=(4000, 1))
    assert isinstance(policy.policy.factored.estimator, jp.estimators.Linear)
    assert policy.advised(0, [[-2.1], [-1.9]]).tolist() == [False, True]

    advice, logged = np.asarray(policy.advice(0, x - 1)), np.where(x > 1, 0, 0.5)[:, 0]
    gain = np.mean(advice.any(axis=1) * (advice[:, 1] - logged) * np.sign(x[:, 0]))
    assert fitted.summary["shown_better"] and gain_is_near(fitted.summary, gain)

    rows = list(csv.DictReader((tmp_path / "out/policy.csv").read_text().splitlines()))
    value, chance = (np.array([float(row[name]) for row in rows[:2]]) for name in ("value", "probability"))
    assert_allclose(chance, special.softmax(value / 0.5), atol=1e-5)
    assert "Cautious" in (tmp_path / "out/report.html").read_text()
    saved = jp.load_policy(tmp_path / "out", own=[method])
    assert_array_equal(saved.act(log, seed=0).action, fitted.advisor.act(log, seed=0).action)

    late = signs[0] | {"state": 1.7e9 + 1e-2 * signs[0]["state"]}
    assert jp.fit(late, algorithm=method, estimator="linear").summary["shown_better"]


def test_a_constant_in_the_rewards_of_a_table_changes_nothing(rng):
    log = designs.delayed_harm(rng)
    plain, moved = (jp.fit(log | {"reward": log["reward"] + x}).summary for x in (0, 1000))
    assert_allclose(list(moved["gain"].values()), list(plain["gain"].values()), atol=1e-6)
    assert_allclose(moved["lower_bound"] - 2000, plain["lower_bound"], atol=1e-6)


@pytest.mark.slow
def test_a_small_trial_with_covariates_gets_a_sensible_estimate(rng):
    log = designs.two_stages(rng, n=210, d=5)
    summary = jp.fit(log | {"reward": log["reward"] + 4}, estimator="linear").summary
    assert 6.5 < summary["held_out_estimate"] < 9.5 and 6.5 < summary["value"] < 9.5


def test_the_route_and_its_assumptions_are_told_everywhere(rng, tmp_path):
    log = designs.hidden(rng)
    np.savez(tmp_path / "log.npz", **{"<b>": log.pop("state")}, **log)
    printed = CliRunner().invoke(app, f"fit {tmp_path}/log.npz --state <b> --out {tmp_path}/out").stdout
    summary, page = json.loads((tmp_path / "out/summary.json").read_text()), (tmp_path / "out/report.html").read_text()
    assert summary["rests_on"] == {"state": ["<b>"], "adjust": [], "propensity": "propensity", "unit": None}
    assert "Route: doubly robust. It rests on the state '<b>'" in printed and "the state &#39;&lt;b&gt;&#39;" in page
    assert all(line in printed for line in summary["assumes"]) and summary["assumes"][-1] in page


def test_an_algorithm_s_class_is_refused():
    with pytest.raises(jp.InputError, match=r"as in PEVI\(\)"):
        jp.fit({"action": [0, 1], "reward": [0, 1]}, algorithm=jp.PEVI)
