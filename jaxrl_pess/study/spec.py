"""Read a study's TOML into the objects that it names, checking everything before any work starts."""

import tomllib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jax

from jaxrl_pess.core.collect import check_log_size
from jaxrl_pess.core.mdp import MDP
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.status import InputError
from jaxrl_pess.study.catalogue import ALGORITHMS, BEHAVIOURS, ENVIRONMENTS, Method
from jaxrl_pess.study.settings import call_named, call_with, one_of, take

MOST_RESULT_ROWS = 10**8


@dataclass(frozen=True)
class Spec:
    """One model and logger, and the methods to compare on its logs."""

    name: str
    text: str
    seed: int
    replications: int
    episodes: list[int]
    mdp: MDP
    behaviour: Policy
    methods: dict[str, Method]


def named_studies() -> dict[str, Any]:
    files = (resources.files("jaxrl_pess.study") / "named").iterdir()
    return {file.name.removesuffix(".toml"): file for file in sorted(files, key=str) if file.name.endswith(".toml")}


def load(source: str) -> Spec:
    """Read the spec in a file, or the built-in one of this name."""
    file, named = Path(source), named_studies()
    if not file.is_file():
        file = named[one_of(source, named, "There is no file, and no built-in study, called")]
    try:
        text = file.read_text(encoding="utf-8-sig")
        table = tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{file.name} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file.name} is not valid TOML: {error}.") from None
    return call_with(_build, table, file.name, Path(file.name).stem, text)


def _build(
    name: str,
    text: str,
    *,
    replications: int,
    episodes: list[int],
    env: dict[str, Any],
    behaviour: dict[str, Any],
    algorithms: list[dict[str, Any]],
    seed: int = 0,
) -> Spec:
    if not 0 <= seed < 2**32:
        raise InputError(f"seed is {seed}; choose one from 0 to {2**32 - 1}.")
    if min(replications, len(algorithms), min(episodes, default=0)) < 1 or len(set(episodes)) < len(episodes):
        raise InputError("give at least one replication and one algorithm, and distinct, positive numbers of episodes.")
    rows = replications * len(episodes) * len(algorithms)
    if rows > MOST_RESULT_ROWS:
        raise InputError(f"the study has {rows:,} result rows; the limit is {MOST_RESULT_ROWS:,}. Split it by seed.")

    world = call_named(ENVIRONMENTS, env, "env", jax.random.key(seed))
    check_log_size(max(episodes), world.mdp.task.horizon)
    logger = call_named(BEHAVIOURS, behaviour, "behaviour", world)
    methods: dict[str, Method] = {}
    for entry in algorithms:
        label, settings = take(entry, "label")
        method = call_named(ALGORITHMS, settings, "algorithm", world)
        label = _describe(settings) if label is None else str(label)
        if label in methods:
            raise InputError(f"two algorithms are called {label!r}. Remove one, or give it a label.")
        methods[label] = method
    return Spec(name, text, seed, replications, episodes, world.mdp, logger, methods)


def _describe(entry: dict[str, Any]) -> str:
    name, settings = take(entry, "name")
    details = ", ".join(f"{key}={value}".lower() for key, value in settings.items())
    return one_of(name, ALGORITHMS, "") + (f" ({details})" if details else "")
