"""Read a study's TOML into a plan, checking everything before any work starts."""

import itertools
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

import jax

from jaxrl_pess.core.collect import check_log_size
from jaxrl_pess.core.module import as_pytree
from jaxrl_pess.core.status import InputError
from jaxrl_pess.ops import keys
from jaxrl_pess.study import view
from jaxrl_pess.study.alike import sorted_by_shape
from jaxrl_pess.study.drawing import Logs, drawing
from jaxrl_pess.study.loggers import BEHAVIOURS
from jaxrl_pess.study.measures import DIAGNOSTICS
from jaxrl_pess.study.methods import ALGORITHMS, Setting, method_from
from jaxrl_pess.study.plan import Cell, Group, Plan, check_size
from jaxrl_pess.study.settings import Part, call_named, call_with, one_of, plain, take
from jaxrl_pess.study.sweeps import Variant, column_names, describe, variants
from jaxrl_pess.study.trial import Trial, behaviour_value, optimal_value
from jaxrl_pess.study.worlds import ENVIRONMENTS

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
        raise InputError(f"{file.name} is not valid TOML: {error}.") from None
    if replications is not None:
        table = take(table, "replications")[1] | {"replications": replications}
    return call_with(_build, table, file.name, Path(file.name).stem, text)


def _build(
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
    worlds = _labelled("env", env, ENVIRONMENTS, len(env) > 1)
    loggers = _labelled("behaviour", behaviour, BEHAVIOURS, len(behaviour) > 1)
    methods = _labelled("algorithm", algorithms, ALGORITHMS, True)
    check_size(seed, replications, len(worlds) * len(loggers) * len(episodes) * len(methods))
    paths = list(dict.fromkeys(path for variant in (*methods, *worlds, *loggers) for path in variant.swept))
    columns = column_names(paths, _MEASURES)

    def cell_of(*chosen: Variant) -> Cell:
        return {columns[path]: value for variant in chosen for path, value in variant.swept.items()}

    groups = []
    for of_world in worlds:
        world = call_named(ENVIRONMENTS, of_world.entry, "env", jax.random.key(seed))
        check_log_size(rollouts, world.env.task.horizon)
        optimal = optimal_value(world.env)
        for of_logger in loggers:
            logger = call_named(BEHAVIOURS, of_logger.entry, "behaviour", world)
            measures = [as_pytree(call_named(DIAGNOSTICS, x, "diagnostic", world, logger)) for x in diagnostics or []]
            logged = behaviour_value(keys(seed, 1)[0], world.env, logger.policy)
            for size in episodes:
                built = [method_from(method.entry, Setting(world, size), "algorithm") for method in methods]
                indices, alike = zip(*sorted_by_shape(built), strict=True)
                cells = [
                    cell_of(methods[i], of_world, of_logger) | {"episodes": size} for i in itertools.chain(*indices)
                ]
                draw = drawing(logs, world, logger, size, built, needs_steps=bool(measures))
                trial = Trial(world.env, draw, list(alike), optimal, logged, measures, rollouts)
                groups.append(Group(cells, trial, {"optimal_value": optimal, "behaviour_value": logged}))

    given = {"env": env, "behaviour": behaviour, "algorithms": algorithms, "diagnostics": diagnostics or []}
    identity = _normal(given) | {"episodes": episodes, "seed": seed, "rollouts": rollouts, "logs": logs}
    compared = [columns[path] for path in paths if path[0] == "algorithm"]
    picture = call_with(view.picture, plot or {}, "plot")
    return Plan(name, seed, replications, groups, identity, compared, "suboptimality", text, picture)


def _labelled(axis: str, entries: list[Part], choices: dict[str, Any], is_axis: bool) -> list[Variant]:
    """Return every variant of some entries, with the paths of its swept settings under `axis`."""
    found, seen = [], set()
    for entry in entries:
        label, settings = take(entry, "label")
        names = take(settings, "name")[0]
        for variant in variants(settings):
            name, swept = take(variant.entry, "name")[0], {(axis, *path): x for path, x in variant.swept.items()}
            if is_axis or isinstance(names, list):
                spelled = {"name": name and one_of(name, choices, f"{axis} cannot be")} | take(settings, "name")[1]
                swept = {(axis,): describe(spelled) if label is None else str(label)} | swept
                swept.pop((axis, "name"), None)
            if (key := frozenset(swept.items())) in seen:
                called = swept.get((axis,), describe(variant.entry))
                raise InputError(
                    f"two {axis}s are called {called!r}, with the same lists. Remove one, or give a label."
                )
            seen.add(key)
            found.append(Variant(variant.entry, swept))
    return found


def _normal(value: Any) -> Any:
    """Return settings in a form that does not depend on how their keys are spelled."""
    if isinstance(value, dict):
        return {
            plain(key): plain(x) if plain(key) == "name" and isinstance(x, str) else _normal(x)
            for key, x in value.items()
        }
    return list(map(_normal, value)) if isinstance(value, list) else value if isinstance(value, int) else _text(value)


def _text(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else str(value)
