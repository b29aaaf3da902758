"""Pessimistic offline reinforcement learning in JAX, thousands of datasets at once."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl_pess import estimators, ops
from jaxrl_pess._batch.batch import batch
from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.algorithms.solve import solve
from jaxrl_pess.algorithms.value import penalties, theory
from jaxrl_pess.algorithms.value.backup import Choice, Step
from jaxrl_pess.algorithms.value.baselines import BehaviourCloning, PlugIn
from jaxrl_pess.algorithms.value.fitted_policy import FittedPolicy
from jaxrl_pess.algorithms.value.iteration import FittedIteration
from jaxrl_pess.algorithms.value.pevi import PEVI
from jaxrl_pess.algorithms.value.refined import RefinedPEVI
from jaxrl_pess.core.acting import AbstractPolicy, ContinuousPolicy, Mixture
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.mdp import MDP, Outcomes
from jaxrl_pess.core.noise import Bernoulli, Gaussian
from jaxrl_pess.core.planning import evaluate, occupancy, plan, policy_values, suboptimality
from jaxrl_pess.core.policy import Policy
from jaxrl_pess.core.solution import Solution
from jaxrl_pess.core.status import InputError, SolveError, Status
from jaxrl_pess.core.task import Task
from jaxrl_pess.estimators.empirical import empirical_model
from jaxrl_pess.ops import keys
from jaxrl_pess.simulate.collect import collect
from jaxrl_pess.simulate.counting import collect_counts, collect_every_pair_counts
from jaxrl_pess.simulate.designs import collect_adaptively, collect_every_pair, collect_pairs
from jaxrl_pess.simulate.simulator import Simulator, rollout

if TYPE_CHECKING:
    from jaxrl_pess import checks, diagnostics, envs, io, models
    from jaxrl_pess.algorithms.model_based.cppo import CPPO, RewardPenalty, RobustValueIteration
    from jaxrl_pess.algorithms.model_based.pspo import PSPO, OneSample, PolicyGradient
    from jaxrl_pess.fitting import fit
    from jaxrl_pess.io import Log, load_policy, read_log, read_mdp, save_policy
    from jaxrl_pess.naming import register
    from jaxrl_pess.study import Study, load_study

# Each of these loads when it is first used, as a PEVI solve needs none.
_LAZY = {
    "checks": "checks",
    "diagnostics": "diagnostics",
    "envs": "envs",
    "fit": "fitting",
    "models": "models",
    "register": "naming",
    **dict.fromkeys(["CPPO", "RewardPenalty", "RobustValueIteration"], "algorithms.model_based.cppo"),
    **dict.fromkeys(["PSPO", "OneSample", "PolicyGradient"], "algorithms.model_based.pspo"),
    **dict.fromkeys(["Study", "load_study"], "study"),
    **dict.fromkeys(["io", "Log", "load_policy", "read_log", "read_mdp", "save_policy"], "io"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package = importlib.import_module(f"{__name__}.{_LAZY[name]}")
    return package if name == _LAZY[name] else getattr(package, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


__all__ = [
    "CPPO",
    "MDP",
    "PEVI",
    "PSPO",
    "AbstractPolicy",
    "Algorithm",
    "BehaviourCloning",
    "Bernoulli",
    "Choice",
    "ContinuousPolicy",
    "Dataset",
    "FittedIteration",
    "FittedPolicy",
    "Gaussian",
    "InputError",
    "Log",
    "Mixture",
    "OneSample",
    "Outcomes",
    "PlugIn",
    "Policy",
    "PolicyGradient",
    "RefinedPEVI",
    "RewardPenalty",
    "RobustValueIteration",
    "Simulator",
    "Solution",
    "SolveError",
    "Status",
    "Step",
    "Study",
    "Task",
    "batch",
    "checks",
    "collect",
    "collect_adaptively",
    "collect_counts",
    "collect_every_pair",
    "collect_every_pair_counts",
    "collect_pairs",
    "diagnostics",
    "empirical_model",
    "envs",
    "estimators",
    "evaluate",
    "fit",
    "io",
    "keys",
    "load_policy",
    "load_study",
    "models",
    "occupancy",
    "ops",
    "penalties",
    "plan",
    "policy_values",
    "read_log",
    "read_mdp",
    "register",
    "rollout",
    "save_policy",
    "solve",
    "suboptimality",
    "theory",
]
