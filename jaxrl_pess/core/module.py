"""The pytree base class. Fields marked `static` are part of the compiled program; all others are leaves.

It is equinox's `Module` underneath. With `jax.tree_util.register_dataclass` on jax 0.10.2, classes with the same
fields ran each other's compiled code. Use plain `jax.jit` on modules, as `filter_jit` retraces on each new float.
"""

import ast
import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from functools import partial, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeVar

import equinox
import jax
import jax.export
from equinox import field
from jax.tree_util import Partial

from jaxrl_pess._backend import PyTreeDef
from jaxrl_pess.core.printing import summary
from jaxrl_pess.core.status import InputError

__all__ = ["Module", "as_pytree", "assemble", "exportable", "field", "replace"]

M = TypeVar("M", bound="Module")
T = TypeVar("T")


class Module(equinox.Module):
    """A frozen dataclass that is a pytree. It and its methods can be given to `jax.jit`, and `jax.export` can save it.

    `==` compares values. The hash takes arrays by identity, as `jit` takes a closure: to look up a compiled program by
    the values would read every array, which cannot be done under a trace.
    """

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        with contextlib.suppress(ValueError):  # a class that is defined again, as in a notebook, finds its name taken
            jax.export.register_pytree_node_serialization(
                cls,
                serialized_name=_full_name(cls),
                serialize_auxdata=partial(_write_static, cls),
                deserialize_auxdata=lambda written: ast.literal_eval(written.decode()),
                from_children=partial(_from_parts, cls),
            )

    def __hash__(self) -> int:
        return hash(_identity(self))

    def __eq__(self, other: object) -> Any:
        return (isinstance(other, Module) and _identity(self) == _identity(other)) or super().__eq__(other)

    def __repr__(self) -> str:
        values = {each: getattr(self, each.name, None) for each in dataclasses.fields(self) if each.repr}
        # A real setting is shown even at its default.
        shown = {each.name: x for each, x in values.items() if not (_is_static(each) and x == each.default)}
        return summary(type(self), shown)

    if not TYPE_CHECKING:  # a type checker would take this to mean that every attribute exists

        def __getattribute__(self, name: str) -> object:
            """Make methods pytrees. Equinox's own are too, but `jit` would compare their arrays by value."""
            found = object.__getattribute__(self, name)
            if type(found) is MethodType and found.__self__ is self and not name.startswith("__"):
                return update_wrapper(Partial(found.__func__, self), found, ("__name__", "__doc__"), ())
            return found


def _identity(module: Module) -> Hashable:
    leaves, structure = jax.tree.flatten(module)
    return structure, *((type(leaf), id(leaf) if equinox.is_array(leaf) else leaf) for leaf in leaves)


def _is_static(each: dataclasses.Field[object]) -> bool:
    return each.metadata.get("static", False)


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _write_static(kind: type[Module], node_data: object) -> bytes:
    """Write a module's static fields as Python literals, which can be read back without running any code."""
    fields, nothing = dataclasses.fields(kind), jax.tree.structure(None)
    children = [nothing for each in fields if not _is_static(each)]
    hollow = PyTreeDef.from_node_data_and_children(jax.tree_util.default_registry, (kind, node_data), children)
    static = {each.name: getattr(hollow.unflatten([]), each.name) for each in fields if _is_static(each)}
    try:
        ast.literal_eval(repr(static))
    except (SyntaxError, ValueError):
        raise InputError(f"{kind.__name__} holds code, which cannot be serialised. Close over it instead.") from None
    return repr(static).encode()


def _from_parts(kind: type[M], aux_data: dict[str, object], children: Sequence[object]) -> M:
    """Build a module from its static fields, which JAX calls `aux_data`, and the rest."""
    names = [each.name for each in dataclasses.fields(kind) if not _is_static(each)]
    return assemble(kind, **aux_data, **dict(zip(names, children, strict=True)))


def exportable(kind: type[T]) -> type[T]:
    """Let `jax.export` save a named tuple, as it can every `Module`."""
    with contextlib.suppress(ValueError):  # its module was reloaded
        jax.export.register_namedtuple_serialization(kind, serialized_name=_full_name(kind))
    return kind


def as_pytree(function: Callable[..., T]) -> Callable[..., T]:
    """Let a function be an argument of compiled code. One that is a pytree keeps its arrays as leaves."""
    return Partial(function) if jax.tree_util.all_leaves([function]) else _Wrapped(function)


class _Wrapped(Module):
    """Networks often hold functions, such as activations, as leaves, which `jit` would refuse."""

    arrays: Callable[..., object]
    rest: tuple[tuple[object, ...], PyTreeDef] = field(static=True, repr=False)

    def __init__(self, function: object) -> None:
        self.arrays, rest = equinox.partition(function, lambda leaf: not callable(leaf))
        leaves, structure = jax.tree.flatten(rest)
        self.rest = tuple(leaves), structure

    def __call__(self, *arguments: object) -> Any:
        leaves, structure = self.rest
        return equinox.combine(self.arrays, structure.unflatten(leaves))(*arguments)


def assemble(kind: type[M], /, **fields: object) -> M:
    """Build a module from all its fields, without running the constructor's checks."""
    module = object.__new__(kind)
    vars(module).update(fields)
    return module


def replace(module: M, /, **fields: object) -> M:
    """Return a copy with some fields changed, without running the constructor's checks."""
    return assemble(type(module), **(vars(module) | fields))
