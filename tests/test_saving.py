import ast
import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stored import own_parts

import jaxrl_pess as jp
from jaxrl_pess import estimators, registry
from jaxrl_pess.io.saving.records import RECORDS

STORED = Path(__file__).parent / "stored"
KEY, STATES = jax.random.key(0), np.linspace(0.1, 0.9, 5)[:, None]
EXPECTED = json.loads((STORED / "policies.json").read_text())
# What the version that wrote each file answered at these states, of which the last is far from every log.
ASKED = np.array([[0.1, 0.5], [0.35, 0.2], [0.6, 0.8], [0.9, 0.4], [40.0, -40.0]])
ANSWERED = {
    f"{path.parent.name}/{name}": answers
    for path in sorted(STORED.glob("*/expected.json"))
    for name, answers in json.loads(path.read_text()).items()
}


def fitted(algorithm):
    market = jp.envs.HouseSelling(horizon=2)
    data = jp.collect(KEY, market, market.epsilon_optimal(1.0), 20)
    return jp.solve(algorithm, market.task, data).check().policy


def answers(policy):
    policy = policy.draw(KEY) if isinstance(policy, jp.Mixture) else policy
    if isinstance(policy, jp.Policy):
        return policy.table
    return policy(0, STATES) if np.isnan(q := policy.q(0, STATES)).all() else q


def contents_of(path):
    with np.load(path) as file:
        return json.loads(file["contents"].tobytes()), {name: file[name] for name in file if name != "contents"}


def write(path, contents, arrays):
    np.savez(path, contents=np.frombuffer(json.dumps(contents).encode(), np.uint8), **arrays)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_policy_of_every_kind_opens_and_saves_again(name, tmp_path):
    """These files have format 1. A change to a policy's classes must migrate them, never remake them."""
    policy = jp.load_policy(STORED / f"{name}.npz").policy
    assert_allclose(answers(policy), EXPECTED[name], atol=1e-4)
    jp.save_policy(tmp_path / "again.npz", policy)
    assert eqx.tree_equal(jp.load_policy(tmp_path / "again.npz").policy, policy) or name == "fourier"


@pytest.mark.parametrize("name", [pytest.param(x, marks=[] if "format-2" in x else pytest.mark.slow) for x in ANSWERED])
def test_a_stored_policy_gives_the_advice_that_it_gave_when_it_was_written(name, tmp_path):
    """It is asked after a second saving, so that both the old file and a new one are tried."""
    expected, own = dict(ANSWERED[name]), own_parts.own_for(Path(name).name)
    with jax.enable_x64(name.endswith("float64")):
        first = jp.load_policy(STORED / f"{name}.npz", own)
        jp.save_policy(tmp_path / "again.npz", first.policy, first.labels)
        advisor = jp.load_policy(tmp_path / "again.npz", own)
        if "asked" in expected:
            assert advisor.act(expected.pop("asked"), seed=0).action.tolist() == expected.pop("actions")
        policy = advisor.policy.draw(KEY) if isinstance(advisor.policy, jp.Mixture) else advisor.policy
        for question, answer in expected.items():
            found = policy if question == "probabilities" else getattr(policy, question)
            if not isinstance(policy, jp.Policy):
                found = [found(step, ASKED) for step in range(len(answer))]
            tolerance = 1e-10 if name.endswith("float64") else 1e-5
            assert_allclose(np.array(found, float), np.array(answer, float), rtol=tolerance, atol=tolerance)


def test_the_stored_files_of_this_format_hold_every_record_and_the_manual_describes_it():
    stored = " ".join(json.dumps(contents_of(path)[0]) for path in STORED.glob("format-2/*.npz"))
    manual = (STORED.parents[1] / "docs" / "logs.md").read_text()
    for tag, form in RECORDS.items():
        assert f'"type": "{tag}"' in stored
        assert not [word for word in (tag, *form.axes) if f"`{word}`" not in manual]


@pytest.mark.parametrize("name", ["paper-kernel", "delta-kernel", "polynomial-kernel"])
def test_a_reader_written_from_the_manual_finds_the_same_values(name):
    contents, arrays = contents_of(STORED / "format-2" / f"{name}.npz")
    policy = json.loads(
        json.dumps(contents["policy"]), object_hook=lambda x: arrays[f"array_{x['array']}"] if "array" in x else x
    )
    found = [[[q_by_hand(policy, step, state, action) for action in (0, 1)] for state in ASKED] for step in (0, 1)]
    assert_allclose(found, ANSWERED[f"format-2/{name}"]["q"], atol=1e-4)


def q_by_hand(policy, step, state, action):
    regression, box = policy["regression"], policy["support"]
    fit = min(step, len(regression["ridge"]) - 1)
    ridge, x = regression["ridge"][fit], features_by_hand(regression["features"], state)
    if regression["type"] == "kernel-regression":
        x, kernel, group = np.append(x, action), regression["kernel"], 0
        basis = np.array([kernel_by_hand(kernel, x, point) for point in regression["points"][fit, 0]])
        variance = kernel_by_hand(kernel, x, x)
        squared_width = (variance - np.sum((basis @ regression["whitener"][fit, 0]) ** 2)) / ridge
    else:
        basis, variance, group = x, x @ x, action
        squared_width = np.sum((x @ regression["factor"]["whitener"][fit, group]) ** 2)
    anchor, low, high = (policy[name][step] for name in ("anchor", "low", "high"))
    mean = anchor + basis @ policy["coefficients"][step, group]
    beta = policy["rule"]["penalty"]["beta"]
    penalty, left = beta * np.sqrt(squared_width), ridge * squared_width / variance
    if policy["rule"]["type"] == "pevi-paper":
        return np.clip(mean - penalty, low, high) + (0 if policy["origin"] is None else policy["origin"][step])
    if left > 0.999 or np.any((state < box["least"][step]) | (state > box["most"][step])):
        return policy["origin"][step] + low
    spread = np.sqrt(np.log(2) * policy["residual_squares"][step] / policy["degrees_of_freedom"][step])
    return policy["origin"][step] + np.clip(mean - spread * penalty - beta * anchor * left**2, low, high)


def features_by_hand(record, state):
    if record["type"] == "state-landmarks":
        x = features_by_hand(record["features"], state)
        return [kernel_by_hand(record["kernel"], x, point) for point in record["points"]] @ record["whitener"]
    x = (state - record["centre"]) / record["scale"]
    if record["type"] == "tiles":  # of one tiling, which has no shift
        cell = np.clip(np.floor((x / 5 + 0.5) * record["tiles"]), 0, record["tiles"] - 1).astype(int)
        return np.eye(record["tiles"] ** 2)[cell[0] + record["tiles"] * cell[1]]
    return np.append(1, x) if record["type"] == "monomials" else x


def kernel_by_hand(record, x, y):
    match record["type"]:
        case "same-action":
            return (x[-1] == y[-1]) * kernel_by_hand(record["kernel"], x[:-1], y[:-1])
        case "rbf":
            return np.exp(-np.sum((x - y) ** 2) / 2 / record["lengthscale"] ** 2)
        case "polynomial":
            return (x @ y + record["offset"]) ** record["degree"]
    return float(np.all(x == y))


def test_no_file_names_a_class_or_a_private_field(tmp_path):
    trees = [ast.parse(path.read_text()) for path in Path(jp.__file__).parent.rglob("*.py")]
    classes = {node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}
    classes |= set(vars(own_parts))
    for name in ("format-1/every-own-part", "format-1/rollouts-mixture", "class-named-2/fit-kernel"):
        policy = jp.load_policy(STORED / f"{name}.npz", own_parts.own_for(Path(name).name)).policy
        jp.save_policy(tmp_path / "policy.npz", policy, overwrite=True)
        words = json.dumps(contents_of(tmp_path / "policy.npz")[0]).split('"')[1::2]
        assert not [word for word in words if (word in classes and word[0].isupper()) or word[0] == "_"]


def test_a_part_of_one_s_own_is_asked_for_and_gets_its_weights_back(tmp_path):
    network, blank = (eqx.nn.MLP(1, 3, 4, 1, key=jax.random.key(seed)) for seed in (0, 1))
    policy = fitted(jp.PEVI(estimators.Linear(estimators.NetworkFeatures(network))))
    jp.save_policy(tmp_path / "policy.npz", policy)
    with pytest.raises(jp.InputError, match="code of your own"):
        jp.load_policy(tmp_path / "policy.npz")
    assert_array_equal(answers(jp.load_policy(tmp_path / "policy.npz", own=[blank]).policy), answers(policy))
    with pytest.raises(jp.InputError, match="does not act as it did"):
        jp.load_policy(tmp_path / "policy.npz", own=[eqx.nn.MLP(1, 3, 4, 1, jnp.cos, key=KEY)])
    with pytest.raises(jp.InputError, match="exists"):
        jp.save_policy(tmp_path / "policy.npz", policy)


class Timid(jp.PlugIn):
    caution: float
    power: int = eqx.field(static=True)

    def __init__(self, estimator=None, caution=0.0, power=1):
        super().__init__(estimator)
        self.caution, self.power = caution, power

    def choose(self, step):
        mean = step.estimate.mean - self.caution * step.estimate.width**self.power
        return super().choose(step._replace(estimate=step.estimate._replace(mean=mean)))


class Bold(Timid):
    def choose(self, step):
        return jp.PlugIn.choose(self, step)


def test_a_method_of_one_s_own_gets_its_settings_back_from_its_class_or_its_name(tmp_path, monkeypatch):
    policy, path = fitted(Timid(estimators.Linear(estimators.PolynomialFeatures(1)), 0.7, 2)), tmp_path / "policy.npz"
    with monkeypatch.context() as patch:
        patch.setattr(registry.ALGORITHMS, "_added", {})
        jp.register("timid")(Timid)
        jp.save_policy(path, policy)
        assert_array_equal(answers(jp.load_policy(path).policy), answers(policy))
    assert_array_equal(answers(jp.load_policy(path, own=[Timid()]).policy), answers(policy))
    for wrong in ([], [jp.PlugIn()], [Bold()], [own_parts.Squared(1.0)], [own_parts.known_rewards]):
        with pytest.raises(jp.InputError, match="code of your own"):
            jp.load_policy(path, own=wrong)


class Coin(jp.ContinuousPolicy):
    heads: jax.Array

    def __call__(self, step, state):
        return jnp.stack([self.heads, 1 - self.heads])

    def unless_failed(self, ok):
        return self


def test_a_policy_class_of_one_s_own_is_saved_but_a_solution_is_not(tmp_path):
    jp.save_policy(tmp_path / "policy.npz", Coin(jnp.array(0.25)))
    assert jp.load_policy(tmp_path / "policy.npz", own=[Coin(jnp.array(1.0))]).policy.act(0, [0.0]) == 1
    with pytest.raises(jp.InputError, match="is no policy"):
        jp.save_policy(tmp_path / "task.npz", jp.Task(1, 1, 1))


def test_random_features_stay_the_same_in_another_precision():
    policy = jp.load_policy(STORED / "format-1" / "float64.npz").policy
    assert_allclose(policy.q(0, ASKED), ANSWERED["format-1/float64"]["q"][0], atol=1e-4)
    with jax.enable_x64(True):
        for name in ("fourier", "rollouts"):
            assert_allclose(answers(jp.load_policy(STORED / f"{name}.npz").policy), EXPECTED[name], atol=1e-4)


@pytest.mark.parametrize("name", ["paper-kernel", "polynomial-kernel", "grid", "rollouts-mixture", "cloned-table"])
def test_a_file_with_any_array_cut_short_is_refused(name, tmp_path):
    contents, arrays = contents_of(STORED / "format-2" / f"{name}.npz")
    for cut, array in arrays.items():
        if array.ndim and array.shape[-1] > 2:  # an axis of length 1 may stand for all steps
            write(tmp_path / "policy.npz", contents, arrays | {cut: array[..., :-1]})
            with pytest.raises(jp.InputError, match="damaged"):
                jp.load_policy(tmp_path / "policy.npz")
    if "horizon" in contents["policy"]:
        write(tmp_path / "policy.npz", contents | {"policy": contents["policy"] | {"horizon": 3}}, arrays)
        with pytest.raises(jp.InputError, match="damaged"):
            jp.load_policy(tmp_path / "policy.npz")


def test_a_damaged_foreign_or_newer_file_is_refused(tmp_path, rng):
    path, whole = tmp_path / "policy.npz", (STORED / "labelled.npz").read_bytes()
    original = jp.load_policy(STORED / "labelled.npz")
    for at in rng.integers(len(whole), size=60):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x5A]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                loaded = jp.load_policy(path)
            except jp.InputError as error:
                assert "damaged" in str(error) or "limit" in str(error)
            else:  # the byte was one that no reader uses
                assert loaded.labels == original.labels and eqx.tree_equal(loaded.policy, original.policy)
    for foreign in ({"class": "Popen", "fields": {}}, {"type": "Popen"}, {"type": "delta"}, 1):
        for version, message in ((1, "damaged"), (2, "damaged"), (3, "Upgrade")):
            write(path, {"policy": foreign, "labels": None}, {"format_version": version})
            with pytest.raises(jp.InputError, match=message):
                jp.load_policy(path)
