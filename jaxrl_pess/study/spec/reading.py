"""Read a study's TOML into a plan, checking everything before any work starts."""

import itertools
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import jax

from jaxrl_pess.core import InputError, as_pytree
from jaxrl_pess.ops import keys
from jaxrl_pess.registry import ALGORITHMS, Entry, added_names, call_with
from jaxrl_pess.registry.spelling import one_of, plain, take
from jaxrl_pess.simulate.collect import check_log_size
from jaxrl_pess.study.results import plot_settings
from jaxrl_pess.study.run.plan import FLAGS, RESERVED, Group, Plan, check_size, digest
from jaxrl_pess.study.spec.behaviours import BEHAVIOURS
from jaxrl_pess.study.spec.environments import ENVIRONMENTS
from jaxrl_pess.study.spec.learners import build_learner
from jaxrl_pess.study.spec.logs import Logs, log_source
from jaxrl_pess.study.spec.measures import MEASURES
from jaxrl_pess.study.spec.stacks import stack_by_shape
from jaxrl_pess.study.spec.sweeps import SettingPath, Variant, column_names, labelled_variants
from jaxrl_pess.study.spec.trial import Trial, behaviour_value, optimal_value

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
        return spec.plan(Path(file.name).stem, text)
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
        has_sizes = min(self.episodes, default=0) >= 1 and len(set(self.episodes)) == len(self.episodes)
        if not (self.env and self.behaviour and self.algorithms and has_sizes):
            raise InputError("give an env, a behaviour, an algorithm, and distinct, positive numbers of episodes.")
        if self.rollouts < 2:
            raise InputError(f"rollouts is {self.rollouts}; a standard error needs at least 2.")

    def plan(self, name: str, text: str) -> Plan:
        envs = labelled_variants(ENVIRONMENTS, self.env, is_axis=len(self.env) > 1)
        behaviours = labelled_variants(BEHAVIOURS, self.behaviour, is_axis=len(self.behaviour) > 1)
        algorithms = labelled_variants(ALGORITHMS, self.algorithms, is_axis=True)
        check_size(self.seed, self.replications, len(envs) * len(behaviours) * len(self.episodes) * len(algorithms))
        columns, plot = column_names([*algorithms, *envs, *behaviours], _TAKEN), plot_settings.checked(self.plot)
        groups = list(self._groups(envs, behaviours, algorithms, columns))

        identity = {key: _normal(value) for key, value in vars(self).items() if key not in ("replications", "plot")}
        if added_names() & set(map(plain, jax.tree.leaves(identity))):  # a user's name may stand for other code by now
            identity["trial"] = digest(groups)
        compared = [column for path, column in columns.items() if path[0] == "algorithm"]
        return Plan(name, self.seed, self.replications, groups, identity, compared, "suboptimality", text, plot)

    def _groups(
        self, envs: list[Variant], behaviours: list[Variant], algorithms: list[Variant], columns: dict[SettingPath, str]
    ) -> Iterator[Group]:
        """Yield a group for each environment, behaviour and size. Its algorithms share their logs."""
        for of_env in envs:
            environment = ENVIRONMENTS.build(of_env.entry, key=jax.random.key(self.seed))
            problem = environment.problem
            check_log_size(self.rollouts, problem.task.horizon)
            optimal = optimal_value(problem)

            for of_behaviour in behaviours:
                behaviour = BEHAVIOURS.build(of_behaviour.entry, environment=environment)
                measures = [
                    as_pytree(MEASURES.build(x, environment=environment, behaviour=behaviour)) for x in self.diagnostics
                ]
                logged = behaviour_value(keys(self.seed, 1)[0], problem, behaviour.policy)

                for size in self.episodes:
                    learners = [build_learner(x.entry, "algorithm", environment, size) for x in algorithms]
                    indices, stacks = zip(*stack_by_shape(learners), strict=True)
                    shared = of_env.cell(columns) | of_behaviour.cell(columns) | {"episodes": size}
                    cells = [algorithms[index].cell(columns) | shared for index in itertools.chain(*indices)]
                    draw = log_source(self.logs, problem, behaviour, size, learners, needs_steps=bool(measures))
                    trial = Trial(problem, draw, list(stacks), optimal, logged, measures, self.rollouts)
                    yield Group(cells, trial, {"optimal_value": optimal, "behaviour_value": logged})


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
