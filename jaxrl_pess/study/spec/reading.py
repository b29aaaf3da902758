"""Read a study's TOML into a plan, checking everything before any work starts."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import jax
from jaxtyping import Array

from jaxrl_pess.core import InputError
from jaxrl_pess.registry import ALGORITHMS, Entry, added_names, call_with
from jaxrl_pess.registry.spelling import one_of, plain, take
from jaxrl_pess.study.results import plot_settings
from jaxrl_pess.study.run.plan import FLAGS, RESERVED, Group, Plan, check_size, digest
from jaxrl_pess.study.spec.behaviours import BEHAVIOURS, Behaviour
from jaxrl_pess.study.spec.comparison import Comparison
from jaxrl_pess.study.spec.environments import ENVIRONMENTS, Environment
from jaxrl_pess.study.spec.learners import Learner, build_learner
from jaxrl_pess.study.spec.logs import Logs
from jaxrl_pess.study.spec.measures import MEASURES, Measure
from jaxrl_pess.study.spec.sweeps import SettingPath, Variant, column_names, labelled_variants

# A swept setting cannot have the name of another column.
_TAKEN = {*RESERVED, *FLAGS, "episodes", "suboptimality", "value", "estimate", "lower", "upper", "radius"}


def named_studies() -> dict[str, Traversable]:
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
    spec = call_with(_Spec, table, file.name)
    try:
        return spec.plan(Path(file.name).stem, text, Path(source).parent)
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from None


@dataclass(frozen=True)
class _Spec:
    """The settings of a spec's top level."""

    replications: int
    episodes: list[int]
    env: list[Entry]
    behaviour: list[Entry]
    algorithms: list[Entry]
    diagnostics: list[Entry] = field(default_factory=list)
    seed: int = 0
    rollouts: int = 1000
    logs: Logs = "auto"
    plot: Entry | None = None

    def __post_init__(self) -> None:
        if not (self.env and self.behaviour and self.algorithms and self.episodes):
            raise InputError("give an env, a behaviour, an algorithm, and positive numbers of episodes.")

    def plan(self, name: str, text: str, folder: Path) -> Plan:
        envs = labelled_variants(ENVIRONMENTS, self.env, is_axis=len(self.env) > 1)
        behaviours = labelled_variants(BEHAVIOURS, self.behaviour, is_axis=len(self.behaviour) > 1)
        algorithms = labelled_variants(ALGORITHMS, self.algorithms, is_axis=True)
        check_size(self.seed, self.replications, len(envs) * len(behaviours) * len(self.episodes) * len(algorithms))
        columns, plot = column_names([*algorithms, *envs, *behaviours], _TAKEN), plot_settings.checked(self.plot)
        groups = [group for env in envs for group in self._groups(env, behaviours, algorithms, columns, folder)]

        identity = {key: _normal(value) for key, value in vars(self).items() if key not in ("replications", "plot")}
        # A user's name may stand for other code by now, and a path for another file.
        if (added_names() | {"file"}) & set(map(plain, jax.tree.leaves(identity))):
            identity["trial"] = digest(groups)
        compared = [column for path, column in columns.items() if path[0] == "algorithm"]
        return Plan(name, self.seed, self.replications, groups, identity, compared, "suboptimality", text, plot)

    def _groups(
        self,
        of_env: Variant,
        behaviours: list[Variant],
        algorithms: list[Variant],
        columns: dict[SettingPath, str],
        folder: Path,
    ) -> Iterator[Group]:
        """Yield one environment's group for each behaviour and size."""
        redraws, entry = take(of_env.entry, "redraw")

        def drawn(key: Array) -> Environment:
            return ENVIRONMENTS.build(entry, key=key, spec_folder=folder)

        def measures(environment: Environment, behaviour: Behaviour) -> list[Measure]:
            return [MEASURES.build(x, environment=environment, behaviour=behaviour) for x in self.diagnostics]

        def learners(environment: Environment, size: int) -> list[Learner]:
            return [build_learner(x.entry, "algorithm", environment, size) for x in algorithms]

        environment, name = drawn(jax.random.key(self.seed)), take(entry, "name")[0]
        if not isinstance(redraws, bool | None) or (redraws and not ENVIRONMENTS.takes(name, "key")):
            raise InputError(
                f"env {name!r}: redraw is true or false, and true only for a model that is drawn at random."
            )
        for of_behaviour in behaviours:
            behaviour = partial(_behaviour, of_behaviour.entry)
            cells = [x.cell(columns) | of_env.cell(columns) | of_behaviour.cell(columns) for x in algorithms]
            settings = self.episodes, self.seed, self.rollouts, self.logs
            yield from Comparison(behaviour, measures, learners, cells, *settings).groups(
                environment, drawn if redraws else None
            )


def _behaviour(entry: Entry, environment: Environment) -> Behaviour:
    return BEHAVIOURS.build(entry, environment=environment)


def _normal(value: object) -> object:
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
