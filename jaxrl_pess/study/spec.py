"""Read a study's TOML into the objects that it names, checking everything before any work starts."""

import tomllib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jax

from jaxrl_pess.core.collect import check_log_size
from jaxrl_pess.core.status import InputError
from jaxrl_pess.study.loggers import BEHAVIOURS, Logger
from jaxrl_pess.study.measures import DIAGNOSTICS, Measure
from jaxrl_pess.study.methods import ALGORITHMS, Method, Setting, method_from
from jaxrl_pess.study.settings import Part, call_named, call_with, one_of, take
from jaxrl_pess.study.worlds import ENVIRONMENTS, World

MOST_RESULT_ROWS = 10**8


@dataclass(frozen=True)
class Spec:
    """One model and logger, and the methods to compare on its logs."""

    name: str
    text: str
    seed: int
    replications: int
    rollouts: int
    world: World
    logger: Logger
    methods: dict[int, dict[str, Method]]
    """By the number of episodes, on which the theory's settings depend, and then by label."""
    measures: list[Measure]

    @property
    def episodes(self) -> list[int]:
        return list(self.methods)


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
    env: Part,
    behaviour: Part,
    algorithms: list[Part],
    diagnostics: list[Part] | None = None,
    seed: int = 0,
    rollouts: int = 1000,
) -> Spec:
    if not 0 <= seed < 2**32:
        raise InputError(f"seed is {seed}; choose one from 0 to {2**32 - 1}.")
    if min(replications, len(algorithms), min(episodes, default=0)) < 1 or len(set(episodes)) < len(episodes):
        raise InputError("give at least one replication and one algorithm, and distinct, positive numbers of episodes.")
    rows = replications * len(episodes) * len(algorithms)
    if rows > MOST_RESULT_ROWS:
        raise InputError(f"the study has {rows:,} result rows; the limit is {MOST_RESULT_ROWS:,}. Split it by seed.")

    world = call_named(ENVIRONMENTS, env, "env", jax.random.key(seed))
    check_log_size(max(*episodes, rollouts), world.env.task.horizon)
    if rollouts < 2:
        raise InputError(f"rollouts is {rollouts}; a standard error needs at least 2.")
    logger = call_named(BEHAVIOURS, behaviour, "behaviour", world)
    methods = {size: _methods(algorithms, Setting(world, size)) for size in episodes}
    measures = [call_named(DIAGNOSTICS, entry, "diagnostic", world, logger) for entry in diagnostics or []]
    return Spec(name, text, seed, replications, rollouts, world, logger, methods, measures)


def _methods(entries: list[Part], setting: Setting) -> dict[str, Method]:
    methods = {}
    for entry in entries:
        label, settings = take(entry, "label")
        method = method_from(settings, setting, "algorithm")
        name, rest = take(settings, "name")
        label = _describe({"name": one_of(name, ALGORITHMS, "")} | rest) if label is None else str(label)
        if label in methods:
            raise InputError(f"two algorithms are called {label!r}. Remove one, or give it a label.")
        methods[label] = method
    return methods


def _describe(value: Any) -> str:
    if not isinstance(value, dict):
        return str(value).lower()
    name, settings = take(value, "name")
    details = ", ".join(f"{key.lower()}={_describe(setting)}" for key, setting in settings.items())
    return _describe(name) + (f" ({details})" if details else "")
