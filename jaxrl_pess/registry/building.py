"""Build an object from a name and a table of settings. The constructor's signature is the table's schema."""

import inspect
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, Literal, TypeVar

import jax
from jaxtyping import AbstractArray

from jaxrl_pess.core import InputError
from jaxrl_pess.registry.spelling import one_of, plain, take

T = TypeVar("T")
Entry = dict[str, Any]
"""A `name` and its settings, as TOML gives them."""
Defaults = Mapping["Registry", object]
"""For some kinds, the environment's own object or None. It stands in for a setting of that kind that is left out."""

_DESCRIPTIONS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text in quotes",
    dict: "a name in quotes, or a table",
}
_registries: list["Registry"] = []


class Registry(Generic[T]):
    """The names of one kind of object, each with the class or function that makes it.

    Args:
        base: Their class, if they share one. A setting with this annotation is built from a nested entry.
        hidden: Fields of that class that are no settings.
    """

    def __init__(
        self, noun: str, base: type | None, built_in: Mapping[str, Callable[..., T]], hidden: Collection[str] = ()
    ) -> None:
        self.noun, self.base, self.hidden = noun, base, hidden
        self._built_in, self._added = built_in, {}
        _registries.append(self)

    @property
    def names(self) -> list[str]:
        return [*self._built_in, *self._added]

    @property
    def added(self) -> Mapping[str, Callable[..., T]]:
        """The makers that are not built in."""
        return self._added

    def add(self, name: str, maker: Callable[..., T]) -> None:
        """Give a maker a name. One that has the name already may be defined again, as in a notebook."""
        for taken, holder in {**self._built_in, **self._added}.items():
            if plain(taken) == plain(name) and (taken in self._built_in or origin_of(holder) != origin_of(maker)):
                owner = "a built-in one" if taken in self._built_in else origin_of(holder)
                raise InputError(f"The {self.noun} name {taken!r} is taken by {owner}. Choose another name.")
        self._added = take(self._added, plain(name))[1] | {name: maker}

    def takes(self, name: object, argument: str) -> bool:
        """Say whether a name's maker has this argument."""
        name = one_of(name, self.names, f"{self.noun} cannot be")
        return argument in _parameters(self._built_in.get(name) or self._added[name])

    def build(self, entry: str | Entry, where: str = "", defaults: Defaults | None = None, /, **given: object) -> T:
        """Make what an entry names. The other arguments are those of `call_with`."""
        where = where or self.noun
        name, table = take(entry, "name") if isinstance(entry, dict) else (entry, {})
        if name is None:
            raise InputError(f"{where} needs a name, one of: {', '.join(self.names)}.")
        name = one_of(name, self.names, f"{where} cannot be")
        maker = self._built_in.get(name) or self._added[name]
        hidden = self.hidden if isinstance(maker, type) else ()
        made = call_with(maker, table, f"{where} {name!r}", defaults, hidden, **given)
        if name in self._added and self.base and not isinstance(made, self.base):
            raise InputError(
                f"{where} {name!r} returned {type(made).__name__}; it must return {self.base.__name__}. "
                "To register another kind of thing, annotate what the function returns."
            )
        return made


def added_names() -> set[str]:
    """Return every name that is not built in, of any kind, in its plain spelling."""
    return {plain(name) for registry in _registries for name in registry._added}


def call_with(
    maker: Callable[..., T],
    table: Entry,
    where: str,
    defaults: Defaults | None = None,
    hidden: Collection[str] = (),
    /,
    **given: object,
) -> T:
    """Call a class or a function with a table of settings, after checking their names and types.

    Args:
        where: What the table is called in messages.
        given: Arguments that the table cannot set. Each goes to those makers that take it, nested ones included.
    """
    parameters, defaults = _parameters(maker), defaults or {}
    if "key" in parameters:  # random features are the same in every study
        given = {"key": jax.random.key(0)} | given
    settable = {name: x for name, x in parameters.items() if name not in given and name not in hidden}
    arguments = {name: value for name, value in given.items() if name in parameters}
    for key, value in table.items():
        name = one_of(key, settable, f"{where} has no setting")
        if name in arguments:
            raise InputError(f"{where} sets {name} twice. Keep one.")
        if registry := registry_of(kind := _kind_of(settable[name])):
            arguments[name] = registry.build(value, f"{where}: {name}", defaults, **given)
        else:
            arguments[name] = _as_type(value, kind, f"{where}: {name}")

    for name, parameter in settable.items():
        registry, is_required = registry_of(parameter.annotation), parameter.default is parameter.empty
        if name in arguments or not (is_required or parameter.default is None):
            continue
        if registry and defaults.get(registry) is not None:
            arguments[name] = defaults[registry]
        elif registry and registry in defaults and is_required:
            choices = ", ".join(registry.names)
            raise InputError(f"{where}: this environment has no {name}. Give {name}, one of: {choices}.")
        elif is_required:
            raise InputError(f"{where} needs a value for {name}.")
    try:
        return maker(**arguments)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def signature_of(maker: Callable[..., object]) -> inspect.Signature:
    """Return a maker's signature, with annotations that were written as text evaluated."""
    try:
        # The signature that Equinox gives a class would keep them as text.
        signature = inspect.signature(maker.__init__ if isinstance(maker, type) else maker, eval_str=True)
    except NameError as error:
        raise InputError(f"The annotations of {origin_of(maker)} cannot be read: {error}. Import it there.") from None
    if isinstance(maker, type):
        return signature.replace(parameters=list(signature.parameters.values())[1:], return_annotation=maker)
    return signature


def _parameters(maker: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Return a maker's arguments. A function's `**options` stand for those of the class that it returns."""
    signature = signature_of(maker)
    every, made = signature.parameters.values(), signature.return_annotation
    named = {x.name: x for x in every if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)}
    if made is not maker and registry_of(made) and any(x.kind is x.VAR_KEYWORD for x in every):
        return _parameters(made) | named
    return named


def _kind_of(parameter: inspect.Parameter) -> object:
    """Without an annotation, a setting has the type of its default, unless that is a whole number or None."""
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, float | bool | str) else object


def origin_of(maker: Callable[..., object]) -> str:
    return f"{maker.__module__}.{getattr(maker, '__qualname__', maker)}"


def _alternatives(annotation: object) -> tuple[object, ...]:
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    return typing.get_args(annotation) if is_union else (annotation,)


def registry_of(annotation: object) -> Registry | None:
    classes = [kind for kind in _alternatives(annotation) if isinstance(kind, type)]
    return next((x for x in _registries for kind in classes if x.base and issubclass(kind, x.base)), None)


def _is_real(kind: object) -> bool:
    return kind in (float, jax.Array, Any) or (isinstance(kind, type) and issubclass(kind, AbstractArray))


def _as_type(value: Any, annotation: object, where: str) -> Any:
    """Return a value from TOML as the type that an annotation asks for."""
    kinds = _alternatives(annotation)
    kind = float if any(map(_is_real, kinds)) else kinds[0]
    if isinstance(value, str):
        kind = next((x for x in kinds if x is str or typing.get_origin(x) is Literal), kind)
    kind, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is object or (type(value) is kind and kind is not list):
        return value
    if kind is Literal:
        return one_of(value, arguments, f"{where} cannot be")
    if kind is list:
        items = value if isinstance(value, list) else [value]
        return [_as_type(item, arguments[0] if arguments else object, where) for item in items]
    if kind is dict and isinstance(value, str):
        return {"name": value}
    if kind is float and type(value) is int:
        return float(value)
    if kind is int and type(value) is float and value.is_integer():
        return int(value)
    wanted = _DESCRIPTIONS.get(kind, "given in Python, as a spec cannot make one")
    raise InputError(f"{where} is {value!r}; it must be {wanted}.")
