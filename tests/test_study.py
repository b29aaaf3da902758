import csv
import json
import subprocess
import sys

import duckdb
import jax
import numpy as np
import pytest
from conftest import slow
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import jaxrl_pess as jp
from jaxrl_pess.cli.main import app
from jaxrl_pess.study import spec

LABEL = "=1+1 <script>[red]$_$'"
SPEC = f"""
seed = 3
replications = 45
episodes = [50, 500]
env = {{ name = "riverswim", horizon = 8 }}
behaviour = {{ name = "epsilon-optimal", epsilon = 0.5 }}
algorithms = [{{ name = "pevi" }}, {{ name = "plug-in", label = "{LABEL}" }}]
"""


def command(*arguments):
    return CliRunner().invoke(app, ["study", *map(str, arguments)])


def load(tmp_path, text):
    (tmp_path / "spec.toml").write_text(text, encoding="utf-8")
    return spec.load(str(tmp_path / "spec.toml"))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's a study")
    (folder / "spec.toml").write_text(SPEC)
    result = command(folder / "spec.toml", "--out", folder / "out", "--json")
    assert result.exit_code == 0, result.output
    rows = duckdb.execute("FROM read_parquet(?)", [str(folder / "out" / "results.parquet")]).fetchnumpy()
    return folder / "out", json.loads(result.stdout), rows


def test_rows_are_what_the_library_gives(finished):
    _, _, rows = finished
    mdp = jp.envs.river_swim(horizon=8)

    def gap(key):
        data = jp.collect(key, mdp, jp.envs.epsilon_optimal(mdp, 0.5), 50)
        return jp.suboptimality(mdp, jp.solve(jp.PEVI(), mdp.task, data).policy)

    cell = (rows["algorithm"] == "pevi") & (rows["episodes"] == 50)
    assert len(cell) == 180 and rows["ok"].all() and rows["replication"][cell].tolist() == list(range(45))
    assert_allclose(rows["suboptimality"][cell], jp.batch(gap)(jp.keys(3, 45)), atol=1e-3)


def test_the_summary_agrees_with_the_rows(finished):
    out, record, rows = finished
    cell = (rows["algorithm"] == "pevi") & (rows["episodes"] == 50)
    gaps, line = rows["suboptimality"][cell], next(csv.DictReader((out / "summary.csv").read_text().splitlines()))
    assert gaps.std() > 1
    interval = stats.ttest_1samp(gaps, 0).confidence_interval()
    expected = [
        gaps.mean(),
        *interval,
        np.sort(gaps)[-3:].mean(),
        (rows["value"][cell] < record["summary"][0]["behaviour_value"]).mean(),
    ]
    names = ["mean", "mean_low", "mean_high", "worst_5_percent", "worse_than_logger"]
    assert_allclose([float(line[name]) for name in names], expected, rtol=1e-5)


def uniform(key):
    return jax.random.uniform(key)


@pytest.mark.parametrize(
    ("trial", "better", "tails"),
    [
        (lambda key: {"value": uniform(key)}, None, {"worst": 0.025}),
        (lambda key: {"suboptimality": uniform(key)}, None, {"worst": 0.975}),
        (lambda key: {"yield": uniform(key)}, "higher", {"worst": 0.025}),
        (lambda key: {"yield": uniform(key)}, None, {"lowest": 0.025, "highest": 0.975}),
        (uniform, None, {"lowest": 0.025, "highest": 0.975}),
    ],
)
def test_the_worst_cases_follow_the_direction_of_the_measure(trial, better, tails):
    results = jp.Study(trial, replications=2000, better=better).run()
    (line,) = csv.DictReader((results.folder / "summary.csv").read_text().splitlines())
    page = (results.folder / "report.html").read_text()
    _, panel = results.plot().axes
    for drawn, (end, expected) in zip(panel.lines, tails.items(), strict=True):
        assert end in panel.get_title() and f"<th>{end} 5%</th>" in page
        assert_allclose([float(line[f"{end}_5_percent"]), *drawn.get_ydata()], expected, atol=0.012)
    assert ("worst" in tails) == (results.summary[0]["worst_5_percent"] is not None) == ("worst 5%" in page)


def test_the_worst_over_an_axis_follows_each_measures_direction(monkeypatch):
    monkeypatch.setattr("jaxrl_pess.study.results.page.write_report", lambda folder, record: None)

    def trial(key, x, level):
        return {"value": level + 0 * x, "loss": level + 0 * x}

    results = jp.Study(trial, {"x": [0.0, 1.0], "level": [1.0, 3.0]}, replications=2, main="value").run()
    panels = results.plot(x="x", y=["value", "worst_5_percent", "loss"], worst_over="level").axes
    assert [panel.lines[0].get_ydata()[0] for panel in panels] == [1, 1, 3]
    with pytest.raises(jp.InputError, match="better is 'up'"):
        jp.Study(uniform, replications=2, better="up")


def test_labels_stay_text_and_files_carry_their_version(finished):
    out, record, rows = finished
    page = (out / "report.html").read_text()
    assert LABEL in rows["algorithm"] and f"'{LABEL}" in (out / "summary.csv").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "data:image/png" in page
    metadata = duckdb.execute("SELECT key, value FROM parquet_kv_metadata(?)", [str(out / "results.parquet")])
    assert metadata.fetchall() == [(b"format_version", b"1")] and record["format_version"] == 1


def test_paired_differences_and_slopes_agree_with_the_rows(finished):
    out, record, _ = finished
    gaps = jp.load_study(out).values("suboptimality").astype(float)
    interval, (found, _) = stats.ttest_rel(gaps[1], gaps[0]).confidence_interval(), record["paired"]
    assert (found["algorithm"], found["versus"], found["episodes"]) == (LABEL, "pevi", 50)
    assert_allclose([found["difference_low"], found["difference_high"]], interval)
    assert_allclose(record["slopes"][0]["slope"], np.log10(gaps[2].mean() / gaps[0].mean()))


def test_other_results_are_never_replaced(finished, tmp_path):
    out, _, _ = finished
    before = {file: file.read_bytes() for file in out.rglob("*.*")}
    (tmp_path / "other.toml").write_text(SPEC.replace("0.5", "0.6"))
    for source, folder, message in [
        ([tmp_path / "other.toml"], out, "other settings for: behaviour"),
        ([out.parent / "spec.toml", "--replications", 5], out, "45 replications already"),
        ([out.parent / "spec.toml"], out.parent, "not an empty folder"),
    ]:
        result = command(*source, "--out", folder)
        assert result.exit_code == 2 and message in result.stderr
    assert before == {file: file.read_bytes() for file in out.rglob("*.*")}


def test_lists_sweep_and_cells_of_one_shape_compile_once(tmp_path, compilations):
    swept = SPEC.replace('"pevi"', '"pevi", beta = [0, 1, 8]').replace("0.5 }", "[0.5, 0.9] }").replace("50, 500", "50")
    plan = load(tmp_path, swept.replace("horizon = 8", "horizon = 8, discount = [1, 0.5]"))
    assert plan.cells[:2] == [
        {"algorithm": "pevi", "beta": beta, "discount": 1, "epsilon": 0.5, "episodes": 50} for beta in (0, 1)
    ]
    first, count = plan.groups[0].run(3, 0, 20), len(compilations)
    last = [group.run(3, 0, 20) for group in plan.groups][-1]
    assert len(plan.cells) == 16 and len(compilations) == count

    mdp = jp.envs.river_swim(horizon=8, discount=0.5)
    data = jp.collect(jp.keys(3, 20)[19], mdp, jp.envs.epsilon_optimal(mdp, 0.9), 50)
    alone = [jp.solve(method, mdp.task, data).value for method in [*(jp.PEVI(beta=x) for x in (0, 1, 8)), jp.PlugIn()]]
    assert_allclose(last["estimate"][19], alone, rtol=1e-4)
    assert first["estimate"][19, 0] > 2 * alone[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replications", "replicatons", "Did you mean 'replications'?"),
        ("riverswim", "riverswam", "Did you mean 'riverswim'?"),
        ("horizon = 8", "horizon = 8.5", "horizon is 8.5; it must be a whole number"),
        ("horizon = 8", "horizon = 0", "horizon is 0"),
        ("horizon = 8", "states = 1000000", "limit"),
        ('"riverswim"', '"knr", dimension = 4, actions = 2', "The choices are: 1, 2, 3."),
        ("epsilon = 0.5", "epsilon = 5", "epsilon is 5"),
        (", epsilon = 0.5", "", "needs a value for epsilon"),
        ('"pevi"', '"pevi", beta = -1', "beta is -1"),
        ('"pevi"', '"pevi", estimator = "linear"', "no features"),
        ('{ name = "pevi" }', '"pevi", "PEVI"', "two algorithms are called 'pevi'"),
        ('"pevi"', '"pevi", estimator = { name = "kernel", kernel = "rfb" }', "Did you mean 'rbf'?"),
        ("[50, 500]", "[]", "positive numbers of episodes"),
        ("[50, 500]", "[1e12]", "limit"),
        ("= 45", "= 2e9", "GB of memory"),
        ('"pevi"', '"pevi", beta = []', "0 cells"),
        ('"pevi"', '"pevi", beta = [1, "high"]', "beta is 'high'"),
        ("seed = 3", 'plot = { y = "suboptimalty" }', "Did you mean 'suboptimality'?"),
        ("seed = 3", 'plot = { y = "status" }', "y cannot be 'status'"),
        ("seed = 3", "plot = { y = [] }", "empty list"),
        ('"pevi"', '"pevi-paper", beta = 1, split = true }, { name = "x"', "cannot be 'x'"),
        ("seed = 3", "seed = ", "not valid TOML"),
        ('"riverswim"', '"gymnasium", id = "Nowhere-v0"', "cannot make 'Nowhere-v0'"),
    ],
)
def test_a_bad_spec_gives_one_message(old, new, message, tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC.replace(old, new))
    result = command(tmp_path / "spec.toml", "--out", tmp_path / "out")
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1
    assert [file.name for file in tmp_path.iterdir()] == ["spec.toml"]


def test_a_spec_may_be_typed_loosely(tmp_path):
    loose = "\ufeff" + SPEC.replace("riverswim", "RiverSwim").replace("n-optimal", "n_optimal").replace("seed", "Seed")
    loaded = load(tmp_path, loose.replace("[50, 500]", "1e3").replace("\n", "\r\n"))
    assert loaded.identity == load(tmp_path, SPEC.replace("[50, 500]", "1000")).identity


@pytest.mark.parametrize(
    ("env", "behaviour", "algorithm"),
    [
        (
            '{name="linear", states=5, actions=2, dimension=3, horizon=2}',
            '"uniform"',
            '{name="pevi", estimator="linear"}',
        ),
        ('{name="bandit", means=[0, 1]}', '{name="given", probabilities=[[0.5, 0.5]]}', '{name="pevi-paper", beta=1}'),
        ('"many-armed-bandit"', '{name="softmax", temperature=0.05}', '"cloning"'),
        ('{name="gymnasium", id="FrozenLake-v1", horizon=9, options={is_slippery=false}}', '"uniform"', '"plug-in"'),
        ('{name="hard-instance", first=0.7, second=0.3}', '{name="pulls", shares=[1, 2, 0]}', '"pevi-refined"'),
        ('{name="gambler", goal=4, horizon=3}', '"every-pair"', '{name="pevi-paper", penalty="bernstein"}'),
        slow('{name="bandit", means=[0, 1]}', '"adaptive"', '{name="pevi-paper", beta={name="linear", constant=0.1}}'),
        slow(
            '{name="house-selling", horizon=3}',
            '"uniform"',
            '{name="pevi", estimator={name="linear", features="tile"}}',
        ),
        slow(
            '{name="finite", states=3, actions=2, horizon=3, members=4}', '{name="independent", of="uniform"}', '"cppo"'
        ),
        slow('{name="knr", dimension=1, actions=2, horizon=2}', '{name="independent", of="uniform"}', '"pspo"'),
        slow('{name="mixture", states=3, actions=2, horizon=2}', '"uniform"', '{name="robust", rewards="learned"}'),
    ],
)
def test_every_kind_of_entry_learns(env, behaviour, algorithm, tmp_path):
    text = f"replications=2\nepisodes=3000\nenv={env}\nbehaviour={behaviour}\nalgorithms=[{algorithm}]"
    found = load(tmp_path, text).groups[0].run(0, 0, 2)
    assert not found["status"].any() and found["suboptimality"].mean() < 0.05


@pytest.mark.slow
def test_diagnostics_become_columns(tmp_path):
    (tmp_path / "spec.toml").write_text("""
        replications = 20
        episodes = 60
        env = { name = "linear", states = 4, actions = 2, dimension = 2, horizon = 2, noise = "bernoulli" }
        behaviour = "uniform"
        diagnostics = ["decomposition", "quantifier", "smallest-beta", "coverage", "information", "partial-coverage"]
        [[algorithms]]
        name = "pevi-paper"
        estimator = { name = "kernel", kernel = { name = "matern", smoothness = 1.5 } }
        beta = { name = "kernel", spectrum = "finite", decay = 2, constant = 0.143 }
        ridge = { spectrum = "finite", decay = 2, constant = 0.1 }
        [[algorithms]]
        name = "cloning"
    """)
    assert command(tmp_path / "spec.toml", "--out", tmp_path / "out").exit_code == 0
    rows = duckdb.execute("FROM read_parquet(?)", [str(tmp_path / "out" / "results.parquet")]).fetchnumpy()
    rows = {name: column.reshape(20, 2).T.ravel() for name, column in rows.items()}
    terms = rows["spurious_correlation"] + rows["intrinsic_uncertainty"] + rows["optimisation_error"]
    assert_allclose(terms, rows["suboptimality"], atol=1e-5)
    ridge = jp.theory.kernel_ridge("finite", 2, 2, 60, constant=0.1)
    beta = jp.theory.kernel_beta("finite", 2, 2, 60, ridge=ridge, constant=0.143)
    assert_allclose(rows["valid_quantifier"][:20], rows["smallest_beta"][:20] <= float(beta))
    assert 0 < rows["valid_quantifier"][:20].mean() < 1 and rows["smallest_beta"].mask[20:].all()
    assert (rows["concentrability"] >= 1).all()
    assert_allclose(rows["concentrability"], rows["density_ratio"], rtol=1e-4)
    assert "effective_dimension" in (tmp_path / "out" / "report.html").read_text()


def test_a_size_that_cannot_run_stops_the_study_before_any_work(tmp_path):
    (tmp_path / "spec.toml").write_text(
        SPEC.replace('"pevi"', '"pevi-paper", beta = 1, split = true').replace("500", "5")
    )
    result = command(tmp_path / "spec.toml", "--out", tmp_path / "out")
    assert "5 episodes cannot fill 8 folds" in result.stderr and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_icu_study_confines_only_its_masked_baseline():
    stacks = spec.load("icu-sepsis").groups[0].trial.learners
    assert [bool(stack.map(lambda learner: learner.task.feasible is not None)[0]) for stack in stacks] == [0, 0, 1]


@pytest.mark.slow
def test_huge_logs_become_counts_and_keep_the_rate(tmp_path):
    text = """
        replications = 2000
        episodes = [1e6, 1e8]
        env = { name = "hard-instance", first = 0.5, second = 0.5001 }
        behaviour = { name = "pulls", shares = [1, 1, 0] }
        algorithms = ["plug-in"]
    """
    for group in load(tmp_path, text).groups:
        wrong = (group.run(0, 0, 2000)["suboptimality"] > 5e-5).mean()
        assert_allclose(wrong, stats.norm.cdf(-1e-4 * group.cells[0]["episodes"] ** 0.5), atol=0.035)
        assert group.footprint().largest_bytes < 10**4


@pytest.mark.slow
def test_the_built_in_study_needs_no_extra(tmp_path):
    code = "import sys; sys.modules.update(gymnasium=None, icu_sepsis=None, numba=None)\n"
    code += "from jaxrl_pess.cli.main import app; app()"
    done = subprocess.run([sys.executable, "-c", code, "study"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "plug-in" in done.stdout and (tmp_path / "study-results" / "report.html").exists()
