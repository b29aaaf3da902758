"""`register`, by which a user's own class or function gets a name."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.core import InputError
from jaxrl_pess.registry.building import registry_of, signature_of

Maker = TypeVar("Maker", bound=Callable[..., object])


def register(name: str) -> Callable[[Maker], Maker]:
    """Name a class, or a function whose arguments are its settings, so that specs and commands can choose it.

    A class is of the kind that it subclasses. A function says what it makes by its return annotation, and with none it
    makes an algorithm. A setting is checked against its own annotation.

    | it makes | its first arguments |
    |---|---|
    | An algorithm, estimator, feature map, kernel, penalty or model class | |
    | An environment: an `MDP` or a `Simulator` | `key`, if it is random |
    | A behaviour: a `Policy` or a `ContinuousPolicy` | The environment |
    | A measure: a `float`, or a `dict` of them | The environment, the log and the solution |

    >>> import jaxrl_pess as jp
    >>> @jp.register("timid")
    ... def timid(boldness: float = 1.0) -> jp.Algorithm:
    ...     return jp.PEVI(beta=2 / boldness)
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError('register needs a name, as in @jp.register("timid").')

    def add(maker: Maker) -> Maker:
        made = signature_of(maker).return_annotation
        if registry := registry_of(Algorithm if made is inspect.Signature.empty else made):
            registry.add(name, maker)
        else:
            from jaxrl_pess.study.spec import own  # slow to import, and only studies use its kinds

            own.add(name, maker)
        return maker

    return add
