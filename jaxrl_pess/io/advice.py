"""Apply a policy to a table of states, in the words of its log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxrl_pess.core import AbstractPolicy, InputError, Mixture
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.reading import cells, names
from jaxrl_pess.io.reading.levels import read_levels
from jaxrl_pess.io.reading.sources import Encoding, opened
from jaxrl_pess.io.reading.states import to_vectors
from jaxrl_pess.io.reading.table import Decimal, Sheet
from jaxrl_pess.io.rowwise import probabilities_at
from jaxrl_pess.io.saving.output import Coded

FORMAT_VERSION = 1  # of the table of advice


class Advice(NamedTuple):
    """What to do in each row of a table."""

    action: np.ndarray
    """The action's label, or None where the log gave no evidence."""
    probability: np.ndarray
    """The chance with which the policy takes that action."""
    columns: dict[str, np.ndarray]
    """The table's own columns, as text."""

    def table(self) -> dict[str, Coded | np.ndarray]:
        """Return the columns and the advice, for `write_table`. A column in the way of the advice gets a prefix."""
        rows, is_advised = np.arange(len(self.action)), ~np.isnan(self.probability)
        added = {
            "advised_action": Coded(self.action, rows),
            "advised_probability": self.probability,
            "advice": Coded(["no advice", "advised"], is_advised.astype(np.int8)),
        }

        def unused(name: str) -> str:
            return unused(f"input.{name}") if name in self.columns else name

        given = {unused(x) if x.lower() in added else x: Coded(texts, rows) for x, texts in self.columns.items()}
        return given | added | {"format_version": np.full(len(rows), FORMAT_VERSION)}


@dataclass(frozen=True)
class Advisor:
    """A policy, and the labels of the log that it was fitted on if there were any."""

    policy: AbstractPolicy
    labels: Labels | None = None

    def act(
        self,
        states: object,
        *,
        step: int | None = None,
        first_step: int | None = None,
        seed: int | None = None,
        decimal: Decimal | None = None,
        encoding: Encoding = "utf-8",
    ) -> Advice:
        """Advise on each row of a table, which may be anything that `read_log` takes.

        Args:
            step: The step of every row, from 0. Otherwise the table needs a column of steps.
            first_step: What that column calls the first step: by default 0 for `step`, or as in the log.
            seed: Makes a randomised policy's draws repeatable.
        """
        if self.labels is None or isinstance(self.policy, Mixture):
            raise InputError("Only a single policy that was saved with its labels can act on a table. Use `fit`'s.")
        labels = self.labels
        expected = [*labels.state_columns, "step", labels.step_column or "step"]
        with opened(states, expected, encoding) as source:
            columns = [_state_column(wanted, source.names) for wanted in labels.state_columns]
            names.check_unique(filter(None, source.names), source.names)
            table = Sheet(source, filter(None, source.names), decimal)
            table.check_shape()
            steps = _read_steps(table, labels, self.policy.horizon or 1, step, first_step)
            state, is_known = _read_states(table, columns, labels)
            given = {x.name: table.fetch(f"coalesce({x.sql}::VARCHAR, '')") for x in table.columns.values()}
        action, chance = _drawn(probabilities_at(self.policy, steps, state) * is_known[:, None], seed)
        return Advice(np.array([*labels.actions, None], object)[action], chance, given)


def _state_column(wanted: str, columns: Sequence[str]) -> str:
    found, *more = names.named(wanted, columns, "the state, as the log had it")
    if more:
        raise InputError(f"Column {wanted!r} has several entries here, and had one in the log. Give it as one column.")
    return found


def _drawn(chances: np.ndarray, seed: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return an action for each row and its probability: −1 and NaN where all chances are 0."""
    reached = np.cumsum(chances, axis=1)
    action = (reached > np.random.default_rng(seed).random((len(chances), 1)) * reached[:, -1:]).argmax(axis=1)
    is_advised = reached[:, -1] > 0
    return np.where(is_advised, action, -1), np.where(is_advised, chances[np.arange(len(chances)), action], np.nan)


def _read_steps(table: Sheet, labels: Labels, horizon: int, step: int | None, first: int | None) -> np.ndarray:
    """Return each row's step, from 0."""
    if step is not None and not 0 <= step < horizon:
        raise InputError(f"--step is {step}; the policy's steps are 0 to {horizon - 1}.")
    if step is not None or horizon == 1:
        return np.full(len(table), step or 0)
    by_name, own = {names.plain(column): column for column in table.columns}, names.plain(labels.step_column or "")
    column = by_name.get("step") or (by_name.get(own) if labels.first_step is not None else None)
    if column is None:
        raise InputError("The advice depends on the step. Add a column `step` that counts from 0, or give --step.")
    if first is None and own == "step" and labels.first_step:
        raise InputError(
            f"The log counted steps from {labels.first_step}, and policy.csv counts from 0. "
            f"Say which this table does, with --first-step {labels.first_step} or --first-step 0."
        )
    if first is None:
        first = 0 if "step" in by_name else labels.first_step or 0
    steps = cells.numbers(table, column) - first
    table.require(np.isin(steps, range(horizon)), column, f"The policy's steps are {first} to {first + horizon - 1}.")
    return steps.astype(int)


def _read_states(table: Sheet, columns: Sequence[str], labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's state, and whether the log had its labels."""
    if not columns:
        return np.zeros(len(table), int), np.ones(len(table), bool)
    if labels.categories is None:
        state = _index_among(table, columns, labels.states or [])
        return np.maximum(state, 0), state >= 0
    parts = [
        cells.numbers(table, column) if known is None else _index_among(table, [column], [known])
        for column, known in zip(columns, labels.categories, strict=True)
    ]
    is_known = [(part >= 0) | (known is None) for part, known in zip(parts, labels.categories, strict=True)]
    return to_vectors(parts, labels.categories), np.all(is_known, axis=0)


def _index_among(table: Sheet, columns: Sequence[str], known: Sequence[list[str]]) -> np.ndarray:
    """Return which of the known combinations of labels each row has, or −1."""
    codes = []
    for column, labels in zip(columns, known, strict=True):
        levels = read_levels(table, column, "merge", labels)
        if len(set(levels.known)) < len(set(labels)):  # the log kept lookalikes apart
            levels = read_levels(table, column, "keep", labels)
        table.require(levels.codes[0] >= 0, column, "Fill it in, or remove the row.")
        codes.append(np.concatenate([levels.known, levels.codes[0]]))
    number, count = np.unique(np.column_stack(codes), axis=0, return_inverse=True)[1], len(known[0])
    index = np.full(number.max() + 1, -1)
    index[number[:count]] = np.arange(count)
    return index[number[count:]]
