"""The environments that a spec can name. The settings of each are the arguments of the function that makes it."""

import importlib
import inspect
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Array

from jaxrl_pess import envs
from jaxrl_pess.core import MDP, Gaussian, InputError, Noise, Policy
from jaxrl_pess.io import read_mdp
from jaxrl_pess.models import ModelClass
from jaxrl_pess.registry import Entry, Registry
from jaxrl_pess.simulate.simulator import Simulator

Problem = MDP | Simulator
# A study needs the optimal value, which is found on a grid.
_GridDimension = Literal[1, 2, 3]

_MOST_MODEL_ENTRIES = 2**27
_MOST_WITH_CONTINUOUS_STATES = 10**6


class Environment(NamedTuple):
    """A known problem, with whatever else comes with it."""

    problem: Problem
    features: Array | None = None
    model_class: ModelClass | None = None
    """The class that the problem was drawn from."""
    clinicians: Policy | None = None
    admissible: np.ndarray | None = None
    is_hard_instance: bool = False

    @property
    def mdp(self) -> MDP:
        if not isinstance(self.problem, MDP):
            raise InputError("this needs finitely many states, and the environment's are continuous. Choose another.")
        return self.problem


def _from(
    make: Callable[..., Problem | tuple[Problem, Array | ModelClass]],
    check: Callable[[SimpleNamespace], None],
    **narrower: object,
) -> Callable[..., Environment]:
    """Adapt a function of `envs`. Before it allocates anything, `check` sees its arguments, defaults included.

    Args:
        narrower: Annotations for the arguments of which a study takes fewer values.
    """
    signature = inspect.signature(make)

    def build(**settings: object) -> Environment:
        (arguments := signature.bind(**settings)).apply_defaults()
        check(SimpleNamespace(**arguments.arguments))
        made = make(**settings)
        problem, extra = made if isinstance(made, tuple) else (made, None)
        if isinstance(extra, ModelClass):
            return Environment(problem, model_class=extra)
        return Environment(problem, features=extra, is_hard_instance=make is envs.hard_instance)

    parameters = [x.replace(annotation=narrower.get(x.name, x.annotation)) for x in signature.parameters.values()]
    vars(build)["__signature__"] = signature.replace(parameters=parameters)
    return build


def _check_size(states: int, actions: int, tables: int = 1) -> None:
    entries = tables * states * actions * states
    if entries > _MOST_MODEL_ENTRIES:
        raise InputError(
            f"its transitions would have {entries:,} entries; the limit is {_MOST_MODEL_ENTRIES:,}. Shrink it."
        )


def _check_random(settings: SimpleNamespace) -> None:
    width = max(settings.states, getattr(settings, "dimension", 0))
    _check_size(width, settings.actions, 1 if settings.stationary else settings.horizon)


def _check_continuous(settings: SimpleNamespace) -> None:
    for name, size in vars(settings).items():
        if isinstance(size, int) and size > _MOST_WITH_CONTINUOUS_STATES:
            raise InputError(f"{name} is {size:,}; the limit is {_MOST_WITH_CONTINUOUS_STATES:,}. Shrink it.")


def _bandit(means: list[float], noise: Noise | None) -> Environment:
    return Environment(envs.bandit(np.array(means), noise))


def _gymnasium(id: str, horizon: int, discount: float = 1.0, options: Entry | None = None) -> Environment:
    if find_spec("gymnasium") is None:
        raise InputError('Gymnasium is not installed. In the project\'s folder, run: pip install ".[gymnasium]"')
    if ":" in id:  # Gymnasium would import whatever module is named before the colon
        raise InputError(f"id is {id!r}; a spec cannot import modules. Build the model in Python with from_gymnasium.")
    gymnasium = importlib.import_module("gymnasium")
    try:
        env = gymnasium.make(id, **(options or {}))
    except Exception as error:  # each environment fails in its own way on options that it does not expect
        raise InputError(f"Gymnasium cannot make {id!r} with these options: {error}") from None
    return Environment(envs.from_gymnasium(env, horizon, discount=discount))


def _file(spec_folder: Path, path: str, horizon: int, discount: float = 1.0, start: object = None) -> Environment:
    first = None if start is None else str(start)
    return Environment(read_mdp(spec_folder / path, horizon, discount=discount, start=first).mdp)


def _icu_sepsis(horizon: int = 50) -> Environment:
    mdp, clinicians = envs.icu_sepsis(horizon)
    return Environment(mdp, clinicians=clinicians, admissible=envs.icu_sepsis_admissible())


ENVIRONMENTS: Registry[Environment] = Registry(
    "env",
    Environment,
    {
        "random": _from(partial(envs.random_tabular, states=32, actions=4, horizon=16), _check_random),
        "linear": _from(envs.random_linear, _check_random),
        "bandit": partial(_bandit, noise=Gaussian()),
        "many-armed-bandit": _from(envs.many_armed_bandit, lambda x: _check_size(1, x.arms)),
        "riverswim": _from(envs.river_swim, lambda x: _check_size(x.states, 2)),
        "hard-instance": _from(envs.hard_instance, lambda x: _check_size(3, x.actions**2)),
        "gambler": _from(envs.gambler, lambda x: _check_size(x.goal, 1)),
        "house-selling": _from(envs.HouseSelling, _check_continuous),
        "finite": _from(envs.random_finite, lambda x: _check_size(x.states, x.actions, x.members)),
        "mixture": _from(envs.random_mixture, lambda x: _check_size(x.states, x.actions, x.dimension)),
        "bilinear": _from(envs.random_bilinear, lambda x: _check_size(x.states, x.actions, x.dimension**2)),
        "low-rank": _from(
            envs.random_low_rank, lambda x: _check_size(max(x.states, x.rank), x.actions, x.candidates**2)
        ),
        "knr": _from(envs.random_knr, _check_continuous, dimension=_GridDimension),
        "gp": _from(envs.random_gp, _check_continuous, dimension=_GridDimension),
        "file": _file,
        "gymnasium": _gymnasium,
        "icu-sepsis": _icu_sepsis,
    },
)
"""Build these with `key=`, which draws the random ones, and `spec_folder=`, from which paths are taken."""
