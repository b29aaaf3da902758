"""What commands write: whole files, one writer at a time, and text that a terminal only shows."""

import os
import signal
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import pytest
from conftest import QUICK
from typer.testing import CliRunner

import jaxrl_pess as jp
from jaxrl_pess.cli.main import app
from jaxrl_pess.io.saving.output import new_file, new_folder

NAMES = ("a", "b")
TITLE = "\x1b]0;title\x07\x9b2J"
SHOWN = r"\x1b]0;title\x07\x9b2J"
# It kills itself with three outputs open, while it moves the second file of a fourth into place.
KILLED = """
import os, signal, sys
from pathlib import Path
from jaxrl_pess.io.saving.output import new_file, new_folder
root, names, replace = Path(sys.argv[1]), ("a", "b"), Path.replace
def dying(source, target):
    if len(list(source.parent.iterdir())) == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(source, target)
Path.replace = dying
with new_folder(root / "old", names) as old, new_folder(root / "new") as new, new_file(root / "file", True) as file:
    with new_folder(root / "moving", names) as moving:
        for path in (old / "a", new / "a", file, moving / "a", moving / "b"):
            path.write_text("killed")
"""


def write(folder, text, replaceable=NAMES):
    with new_folder(folder, replaceable) as draft:
        for name in NAMES:
            (draft / name).write_text(text)


def contents(folder):
    return {str(x.relative_to(folder)): x.read_text() if x.is_file() else None for x in folder.rglob("*")}


def test_after_a_kill_nothing_is_lost_and_the_same_write_works(tmp_path):
    for name in ("old", "moving"):
        write(tmp_path / name, "first")
    (tmp_path / "file").write_text("first")
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == -signal.SIGKILL
    assert contents(tmp_path).items() >= {"old/a": "first", "old/b": "first", "file": "first"}.items()

    with pytest.raises(KeyError), new_folder(tmp_path / "moving", NAMES):
        raise KeyError
    assert contents(tmp_path / "moving") == dict.fromkeys(NAMES, "killed")
    write(tmp_path / "old", "again")
    write(tmp_path / "new", "again", replaceable=())
    with new_file(tmp_path / "file", overwrite=True) as draft:
        draft.write_text("again")
    assert contents(tmp_path / "old") == contents(tmp_path / "new") == dict.fromkeys(NAMES, "again")
    assert sorted(x.name for x in tmp_path.iterdir()) == ["file", "moving", "new", "old"]


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_writers_one_wins_and_one_is_told(exists, tmp_path):
    if exists:
        write(tmp_path / "out", "old")
    with new_folder(tmp_path / "out", NAMES) as folder, new_file(tmp_path / "file") as file:
        for path in (folder / "a", file):
            path.write_text("first")
        for _ in range(2):  # one that is refused must not free the lock
            with pytest.raises(jp.InputError, match="Another process"):
                write(tmp_path / "out", "second")
            with pytest.raises(jp.InputError, match="Another process"), new_file(tmp_path / "file"):
                pass
    assert contents(tmp_path) == {"file": "first", "out": None, "out/a": "first"}


def test_what_appears_meanwhile_is_kept_and_so_are_the_results(tmp_path):
    with pytest.raises(jp.InputError, match="out-kept"), new_folder(tmp_path / "out") as draft:
        (draft / "a").write_text("ours")
        (tmp_path / "out").mkdir()
        (tmp_path / "out" / "a").write_text("theirs")
    assert contents(tmp_path) == {"out": None, "out/a": "theirs", "out-kept": None, "out-kept/a": "ours"}


def test_only_replaceable_files_are_removed(tmp_path):
    (left := tmp_path / ".out-0123abcd.partial").mkdir()  # what a kill left in version 0.1
    write(tmp_path, "first")
    (tmp_path / "b").unlink()
    (tmp_path / "b").mkdir()
    with pytest.raises(jp.InputError, match="never replaced"):
        write(tmp_path, "second")
    assert contents(tmp_path) == {left.name: None, "a": "first", "b": None}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), color=True)


def on_a_terminal(*arguments):
    reader, terminal = os.openpty()
    code = "from jaxrl_pess.cli.main import app; app()"
    subprocess.run([sys.executable, "-c", code, *arguments], stdout=terminal, stderr=terminal, env=QUICK, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # a terminal's end is an error on Linux
        while part := os.read(reader, 4096):
            shown += part
    os.close(reader)
    return shown.decode()


@pytest.mark.slow
def test_escapes_in_a_log_are_shown_on_a_terminal_and_kept_in_data(tmp_path):
    log, states, out = tmp_path / "log.csv", tmp_path / "states.csv", tmp_path / f"out{TITLE}"
    log.write_text("state,action,reward\n" + f"s,{TITLE},1\ns,wait,0\n" * 20, encoding="utf-8")
    states.write_text("state\ns\n")
    fitted, refused = command("fit", log, "--out", out), command("fit", log, "--out", out)
    assert (fitted.exit_code, refused.exit_code) == (0, 2)
    for text in (fitted.output, refused.output, on_a_terminal("act", out, states, "--step", "0")):
        assert SHOWN in text and not set(text) & set("\x1b\x07\x9b")
    assert TITLE in command("act", out, states, "--step", "0").stdout


@pytest.mark.slow
def test_escapes_in_a_studys_label_are_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spec.toml").write_text("""
        replications = 2
        episodes = 4
        env = { name = "bandit", means = [0, 1] }
        behaviour = "uniform"
        algorithms = [{ name = "cloning", label = "\\u001b]0;title\\u0007\\u009b2J" }]
    """)
    with pytest.warns(UserWarning, match="Glyph") as caught:
        shown = command("study", "spec.toml").stdout
    shown += "".join(warnings.formatwarning(x.message, x.category, x.filename, x.lineno) for x in caught)
    assert SHOWN in shown and "\x1b]" not in shown and "(\x1b)" not in shown
