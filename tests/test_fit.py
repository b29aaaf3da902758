import csv
import json
from pathlib import Path

import jax
import numpy as np
import pytest
import test_own_method  # noqa: F401  It registers the name "soft".
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import jaxrl_pess as jp
from jaxrl_pess.cli.main import app
from jaxrl_pess.fitting import arrays, learning, splitting
from jaxrl_pess.fitting.choices import Selection
from jaxrl_pess.fitting.verdict.markov import MarkovModel
from jaxrl_pess.fitting.verdict.split import Split

DATA = Path(__file__).parents[2] / "shared" / "data"
FORMULA, SCRIPT = "=1+1", "<script>alert(1)</script>"


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def fitted(log, out, *options):
    result = command("fit", log, "--out", out, "--json", *options)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout) == json.loads((out / "summary.json").read_text())
    return json.loads(result.stdout), list(csv.DictReader((out / "policy.csv").read_text().splitlines()))


FULL = "state,action,reward,next_state,terminated,truncated\n"


@pytest.mark.parametrize(
    ("text", "horizon", "values"),
    [
        (FULL + "0,0,1,0,0,0\n0,0,1,0,0,0\n0,0,1,0,0,1", 5, {(0, "0"): 5}),
        (FULL + "0,0,1,0,1,1", 5, {(0, "0"): 1}),
        ("state,action,reward,truncated\n0,0,0,0\n1,0,0,1\n2,0,1,0\n2,0,1,1", 4, {(0, "0"): 0, (0, "2"): 4}),
        ("episode,action,reward,terminated\n0,0,1,1\n1,0,0,1\n2,1,1,1", 1, {(0, "all"): 1}),
        (FULL + "0,0,-1,1,0,1", 3, {(0, "1"): -3, (1, "1"): -2, (2, "1"): -1}),
        (FULL + "999999,3,1,0,1,0", 1, {(0, "999999"): 1}),
        # The last row's next state was not seen, but its reward was.
        ("episode,action,reward\n0,0,0\n0,0,1\n1,0,0\n1,0,1", 2, {(0, "all"): 1}),
    ],
)
def test_small_logs_give_their_known_values(text, horizon, values, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    summary, rows = fitted(tmp_path / "log.csv", tmp_path / "out", "--algorithm", "plug-in", "--horizon", horizon)
    found = {(int(row["step"]), row["state"]): float(row["value"]) for row in rows}
    assert {place: found[place] for place in values} == values and summary["lower_bound"] is None
    assert all((row["action"] == "") == (row["count"] == "0") == (row["advice"] == "no advice") for row in rows)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A simulated log under awkward labels, with its fit."""
    folder = tmp_path_factory.mktemp("a clinic's")
    settings = "--set", "states=4", "--set", "noise=bernoulli", "--horizon", 3, "--epsilon", 1
    assert command("collect", "random", "--episodes", 2000, "--out", folder / "raw.csv", *settings).exit_code == 0
    rows = list(csv.DictReader((folder / "raw.csv").read_text().splitlines()))
    states, actions = [SCRIPT, FORMULA, "c, d", "é"], ["-1", "@now", "x", "y"]
    with (folder / "log.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        for row in rows:
            named = {name: states[int(row[name])] for name in ("state", "next_state")}
            table.writerow(row | named | {"action": actions[int(row["action"])]})
    return folder, *fitted(folder / "log.csv", folder / "out"), states, actions


def test_the_bound_is_about_the_policy_that_is_written(clinic):
    _, summary, rows, states, actions = clinic
    mdp = jp.envs.random_tabular(jax.random.key(0), 4, 4, 3, noise=jp.Bernoulli())
    table = np.zeros((3, 4, 4))
    for row in rows:
        table[int(row["step"]), states.index(row["state"].lstrip("'")), actions.index(row["action"].lstrip("'"))] = 1
    value = float(jp.evaluate(mdp, table))
    assert summary["logged_return"] < summary["lower_bound"] < value and summary["verdict"] == "shown better"
    assert_allclose(summary["held_out_estimate"], value, rtol=0.05)
    assert_allclose(summary["logged_return"], jp.evaluate(mdp, jp.envs.uniform(mdp)), rtol=0.03)
    assert (summary["fitted_episodes"], summary["held_out_episodes"], summary["transitions"]) == (1000, 1000, 6000)


def test_the_policy_does_not_depend_on_held_out_episodes(clinic):
    log = jp.read_log(clinic[0] / "log.csv")
    held = splitting.held_out(log, 0.5, 0)
    log.reward[np.repeat(held, log.lengths)] = 0
    summary = jp.fit(log).summary
    assert (summary["value"], summary["verdict"]) == (clinic[1]["value"], "not shown") and not summary["lower_bound"]


@pytest.mark.slow
def test_a_proved_bound_is_lower_and_beta_can_be_chosen(clinic):
    for propensity in ("propensity", "none"):
        options = {"bound": "proved", "reward_range": (0, 1), "propensity": propensity, "beta": "auto"}
        summary = jp.fit(clinic[0] / "log.csv", **options).summary
        assert summary["bound_kind"] == "proved" and 0.3 < summary["lower_bound"] < clinic[1]["lower_bound"]
        assert f"chose β = {summary['beta']:g}" in summary["inferred"][-1]


@pytest.mark.slow
def test_the_baselines_are_the_library_s(clinic):
    log = jp.read_log(clinic[0] / "log.csv")
    summary = jp.fit(log, holdout=0).summary
    assert summary["lower_bound"] is None and "no bound is claimed" in summary["reason"]
    for algorithm, value in ((jp.PEVI(), summary["value"]), (jp.PlugIn(), summary["plug_in"]["value"])):
        assert_allclose(jp.solve(algorithm, log.task(), log.dataset()).value, value, rtol=1e-5)
    cloned = jp.solve(jp.BehaviourCloning(), log.task(), log.dataset()).policy
    assert_allclose(learning.cloning(arrays.pair_counts(log, stationary=True)).table, cloned.table[:1], rtol=1e-5)


def test_a_randomised_method_of_one_s_own_is_fitted_by_name(clinic, tmp_path):
    folder, _, _, states, actions = clinic
    summary, rows = fitted(folder / "log.csv", tmp_path / "out", "--algorithm", "Soft")
    table = np.zeros((3, 4, 4))
    for row in rows:
        place = int(row["step"]), states.index(row["state"].lstrip("'")), actions.index(row["action"].lstrip("'"))
        table[place] = float(row["probability"])
    mdp = jp.envs.random_tabular(jax.random.key(0), 4, 4, 3, noise=jp.Bernoulli())
    assert summary["algorithm"] == "soft" and summary["shown_better"] and len(rows) > 24
    assert summary["lower_bound"] < jp.evaluate(mdp, table) == pytest.approx(summary["held_out_estimate"], rel=0.05)
    saved = jp.load_policy(tmp_path / "out")
    state, action = saved.labels.states[0].index("é"), saved.labels.actions.index("x")
    assert_allclose(saved.policy(2, state)[action], table[2, 3, 2], rtol=1e-5)


def test_labels_stay_text(clinic):
    folder, _, rows, _, _ = clinic
    assert SCRIPT not in (page := (folder / "out" / "report.html").read_text()) and "&lt;script&gt;" in page
    assert {row["state"] for row in rows} == {SCRIPT, f"'{FORMULA}", "c, d", "é"}
    assert {row["action"] for row in rows} <= {"-1", "'@now", "x", "y"} and "http" not in page


def test_act_applies_the_policy_and_keeps_silent_elsewhere(clinic):
    folder, _, rows, _, _ = clinic
    (folder / "today.csv").write_text(f'Who;Step;State\n+1;0;{FORMULA}\nb;2;"C, d"\nc;1;new\n')
    result = command("act", folder / "out", folder / "today.csv")
    advice = {(row["step"], row["state"]): row["action"] for row in rows}
    found = [(row["State"], row["advised_action"]) for row in csv.DictReader(result.stdout.splitlines())]
    assert found == [("'=1+1", advice["0", "'=1+1"]), ("C, d", advice["2", "c, d"]), ("new", "")]
    (folder / "late.csv").write_text("step,state\n3,é")
    assert "'step' is '3' in row 2" in command("act", folder / "out", folder / "late.csv").stderr


def test_act_loses_none_of_the_table_s_columns(clinic):
    table = clinic[0] / "notes.csv"
    table.write_text("state,note,Note,advice\nnew,a,b,mine\n")
    header, row = command("act", clinic[0] / "out", table, "--step", 0).stdout.splitlines()
    assert row.startswith("new,a,b,mine,,,no advice") and header.split(",")[3] == "input.advice"
    table.write_text("state,note,note\nnew,a,b\n")
    assert "2 columns are called 'note'" in command("act", clinic[0] / "out", table, "--step", 0).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--start", 0], "--start is for a known model"),
        (["--state", "action"], "'action' is taken by --state"),
        (["--reward-range", 1, 0], "the least first"),
        (["--algorithm", "plugin"], "Did you mean 'plug-in'?"),
        (["--algorithm", "pevi-paper"], "needs exactly one of beta"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, message, clinic, tmp_path):
    result = command("fit", clinic[0] / "log.csv", "--out", tmp_path, *options)
    assert result.exit_code == 2 and message in result.stderr


def test_collect_hands_gymnasium_its_own_settings(tmp_path):
    pytest.importorskip("gymnasium")
    options = "--set", "is_slippery=False", "--epsilon", 0, "--episodes", 20, "--horizon", 6
    assert command("collect", "FrozenLake-v1", "--out", tmp_path / "log.csv", *options).exit_code == 0
    assert jp.read_log(tmp_path / "log.csv").returns().tolist() == [1] * 20


def test_results_are_replaced_only_on_request_and_never_by_a_failure(clinic, tmp_path):
    log, out = clinic[0] / "log.csv", tmp_path / "out"
    fitted(log, out)
    before = {file: file.read_bytes() for file in out.iterdir()}
    for options in ([], ["--overwrite", "--reward", "nothing"]):
        result = command("fit", log, "--out", out, "--json", *options)
        assert result.exit_code == 2 and "error" in json.loads(result.stdout)
        assert before == {file: file.read_bytes() for file in out.iterdir()}
    assert fitted(log, out, "--overwrite", "--seed", 1)[0] != clinic[1]
    assert command("fit", log, "--out", clinic[0], "--overwrite").exit_code == 2
    assert command("collect", "riverswim", "--out", log).exit_code == 2


def test_a_randomised_policy_is_written_with_its_probabilities(tmp_path):
    (tmp_path / "log.csv").write_text("action,reward\n" + "a,0\na,1\nb,0\nb,1\nc,0\nc,0\n" * 3)
    _, rows = fitted(tmp_path / "log.csv", tmp_path / "out", "--algorithm", "pspo")
    assert_allclose(sum(float(row["probability"]) for row in rows), 1)
    drawn = jp.load_policy(tmp_path / "out").act({"who": np.arange(4000)}, seed=0).action
    assert_allclose(
        [(drawn == row["action"]).mean() for row in rows], [float(x["probability"]) for x in rows], atol=0.03
    )


@pytest.mark.slow
def test_numbers_as_states_choose_their_estimator(rng, tmp_path):
    dose, action = rng.uniform(-1, 1, 1500), rng.integers(2, size=1500)
    reward = np.where(action == (abs(dose) > 0.5), 1, 0)
    jp.fit({"dose": dose, "action": action, "reward": reward}, state="dose").save(tmp_path / "out")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["estimator"] == "kernel" and summary["shown_better"] and summary["lower_bound"] < 1
    advice = jp.load_policy(tmp_path / "out").act({"dose": [-0.9, 0.1, 0.8, 500.0]})
    assert advice.action.tolist() == ["1", "0", "1", None]


def test_the_split_of_a_bandit_s_log_ignores_its_order_and_is_unbiased(rng):
    def summary(reward):
        return jp.fit(
            jp.Log.from_dataset(jp.Task(1, 1, 1), jp.Dataset.from_episodes(*np.zeros((2, 400, 1)), reward, 0 * reward))
        ).summary

    rewards = 1.0 * (rng.random((60, 400, 1)) < 0.5)
    assert summary(rewards[0]) == summary(rewards[0][::-1])
    errors = [summary(reward)["held_out_estimate"] - reward.mean() for reward in rewards]
    assert abs(np.mean(errors)) < 0.012 < np.std(errors)


def test_cut_episodes_do_not_flatter_the_policy(rng):
    """Every action pays the same, and most episodes are seen for only a part of the horizon."""
    length = rng.integers(2, 7, 300)
    episode = np.repeat(np.arange(300), length)
    log = {"episode": episode, "action": rng.integers(2, size=len(episode)), "reward": np.ones(len(episode))}
    summary = jp.fit(log, short_episodes="cut").summary
    assert summary["logged_return"] < 4.2 < summary["lower_bound"] and summary["verdict"] == "not shown"
    assert_allclose(summary["logged_value"], 6, atol=0.15)


def test_the_rest_of_a_rare_cut_episode_counts_at_its_most(rng):
    """Rewards are 0 or 1, and the last of 200 episodes lacks its second step."""
    rows = {"episode": np.arange(399) // 2, "action": np.zeros(399), "reward": rng.integers(2, size=399)}
    log = jp.read_log(rows, short_episodes="cut")
    split = Split.of(log, np.zeros(200, bool), 1.0, Selection("table", jp.estimators.Table(), True), 0)
    found = MarkovModel(split, None, pools_steps=True)
    assert found.episodes.cut_at is None
    assert_allclose(np.mean(found.episodes.returns), (log.reward.sum() + 1) / 200, rtol=1e-6)


@pytest.mark.skipif(not DATA.is_dir(), reason="the outside data sets are not here")
@pytest.mark.slow
def test_real_data_give_their_published_answers(tmp_path):
    summary, rows = fitted(DATA / "codiacs/codiacs.csv", tmp_path / "a", "--algorithm", "plug-in")
    advice = {(row["step"], row["state"]): row["action"] for row in rows}
    assert summary["value"] == pytest.approx(15.446154)
    assert [advice[x] for x in [("0", "start"), ("1", "after 1: response"), ("1", "after 1: no response")]] == list(
        "100"
    )
    summary, _ = fitted(DATA / "codiacs/codiacs.csv", tmp_path / "b")
    assert max(summary["value"], summary["lower_bound"]) < 10 and not summary["shown_better"]

    _, (row,) = fitted(DATA / "open-bandit/random_men.csv", tmp_path / "c", "--algorithm", "plug-in")
    assert (row["action"], row["count"], float(row["value"])) == ("0", "272", pytest.approx(4 / 272))
    summary, _ = fitted(DATA / "riverswim/riverswim_mdp.csv", tmp_path / "d", "--horizon", 1000, "--discount", 0.95)
    assert summary["value"] == pytest.approx(6137.9315, abs=1e-4)

    buses = np.genfromtxt(DATA / "rust-bus/group4_transitions.csv", delimiter=",", names=True)
    reward = np.where(buses["decision"], -10.075, -0.002293 * buses["state"])
    policy = jp.fit({name: buses[name] for name in buses.dtype.names} | {"reward": reward}).advisor.policy
    assert not policy.actions[:, :24].any() and policy.actions.any()

    pytest.importorskip("h5py")
    log = jp.read_log(DATA / "cartpole/cartpole_v1.1.0.h5")
    assert (len(log.lengths), round(log.returns().mean(), 1)) == (1582, 63.1)
