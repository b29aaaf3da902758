"""jaxrl-pess collect"""

import contextlib
import json
import re
import tomllib
from pathlib import Path
from typing import Annotated

import jax
import typer

from jaxrl_pess.cli import compiler
from jaxrl_pess.cli.errors import reporting_errors
from jaxrl_pess.cli.options import AsJson, Imports, Overwrite, import_all
from jaxrl_pess.cli.terminal import inert
from jaxrl_pess.core import InputError
from jaxrl_pess.io.saving.output import new_file, write_table
from jaxrl_pess.registry import Entry
from jaxrl_pess.registry.spelling import one_of
from jaxrl_pess.study.spec.behaviours import BEHAVIOURS
from jaxrl_pess.study.spec.environments import ENVIRONMENTS
from jaxrl_pess.study.spec.sample import log_columns


def collect(
    env: Annotated[str, typer.Argument(help=f"A Gymnasium id, or one of: {', '.join(ENVIRONMENTS.names)}.")],
    out: Annotated[Path, typer.Option(help="A new .csv, .tsv, .parquet or .jsonl file.")],
    episodes: Annotated[int, typer.Option(help="How many to log.")] = 1000,
    horizon: Annotated[int | None, typer.Option(help="The most steps in an episode.")] = None,
    epsilon: Annotated[
        float | None,
        typer.Option(help="How often the logger acts at random; by default 0.3, or on ICU-Sepsis its clinicians."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting of the environment, such as states=10. Repeatable."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Draws the model and the log.")] = 0,
    overwrite: Overwrite = False,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Write a simulated log, with a row for each decision."""
    compiler.configure()
    with reporting_errors(as_json), new_file(out, overwrite) as file:
        import_all(imports)
        given = dict(map(_setting, settings or [])) | ({} if horizon is None else {"horizon": horizon})
        place = {"key": jax.random.key(seed), "spec_folder": Path()}
        environment = ENVIRONMENTS.build(_environment(env, given), "the environment", **place)
        near_optimal = {"name": "epsilon-optimal", "epsilon": 0.3 if epsilon is None else epsilon}
        entry = "clinicians" if epsilon is None and environment.clinicians else near_optimal
        behaviour = BEHAVIOURS.build(entry, "the logger", environment=environment)
        columns = log_columns(seed, environment.problem, behaviour, episodes)
        write_table(file, columns, out.suffix.lower())
    rows = len(columns["step"])
    written = {"out": str(out), "episodes": episodes, "transitions": rows}
    described = f"Wrote {rows:,} decisions in {episodes:,} episodes to {out}"
    typer.echo(json.dumps(written) if as_json else inert(described))


def _environment(name: str, settings: Entry) -> Entry:
    """Return a study's entry for an environment. Of a Gymnasium id's settings, the unknown go to `gymnasium.make`."""
    if not re.search(r"-v\d+$", name):
        complaint = "The environment is a Gymnasium id such as FrozenLake-v1, or a built-in one, and cannot be"
        return settings | {"name": one_of(name, ENVIRONMENTS.names, complaint)}
    own = {key: value for key, value in settings.items() if key in ("horizon", "discount", "options")}
    options = {key: value for key, value in settings.items() if key not in own}
    return {"name": "gymnasium", "id": name, "horizon": 100, "options": options} | own


def _setting(text: str) -> tuple[str, object]:
    """Read a value as TOML, where a word needs no quotes, a list no brackets, and True may have its capital."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set is {text!r}; give KEY=VALUE, such as states=10.")
    for spelling in (value, value.lower(), f"[{value}]"):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return key.strip(), tomllib.loads(f"value = {spelling}")["value"]
    return key.strip(), value
