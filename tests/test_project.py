import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import QUICK

from jaxrl_pess.study import spec

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def python(code, env=QUICK):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_in_the_docs_run(page):
    python("\n".join(blocks(page, "python")), None if page.name == "README.md" else QUICK)


def test_the_specs_in_the_docs_load(tmp_path):
    texts = [text for page in PAGES for text in blocks(page, "toml")]
    assert texts
    for text in texts:
        (tmp_path / "spec.toml").write_text(text)
        assert spec.load(str(tmp_path / "spec.toml")).groups


def test_importing_has_no_side_effects():
    python("""
import sys, jax
before = dict(jax.config.values)
import jaxrl_pess
assert not {"duckdb", "typer", "matplotlib", "jinja2", "gymnasium", "numba"} & set(sys.modules)
assert all(jax.config.values[name] == value for name, value in before.items())
assert not jax.live_arrays()
""")


def test_the_benchmarks_agree_with_their_peers_without_optional_packages():
    python("""
import sys
sys.modules.update(duckdb=None, gymnasium=None, quantecon=None, sklearn=None)
import numpy as np
from benchmarks import jobs, timing
timing._REPEATS = 1
jobs._datasets = lambda *_, **__: 60
shapes = {"tabular": (5, 3, 4, 30), "linear": (5, 3, 2, 4, 30), "planning": (5, 3, 4)}
shapes |= {"kernel": (6, 2, 2, 2), "continuous": (3, 2, 3, 20), "pspo": (3, 2, 3, 9), "cppo": (2, 2, 2)}
for name, shape in shapes.items():
    assert timing.measure(jobs.JOBS[name][0](np.random.default_rng(0), *shape)).agrees, name
""")


def test_the_docs_name_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", "".join(page.read_text(encoding="utf-8") for page in PAGES)))
    code = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "tests").glob("test_*.py"))
    assert named and named <= set(re.findall(r"def (test_\w+)", code))
