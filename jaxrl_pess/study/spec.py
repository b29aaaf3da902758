"""Read a study's TOML into a plan, checking everything before any work starts."""

import itertools
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jax

from jaxrl_pess.core.module import as_pytree
from jaxrl_pess.core.status import InputError
from jaxrl_pess.ops import keys
from jaxrl_pess.simulate.collect import check_log_size
from jaxrl_pess.study import plot_settings
from jaxrl_pess.study.alike import sorted_by_shape
from jaxrl_pess.study.loggers import BEHAVIOURS, Logger
from jaxrl_pess.study.logs import Logs, log_source
from jaxrl_pess.study.measures import DIAGNOSTICS
from jaxrl_pess.study.methods import ALGORITHMS, Context, method_from
from jaxrl_pess.study.plan import Cell, Group, Plan, check_size
from jaxrl_pess.study.settings import Part, call_named, call_with, one_of, plain, take
from jaxrl_pess.study.sweeps import SettingPath, Variant, column_names, labelled_variants
from jaxrl_pess.study.trial import Trial, behaviour_value, optimal_value
from jaxrl_pess.study.worlds import ENVIRONMENTS, World

# A swept setting cannot have the name of a measure.
_MEASURES = {"radius", "value", "estimate", "episodes"}


def named_studies() -> dict[str, Any]:
    files = (resources.files("jaxrl_pess.study") / "named").iterdir()
    return {file.name.removesuffix(".toml"): file for file in sorted(files, key=str) if file.name.endswith(".toml")}


def load(source: str, replications: int | None = None) -> Plan:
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
        raise InputError(f'{file.name} is not valid TOML: {error}. Words need straight quotes, as in "pevi".') from None
    if replications is not None:
        table = take(table, "replications")[1] | {"replications": replications}
    return call_with(_plan, table, file.name, Path(file.name).stem, text)


def _plan(
    name: str,
    text: str,
    *,
    replications: int,
    episodes: list[int],
    env: list[Part],
    behaviour: list[Part],
    algorithms: list[Part],
    diagnostics: list[Part] | None = None,
    seed: int = 0,
    rollouts: int = 1000,
    logs: Logs = "auto",
    plot: Part | None = None,
) -> Plan:
    if not (env and behaviour and algorithms) or min(episodes, default=0) < 1 or len(set(episodes)) < len(episodes):
        raise InputError("give an env, a behaviour, an algorithm, and distinct, positive numbers of episodes.")
    if rollouts < 2:
        raise InputError(f"rollouts is {rollouts}; a standard error needs at least 2.")
    worlds = labelled_variants("env", env, ENVIRONMENTS, is_axis=len(env) > 1)
    loggers = labelled_variants("behaviour", behaviour, BEHAVIOURS, is_axis=len(behaviour) > 1)
    methods = labelled_variants("algorithm", algorithms, ALGORITHMS, is_axis=True)
    check_size(seed, replications, len(worlds) * len(loggers) * len(episodes) * len(methods))
    columns = column_names([*methods, *worlds, *loggers], _MEASURES)
    grid = _Grid(worlds, loggers, methods, episodes, columns, diagnostics or [], seed, rollouts, logs)

    entries = {"env": env, "behaviour": behaviour, "algorithms": algorithms, "diagnostics": diagnostics or []}
    identity = _normal(entries) | {"episodes": episodes, "seed": seed, "rollouts": rollouts, "logs": logs}
    compared = [column for path, column in columns.items() if path[0] == "algorithm"]
    picture = plot_settings.checked(plot)
    return Plan(name, seed, replications, list(grid.groups()), identity, compared, "suboptimality", text, picture)


@dataclass(frozen=True)
class _Grid:
    """A spec with its lists expanded."""

    worlds: list[Variant]
    loggers: list[Variant]
    methods: list[Variant]
    episodes: list[int]
    columns: dict[SettingPath, str]
    diagnostics: list[Part]
    seed: int
    rollouts: int
    logs: Logs

    def groups(self) -> Iterator[Group]:
        """Yield a group for each world, logger and size. Its methods share their logs."""
        for of_world in self.worlds:
            world = call_named(ENVIRONMENTS, of_world.entry, "env", jax.random.key(self.seed))
            check_log_size(self.rollouts, world.env.task.horizon)
            optimal = optimal_value(world.env)
            for of_logger in self.loggers:
                logger = call_named(BEHAVIOURS, of_logger.entry, "behaviour", world)
                yield from self._by_size(world, logger, optimal, self._cell(of_world) | self._cell(of_logger))

    def _by_size(self, world: World, logger: Logger, optimal: float, shared: Cell) -> Iterator[Group]:
        measures = [as_pytree(call_named(DIAGNOSTICS, x, "diagnostic", world, logger)) for x in self.diagnostics]
        logged = behaviour_value(keys(self.seed, 1)[0], world.env, logger.policy)
        for size in self.episodes:
            methods = [method_from(method.entry, Context(world, size), "algorithm") for method in self.methods]
            indices, alike = zip(*sorted_by_shape(methods), strict=True)
            cells = [self._cell(self.methods[i]) | shared | {"episodes": size} for i in itertools.chain(*indices)]
            draw = log_source(self.logs, world, logger, size, methods, needs_steps=bool(measures))
            trial = Trial(world.env, draw, list(alike), optimal, logged, measures, self.rollouts)
            yield Group(cells, trial, {"optimal_value": optimal, "behaviour_value": logged})

    def _cell(self, variant: Variant) -> Cell:
        return {self.columns[path]: value for path, value in variant.swept.items()}


def _normal(value: Any) -> Any:
    """Return settings in a form that does not depend on how their keys are spelled."""
    if isinstance(value, dict):
        return {
            plain(key): plain(x) if plain(key) == "name" and isinstance(x, str) else _normal(x)
            for key, x in value.items()
        }
    if isinstance(value, list):
        return list(map(_normal, value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int) else str(value)
