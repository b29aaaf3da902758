import csv
import errno
import json
import shutil
import subprocess
import sys
import time
from collections import namedtuple
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
from conftest import QUICK
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_pess as jp
from benchmarks.cluster import local_cluster
from jaxrl_pess.study.results.folder import read_arrays
from jaxrl_pess.study.run import schedule

AXES = {"size": [2, 8], "scale": [1, 0.5]}
SPEC = """
replications = 3000
episodes = 20
env = { name = "riverswim", horizon = 4 }
behaviour = { name = "epsilon-optimal", epsilon = [0.2, 0.4, 0.6, 0.8] }
algorithms = [{ name = "pevi", beta = [0.1, 1] }]
"""


def trial(key, size, scale):
    draw = scale * jax.random.normal(key, (size,)).mean()
    return {"draw": draw, "ok": draw < 1}


def study(replications=700, function=trial):
    return jp.Study(function, AXES, replications=replications, seed=5)


@pytest.fixture(autouse=True)
def small_chunks_and_no_pictures(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_ROWS", 1)
    monkeypatch.setattr("jaxrl_pess.study.results.page.write_report", lambda folder, record: None)


@pytest.fixture(scope="module")
def expected():
    keys = jp.keys(5, 700)
    return np.array([jax.vmap(trial, (0, None, None))(keys, n, x)["draw"] for n in (2, 8) for x in (1, 0.5)])


def test_any_trial_runs_on_every_cell_and_failures_are_counted(expected):
    results = study().run()
    assert_allclose(results.values("draw"), expected, atol=1e-6)
    failed = expected[0] >= 1
    assert results.summary[0] | {"mean": 0} == results.summary[0] | {"size": 2, "failures": failed.sum(), "mean": 0}
    assert_allclose(results.summary[0]["mean"], expected[0][~failed].mean(), atol=1e-6)
    frame = results.frame()
    assert len(frame) == 2800 and frame.query("size == 2 and scale == 1").ok.tolist() == (~failed).tolist()


def test_an_axis_may_hold_algorithms():
    mdp = jp.envs.bandit([0.2, 0.6], jp.Bernoulli())

    def value(key, method):
        return jp.solve(method, mdp.task, jp.collect(key, mdp, jp.envs.uniform(mdp), 30)).value

    methods = {"bold": jp.PEVI(beta=0.1), "plug-in": jp.PlugIn(), "wary": jp.PEVI(beta=2)}
    results = jp.Study(value, {"method": methods}, replications=10).run()
    for cell, found in zip(results.cells, results.values("value"), strict=True):
        assert_allclose(found[9], value(jp.keys(0, 10)[9], methods[cell["method"]]), atol=1e-6)
    assert len(results.plot().axes) == 2


def test_a_measure_with_no_values_can_be_plotted():
    results = jp.Study(lambda key: {"a": jax.random.uniform(key), "b": np.nan}, replications=2).run()
    assert not results.plot(y="b").axes[0].lines


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_stopped_study_resumes_and_extends(error, expected, tmp_path, monkeypatch):
    written, save = [], np.savez

    def failing(file, **arrays):
        save(file, **arrays)
        written.append(file)
        if len(written) == 2:
            raise error

    monkeypatch.setattr(np, "savez", failing)
    with pytest.raises(type(error)):
        study(300).run(tmp_path)
    with pytest.raises(jp.InputError, match="resume"):
        jp.load_study(tmp_path)
    (kept,) = (tmp_path / "chunks").iterdir()
    stamp = kept.stat().st_mtime_ns
    assert_allclose(study(300).run(tmp_path).values("draw"), expected[:, :300], atol=1e-6)
    assert_allclose(study().run(tmp_path).values("draw"), expected, atol=1e-6)
    assert kept.stat().st_mtime_ns == stamp


def test_damage_an_edit_and_a_second_writer_are_noticed(expected, tmp_path, caplog):
    study().run(tmp_path)
    cut, flipped, copied, lost, other, *_ = sorted((tmp_path / "chunks").iterdir())
    cut.write_bytes(cut.read_bytes()[:-30])
    whole = bytearray(flipped.read_bytes())
    whole[whole.index(b"measure draw") + 300] ^= 1
    flipped.write_bytes(whole)
    shutil.copy(other, copied)
    lost.unlink()
    assert_allclose(study().run(tmp_path).values("draw"), expected, atol=1e-6)
    assert caplog.text.count("computed again") == len(list(tmp_path.glob("chunks/*.damaged"))) == 3

    def shifted(by):
        return lambda key, size, scale: {"draw": jax.jit(lambda x: x + by)(trial(key, size, scale)["draw"])[0]}

    assert study(function=shifted(np.ones(3))).plan.identity == study(function=shifted(np.ones(3))).plan.identity
    assert study(function=shifted(np.ones(3))).plan.identity != study(function=shifted(np.zeros(3))).plan.identity
    with pytest.raises(jp.InputError, match="other settings for: trial"):
        study(function=shifted(np.ones(3))).run(tmp_path)
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(jp.InputError, match="Another process"):
        study().run(tmp_path)


def flipped(whole, place):
    return whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]


@pytest.mark.parametrize("has_checksums", [True, False])
def test_damaged_rows_are_refused_and_then_rebuilt(has_checksums, expected, tmp_path):
    drawn = study().run(tmp_path).values("draw")
    if not has_checksums:  # as version 0.1 wrote it
        record = json.loads((tmp_path / "study.json").read_text())
        kept = {name: record[name] for name in record if name not in ("checksum", "files", "better")}
        (tmp_path / "study.json").write_text(json.dumps(kept))
    assert_array_equal(jp.load_study(tmp_path).values("draw"), drawn)
    assert jp.load_study(tmp_path).plot().axes
    rows = tmp_path / "results.parquet"
    whole = rows.read_bytes()
    for damaged in (flipped(whole, whole.index(drawn[2, 350].tobytes())), whole[: len(whole) // 2], b""):
        rows.write_bytes(damaged)
        with pytest.raises(jp.InputError, match=r"results\.parquet is damaged"):
            jp.load_study(tmp_path)
    assert_allclose(study().run(tmp_path).values("draw"), expected, atol=1e-6)


def test_damage_to_the_other_files_is_noticed(tmp_path, caplog):
    results, manifest, table = study().run(tmp_path), tmp_path / "study.json", tmp_path / "summary.csv"
    whole, summary = manifest.read_bytes(), table.read_bytes()
    table.write_bytes(summary[:-9])
    assert jp.load_study(tmp_path).summary == results.summary and "summary.csv' has changed" in caplog.text
    for damaged in (whole[:-9], flipped(whole, whole.index(str(results.summary[0]["mean"]).encode()) + 4)):
        manifest.write_bytes(damaged)
        with pytest.raises(jp.InputError, match=r"study\.json is damaged"):
            jp.load_study(tmp_path)
    study().run(tmp_path)
    assert (manifest.read_bytes(), table.read_bytes()) == (whole, summary)
    (tmp_path / "results.parquet").unlink()
    with pytest.raises(jp.InputError, match="damaged or missing"):
        results.frame()


@pytest.fixture
def from_version_0_1(tmp_path):
    """A folder that version 0.1.0 wrote, less its pictures and its smaller tables; and its spec."""
    folder = shutil.copytree(Path(__file__).parent / "stored" / "study-0.1", tmp_path / "old")
    (tmp_path / "spec.toml").write_text(json.loads((folder / "study.json").read_text())["spec"])
    return folder, tmp_path / "spec.toml"


def test_a_study_of_format_1_opens_and_is_rebuilt_with_the_same_table(from_version_0_1):
    folder, source = from_version_0_1
    table = list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))
    old = jp.load_study(folder)
    rows = old.frame()
    assert [x["algorithm"] for x in old.summary] == [x["algorithm"] for x in table] and len(rows) == 18
    assert_allclose([x["mean"] for x in old.summary], [float(x["mean"]) for x in table])
    assert_allclose(old.values("suboptimality").mean(axis=1), [float(x["mean"]) for x in table], rtol=1e-6)
    assert old.better == "lower" and old.plot().axes

    again = jp.Study.from_toml(source).run(folder)
    assert again.frame().equals(rows) and again.record["versions"] == old.record["versions"]
    assert [x["mean"] for x in jp.load_study(folder).summary] == [x["mean"] for x in old.summary]


@pytest.mark.parametrize("is_reordered", [False, True])
def test_a_study_from_another_version_is_never_added_to_or_relabelled(is_reordered, from_version_0_1):
    folder, source = from_version_0_1
    if is_reordered:
        record = json.loads((folder / "study.json").read_text())
        record["groups"][0]["cells"].reverse()
        (folder / "study.json").write_text(json.dumps(record))
    before = {file: file.read_bytes() for file in folder.rglob("[!.]*.*")}
    with pytest.raises(jp.InputError, match=r"0\.1\.0.*choose another --out"):
        jp.Study.from_toml(source, replications=6 if is_reordered else 7).run(folder)
    assert before == {file: file.read_bytes() for file in folder.rglob("[!.]*.*")}


def test_no_changed_bit_of_a_chunk_gives_other_numbers(tmp_path):
    path, numbers = tmp_path / "chunk.npz", np.arange(3000.0)
    np.savez(path, x=numbers)
    whole = path.read_bytes()
    for place in (*range(200), 9000, *range(len(whole) - 100, len(whole))):
        path.write_bytes(flipped(whole, place))
        found = read_arrays(path)
        assert not found or np.array_equal(found["x"], numbers)


def test_a_study_too_large_is_refused_with_its_estimate(tmp_path, monkeypatch):
    with pytest.raises(jp.InputError, match=r"needs about [\d,.]+ GB of memory"):
        jp.Study(lambda key: jax.random.normal(key, (2**20, 2**20)).sum(), replications=1).run(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**6))
    with pytest.raises(jp.InputError, match=r"need about 0\.1 GB of disk"):
        study(10**6).run(tmp_path)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spec")
    (folder / "spec.toml").write_text(SPEC)
    plan = jp.Study.from_toml(folder / "spec.toml").plan
    return folder / "spec.toml", np.concatenate([group.run(0, 0, 3000)["estimate"].T for group in plan.groups])


@pytest.mark.slow
def test_a_killed_command_resumes_on_four_devices(uninterrupted, tmp_path):
    source, expected = uninterrupted
    command = sys.executable, "-c", "from jaxrl_pess.cli.main import app; app()", "study", source, "--out", tmp_path
    with subprocess.Popen(command, env=QUICK) as process:
        while not list(tmp_path.glob("chunks/*.npz")):
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    four = QUICK | {"JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run(command, env=four, check=True, capture_output=True)
    results = jp.load_study(tmp_path)
    assert_allclose(results.values("estimate"), expected, rtol=1e-4, atol=1e-2)
    assert results.record["device"] == "cpu; 4 × cpu" and not list(tmp_path.rglob("*.partial"))


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_rows(uninterrupted, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(schedule, "_MOST_ROWS", 2048)
    source, expected = uninterrupted
    with local_cluster(2, QUICK) as (address, workers):
        results = jp.Study.from_toml(source).run(client=address, on_progress=lambda done, _: done and workers[0].kill())
        assert workers[0].poll() is not None
    assert_array_equal(results.values("estimate"), expected)
