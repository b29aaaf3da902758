"""Turn a policy into JSON and arrays, and back, without pickle: loading builds only this package's own classes."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_pess import algorithms, core, estimators, models
from jaxrl_pess.core.module import Module, as_pytree, assemble
from jaxrl_pess.core.status import InputError


def encode(node: Any, arrays: list[np.ndarray], own: list[Any]) -> Any:
    """Return JSON for a pytree. Append its arrays to `arrays`, and the structures of the user's own parts to `own`."""

    def part(inner: Any) -> Any:
        return encode(inner, arrays, own)

    if node is None or type(node) in (bool, int, float, str):
        return node
    if isinstance(node, jax.Array) and jnp.issubdtype(node.dtype, jax.dtypes.prng_key):
        return {"key": part(jax.random.key_data(node)), "generator": str(jax.random.key_impl(node))}
    if isinstance(node, jax.Array | np.ndarray | np.generic):
        arrays.append(np.asarray(node))
        return {"array": len(arrays) - 1}
    if type(node) in (tuple, list):
        return list(map(part, node))
    if _own_classes().get(type(node).__name__) is type(node):
        fields = {name: getattr(node, name) for name in _fields(type(node))}
        return {"class": type(node).__name__, "fields": {name: part(x) for name, x in fields.items()}}
    # Code cannot be saved safely, so a user's own part leaves only its arrays.
    leaves, structure = jax.tree.flatten(node)
    own += [] if structure in own else [structure]
    return {"own": own.index(structure), "leaves": [part(leaf) for leaf in leaves if not callable(leaf)]}


def decode(node: Any, arrays: Any, own: Sequence[Any]) -> Any:
    """Undo `encode`. The parts that are the user's come from `own`, with their saved arrays put back."""

    def part(inner: Any) -> Any:
        return decode(inner, arrays, own)

    match node:
        case list():
            return tuple(map(part, node))
        case {"array": index}:
            return jnp.asarray(arrays[f"array_{index}"])
        case {"key": words, "generator": generator}:
            return jax.random.wrap_key_data(part(words), impl=generator)
        case {"class": "_Factor", "fields": fields}:
            return jnp.asarray(np.linalg.cholesky(np.asarray(part(fields["gram"]), float)))
        case {"class": name, "fields": fields}:
            name = {"_Rule": "StepFit"}.get(name, name)
            kind, values = _own_classes()[name], {field: part(value) for field, value in fields.items()}
            if name == "NodePolicy" and "horizon" in values:
                values["steps"] = values.pop("horizon")
            if issubclass(kind, tuple):
                return kind(**values)
            if values.keys() != set(_fields(kind)):
                raise KeyError(name)
            return assemble(kind, **values)
        case {"own": index, "leaves": saved}:
            return _refilled(own[index] if index < len(own) else None, list(map(part, saved)))
    return node


def _fields(kind: Any) -> list[str]:
    return list(kind._fields) if hasattr(kind, "_fields") else [field.name for field in dataclasses.fields(kind)]


def _refilled(template: Any, saved: list[Any]) -> Any:
    is_bare = callable(template) and not isinstance(template, tuple(_own_classes().values()))
    leaves, structure = jax.tree.flatten(as_pytree(template) if is_bare else template)
    if template is None or [np.shape(x) for x in leaves if not callable(x)] != list(map(np.shape, saved)):
        raise InputError(
            "This policy uses code of your own, such as a feature map, which no policy file holds. "
            "Load it in Python with load_policy(path, own=[...]), giving each such part as it was built."
        )
    values = iter(saved)
    return structure.unflatten([leaf if callable(leaf) else next(values) for leaf in leaves])


@cache
def _own_classes() -> dict[str, Any]:
    packages = core, estimators, models, algorithms
    names = [x.name for package in packages for x in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    return {
        kind.__name__: kind
        for name in names
        if name != "jaxrl_pess.core.module"  # which wraps users' code
        for kind in vars(importlib.import_module(name)).values()
        if isinstance(kind, type) and kind.__module__ == name and issubclass(kind, Module | tuple)
    }
