"""Plan a comparison of algorithms that are given as Python objects."""

from collections.abc import Callable, Mapping, Sequence

from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.core import MDP, InputError, inputs
from jaxrl_pess.registry import Entry
from jaxrl_pess.simulate.simulator import Simulator
from jaxrl_pess.study.results.cells import Record
from jaxrl_pess.study.run.plan import Plan, check_size, digest
from jaxrl_pess.study.spec.behaviours import BEHAVIOURS, Behaviour, following
from jaxrl_pess.study.spec.comparison import Comparison
from jaxrl_pess.study.spec.environments import Environment, Problem
from jaxrl_pess.study.spec.learners import Learner
from jaxrl_pess.study.spec.logs import Logs
from jaxrl_pess.study.spec.measures import MEASURES, Measure
from jaxrl_pess.study.spec.own import own_measure

Diagnostic = str | Entry | Callable[..., object]


def plan_of_objects(
    problem: Problem,
    behaviour: object,
    algorithms: Mapping[str, Algorithm],
    episodes: Sequence[int],
    diagnostics: Sequence[Diagnostic],
    *,
    replications: int,
    seed: int,
    rollouts: int,
    logs: Logs,
    plot: Record,
) -> Plan:
    if not isinstance(problem, MDP | Simulator):
        raise InputError(f"The problem is a {type(problem).__name__}; give an MDP or a Simulator.")
    if not isinstance(algorithms, Mapping) or not algorithms:
        raise InputError('Give the algorithms as a dict from labels, such as {"pevi": jp.PEVI()}.')
    for label, algorithm in algorithms.items():
        if not isinstance(label, str) or not isinstance(algorithm, Algorithm):
            raise InputError(f"{label!r} is {algorithm!r}; give each algorithm as an object, with a label of text.")
    sizes = [inputs.as_count("episodes", size) for size in episodes]
    check_size(seed, replications, len(algorithms) * len(sizes))

    def logger(environment: Environment) -> Behaviour:
        if isinstance(behaviour, str | dict):
            return BEHAVIOURS.build(behaviour, environment=environment)
        return following(environment, behaviour)

    def measures(environment: Environment, logger: Behaviour) -> list[Measure]:
        return [
            own_measure(getattr(x, "__name__", "measure"), x, environment)
            if callable(x)
            else MEASURES.build(x, environment=environment, behaviour=logger)
            for x in diagnostics
        ]

    learners = [Learner(algorithm, problem.task) for algorithm in algorithms.values()]
    cells = [{"algorithm": label} for label in algorithms]
    comparison = Comparison(logger, measures, lambda *_: learners, cells, sizes, seed, rollouts, logs)
    groups = list(comparison.groups(Environment(problem)))
    identity = {"seed": seed, "axes": [["algorithm", *algorithms], ["episodes", *sizes]], "trial": digest(groups)}
    return Plan("comparison", seed, replications, groups, identity, ["algorithm"], "suboptimality", plot=plot)
