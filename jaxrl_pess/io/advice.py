"""Apply a policy to a table of states, in the words of its log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_pess.core.policy import Mixture, Policy
from jaxrl_pess.core.status import InputError
from jaxrl_pess.diagnostics.fitted_q import advised_chances
from jaxrl_pess.io import cells, names
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.output import Coded
from jaxrl_pess.io.sources import Encoding, opened
from jaxrl_pess.io.states import to_vectors
from jaxrl_pess.io.table import Table
from jaxrl_pess.ops import batch

FORMAT_VERSION = 1  # of the table of advice
_BLOCK = 4096


class Advice(NamedTuple):
    """What to do in each row of a table."""

    action: np.ndarray
    """The action's label, or None where the log gave no evidence."""
    probability: np.ndarray
    """The chance with which the policy takes that action."""
    columns: dict[str, np.ndarray]
    """The table's own columns, as text."""

    def table(self) -> dict[str, Any]:
        """Return the columns and the advice, for `write_table`."""
        rows, is_advised = np.arange(len(self.action)), ~np.isnan(self.probability)
        return {name: Coded(cells, rows) for name, cells in self.columns.items()} | {
            "advised_action": Coded(self.action, rows),
            "advised_probability": self.probability,
            "advice": Coded(["no advice", "advised"], is_advised.astype(np.int8)),
            "format_version": np.full(len(rows), FORMAT_VERSION),
        }


@dataclass(frozen=True)
class Advisor:
    """A policy, and the labels of the log that it was fitted on if there were any."""

    policy: Any
    labels: Labels | None = None

    def act(
        self,
        states: Any,
        *,
        step: int | None = None,
        first_step: int | None = None,
        seed: int | None = None,
        decimal: cells.Decimal | None = None,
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
        with opened(states, expected, encoding) as (database, source):
            columns = [names.named(wanted, source.names, "the policy's state")[0] for wanted in labels.state_columns]
            table = Table(database, source, source.names)
            table.check_shape()
            steps = self._steps(table, step, first_step, decimal)
            state, is_known = _read_states(table, columns, labels, decimal)
            given = {x.name: table.fetch(f"coalesce({x.sql}::VARCHAR, '')") for x in table.columns.values() if x.name}
        chances = probabilities_at(self.policy, steps, state) * is_known[:, None]
        reached = np.cumsum(chances, axis=1)
        action = (reached > np.random.default_rng(seed).random((len(steps), 1)) * reached[:, -1:]).argmax(axis=1)
        advised, chance = reached[:, -1] > 0, chances[np.arange(len(steps)), action]
        words = np.where(advised, np.array(labels.actions, object)[action], None)  # pyright: ignore
        return Advice(words, np.where(advised, chance, np.nan), given)

    def _steps(self, table: Table, step: int | None, first: int | None, decimal: cells.Decimal | None) -> np.ndarray:
        assert self.labels is not None
        horizon, own, own_first = _horizon(self.policy), self.labels.step_column or "", self.labels.first_step
        if step is not None or horizon == 1:
            if step is not None and not 0 <= step < horizon:
                raise InputError(f"--step is {step}; the policy's steps are 0 to {horizon - 1}.")
            return np.full(len(table), step or 0)
        by_name = {names.plain(column): column for column in table.columns}
        column = by_name.get("step") or (by_name.get(names.plain(own)) if own_first is not None else None)
        if column is None:
            raise InputError("The advice depends on the step. Add a column `step` that counts from 0, or give --step.")
        if first is None and names.plain(own) == "step" and own_first:
            raise InputError(
                f"The log counted steps from {own_first}, and policy.csv counts from 0. "
                f"Say which this table does, with --first-step {own_first} or --first-step 0."
            )
        first = first if first is not None else 0 if names.plain(column) == "step" else own_first or 0
        steps = cells.numbers(table, column, decimal) - first
        table.require(
            np.isin(steps, range(horizon)), column, f"The policy's steps are {first} to {first + horizon - 1}."
        )
        return steps.astype(int)


def probabilities_at(policy: Any, step: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Return each action's probability in each row: all 0 where the policy has no advice."""
    if isinstance(policy, Policy):
        held = np.asarray(policy.probabilities if policy.actions is None else policy.actions)
        held = held.reshape(-1, *held.shape[-1 - (policy.actions is None) :])[step, state]
        chances = held if policy.actions is None else held[:, None] == np.arange(policy.num_actions)
        return chances * (1.0 if policy.advised is None else np.asarray(policy.advised)[step, state][:, None])
    return np.nan_to_num(at_steps(advised_chances, policy, step, state))


def at_steps(function: Callable[..., Any], policy: Any, step: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Return `function(policy, step, states)` row by row, from blocks of one size that each hold one step."""
    order, counts = np.argsort(step, kind="stable"), np.bincount(step)
    size = min(1 << int(len(step) // np.count_nonzero(counts)).bit_length(), _BLOCK)
    blocks = -(-counts // size)
    slot = np.arange(len(step)) + np.repeat(np.cumsum(size * blocks - counts) - (size * blocks - counts), counts)
    padded = np.zeros((blocks.sum() * size, state.shape[1]), jax.dtypes.canonicalize_dtype(float))
    padded[slot] = state[order]
    steps = np.repeat(np.arange(len(counts), dtype=np.int32), blocks)
    found = np.asarray(batch(function, (None, 0, 0))(policy, steps, padded.reshape(len(steps), size, -1)))
    results = np.empty((len(step), *found.shape[2:]))
    results[order] = found.reshape(len(padded), *found.shape[2:])[slot]
    return results


def _horizon(policy: Any) -> int:
    if not isinstance(policy, Policy):
        return policy.horizon
    held = policy.actions if policy.actions is not None else policy.table[..., 0]
    return len(held) if held.ndim == 2 else 1


def _read_states(
    table: Table, columns: Sequence[str], labels: Labels, decimal: cells.Decimal | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's state, and whether the log had its labels."""

    def coded(column: str, known: list[str]) -> tuple[np.ndarray, np.ndarray]:
        has_twins = len({label.lower() for label in known}) < len(set(known))
        found = cells.labels(table, [column], "keep" if has_twins else "ignore", known)
        table.require(found.codes[0] >= 0, column, "Fill it in, or remove the row.")
        return found.codes[0], found.known

    def index_in(known: np.ndarray, codes: np.ndarray) -> np.ndarray:
        _, number = np.unique(np.concatenate([known, codes]), axis=0, return_inverse=True)
        index = np.full(number.max() + 1, -1)
        index[number[: len(known)]] = np.arange(len(known))
        return index[number[len(known) :]]

    if not columns:
        return np.zeros(len(table), int), np.ones(len(table), bool)
    if labels.categories is None:
        codes, known = zip(*map(coded, columns, labels.states or []), strict=True)
        state = index_in(np.column_stack(known), np.column_stack(codes))
        return np.maximum(state, 0), state >= 0
    parts = [
        cells.numbers(table, column, decimal) if levels is None else index_in(*coded(column, levels)[::-1])
        for column, levels in zip(columns, labels.categories, strict=True)
    ]
    is_known = [(part >= 0) | (levels is None) for part, levels in zip(parts, labels.categories, strict=True)]
    return to_vectors(parts, labels.categories), np.all(is_known, axis=0)
