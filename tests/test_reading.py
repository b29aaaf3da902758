import gzip
import json
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxrl_pess as jp

CLEAN = """episode,step,state,action,reward,terminated
ann,1,well,wait,0.5,0
ann,2,ill,treat,-1200.25,1
bob,1,ill,wait,2,0
bob,2,ill,treat,3,0
bob,3,well,wait,4,0
"""
HEADER, *ROWS = CLEAN.splitlines()
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="it's [a] log.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return jp.read_log(tmp_path / name, **options)

    return from_text


def assert_clean(log):
    assert (log.labels.states, log.labels.actions, log.horizon) == ([["ill", "well"]], ["treat", "wait"], 3)
    assert (log.lengths.tolist(), log.reward.tolist()) == ([2, 3], [0.5, -1200.25, 2, 3, 4])
    assert (log.state.tolist(), log.action.tolist()) == ([1, 0, 0, 0, 1], [1, 0, 1, 0, 1])
    assert (log.next_state[[0, 2, 3, 4]].tolist(), log.terminated.nonzero()[0].tolist()) == ([0, 0, 1, -1], [1])


def with_steps(*steps):
    cells = [row.split(",") for row in reversed(ROWS)]
    return "\n".join([HEADER, *(",".join([x[0], f'"{steps[int(x[1]) - 1]}"', *x[2:]]) for x in cells)])


AS_SAVED = {
    "clean": CLEAN,
    "any order": "\n".join([HEADER, *reversed(ROWS)]),
    "decimal commas": SEMICOLONS,
    "thousands": SEMICOLONS.replace("-1200", "−1.200"),
    "quoted thousands": CLEAN.replace("-1200.25", '"-1,200.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": "Ward 3\n" + CLEAN.replace("\n", "\r\n", 3),
    "title": "Decisions, by episode;;;;;\n\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\nbob", "\n\n,,,,,\n  \nbob"),
    "padded": CLEAN.replace(",", " , ").replace("ill ", "ill\u00a0", 1),
    "full width": CLEAN.replace("bob,2,ill,treat,3,0", "ｂｏｂ,２,ｉｌｌ,ｔｒｅａｔ,３,０").replace("step", "ｓｔｅｐ"),
    "word processor": CLEAN.replace("bob", "o'b-b").replace("o'b-b", "o’b–b", 1).replace("3,well", "3,well\u200b"),
    "other names": CLEAN.replace(HEADER, "Patient ID,STAGE,Obs,Treatment,Outcome,Done"),
    "words for flags": CLEAN.replace(",0\n", ",FALSE\n").replace(",1\n", ",True\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,,,-1190.75,\n",
    "unnamed totals": CLEAN + "all,9,all,all,-1190.75,1\n",
    "ISO dates": with_steps("2024-12-31", "2025-01-01T01:00:00+02:00", "2025-01-01 00:00:00"),
    "day first": with_steps("02/01/2024", "01/02/2024", "13/02/2024"),
    "month names": with_steps("Jan 9, 2024", "Feb 1, 2024", "Apr 1, 2024"),
    "numbered words": with_steps("Week 2", "Week 10", "Week 11"),
}


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, text):
    assert_clean(read(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",2,0", ",,0"), "'reward' is empty in row 4"),
        (CLEAN.replace(",2,0", ",NaN,0"), "'reward' is 'NaN' in row 4"),
        (CLEAN.replace(",2,0", ",two,0"), "'reward' is 'two' in row 4"),
        (CLEAN.replace("1,ill", "1,"), "'state' is empty in row 4"),
        (CLEAN.replace("ill,wait", "ill, "), "'action' is empty in row 4"),
        ("state,action,reward\n1,0,1\nNA,0,1\n2,1,1", "'state' is 'NA' in row 3"),
        (CLEAN.replace("bob,3", "bob,2"), "'bob' has '2' in column 'step' twice: in row 5 and row 6"),
        (CLEAN.replace("2,0\n", "2,1\n"), "Episode 'bob' goes on in row 5"),
        (CLEAN.replace("2,0\n", "2,maybe\n"), "'terminated' is 'maybe' in row 4"),
        (CLEAN + "bob,4,ill,wait,0,0\nbob,6,ill,wait,0,0", "jumps from 4 to 6"),
        (CLEAN.replace("terminated", "other"), "--short-episodes"),
        (CLEAN.replace("0.5", "0,5"), "Row 2 does not have one cell for each"),
        (CLEAN[:-3], "Row 6 does not have one cell for each"),
        ('action,reward,note\na,1,"open\nb,2,x\nc,3,y\n', "quote"),
        ("action;reward\na;1.250\nb;3", "--decimal"),
        (with_steps("02/01/2024", "01/02/2024", "03/03/2024"), "day or the month first"),
        (CLEAN.replace("1,ill", "1,Ill"), "'Ill' .column 'state', row 4. and 'ill' .column 'state', row 3."),
        (CLEAN.replace("ill,wait", "ill,wait."), "'wait.' .column 'action', row 4. differ only"),
        (CLEAN.replace("bob,3", "bob.,3"), "--lookalikes"),
        (CLEAN.replace("reward", "gain"), "no reward column"),
        (CLEAN.replace("state", "health"), "no state column among 'health'"),
        (CLEAN.replace("state", "Action"), "could each be the action"),
        ("action,reward\na,1\nb,2\nTotal,4", "row of totals"),
        ("action,reward\n0.13,1\n-0.7,1\n0.55,0", "Actions must be discrete"),
        ("action_0,action_1,reward\n1,2,3", "Actions must be discrete"),
        ("state,action,reward,next_state\n0,0,1,1\n0,0,1,1", "--horizon"),
        (HEADER, "no rows"),
        ("\n", "empty"),
        (CLEAN.replace("ill", "mé").encode("latin-1"), "--encoding"),
    ],
)
def test_bad_or_ambiguous_input_names_its_cause(read, text, message):
    with pytest.raises(jp.InputError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    assert read("action;reward\na;1.250\nb;3", decimal="comma").reward.tolist() == [1250, 3]
    assert_clean(read(CLEAN.replace("1,ill", "1,ill."), lookalikes="merge"))
    assert read(CLEAN.replace("1,ill", "1,Ill"), lookalikes="merge").num_states == 2
    assert read(CLEAN.replace("1,ill", "1,Ill").replace("3,well", "3,well."), lookalikes="keep").num_states == 4
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    assert_clean(read(CLEAN.replace("state", "health"), state="Health"))
    assert_clean(read(CLEAN.replace("terminated", "other"), short_episodes="ended"))
    assert not read(CLEAN.replace("terminated", "other"), short_episodes="cut").terminated.any()
    with pytest.raises(jp.InputError, match="Did you mean 'reward'"):
        read(CLEAN, reward="rewrd")
    with pytest.raises(jp.InputError, match="choose one of: ended, cut"):
        read(CLEAN, short_episodes="end")


def test_every_format_gives_the_same_log(read, tmp_path):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    assert_clean(read(gzip.compress(CLEAN.encode()), "log.csv.gz"))
    frame = pandas.read_csv(tmp_path / "log.csv.gz")
    frame.to_parquet(tmp_path / "log.parquet")
    for source in (frame, other := polars.from_pandas(frame), other.to_arrow(), tmp_path / "log.parquet"):
        assert_clean(jp.read_log(source))
    assert_clean(jp.read_log(frame.to_dict("list")))
    assert_clean(read("\n".join(map(json.dumps, frame.to_dict("records"))), "log.jsonl"))
    with pytest.raises(jp.InputError, match="cannot be read"):
        read(CLEAN, "broken.parquet")


def test_labels_keep_their_identity(read):
    log = read("state,action,reward,next_state,done\n9007199254740993,07,0,1.0,0\n1,7,0,,1\n9007199254740992,7,0,,1")
    assert log.labels.states == [["1", "9007199254740992", "9007199254740993"]] and log.labels.actions == ["07", "7"]
    assert log.state.tolist() == [2, 0, 1] and log.next_state[0] == 0 and log.lengths.tolist() == [2, 1]
    assert read("action,reward\nx2,0\nx²,0\nＢ,0\n.-,0\n.-.,0").labels.actions == [".-", ".-.", "Ｂ", "x2", "x²"]


def test_states_may_be_several_columns_or_numbers(read, rng):
    log = read("a,b,action,reward\nx,1,0,0\ny,1,0,0\nx,2,0,0\nx,1,0,0", state=["a", "b"])
    assert log.labels.state_names()[log.state].tolist() == ["x | 1", "y | 1", "x | 2", "x | 1"] and log.vectors is None
    size, kind = rng.random(50), rng.choice(["cat", "dog"], 50)
    log = jp.read_log({"size": size, "kind": kind, "action": np.zeros(50), "reward": size}, state=["size", "kind"])
    assert_array_equal(log.vectors[log.state], np.column_stack([size, kind == "cat", kind == "dog"]))


def test_flat_arrays_never_lead_into_the_next_episode(rng, tmp_path):
    seen = rng.random((40, 2))
    stops = {"terminals": np.arange(40) == 9, "timeouts": np.arange(40) == 24}
    np.savez(tmp_path / "log.npz", observations=seen, actions=np.zeros(40, int), rewards=np.ones(40), **stops)
    log = jp.read_log(tmp_path / "log.npz")
    assert log.lengths.tolist() == [10, 15, 15] and np.flatnonzero(log.next_state < 0).tolist() == [24, 39]
    assert_array_equal(log.vectors[log.next_state[:9]], seen[1:10])


def test_a_minari_dataset_is_read_and_a_short_episode_refused(tmp_path, monkeypatch):
    minari, spaces = pytest.importorskip("minari"), pytest.importorskip("gymnasium").spaces
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def dataset(name, observations):
        columns = {"actions": [0, 1], "rewards": [1.0, 2.0], "terminations": [False] * 2, "truncations": [False, True]}
        episodes = [minari.data_collector.EpisodeBuffer(observations=x, **columns) for x in ([0, 1, 2], observations)]
        with warnings.catch_warnings(action="ignore"):
            return minari.create_dataset_from_buffers(
                name, episodes, observation_space=spaces.Discrete(3), action_space=spaces.Discrete(2)
            )

    for source in (dataset("good-v0", [2, 0, 1]), tmp_path / "good-v0"):
        log = jp.read_log(source)
        assert (log.state.tolist(), log.next_state.tolist()) == ([0, 1, 2, 0], [1, 2, 0, 1])
    with pytest.raises(jp.InputError, match="episode 1 has 2 observations and 2 actions"):
        jp.read_log(dataset("short-v0", [2, 0]))


def test_a_known_model_is_read_and_checked(tmp_path):
    rows = (
        "from state,action,to state,probability,reward\na,go,b,0.5,-1\na,go,a,0.25,-1\na,go,a,0.25,-9\na,stay,a,1,-4\n"
    )
    (tmp_path / "model.csv").write_text(rows)
    mdp, labels, _ = jp.read_mdp(tmp_path / "model.csv", horizon=2)
    assert jp.plan(mdp).value == -3 + 0.5 * -3 and labels.states == [["a", "b"]]
    with pytest.raises(jp.InputError, match="known model"):
        jp.read_log(tmp_path / "model.csv")
    (tmp_path / "model.csv").write_text(rows.replace("0.5", "0.9"))
    with pytest.raises(jp.InputError, match=r"state 'a' and action 'go' .* sum to 1\.4"):
        jp.read_mdp(tmp_path / "model.csv", horizon=2)
