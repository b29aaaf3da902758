"""Find the columns of a log, by the options that name them or else by their usual names."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxrl_pess.core import InputError
from jaxrl_pess.io.reading import names

Named = Mapping[str, str | Sequence[str] | None]
_PARTS = [*names.USUAL, "adjust", "unit", "ignore"]
_OF_SEVERAL, _MAY_TAKE_REST = ("state", "next_state", "adjust", "ignore"), ("state", "adjust", "ignore")
# A trait that never changes is its own next state, a policy may know the time, and a sale can end an episode.
_MAY_SHARE = [{"state", "next_state"}, {"state", "step"}, {"reward", "terminated"}]
_RESHAPE = (
    "If a row holds several stages, reshape the table to a row for each decision, with an episode and a step: "
    "pandas.wide_to_long or R's pivot_longer does that."
)


@dataclass(frozen=True)
class Layout:
    action: str
    reward: str
    state: list[str]
    next_state: list[str]
    episode: str | None
    copy: str | None
    step: str | None
    terminated: str | None
    truncated: str | None
    propensity: str | None
    probability: str | None
    adjust: list[str]
    unit: str | None
    ignore: list[str]
    unused: list[str]
    given: frozenset[str]
    """The parts that the user named, or left out with `none`."""

    @property
    def is_model(self) -> bool:
        return bool(self.probability and self.next_state and not self.episode)

    @property
    def counts_steps(self) -> bool:
        """Whether there is a step column, named as a count rather than a time."""
        return self.step is not None and not names.is_one_of(self.step, names.TIMES)

    @property
    def used(self) -> list[str]:
        return [column for part, columns in self._parts().items() if part != "ignore" for column in columns]

    @property
    def spare(self) -> list[str]:
        """The columns with no part, but for those that hold some other column's value a step later."""
        later = set(_later([*self.state, *self.adjust, *self.unused], self.unused))
        return [column for column in self.unused if column not in later]

    def describe(self) -> str:
        parts = "; ".join(f"{part.replace('_', ' ')} {names.listed(x, 6)}" for part, x in self._parts().items())
        return f"Columns: {parts}." + (f" Not used: {names.listed(self.unused, 6)}." if self.unused else "")

    def _parts(self) -> dict[str, list[str]]:
        found = {part: getattr(self, part) for part in _PARTS}
        return {part: [x] if isinstance(x, str) else x for part, x in found.items() if x}


def expected_names(named: Named) -> list[str]:
    """Return the names that mark a header. Those of one or two letters could as well be labels."""
    usual = [name for groups in names.USUAL.values() for group in groups for name in group.split() if len(name) > 2]
    return usual + [name for given in named.values() for text in _as_list(given) for name in {text, *text.split(",")}]


def find_layout(columns: Sequence[str], named: Named) -> Layout:
    if unknown := named.keys() - set(_PARTS):
        raise InputError(f"There is no option {min(unknown)!r}. Columns can be named for: {', '.join(_PARTS)}.")
    wanted = {part: _split(_as_list(given), columns) for part, given in named.items() if given}
    takes_rest = _taker_of_rest(wanted, columns)
    parts = {
        part: _chosen(part, [name for name in given if (part, name) != (takes_rest, "rest")], columns)
        for part, given in wanted.items()
    }
    _check_shared(parts)

    def free() -> list[str]:
        taken = set(itertools.chain(*parts.values()))
        return [column for column in columns if column not in taken and not names.is_bookkeeping(column)]

    def find_next_state() -> None:
        if "next_state" not in wanted:
            # A usual name belongs to the usual state, not to whichever columns the user chose instead.
            is_usual = "state" not in wanted or parts["state"] == names.usual("state", columns)
            parts["next_state"] = _next_columns(parts["state"], free(), is_usual)

    for part in (part for part in _PARTS if part not in wanted):
        if part == "next_state" and takes_rest != "state":
            find_next_state()
        else:
            parts[part] = names.usual(part, free()) if part in names.USUAL and part != "next_state" else []
    ids = list(filter(names.is_identifier, free()))
    counts_steps = parts["step"] and not names.is_one_of(parts["step"][0], names.TIMES)
    if not parts["episode"] and "episode" not in wanted and counts_steps and len(ids) == 1:
        parts["episode"] = ids
    if parts["episode"] or not (parts["next_state"] or _later(free(), free())):
        parts["probability"] = []
    if takes_rest:
        parts[takes_rest] += free() if takes_rest == "ignore" else _known_before(free(), parts["state"])
    if takes_rest == "state":
        find_next_state()
    if not parts["next_state"]:
        parts["probability"] = []
    _check(parts, columns)
    fields: Any = {part: found if part in _OF_SEVERAL else next(iter(found), None) for part, found in parts.items()}
    return Layout(**fields, unused=free(), given=frozenset(wanted))


def _split(given: list[str], columns: Sequence[str]) -> list[str]:
    """Take `a,b` for two names, unless a column is called that."""
    whole = {name for column in columns for name in (column, column.partition("[")[0])}
    return [name.strip() for text in given for name in ([text] if text in whole else text.split(",")) if name.strip()]


def _taker_of_rest(wanted: Mapping[str, list[str]], columns: Sequence[str]) -> str | None:
    takers = [part for part in _MAY_TAKE_REST if "rest" in wanted.get(part, ()) and "rest" not in columns]
    if len(takers) > 1:
        raise InputError(f"{' and '.join(map(names.flag, takers))} each take the rest. Give `rest` to one only.")
    return next(iter(takers), None)


def _chosen(part: str, given: list[str], columns: Sequence[str]) -> list[str]:
    if given == ["none"] and "none" not in columns:
        return []
    return list(dict.fromkeys(column for wanted in given for column in names.named(wanted, columns, names.flag(part))))


def _later(state: list[str], free: list[str]) -> list[str]:
    """Return the free columns that are named as a next state, or as the next value of a state column."""
    return [*names.next_of(state, free), *names.with_usual_name("next_state", free)]


def _known_before(free: list[str], state: list[str]) -> list[str]:
    later = set(_later([*state, *free], free))
    return [column for column in free if column not in later and not names.is_identifier(column)]


def _next_columns(state: list[str], free: list[str], may_be_usual: bool) -> list[str]:
    if len(later := names.next_of(state, free)) == len(state):
        return later
    return names.usual("next_state", free) if may_be_usual else []


def _check_shared(parts: dict[str, list[str]]) -> None:
    for one, other in itertools.combinations(parts, 2):
        if {one, other} not in _MAY_SHARE and (shared := set(parts[one]) & set(parts[other])):
            raise InputError(
                f"Column {min(shared)!r} is given to both {names.flag(one)} and {names.flag(other)}. Choose one."
            )


def _check(parts: dict[str, list[str]], columns: Sequence[str]) -> None:
    if len(parts["action"]) > 1 or (
        not parts["action"] and any(re.match(r"(?i)actions?(\[|_?\d)", x) for x in columns)
    ):
        raise InputError(
            "The action is in several columns. Actions must be discrete, and one to a row: join the parts of one "
            f"action into a column of labels. {_RESHAPE}"
        )
    for part, found in parts.items():
        if not found and part in ("action", "reward"):
            raise _missing(part, parts, columns)
        if len(found) > 1 and part not in _OF_SEVERAL:
            raise InputError(f"{names.flag(part)} takes one column, not {names.listed(found)}. {_RESHAPE}")
        names.check_unique(found if part != "ignore" else [], columns)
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
