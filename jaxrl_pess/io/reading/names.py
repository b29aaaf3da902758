"""Which column plays which part."""

import difflib
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from jaxrl_pess.core import InputError

TIMES = "time timestamp date datetime day week month year"
# For each part, groups of usual names. A name in an earlier group wins; two in one group are ambiguous.
USUAL = {
    "action": ["action actions idaction", "treatment decision arm choice act", "item_id item a"],
    "reward": ["reward rewards", "outcome payoff click rew", "r"],
    "state": [
        "state states idstatefrom from_state state_from",
        "observation observations obs",
        "context feature features",
        "s",
    ],
    "next_state": [
        "next_state next_states idstateto to_state state_to state_next new_state",
        "next_observation next_observations next_obs new_obs",
        "s2 s_next next_s s_prime sp",
    ],
    "episode": [
        "episode episodes episode_id episode_index trajectory trajectory_id traj traj_id ep eps_id",
        "patient patient_id subject subject_id session session_id",
        "user user_id customer customer_id",
    ],
    "copy": ["env_id env_ids env_index env_idx env_rank"],
    "step": [
        "step steps timestep time_step step_id step_index",
        "stage period visit round turn t h",
        "global_step",
        TIMES,
    ],
    "terminated": ["terminated terminateds terminations termination terminal terminals is_terminal", "done dones"],
    "truncated": ["truncated truncateds truncations truncation timeout timeouts"],
    "propensity": [
        "propensity propensities propensity_score pscore action_prob action_probability",
        "behaviour_prob behavior_prob behaviour_probability behavior_probability",
    ],
    "probability": ["probability probabilities prob p"],
}


@functools.lru_cache(2**14)
def plain(name: str) -> str:
    """Drop the letter case, width, spaces and punctuation in which spellings of one name differ."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def is_one_of(name: str, group: str) -> bool:
    return plain(name) in _plain_names(group)


@functools.cache
def _plain_names(group: str) -> frozenset[str]:
    return frozenset(map(plain, group.split()))


def usual(part: str, columns: Sequence[str]) -> list[str]:
    """Return the columns with the part's most usual name. A state may be several, such as `obs_0` and `obs_1`."""
    for group in USUAL[part]:
        if found := [column for column in columns if is_one_of(column, group)]:
            if len(found) > 1:
                raise InputError(f"{listed(found)} could each be the {_words(part)}. Choose one with {flag(part)}.")
            return found
        if part.endswith("state") and (found := _entries(group, columns)):
            return [x for x in found if part != "state" or not is_next(x)]
    return []


def with_usual_name(part: str, columns: Sequence[str]) -> list[str]:
    """Return every column with any of a state's usual names, or named as one of its entries."""
    group = " ".join(USUAL[part])
    return [*(column for column in columns if is_one_of(column, group)), *_entries(group, columns)]


def _entries(group: str, columns: Sequence[str]) -> list[str]:
    stems = "|".join(stem.replace("_", "[_ .-]?") for stem in group.split() if len(stem) > 2)
    return list(filter(re.compile(rf"(?i)({stems})(\d+|[_ .\[-].+)").fullmatch, columns)) if stems else []


def is_identifier(column: str) -> bool:
    """Say whether a column is named like `id`, `account_id` or `accountId`."""
    return re.search(r"(?i:(^|[\W_])id)$|[a-z]I[Dd]$", unicodedata.normalize("NFKC", column).strip()) is not None


def is_bookkeeping(column: str) -> bool:
    """Say whether a column is a frame's saved index, which has no name, or the version of `collect`'s own files."""
    return re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__|format_version", column) is not None


def is_next(column: str) -> bool:
    return re.search(r"(?i)^next|[\W_](next|to|prime)$", column) is not None


def next_of(columns: Sequence[str], among: Sequence[str]) -> list[str]:
    """Return the columns that hold the values of these a step later, for those that have one."""

    def key(name: str) -> tuple[str, ...]:
        return plain(name), *re.findall(r"\d+", name)  # x[1][11] is not x[11][1]

    by_name = {key(other): other for other in reversed(among)}
    found = (by_name.get(key(f"next {column}")) or by_name.get(key(f"{column} next")) for column in columns)
    return [other for other in found if other]


def named(wanted: str, columns: Sequence[str], option: str) -> list[str]:
    """Return the column that an option names, or the entries of a column of lists."""
    for found in (
        [column for column in columns if column == wanted],
        [column for column in columns if plain(column) == plain(wanted)],
    ):
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are called {wanted!r}. Rename all but one.")
        if found:
            return found
    if entries := [column for column in columns if plain(re.sub(r"\[.*\]$", "", column)) == plain(wanted)]:
        return entries
    nearest = difflib.get_close_matches(wanted, columns, n=1, cutoff=0.7)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"The columns are {listed(columns)}."
    raise InputError(f"There is no column {wanted!r} for {option}. {_if_spaced(columns) or hint}")


def check_unique(wanted: Iterable[str], columns: Sequence[str]) -> None:
    counts = Counter(columns)
    for name in wanted:
        if counts[name] > 1:
            raise InputError(f"{counts[name]} columns are called {name!r}. Rename all but one.")


def missing(part: str, columns: Collection[str]) -> InputError:
    remedy = _if_spaced(columns) or f"Name it with {flag(part)}, or add one."
    return InputError(f"There is no {_words(part)} column among {listed(columns)}. {remedy}")


def _if_spaced(columns: Collection[str]) -> str | None:
    if len(columns) == 1 and len(next(iter(columns)).split()) > 1:
        return (
            "The header is one cell, as spaces do not separate cells. Save the table with commas or tabs between them."
        )
    return None


def flag(part: str) -> str:
    return "--" + part.replace("_", "-")


def _words(part: str) -> str:
    return part.replace("_", " ")


def listed(columns: Collection[str], most: int = 12) -> str:
    return ", ".join(map(repr, list(columns)[:most])) + (f" and {len(columns) - most} more" * (len(columns) > most))
