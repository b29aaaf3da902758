"""Match words as people type them: in any letter case, and with - or _."""

import difflib
from collections.abc import Collection, Mapping
from typing import TypeVar

from jaxrl_pess.core import InputError

T = TypeVar("T")


def plain(word: object) -> str:
    return str(word).strip().lower().replace("_", "-")


def one_of(word: object, choices: Collection[T], complaint: str) -> T:
    """Return the choice that `word` spells, or else complain and name the nearest."""
    spellings = {plain(choice): choice for choice in choices}
    if plain(word) in spellings:
        return spellings[plain(word)]
    nearest = difflib.get_close_matches(plain(word), spellings, n=1)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    raise InputError(f"{complaint} {word!r}.{hint} The choices are: {', '.join(map(str, choices)) or 'none'}.")


def take(table: Mapping[str, T], name: str) -> tuple[T | None, dict[str, T]]:
    """Return one setting, or None, and the other settings."""
    key = next((key for key in table if plain(key) == name), None)
    return None if key is None else table[key], {other: value for other, value in table.items() if other != key}
