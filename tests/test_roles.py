"""Columns beside the state: `rest`, `adjust`, `ignore`, `unit` and the spare ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_pess as jp
from jaxrl_pess.io.reading import table

TRIAL = {
    "account_id": [7, 5, 9, 8],
    "age": [30, 40, 50, 70],
    "ward": ["b", "a", None, "b"],
    "treatment": [0, 1, 0, 1],
    "outcome": [1, 2, 3, 4],
}
FILLED = TRIAL | {"ward": list("baab")}
BANDIT = {name: TRIAL[name] for name in ("treatment", "outcome")}


def named(covariates):
    return [covariate.name for covariate in covariates]


def test_columns_that_may_be_the_state_are_asked_about():
    with pytest.raises(jp.InputError, match=r"among 'age', 'ward'\..*--state rest.*--adjust.*--ignore.*--state none"):
        jp.read_log(TRIAL)
    with pytest.raises(jp.InputError, match="among 'ward'"):
        jp.read_log(TRIAL, adjust="age")
    assert named(jp.read_log(TRIAL, state="none").spare) == ["account_id", "age", "ward"]
    assert named(jp.read_log(TRIAL, ignore="age,ward").spare) == ["account_id"]
    assert jp.read_log(TRIAL, ignore="rest").spare == ()
    assert named(jp.read_log(TRIAL, adjust="rest").adjusted) == ["age", "ward"]
    assert jp.read_log(TRIAL | {"pscore": [0, 0.5, 1, 0.5]}).propensity_column == "pscore"
    assert jp.read_log(BANDIT | {"Unnamed: 0": range(4), "study": ["x"] * 4}).spare == ()


def test_rest_and_commas_name_several_columns():
    for state in ("rest", "age,ward", "age, ward", ["age", "rest"]):
        assert jp.read_log(FILLED, state=state).labels.state_columns == ["age", "ward"]
    assert jp.read_log(FILLED, state="rest", unit="ward").labels.state_columns == ["age"]
    for name in ("rest", "age,ward"):
        assert jp.read_log(FILLED | {name: range(4)}, state=name).labels.state_columns == [name]
    log = jp.read_log(BANDIT | {"x": [0, 1, 2, 3], "next_x": [1, 2, 3, 0]}, state="rest", horizon=4)
    assert (log.labels.state_columns, log.next_state.tolist(), log.spare) == (["x"], [1, 2, 3, 0], ())
    assert jp.read_log(BANDIT | {"patient": [1, 1, 2, 2]}, ignore="patient").horizon == 1
    with pytest.raises(jp.InputError, match="'age' is given to both --state and --adjust"):
        jp.read_log(FILLED, state="age", adjust="age")
    with pytest.raises(jp.InputError, match="each take the rest"):
        jp.read_log(FILLED, state="rest", ignore="rest")


def test_covariates_keep_their_resolution_and_follow_the_rows():
    columns = BANDIT | {
        "episode": [3, 2, 1, 0],
        "ward": TRIAL["ward"],
        "clock": 1.7e9 + np.array([0.25, np.nan, 0.5, 1]),
        "account": [10**12, 10**12 + 1, 5, 5],
        "card": [2**60, 2**60 + 1, 5, 5],
        "born": ["2024-01-02", "2024-01-01", "NA", "2024-01-04"],
        "dose": ["1,5", "2,5", "<1", ""],
    }
    log = jp.read_log(columns, state="none")
    ward, clock, account, card, born, dose = log.spare
    assert ward.is_label and ward.values.tolist() == [1, 2, 0, 1]
    assert_array_equal(clock.values, np.array([0.5, 0, np.nan, -0.25], np.float32), strict=True)
    assert account.is_whole and np.diff(account.values).tolist() == [0, 10**12 - 4, -1]
    assert card.values.tolist() == [0, 0, 2, 1]
    assert_allclose(born.values / born.values[0], [1, np.nan, -0.5, 0])
    assert_array_equal(dose.values, [np.nan, np.nan, 0, -1])
    assert log.only(np.array([False, True, True, False])).spare[0].values.tolist() == [2, 0]
    with pytest.raises(jp.InputError, match="'dose' is '<1' in row 3"):
        jp.read_log(columns, state="none", adjust="dose")


def test_time_is_adjusted_for_only_where_it_says_more_than_the_step():
    (week,) = jp.read_log(BANDIT | {"week": [1, 1, 2, 5]}).adjusted
    assert np.diff(week.values).tolist() == [0, 1, 3]
    assert jp.read_log(BANDIT | {"patient": [1, 1, 2, 2], "week": [0, 4, 0, 4]}).adjusted == ()
    assert named(jp.read_log(BANDIT | {"patient": [1, 1, 2, 2], "week": [0, 4, 1, 5]}).adjusted) == ["week"]


def test_a_unit_groups_whole_episodes():
    log = jp.read_log(BANDIT | {"user_id": list("baab")}, unit="user_id")
    assert (log.horizon, log.unit.values.tolist(), log.is_unit_given) == (1, [1, 0, 0, 1], True)
    log = jp.read_log(BANDIT, unit="none", reward_range=(0, 4))
    assert log.unit is None and log.is_unit_given and log.is_range_given
    assert not jp.read_log(BANDIT).is_unit_given and not jp.read_log(BANDIT).is_range_given
    with pytest.raises(jp.InputError, match="Episode '2' has two values in column 'ward'"):
        jp.read_log(BANDIT | {"episode": [1, 1, 2, 2], "ward": list("aaab")}, unit="ward")
    with pytest.raises(jp.InputError, match="'ward' is empty in row 3"):
        jp.read_log(TRIAL, state="age", unit="ward")


def test_too_many_spare_cells_are_refused(monkeypatch):
    monkeypatch.setattr(table, "MOST_SPARE_CELLS", 11)
    with pytest.raises(jp.InputError, match="--ignore rest"):
        jp.read_log(TRIAL, state="none")
    assert len(jp.read_log(TRIAL, ignore="rest")) == 4


def test_two_spare_columns_of_one_name_are_both_kept(tmp_path):
    (tmp_path / "log.csv").write_text("state,x,action,x,reward\na,1,u,5,0\nb,2,v,9,1\na,4,v,5,1\n")
    first, second = jp.read_log(tmp_path / "log.csv").spare
    assert (first.name, first.values.tolist()) == ("x", [-1, 0, 2])
    assert (second.name, second.values.tolist()) == ("another x", [0, 4, 0])
    with pytest.raises(jp.InputError, match="2 columns are called 'x'"):
        jp.read_log(tmp_path / "log.csv", adjust="x")
