import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import QUICK, slow
from typer.testing import CliRunner

import jaxrl_pess as jp
from jaxrl_pess.cli import compiler
from jaxrl_pess.cli.main import app
from jaxrl_pess.study import spec

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def python(code, env=QUICK):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [PAGES[0], *(slow(x) for x in PAGES[1:] if blocks(x, "python"))], ids=lambda x: x.name)
def test_the_examples_in_the_docs_run(page):
    python("\n".join(blocks(page, "python")), None if page.name == "README.md" else QUICK)


@pytest.mark.slow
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
assert not {"duckdb", "typer", "matplotlib", "jinja2", "gymnasium", "numba", "sklearn"} & set(sys.modules)
assert all(jax.config.values[name] == value for name, value in before.items())
assert not jax.live_arrays()
""")


@pytest.mark.slow
def test_the_benchmarks_agree_with_their_peers_without_optional_packages(tmp_path):
    printed = python(f"""
import sys
sys.modules.update(duckdb=None, gymnasium=None, quantecon=None, sklearn=None)
from benchmarks import __main__, timing
timing.REPEATS, out = 1, {str(tmp_path / "run.json")!r}
for arguments in ["--jobs", "tabular", "planning", "pspo-finite", "tally", "--sizes", "small", "--drawn", "0",
                  "--batches", "1", "40", "--out", out], ["compare", out, out]:
    sys.argv[1:] = arguments
    assert not __main__.main()
""")
    assert "over 8 rows in both: 1.00×" in printed and (tmp_path / "run.png").exists()


def test_compiled_programs_are_cached_only_where_no_one_else_can_write(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "shared" / "cache")
    assert compiler.private_cache().parent.stat().st_mode & 0o777 == 0o700
    for folder in (tmp_path / "shared" / "cache", tmp_path / "shared"):
        folder.chmod(0o777)
        assert compiler.private_cache() is None
        folder.chmod(0o700)


def test_the_docs_link_to_what_exists_and_list_every_public_name():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            linked = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
            assert linked.exists() and (not anchor or anchor in [x.lower().replace(" ", "-") for x in headings]), linked
    assert set(jp.__all__) <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")))


def test_the_commands_in_the_readme_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = re.findall(
        r"^jaxrl-pess ((?:collect|fit|act) [^#\n]*)", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE
    )
    assert [CliRunner().invoke(app, command).exit_code for command in commands] == [0, 0, 0]


def test_the_docs_name_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", "".join(page.read_text(encoding="utf-8") for page in PAGES)))
    code = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "tests").glob("test_*.py"))
    assert named and named <= set(re.findall(r"def (test_\w+)", code))
