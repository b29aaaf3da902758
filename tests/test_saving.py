import json
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_pess as jp
from jaxrl_pess import estimators

STORED = Path(__file__).parent / "stored"
KEY, STATES = jax.random.key(0), np.linspace(0.1, 0.9, 5)[:, None]
EXPECTED = json.loads((STORED / "policies.json").read_text())


def fitted(algorithm):
    market = jp.envs.HouseSelling(horizon=2)
    data = jp.collect(KEY, market, market.epsilon_optimal(1.0), 20)
    return jp.solve(algorithm, market.task, data).check().policy


def answers(policy):
    policy = policy.draw(KEY) if isinstance(policy, jp.Mixture) else policy
    return policy.table if isinstance(policy, jp.Policy) else getattr(policy, "q", policy)(0, STATES)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_policy_of_every_kind_opens_and_saves_again(name, tmp_path):
    """These files have format 1. A change to a policy's classes must migrate them, never remake them."""
    policy = jp.load_policy(STORED / f"{name}.npz").policy
    assert_allclose(answers(policy), EXPECTED[name], atol=1e-4)
    jp.save_policy(tmp_path / "again.npz", policy)
    assert eqx.tree_equal(jp.load_policy(tmp_path / "again.npz").policy, policy) or name == "fourier"


def test_a_part_of_one_s_own_is_asked_for_and_gets_its_weights_back(tmp_path):
    network, blank = (eqx.nn.MLP(1, 3, 4, 1, key=jax.random.key(seed)) for seed in (0, 1))
    policy = fitted(jp.PEVI(estimators.Linear(estimators.NetworkFeatures(network))))
    jp.save_policy(tmp_path / "policy.npz", policy)
    with pytest.raises(jp.InputError, match="code of your own"):
        jp.load_policy(tmp_path / "policy.npz")
    assert_array_equal(answers(jp.load_policy(tmp_path / "policy.npz", own=[blank]).policy), answers(policy))
    with pytest.raises(jp.InputError, match="exists"):
        jp.save_policy(tmp_path / "policy.npz", policy)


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
    foreign = json.dumps({"policy": {"class": "Popen", "fields": {}}, "labels": None}).encode()
    for version, message in ((1, "damaged"), (3, "Upgrade")):
        np.savez(path, format_version=version, contents=np.frombuffer(foreign, np.uint8))
        with pytest.raises(jp.InputError, match=message):
            jp.load_policy(path)
