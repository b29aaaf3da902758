"""Logs as environments, libraries and spreadsheets really write them."""

import json
import time
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import jaxrl_pess as jp
from jaxrl_pess.cli.main import app
from jaxrl_pess.io.reading.table import Sheet

gym, pandas = pytest.importorskip("gymnasium"), pytest.importorskip("pandas")
BANDIT = {"action": [0, 1, 0, 1], "reward": [1.0, 2.0, 3.0, 4.0]}


class Machine(gym.Env):
    """Going gently pays 1. Pushing pays 2.5 and breaks it, and then every step costs 1."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, **_):
        self.state = 0
        return 0, {}

    def step(self, action):
        reward = -1 if self.state else [1, 2.5][action]
        self.state = max(self.state, int(action))
        return self.state, reward, False, False, {}


def logged(name="machine", copies=1, steps=240, mode="NextStep", seed=0):
    """Log a vector environment in the usual loop. Return the rows, and which of them are decisions."""

    def make():
        return gym.wrappers.TimeLimit(Machine(), 5) if name == "machine" else gym.make(name)

    envs, rng = gym.vector.SyncVectorEnv([make] * copies, autoreset_mode=mode), np.random.default_rng(seed)
    (state, _), rows, is_reset = envs.reset(seed=seed), [], np.zeros(copies, bool)
    for step in range(steps):
        action = rng.integers(envs.single_action_space.n, size=copies)
        after, reward, ended, cut, _ = envs.step(action)
        rows += zip([step] * copies, range(copies), state, action, reward, after, ended, cut, ~is_reset, strict=True)
        state, is_reset = after, (ended | cut) & (mode == "NextStep")
    names = ["global_step", "env_id", "obs", "action", "reward", "next_obs", "terminated", "truncated", "is_real"]
    frame = pandas.DataFrame(rows, columns=names)
    return frame.drop(columns=["is_real", *(names[:2] if copies == 1 else [])]), frame.is_real.to_numpy()


def optimum(log):
    return float(jp.solve(jp.PlugIn(), log.task(), log.dataset()).value)


def test_rows_that_only_reset_are_dropped():
    frame, _ = logged()
    numbered = frame.assign(episode=frame.truncated.shift(fill_value=False).cumsum())
    counted = numbered.assign(step=numbered.groupby("episode").cumcount())
    trailing = frame.assign(episode=np.arange(len(frame)) // 6, step=np.arange(len(frame)) % 6)
    joined = pandas.concat([frame[:-1], frame])
    for source in (frame, numbered, counted, counted.drop(columns="episode"), trailing, joined):
        log = jp.read_log(source)
        assert set(log.lengths) == {5} and 0 not in log.reward and "only reset" in " ".join(log.notes)
    assert optimum(log) == pytest.approx(6.5)
    assert jp.read_log(frame, reset_rows="keep").horizon == 6


def test_resets_with_no_next_state_are_asked_about():
    frame = logged()[0].drop(columns="next_obs")
    with pytest.raises(jp.InputError, match=r"such as row 6, pay 0.*--reset-rows drop"):
        jp.read_log(frame)
    assert optimum(jp.read_log(frame, reset_rows="drop")) == pytest.approx(6.5)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CartPole-v1"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_resets_are_told_from_first_steps_that_pay_nothing(name, mode):
    frame, is_real = logged(name, steps=600, mode=mode)
    log = jp.read_log(frame, short_episodes="cut")
    assert_array_equal(log.action, frame.action[is_real])
    if mode == "SameStep":
        assert len(jp.read_log(frame.drop(columns="next_obs"))) == len(frame)


def test_rows_that_could_be_either_are_asked_about():
    ended = np.isin(np.arange(30), [2, 4, 8, 11, 16, 18, 22, 29])
    columns = {"state": [0] * 30, "next_state": [0] * 30, "action": np.arange(30) % 2, "reward": ended, "done": ended}
    with pytest.raises(jp.InputError, match="--reset-rows"):
        jp.read_log(columns)
    assert len(jp.read_log(columns | {"episode": np.cumsum(ended) - ended})) == 30


def test_interleaved_copies_are_read_apart_or_named():
    frame, is_real = logged(copies=4)
    own_episodes = frame.assign(episode=(frame.global_step + 1) // 6)
    for source in (frame, frame.sample(frac=1, random_state=0), frame.drop(columns="global_step"), own_episodes):
        log = jp.read_log(source)
        assert (len(log), log.horizon, optimum(log)) == (is_real.sum(), 5, pytest.approx(6.5))
    with pytest.raises(jp.InputError, match=r"'global_step'.*--copy"):
        jp.read_log(frame.drop(columns=["env_id", "next_obs"]), reset_rows="keep")
    renamed = frame.drop(columns="global_step").rename(columns={"env_id": "slot"})
    assert optimum(jp.read_log(renamed.drop(columns="slot"))) == pytest.approx(6.5)
    with pytest.raises(jp.InputError, match="--copy slot"):
        jp.read_log(renamed.drop(columns="next_obs"))
    assert jp.read_log(renamed.drop(columns="next_obs"), copy="slot", reset_rows="drop").horizon == 5


def test_a_frames_index_is_read_as_columns(tmp_path):
    frame = pandas.DataFrame(BANDIT | {"episode": [1, 0, 1, 0], "step": [1, 1, 0, 0]})
    frame.set_index(["episode", "step"]).to_parquet(tmp_path / "log.parquet")
    indexed = [
        frame.set_index(names, drop=drop) for names in (["episode", "step"], "episode") for drop in (True, False)
    ]
    for source in (*indexed, tmp_path / "log.parquet"):
        log = jp.read_log(source)
        assert (log.horizon, log.reward.tolist(), log.spare) == (2, [4, 2, 3, 1], ())


@pytest.mark.parametrize(
    "more", [{"visit": [0, 1, 1, 0]}, {"visit": [0, 1, 0, 0]}, {"visit": [0, 1, 1, 0], "id": range(4)}]
)
def test_an_outcome_called_visit_is_not_taken_for_a_step(more):
    columns = {"treatment": BANDIT["action"], "spend": BANDIT["reward"], **more}
    with pytest.raises(jp.InputError, match="--step none"):
        jp.read_log(columns, reward="spend")
    log = jp.read_log(columns, reward="spend", ignore="visit")
    assert (log.horizon, log.adjusted) == (1, ())


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("wide.csv", b"A1,A2,reward\n0,1,2", ["--action", "A1", "--action", "A2"], "a row for each decision"),
        ("wide.csv", b"action,Y1,Y2\n0,1,2", ["--reward", "Y1", "--reward", "Y2"], "a row for each decision"),
        ("log.txt", b"action reward\n0 1", [], "commas or tabs"),
        ("log.txt", b'"A1" "Y"\n0 1', ["--action", "A1"], "commas or tabs"),
        ("trial.RData", b"\x1f\x8b\x08", [], "write.csv"),
        ("log.csv", "action,reward\n€,1".encode("cp1252"), [], "cp1252"),
        ("log.csv", "action,reward\n0,1".encode("utf-16-be"), [], "utf-16-be"),
        ("log.csv", b"action,reward\n0,1", ["--encoding", "base64"], "a name that Python knows"),
        ("log.csv.gz", b"action,reward\n0,1", [], "cannot be read"),
        ("log.json", b'{"obs": "BCJNGGhA", "actions": 0, "rewards": 1}', [], "output_compress_columns"),
    ],
)
def test_a_file_that_cannot_be_read_says_how_to_convert_it(tmp_path, name, content, flags, message):
    (tmp_path / name).write_bytes(content)
    result = CliRunner().invoke(app, ["fit", str(tmp_path / name), "--out", str(tmp_path / "out"), *flags])
    assert result.exit_code == 2 and message in result.output


@pytest.mark.parametrize("encoding", ["cp1252", "Windows-1252", "utf-16-be", "utf-32", "gb18030", "utf-8-sig"])
def test_any_encoding_that_python_knows_is_read(tmp_path, encoding):
    def saved(name, text):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    log = jp.read_log(saved("log.csv", "state,action,reward\r\nit’s,5 €,1\r\n"), encoding=encoding)
    assert (log.labels.states, log.labels.actions) == ([["it’s"]], ["5 €"])
    advisor = jp.io.Advisor(jp.Policy(np.ones((1, 1))), log.labels)
    assert advisor.act(saved("today.csv", "state\nit’s"), encoding=encoding).action.tolist() == ["5 €"]
    model = saved("model.csv", "state,action,next_state,probability,reward\na,€,a,1,1")
    assert jp.read_mdp(model, 1, encoding=encoding).labels.actions == ["€"]


@pytest.mark.parametrize("is_tuple", [False, True])
def test_a_d3rlpy_2_dump_is_read(tmp_path, rng, is_tuple):
    seen = rng.random((5, 2))
    with pytest.importorskip("h5py").File(tmp_path / "log.h5", "w") as file:
        file["columns"], file["num_episodes"] = ["observations", "actions", "rewards", "terminated"], 2
        for index, rows in enumerate([slice(2), slice(2, 5)]):
            parts = {"_0": seen[rows, :1], "_1": seen[rows, 1:]} if is_tuple else {"": seen[rows]}
            file.update({f"observations_{index}{suffix}": part for suffix, part in parts.items()})
            file[f"actions_{index}"], file[f"rewards_{index}"] = np.ones((5, 1), int)[rows], np.c_[1:6][rows]
            file[f"terminated_{index}"] = index == 0
    log = jp.read_log(tmp_path / "log.h5")
    assert (log.lengths.tolist(), log.reward.tolist()) == ([2, 3], [1, 2, 3, 4, 5])
    assert log.terminated.tolist() == [0, 1, 0, 0, 0] and log.next_state[-1] == -1
    assert_array_equal(log.vectors[log.state], seen)


def test_rllibs_rows_and_batches_are_read(tmp_path, rng):
    seen = rng.random((5, 2))
    frame = pandas.DataFrame({"eps_id": list("aabb"), "agent_id": None, "obs": seen[:-1].tolist()})
    frame = frame.assign(actions=BANDIT["action"], rewards=BANDIT["reward"], new_obs=seen[1:].tolist())
    frame = frame.assign(terminateds=[False, True, False, False], truncateds=[False, False, False, True])
    frame.to_parquet(tmp_path / "rows.parquet")
    batches = [{"type": "SampleBatch", **part.to_dict("list")} for part in (frame[:3], frame[3:])]
    (tmp_path / "batches.json").write_text("\n".join(map(json.dumps, batches)))
    for name in ("rows.parquet", "batches.json"):
        log = jp.read_log(tmp_path / name)
        assert (log.lengths.tolist(), log.terminated.tolist(), log.spare) == ([2, 2], [0, 1, 0, 0], ())
        assert_array_equal(log.vectors[log.next_state[3]], seen[4])


@pytest.mark.parametrize(
    "nested",
    [np.ndarray.tolist, np.array, lambda x: {"at": x[0].tolist(), "by": {"x": x[1, 0], "y": x[1, 1]}}],
    ids=["lists", "arrays", "structs"],
)
def test_nested_states_are_numbers(tmp_path, rng, nested):
    seen = rng.random((40, 2, 2))
    columns = {"state": list(map(nested, seen)), "action": [0] * 40, "reward": [1] * 40}
    sources = [columns, frame := pandas.DataFrame(columns)]
    if nested is not np.array:
        frame.to_parquet(tmp_path / "log.parquet")
        frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True, double_precision=15)
        sources += [tmp_path / "log.parquet", tmp_path / "log.jsonl", pytest.importorskip("polars").DataFrame(columns)]
    for log in map(jp.read_log, sources):
        assert_allclose(log.vectors[log.state], seen.reshape(40, 4))
    frame.to_csv(tmp_path / "log.csv")
    with pytest.raises(jp.InputError, match="several numbers as one text"):
        jp.read_log(tmp_path / "log.csv")


def test_next_entries_pair_with_their_own_state(rng):
    seen = rng.random((3, 12, 12))
    rows = {"state": seen[:2].tolist(), "next_state": seen[1:].tolist(), "action": [0, 0], "reward": [1, 1]}
    log = jp.read_log(pytest.importorskip("polars").DataFrame(rows), horizon=2)
    assert_array_equal(log.vectors[log.next_state], seen[1:].reshape(2, -1))


def test_minaris_nested_spaces_are_read_and_other_versions_refused(tmp_path, monkeypatch):
    minari, spaces = pytest.importorskip("minari"), gym.spaces
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = spaces.Dict({"at": spaces.Tuple([spaces.Discrete(3)] * 2), "sign": spaces.Text(1, charset="→←")})
    seen = {"at": ([0, 1, 2], [2, 2, 0]), "sign": ["→", "←", "→"]}
    steps = {"actions": [0, 1], "rewards": [1.0, 2.0], "terminations": [False] * 2, "truncations": [False, True]}
    with warnings.catch_warnings(action="ignore"):
        episodes = [minari.data_collector.EpisodeBuffer(observations=seen, **steps)]
        minari.create_dataset_from_buffers("a-v0", episodes, observation_space=space, action_space=spaces.Discrete(2))
    log = jp.read_log(tmp_path / "a-v0")
    assert log.labels.state_names()[log.next_state].tolist() == ["1 | 2 | ←", "2 | 0 | →"]
    metadata = json.loads((file := tmp_path / "a-v0/data/metadata.json").read_text())
    without_spaces = {key: value for key, value in metadata.items() if not key.endswith("space")}
    for changed, message in ((metadata | {"minari_version": "9.9"}, "Minari 9.9"), (without_spaces, "its spaces")):
        file.write_text(json.dumps(changed))
        with pytest.raises(jp.InputError, match=message):
            jp.read_log(tmp_path / "a-v0")


def test_bytes_are_read_as_text(tmp_path):
    arrows = [text.encode() for text in "→←→←"]
    with pytest.importorskip("h5py").File(tmp_path / "log.h5", "w") as file:
        file.update({"observations": list("→←→←"), "actions": np.array(arrows), "rewards": BANDIT["reward"]})
    frame = pandas.DataFrame(BANDIT | {"state": arrows, "action": arrows})
    frame.to_parquet(tmp_path / "log.parquet")
    for log in map(jp.read_log, (tmp_path / "log.h5", tmp_path / "log.parquet", frame)):
        assert log.labels.actions == log.labels.states[0] == ["←", "→"]


ODD = {
    "days": np.array(["2024-01-02", "2024-01-01", "2024-01-02", "2024-01-01"], "datetime64[D]"),
    "waits": np.array([2, 1, 2, 1], "timedelta64[D]"),
    "bytes": np.array([b"\xff", b"A", b"\xff", b"A"]),
    "cut": pandas.cut([5, 1, 5, 1], [0, 2, 9]),
    "periods": pandas.PeriodIndex(["2024-02", "2024-01", "2024-02", "2024-01"], freq="M"),
    "sparse": pandas.arrays.SparseArray([2, 0, 2, 0]),
    "half": np.array([2, 1, 2, 1], np.float16),
    "big-endian": np.array([256, 1, 256, 1], ">i4"),
    "complex": np.array([2j, 1j, 2j, 1j]),
    "mixed": np.array(["a", 1, "a", 1], object),
}


@pytest.mark.parametrize("values", ODD.values(), ids=ODD)
def test_a_column_of_any_type_is_read(values):
    for as_table in (dict, pandas.DataFrame):
        assert jp.read_log(as_table(BANDIT | {"state": values})).state.tolist() == [1, 0, 1, 0]
        (spare,) = jp.read_log(as_table(BANDIT | {"other": values}), state="none").spare
        assert spare.values[0] == spare.values[2] != spare.values[1] == spare.values[3]


@pytest.mark.parametrize("values", [["a", np.nan, "a", "b"], np.ma.masked_equal([1, 9, 1, 2], 9), [[1], [], [1], [2]]])
def test_a_missing_value_in_an_array_is_not_a_label(values):
    with pytest.raises(jp.InputError, match="'state' is empty in row 2"):
        jp.read_log(BANDIT | {"state": values})


def test_columns_may_be_named_as_the_readers_own():
    names = ["line", "first_cell", "cell", "c0", "x"]
    log = jp.read_log(BANDIT | {name: np.arange(4) * 2 + 9 for name in names}, state="rest")
    assert log.labels.states == [["9", "11", "13", "15"]] * 5 and log.reward.tolist() == BANDIT["reward"]


def test_a_wide_table_takes_no_more_queries_and_a_wider_is_refused_at_once(rng, monkeypatch):
    queries, array = [], Sheet.array
    monkeypatch.setattr(Sheet, "array", lambda *arguments: queries.append(arguments) or array(*arguments))
    seen = rng.integers(9, size=(4, 800)) + 0.5
    log = jp.read_log(BANDIT | {f"x{i}": column for i, column in enumerate(seen.T)}, state="rest")
    assert_array_equal(log.vectors[log.state], seen)
    assert_array_equal(np.array(log.labels.states, float).T[log.state], seen)
    assert len(queries) < 20
    start = time.process_time()
    for wide in ({f"x{i}": range(4) for i in range(5000)}, {"state": np.zeros((4, 5000))}):
        with pytest.raises(jp.InputError, match="the limit is 4,096"):
            jp.read_log(BANDIT | wide)
    assert time.process_time() - start < 2


def test_transitions_by_action_first_suggest_the_transpose():
    with pytest.raises(jp.InputError, match=r"\[A, S, S\].*swapaxes"):
        jp.MDP(np.full((2, 3, 3), 1 / 3), np.zeros((3, 2)), np.eye(3)[0], 4)
