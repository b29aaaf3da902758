"""Find the columns of a log, by the options that name them or else by their usual names."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxrl_pess.core.status import InputError
from jaxrl_pess.io import names

Named = Mapping[str, str | Sequence[str] | None]


@dataclass(frozen=True)
class Layout:
    action: str
    reward: str
    state: list[str]
    next_state: list[str]
    episode: str | None
    step: str | None
    terminated: str | None
    truncated: str | None
    propensity: str | None
    probability: str | None
    unused: list[str]
    is_stateless: bool
    """Whether the user said that there is no state."""

    @property
    def is_model(self) -> bool:
        return bool(self.probability and self.next_state and not self.episode)

    @property
    def counts_steps(self) -> bool:
        """Whether there is a step column, named as a count rather than a time."""
        return self.step is not None and not names.is_one_of(self.step, names.TIMES)

    @property
    def used(self) -> list[str]:
        return [column for columns in self._parts().values() for column in columns]

    def describe(self) -> str:
        parts = "; ".join(f"{part.replace('_', ' ')} {names.listed(x, 6)}" for part, x in self._parts().items())
        return f"Columns: {parts}." + (f" Not used: {names.listed(self.unused, 6)}." if self.unused else "")

    def _parts(self) -> dict[str, list[str]]:
        found = {part: getattr(self, part) for part in names.USUAL}
        return {part: [x] if isinstance(x, str) else x for part, x in found.items() if x}


def expected_names(named: Named) -> list[str]:
    """Return the names that mark a header. Those of one or two letters could as well be labels."""
    usual = [name for groups in names.USUAL.values() for group in groups for name in group.split() if len(name) > 2]
    return usual + [name for given in named.values() for name in _as_list(given)]


def find_layout(columns: Sequence[str], named: Named) -> Layout:
    if unknown := named.keys() - names.USUAL.keys():
        raise InputError(f"There is no option {min(unknown)!r}. Columns can be named for: {', '.join(names.USUAL)}.")
    parts = {part: _chosen(part, _as_list(given), columns) for part, given in named.items() if given}
    is_stateless = parts.get("state") == []

    def free() -> list[str]:
        # A frame's saved index has no name, and the version is that of `collect`'s own files.
        taken = {"", "format_version", *itertools.chain(*parts.values())}
        return [column for column in columns if column not in taken]

    for part in (part for part in names.USUAL if part not in parts):
        if part == "next_state":
            # A usual name belongs to the usual state, not to whichever columns the user chose instead.
            is_usual = not named.get("state") or parts["state"] == names.usual("state", columns)
            parts[part] = _next_columns(parts["state"], free(), is_usual)
        else:
            parts[part] = names.usual(part, free())
    ids = [column for column in free() if re.search(r"(?i)(^|[\W_])id$", column)]
    counts_steps = parts["step"] and not names.is_one_of(parts["step"][0], names.TIMES)
    if not parts["episode"] and not named.get("episode") and counts_steps and len(ids) == 1:
        parts["episode"] = ids
    if parts["episode"] or not parts["next_state"]:
        parts["probability"] = []
    _check(parts, columns)
    single: Any = {part: next(iter(found), None) for part, found in parts.items() if not part.endswith("state")}
    return Layout(
        **single, state=parts["state"], next_state=parts["next_state"], unused=free(), is_stateless=is_stateless
    )


def _chosen(part: str, given: list[str], columns: Sequence[str]) -> list[str]:
    if given == ["none"] and "none" not in columns:
        return []
    return [column for wanted in given for column in names.named(wanted, columns, names.flag(part))]


def _next_columns(state: list[str], free: list[str], may_be_usual: bool) -> list[str]:
    later = [found for column in state if (found := names.next_of(column, free))]
    if len(later) == len(state):
        return later
    return names.usual("next_state", free) if may_be_usual else []


def _check(parts: dict[str, list[str]], columns: Sequence[str]) -> None:
    if len(parts["action"]) > 1 or (
        not parts["action"] and any(re.match(r"(?i)actions?(\[|_?\d)", x) for x in columns)
    ):
        raise InputError("Each action is several numbers. Actions must be discrete: give one column of labels.")
    for part, found in parts.items():
        if not found and part in ("action", "reward"):
            raise _missing(part, parts, columns)
        if len(found) > 1 and not part.endswith("state"):
            raise InputError(f"{names.flag(part)} takes one column, not {names.listed(found)}.")
        names.check_unique(found, columns)
    if parts["next_state"] and len(parts["next_state"]) != len(parts["state"]):
        raise InputError(
            f"The state has {len(parts['state'])} columns and the next state {len(parts['next_state'])}. "
            "Give one --next-state for each --state, in the same order, or --next-state none."
        )


def _missing(part: str, parts: dict[str, list[str]], columns: Sequence[str]) -> InputError:
    for other, found in parts.items():
        if taken := names.usual(part, found):
            return InputError(
                f"Column {taken[0]!r} is taken by {names.flag(other)}, which leaves no {part}. "
                f"Name another column for it, or for {names.flag(part)}."
            )
    return names.missing(part, columns)


def _as_list(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or [])
