"""The pytree base class. Fields marked `static` are part of the compiled program; all others are leaves."""

import copy
from typing import Any, TypeVar

import jax
from equinox import Module, combine, field, partition

__all__ = ["Module", "as_pytree", "assemble", "field", "replace"]

M = TypeVar("M", bound=Module)


def as_pytree(function: Any) -> Any:
    """Let a function be an argument of compiled code. One that is a pytree keeps its arrays as leaves."""
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else _Wrapped(function)


class _Wrapped(Module):
    """Networks often hold functions, such as activations, as leaves, which `jit` would refuse."""

    arrays: Any
    rest: Any = field(static=True)

    def __init__(self, function: Any) -> None:
        self.arrays, rest = partition(function, lambda leaf: not callable(leaf))
        leaves, structure = jax.tree.flatten(rest)
        self.rest = tuple(leaves), structure

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = self.rest
        return combine(self.arrays, structure.unflatten(leaves))(*arguments)


def assemble(kind: type[M], **fields: Any) -> M:
    """Build a module from all its fields, without running the constructor's checks."""
    module = object.__new__(kind)
    vars(module).update(fields)
    return module


def replace(module: M, **fields: Any) -> M:
    """Return a copy with some fields changed, without running the constructor's checks."""
    changed = copy.copy(module)
    vars(changed).update(fields)
    return changed
