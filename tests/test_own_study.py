"""Studies of a researcher's own algorithms, models, behaviours and measures."""

import json
import sys

import jax
import numpy as np
import oracles
import pytest
from conftest import QUICK
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import jaxrl_pess as jp
from benchmarks.cluster import local_cluster
from jaxrl_pess.cli.main import app
from jaxrl_pess.registry import building, importing

MINE = """
import jax
import jax.numpy as jnp
import jaxrl_pess as jp


@jp.register("wary")
class Wary(jp.FittedIteration):
    beta: float = 0.5

    def choose(self, step):
        q = step.to_q(step.estimate.mean - self.beta * step.estimate.width)
        return jp.Choice(q, q.max(axis=1), q.argmax(axis=1), step.covered.any(axis=1))


@jp.register("arms")
def arms(key, gap: float = 0.25) -> jp.MDP:
    return jp.envs.bandit(0.5 * jax.random.uniform(key) + jnp.array([0, gap]), jp.Bernoulli())


@jp.register("lopsided")
def lopsided(mdp, share: float) -> jp.Policy:
    return jp.Policy([[1 - share, share]])


@jp.register("pulls-of")
def pulls_of(mdp, data, solution, arm: int = 0) -> float:
    return jnp.sum(data.action == arm)
"""
SPEC = """
replications = 64
episodes = 20
env = { name = "arms", gap = 0.25 }
behaviour = { name = "lopsided", share = 0.75 }
algorithms = [{ name = "wary", beta = [0, 1] }]
diagnostics = [{ name = "pulls-of", arm = 1 }]
"""
MODEL = "state,action,next_state,probability,reward\na,stay,a,1,0.1\na,go,b,1,0\nb,stay,b,1,1\nb,go,a,1,0\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    import jaxrl_pess.study  # noqa: F401 (for its registries)

    for registry in building._registries:
        monkeypatch.setattr(registry, "_added", {})
    monkeypatch.setattr(importing, "imported", {})
    monkeypatch.setattr("jaxrl_pess.study.results.page.write_report", lambda folder, record: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "spec.toml").write_text(SPEC)
    yield
    for name in importing.imported:
        del sys.modules[name]


def command(line):
    return CliRunner().invoke(app, line)


def study(tmp_path, text):
    (tmp_path / "spec.toml").write_text(text)
    return jp.Study.from_toml(tmp_path / "spec.toml")


def test_every_kind_of_name_is_imported_and_an_edit_refuses_a_resume(tmp_path):
    assert "cannot be" in command("study spec.toml").output
    assert command("study spec.toml --import mine.py --out out").exit_code == 0
    results = jp.load_study("out")
    mdp = sys.modules["mine"].arms(jax.random.key(0))
    logs = jax.vmap(lambda key: jp.collect(key, mdp, [[0.25, 0.75]], 20))(jp.keys(0, 64))
    assert_array_equal(results.values("pulls_of")[1], logs.action.sum(axis=(1, 2)))
    assert_allclose(results.summary[0]["optimal_value"] - results.summary[0]["behaviour_value"], 0.25**2, atol=1e-6)

    (tmp_path / "mine.py").write_text(MINE.replace("== arm", "!= arm"))
    assert "other settings for: trial" in command("study spec.toml --import mine.py --out out").output


@pytest.mark.slow
def test_collect_fit_and_act_take_imported_names():
    assert command("collect arms --import mine.py --episodes 400 --set gap=0.4 --out log.csv").exit_code == 0
    done = command("fit log.csv --import mine.py --algorithm wary --out fit --json")
    assert json.loads(done.stdout)["algorithm"] == "wary"
    assert set(json.loads(command("act fit log.csv --import mine.py --json").stdout)["action"]) == {"1"}


@pytest.mark.slow
def test_imported_code_reaches_workers_that_cannot_see_the_file():
    pytest.importorskip("distributed")
    with local_cluster(1, QUICK) as (address, _):
        done = command(f"study spec.toml --import mine.py --out there --scheduler {address}")
    assert done.exit_code == 0, done.output
    here = jp.Study.from_toml("spec.toml").run()
    assert_allclose(jp.load_study("there").values("estimate"), here.values("estimate"), atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import jax\n", "import jax\n1 / 0\n", "mine.py failed at line 3. ZeroDivisionError"),
        ("import jax\n", "import jax jax\n", "SyntaxError"),
        ('"arms"', '"riverswim"', "'riverswim' is taken by a built-in one"),
        ("return jp.envs.bandit(", "return (", "env 'arms': it returned tuple"),
        ("[[1 - share, share]]", "[[share, share]]", "behaviour 'lopsided': The policy's probabilities"),
        ("jnp.sum(data.action == arm)", "data.action", "The measure 'pulls-of' gave"),
        ("jnp.sum(data.action == arm)", "{'value': 1}", "the column 'value', which is taken"),
        ("jnp.sum(data.action == arm)", "{'beta': 1}", "'beta' names both a setting that varies and a measure"),
        ("mdp, data, solution, arm: int = 0", "solution", "must take the environment, the log, the solution"),
    ],
)
def test_a_mistake_in_the_file_gets_one_message(old, new, message, tmp_path):
    (tmp_path / "mine.py").write_text(MINE.replace(old, new))
    done = command("study spec.toml --import mine.py --out out")
    assert done.exit_code == 2 and message in done.output and done.output.count("error:") == 1


def test_a_file_that_is_missing_or_shadows_a_module_is_refused(tmp_path):
    (tmp_path / "json.py").write_text("")
    assert "Rename the file" in command("study --import json.py").output
    assert "no file 'other.py'" in command("study --import other.py").output


def test_a_redrawn_model_differs_by_replication_and_is_shared_by_cells(tmp_path):
    importing.import_file(tmp_path / "mine.py")
    results = study(tmp_path, SPEC.replace("gap = 0.25", "gap = 0.25, redraw = true")).run()
    optimal, gaps = results.values("value") + results.values("suboptimality"), results.values("suboptimality")
    assert_allclose(optimal[0], optimal[1], atol=1e-6)
    assert 0.25 <= optimal.min() < 0.35 and 0.65 < optimal.max() <= 0.75
    assert np.isin(gaps.round(4), [0, 0.25]).all() and results.summary[0]["optimal_value"] is None
    assert_array_equal(results.values("worse_than_logger") > 0, gaps > 0.1)
    with pytest.raises(jp.InputError, match="drawn at random"):
        study(tmp_path, SPEC.replace('"arms", gap = 0.25', '"riverswim", redraw = true'))


@pytest.mark.slow
def test_a_redrawn_model_gives_its_features_and_rewards_to_the_algorithms(tmp_path):
    results = study(
        tmp_path,
        """
        replications = 16
        episodes = 400
        env = { name = "linear", states = 6, actions = 3, dimension = 3, horizon = 2, redraw = true }
        behaviour = "uniform"
        algorithms = [
            { name = "pevi", estimator = "linear", rewards = "known", beta = [0.5, 1] },
            { name = "pevi-paper", estimator = "linear", beta = { name = "linear", constant = 0.001 } },
        ]
        diagnostics = ["decomposition"]
    """,
    ).run()
    assert all(row["failures"] == 0 and row["mean"] < 0.02 for row in results.summary)


def test_a_model_is_read_from_beside_the_spec_and_an_edit_to_it_is_noticed(tmp_path):
    (folder := tmp_path / "paper").mkdir()
    (folder / "model.csv").write_text(MODEL)
    text = 'replications = 2\nepisodes = 50\nbehaviour = "uniform"\nalgorithms = "plug-in"\n'
    text += 'env = { name = "file", path = "model.csv", horizon = 3 }'
    row = study(folder, text).run("out").summary[0]
    assert (row["optimal_value"], row["mean"]) == (2, 0)
    (folder / "model.csv").write_text(MODEL.replace("0.1", "0.2"))
    with pytest.raises(jp.InputError, match="other settings"):
        study(folder, text).run("out")


def test_compare_gives_the_rows_of_the_same_spec(tmp_path):
    importing.import_file(tmp_path / "mine.py")
    mine = sys.modules["mine"]
    algorithms = {"bold": mine.Wary(0.0), "wary": mine.Wary(1.0)}
    ours = jp.Study.compare(
        mine.arms(jax.random.key(0)), [[0.25, 0.75]], algorithms, 20, replications=64, diagnostics=[mine.pulls_of]
    ).run()
    theirs = study(tmp_path, SPEC.replace("arm = 1", "arm = 0")).run()
    for measure in ("suboptimality", "estimate", "worse_than_logger", "pulls_of"):
        assert_allclose(ours.values(measure), theirs.values(measure), atol=1e-6)
    assert ours.record["paired"][0]["versus"] == "bold"
    with pytest.raises(jp.InputError, match="as an object"):
        jp.Study.compare(mine.arms(jax.random.key(0)), "uniform", {"pevi": jp.PEVI}, 20, replications=2)


def test_a_log_is_sliced_and_joined_as_its_arrays_are(rng):
    log = oracles.random_log(rng, 30, 3, 3, 2, ragged=True)
    data, task = jp.Dataset.from_episodes(**log), jp.Task(3, 3, 2)
    assert (len(data), len(data[4]), len(data[::2]), len(data[np.arange(30) < 7])) == (30, 1, 15, 7)
    assert_array_equal(data[[5, -1]].length, log["length"][[5, -1]])
    short = {name: column[:, :1] for name, column in oracles.random_log(rng, 9, 3, 3, 2).items()}
    joined = jp.Dataset.concatenate([data[:10], jp.Dataset.from_episodes(**short), data[10:]])
    counts = oracles.empirical_model(log, 3, 2)[2]
    np.add.at(counts, (short["state"], short["action"]), 1)
    assert_allclose(jp.empirical_model(task, joined).counts, counts)
    assert jp.Dataset.stack([data, data[:3]])[1].row_weight.sum() == log["length"][:3].sum()
    with pytest.raises(jp.InputError, match="a Dataset is no array"):
        jp.Policy(data)
    for index, error in (30, IndexError), (slice(0), jp.InputError), ((0, 0), jp.InputError):
        with pytest.raises(error):
            data[index]
