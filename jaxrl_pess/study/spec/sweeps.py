"""Expand the lists in a spec's entry into one entry for each combination."""

import itertools
import math
from typing import Any, NamedTuple

from jaxrl_pess.core import InputError
from jaxrl_pess.registry import Entry, Registry
from jaxrl_pess.registry.spelling import one_of, plain, take
from jaxrl_pess.study.results.cells import Cell
from jaxrl_pess.study.run.plan import MOST_CELLS

SettingPath = tuple[str, ...]

# These settings are lists already, so only a list of lists sweeps them; and these are never swept.
_LISTS, _AS_GIVEN = ("means", "shares"), ("probabilities", "options")


class Variant(NamedTuple):
    entry: Any
    swept: dict[SettingPath, object]
    """The value of each setting that was a list, by its path."""

    def cell(self, columns: dict[SettingPath, str]) -> Cell:
        return {columns[path]: value for path, value in self.swept.items()}


def labelled_variants(registry: Registry, entries: list[Entry], *, is_axis: bool) -> list[Variant]:
    """Return every variant of some entries, with the paths of its swept settings under the registry's noun."""
    axis, found, seen = registry.noun, [], set()
    for entry in entries:
        label, settings = take(entry, "label")
        names = take(settings, "name")[0]
        for variant in _variants(settings):
            name, swept = take(variant.entry, "name")[0], {(axis, *path): x for path, x in variant.swept.items()}
            if is_axis or isinstance(names, list):
                spelled = {"name": name and one_of(name, registry.names, f"{axis} cannot be")} | take(settings, "name")[
                    1
                ]
                swept = {(axis,): describe(spelled) if label is None else str(label)} | swept
                swept.pop((axis, "name"), None)
            if (key := frozenset(swept.items())) in seen:
                called = swept.get((axis,), describe(variant.entry))
                raise InputError(
                    f"two {axis}s are called {called!r}, with the same lists. Remove one, or give a label."
                )
            seen.add(key)
            found.append(Variant(variant.entry, swept))
    return found


def _variants(entry: Entry) -> list[Variant]:
    options = [_options(plain(key), value) for key, value in entry.items()]
    if not 1 <= (count := math.prod(map(len, options))) <= MOST_CELLS:
        raise InputError(f"the lists of {describe(entry)} give {count:,} cells; give from 1 to {MOST_CELLS:,}.")
    return [
        Variant(
            {key: option.entry for key, option in zip(entry, chosen, strict=True)},
            {path: value for option in chosen for path, value in option.swept.items()},
        )
        for chosen in itertools.product(*options)
    ]


def _options(key: str, value: object) -> list[Variant]:
    if key in _AS_GIVEN or not isinstance(value, list | dict):
        return [Variant(value, {})]
    if isinstance(value, dict):
        return [Variant(entry, {(key, *path): x for path, x in swept.items()}) for entry, swept in _variants(value)]
    if key in _LISTS:
        is_swept = any(isinstance(item, list) for item in value)
        return [Variant(item, {(key,): describe(item)}) for item in value] if is_swept else [Variant(value, {})]
    return [
        Variant(entry, {(key,): describe(item) if isinstance(item, str | dict | list) else item} | swept)
        for item in value
        for entry, swept in (_options(key, item) if isinstance(item, dict) else [Variant(item, {})])
    ]


def describe(value: object) -> str:
    """Name an entry by its settings, less those that it sweeps."""
    if not isinstance(value, dict):
        return str(value).lower()
    name, settings = take(value, "name")
    fixed = {key: x for key, x in settings.items() if not isinstance(x, list) or plain(key) in _LISTS}
    details = ", ".join(f"{key.lower()}={describe(setting)}" for key, setting in fixed.items())
    return " ".join(filter(None, [describe(name) if isinstance(name, str) else "", details and f"({details})"]))


def column_names(variants: list[Variant], taken: set[str]) -> dict[SettingPath, str]:
    """Call each swept setting by its own name, or by its path if that name is in use."""
    paths = list(dict.fromkeys(path for variant in variants for path in variant.swept))
    lasts = [path[-1].replace("-", "_") for path in paths]
    return {
        path: last if lasts.count(last) == 1 and last not in taken else "_".join(path).replace("-", "_")
        for path, last in zip(paths, lasts, strict=True)
    }
