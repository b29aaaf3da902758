"""Call a function with a TOML table, using its signature as the schema."""

import difflib
import inspect
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypeVar

from jaxrl_pess.core.status import InputError

T = TypeVar("T")
Part = dict[str, Any]
"""A table whose `name` chooses a function, or just that name."""

_DESCRIPTIONS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text in quotes",
    dict: "a name in quotes, or a table",
}


def call_with(function: Callable[..., T], table: Mapping[str, Any], where: str, *context: Any) -> T:
    """Pass `context` by position, and `table` as the keyword-only arguments, after checking its keys and types."""
    parameters = {p.name: p for p in inspect.signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY}
    settings = {}
    for key, value in table.items():
        name = one_of(key, parameters, f"{where} has no setting")
        if name in settings:
            raise InputError(f"{where} sets {name} twice. Keep one.")
        settings[name] = _convert(value, parameters[name].annotation, f"{where}: {name}")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in settings:
            raise InputError(f"{where} needs a value for {name}.")
    try:
        return function(*context, **settings)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def call_named(choices: Mapping[str, Callable[..., T]], table: Mapping[str, Any], where: str, *context: Any) -> T:
    """Call the function that the table's `name` chooses, with the rest of the table."""
    name, rest = take(table, "name")
    if name is None:
        raise InputError(f"{where} needs a name, one of: {', '.join(choices)}.")
    name = one_of(name, choices, f"{where} cannot be")
    return call_with(choices[name], rest, f"{where} {name!r}", *context)


def take(table: Mapping[str, Any], name: str) -> tuple[Any, dict[str, Any]]:
    """Return one setting, or None, and the other settings."""
    key = next((key for key in table if plain(key) == name), None)
    return None if key is None else table[key], {other: value for other, value in table.items() if other != key}


def one_of(word: Any, choices: Collection[T], complaint: str) -> T:
    """Return the choice that `word` spells, in any letter case and with - or _, or name the nearest."""
    spellings = {plain(choice): choice for choice in choices}
    if plain(word) in spellings:
        return spellings[plain(word)]
    nearest = difflib.get_close_matches(plain(word), spellings, n=1)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    raise InputError(f"{complaint} {word!r}.{hint} The choices are: {', '.join(map(str, choices)) or 'none'}.")


def plain(word: Any) -> str:
    return str(word).strip().lower().replace("_", "-")


def _convert(value: Any, kind: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # TOML has no None, and a name or a table stands for a part
        is_part = isinstance(value, str | dict) and Part in arguments
        return _convert(value, Part if is_part else arguments[0], where)
    if origin is Literal:
        return one_of(value, arguments, f"{where} cannot be")
    if origin is list:
        return [_convert(item, arguments[0], where) for item in (value if isinstance(value, list) else [value])]
    kind = origin or kind
    if kind is dict and isinstance(value, str):
        return {"name": value}
    if (kind, type(value)) == (float, int) or ((kind, type(value)) == (int, float) and value.is_integer()):
        return kind(value)
    if kind is not Any and type(value) is not kind:
        raise InputError(f"{where} is {value!r}; it must be {_DESCRIPTIONS[kind]}.")
    return value
