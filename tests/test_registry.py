"""Names and their settings. The annotations here are text, as in many users' files."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxrl_pess as jp
from jaxrl_pess.estimators import KernelFunction
from jaxrl_pess.registry import ALGORITHMS, building

SPEC = """
replications = 6
episodes = 10
env = { name = "bandit", means = [0.4, 0.6], noise = "bernoulli" }
behaviour = "uniform"
algorithms = [{ name = "Timid", boldness = [4, 0.5] }]
"""


@pytest.fixture(autouse=True)
def no_added_names(monkeypatch):
    for registry in building._registries:
        monkeypatch.setattr(registry, "_added", {})


def study(tmp_path, text):
    (tmp_path / "spec.toml").write_text(text)
    return jp.Study.from_toml(tmp_path / "spec.toml")


def define(scale):
    @jp.register("timid")
    def timid(boldness: float = 1.0) -> jp.Algorithm:
        return jp.PEVI(beta=scale / boldness)


def test_a_registered_algorithm_sweeps_and_an_edit_to_it_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxrl_pess.study.results.page.write_report", lambda folder, record: None)
    define(2)
    results = study(tmp_path, SPEC).run(tmp_path / "out")
    assert results.cells == [{"algorithm": "timid", "boldness": x, "episodes": 10} for x in (4, 0.5)]
    mdp = jp.envs.bandit([0.4, 0.6], jp.Bernoulli())
    data = jp.collect(jp.keys(0, 6)[5], mdp, jp.envs.uniform(mdp), 10)
    alone = [jp.solve(jp.PEVI(beta=beta), mdp.task, data).value for beta in (0.5, 4)]
    assert_allclose(results.values("estimate")[:, 5], alone, atol=1e-6)
    assert alone[0] > alone[1]

    define(2)
    study(tmp_path, SPEC).run(tmp_path / "out")
    define(3)
    with pytest.raises(jp.InputError, match="other settings for: trial"):
        study(tmp_path, SPEC).run(tmp_path / "out")


def test_settings_are_a_constructors_arguments_and_nest():
    @jp.register("scaled")
    class Scaled(KernelFunction):
        inner: KernelFunction
        factor: float = 1.0

        def __call__(self, x, y):
            return self.factor * self.inner(x, y)

    kernel = {"name": "scaled", "inner": {"name": "polynomial", "degree": 3.0}, "factor": 2}
    cppo = ALGORITHMS.build({"name": "CPPO_paper", "epochs": 3, "steps": 7, "model": {"name": "gp", "kernel": kernel}})
    expected = jp.models.GP(Scaled(jp.estimators.PolynomialKernel(3), 2.0))
    assert (cppo.epochs, cppo.steps) == (3, 7)
    assert jax.tree.flatten(cppo) == jax.tree.flatten(jp.CPPO.paper(expected, epochs=3, steps=7))


def test_an_algorithm_of_an_unknown_kind_gets_episodes_however_many(tmp_path):
    @jp.register("timid")
    class Own(jp.Algorithm):
        boldness: float

        def run(self, task, data, key):
            return jp.PEVI(beta=self.boldness).run(task, data, key)

    huge = SPEC.replace("= 10", "= 2e6")
    shapes = [
        jax.eval_shape(study(tmp_path, text).plan.groups[0].trial.draw, jax.random.key(0)).action.shape
        for text in (huge, huge.replace("Timid", "pevi").replace("boldness", "beta"))
    ]
    assert shapes[0] == (2_000_000, 1) and np.prod(shapes[1]) < 100


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"boldnes": 1}, "'timid' has no setting 'boldnes'. Did you mean 'boldness'?"),
        ({"boldness": "high"}, "boldness is 'high'; it must be a number"),
        ({"mood": "clam"}, "Did you mean 'calm'?"),
        ({"policy": 3}, "policy is 3; it must be given in Python"),
        ({"estimator": {"name": "linear", "features": {"name": "tile", "scale": 2}}}, "has no setting 'scale'"),
        ({"mood": "lost"}, "'timid' returned NoneType; it must return Algorithm"),
    ],
)
def test_a_bad_setting_gives_one_message(entry, message):
    @jp.register("timid")
    def timid(
        estimator: jp.estimators.Linear | None = None,
        boldness=1.0,
        mood: Literal["calm", "lost"] = "calm",
        policy: jp.Policy | None = None,
    ):
        return None if mood == "lost" else jp.PEVI(estimator, beta=1 / boldness)

    with pytest.raises(jp.InputError) as raised:
        ALGORITHMS.build({"name": "timid"} | entry)
    assert message in str(raised.value)


def test_what_cannot_be_registered_is_explained():
    def other() -> jp.PEVI: ...

    def number() -> str: ...

    def unreadable(x: Missing) -> jp.PEVI: ...

    define(1)
    for name, maker, message in [
        ("Plug_In", other, "'plug-in' is taken by a built-in one"),
        ("TIMID", other, "'timid' is taken by .*define.<locals>.timid"),
        ("new", number, "makes no algorithm"),
        ("new", unreadable, "'Missing' is not defined"),
        (other, other, "register needs a name"),
    ]:
        with pytest.raises(jp.InputError, match=message):
            jp.register(name)(maker)
    assert ALGORITHMS.names[-2:] == ["cloning", "timid"]


def test_the_manual_has_every_name_and_setting():
    import jaxrl_pess.study  # noqa: F401 (for its environments, behaviours and diagnostics)

    manual = (Path(__file__).parents[1] / "docs" / "studies.md").read_text()
    given = {"key", "environment", "behaviour", "centre", "spec_folder"}
    for registry in building._registries:
        for name, maker in registry._built_in.items():
            for word in {name, *building._parameters(maker)} - given:
                assert any(f"`{word}{end}" in manual for end in "` ") or f'"{word}"' in manual, (name, word)
