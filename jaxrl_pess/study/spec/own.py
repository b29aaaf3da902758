"""Put a user's environment, behaviour or measure into the form that the built-in ones have."""

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import AbstractArray, Array

from jaxrl_pess.core import MDP, AbstractPolicy, InputError
from jaxrl_pess.registry.building import origin_of, signature_of
from jaxrl_pess.simulate.simulator import Simulator
from jaxrl_pess.study.spec.behaviours import BEHAVIOURS, Behaviour, following
from jaxrl_pess.study.spec.environments import ENVIRONMENTS, Environment
from jaxrl_pess.study.spec.measures import MEASURES, Measure, Solved

T = TypeVar("T")
Maker = Callable[..., object]


def add(name: str, maker: Maker) -> None:
    """Register a maker as the kind that its return annotation names."""
    annotation = signature_of(maker).return_annotation
    made = typing.get_origin(annotation) or annotation
    made = made if isinstance(made, type) else type(None)
    if issubclass(made, MDP | Simulator):
        ENVIRONMENTS.add(name, _adapted(partial(_environment, maker), maker, given=()))
    elif issubclass(made, AbstractPolicy):
        BEHAVIOURS.add(name, _adapted(partial(_behaviour, maker), maker, given=("the environment",)))
    elif issubclass(made, float | bool | Mapping | jax.Array | AbstractArray):
        given = "the environment", "the log", "the solution"
        MEASURES.add(name, _adapted(partial(own_measure, name, maker), maker, given))
    else:
        raise InputError(
            f"{origin_of(maker)} makes no algorithm, estimator, feature map, kernel, penalty, model class, "
            "environment, behaviour or measure. Subclass one of these, or annotate what it returns, as in -> jp.MDP."
        )


def _adapted(build: Callable[..., T], maker: Maker, given: tuple[str, ...]) -> Callable[..., T]:
    """Give `build` the maker's name and settings. For its first arguments, which are `given`, it gets `environment`."""
    parameters = list(signature_of(maker).parameters.values())
    if sum(x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD) for x in parameters) < len(given):
        raise InputError(f"{origin_of(maker)} must take {', '.join(given)} before its settings.")
    first = [inspect.Parameter("environment", inspect.Parameter.POSITIONAL_OR_KEYWORD)] if given else []
    vars(build)["__signature__"] = inspect.Signature([*first, *parameters[len(given) :]])
    return update_wrapper(build, maker, ("__module__", "__qualname__"), ())


def _environment(maker: Maker, /, **settings: object) -> Environment:
    if not isinstance(problem := maker(**settings), MDP | Simulator):
        raise InputError(f"it returned {type(problem).__name__}; it must return an MDP or a Simulator.")
    return Environment(problem)


def _behaviour(maker: Maker, /, environment: Environment, **settings: object) -> Behaviour:
    return following(environment, maker(environment.problem, **settings))


def own_measure(name: str, function: Maker, /, environment: Environment, **settings: object) -> Measure:
    """Return the measure of `function(problem, log, solution)`. A bare number goes in the column `name`."""

    def measure(trial: Solved) -> dict[str, Array]:
        found = function(environment.problem, trial.data, trial.solution, **settings)
        columns = dict(found) if isinstance(found, Mapping) else {name.replace("-", "_"): found}
        for column, value in columns.items():
            if not isinstance(column, str) or isinstance(value, str) or not jnp.isscalar(value):
                raise InputError(f"The measure {name!r} gave {value!r} as {column!r}; give a number or a dict of them.")
        return {column: jnp.asarray(value, float) for column, value in columns.items()}

    return measure
