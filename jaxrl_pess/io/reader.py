"""Read a log of decisions from a table, and say what was inferred on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxrl_pess.core import inputs
from jaxrl_pess.core.status import InputError
from jaxrl_pess.io import cells, episodes, names
from jaxrl_pess.io.episodes import Ordered, ShortEpisodes
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.layout import Layout, expected_names, find_layout
from jaxrl_pess.io.log import Log
from jaxrl_pess.io.sources import Encoding, opened
from jaxrl_pess.io.states import StateKind, States, read_states
from jaxrl_pess.io.table import Table

_MOST_ACTIONS, _MOST_DOSES = 2**16, 256


class KnownModelError(InputError):
    """The table lists the transitions of a model rather than past decisions."""


def read_log(
    source: Any,
    *,
    horizon: int | None = None,
    reward_range: tuple[float, float] | None = None,
    short_episodes: ShortEpisodes | None = None,
    uneven_steps: bool = False,
    states: StateKind = "auto",
    decimal: cells.Decimal | None = None,
    letter_case: cells.LetterCase | None = None,
    encoding: Encoding = "utf-8",
    **columns: str | Sequence[str] | None,
) -> Log:
    """Read a row for each decision. Each option does what the flag of `jaxrl-pess fit` with its name does.

    Args:
        source: The path of a CSV, TSV, Parquet, JSON Lines, HDF5 or `.npz` file, or of a Minari dataset; a pandas,
            Polars or Arrow frame; a dict of arrays; or a `MinariDataset`.
        columns: `episode`, `step`, `state`, `action`, `reward`, `next_state`, `terminated`, `truncated` and
            `propensity`, where they do not have a usual name. States may be several. "none" leaves a part out.
    """
    inputs.check_choices(read_log, locals())
    horizon = None if horizon is None else inputs.as_count("horizon", horizon)
    with opened(source, expected_names(columns), encoding) as (database, found):
        layout = find_layout(found.names, columns)
        if layout.is_model:
            raise KnownModelError("The table is a known model, with a probability in each row. Read it with read_mdp.")
        table = Table(database, found, layout.used)
        reading = _Reading(table, layout, decimal, letter_case, [layout.describe()])
        if totals := table.drop_totals(layout.action, layout.reward):
            reading.notes.append(f"Left out as totals: row {', '.join(map(str, totals[:10]))}.")
        table.check_shape()
        return reading.log(horizon, reward_range, short_episodes, uneven_steps, states)


@dataclass
class _Reading:
    table: Table
    layout: Layout
    decimal: cells.Decimal | None
    letter_case: cells.LetterCase | None
    notes: list[str] = field(default_factory=list)

    def log(
        self, horizon: int | None, reward_range: Any, short: ShortEpisodes | None, uneven: bool, kind: StateKind
    ) -> Log:
        table, layout = self.table, self.layout
        reward = cells.numbers(table, layout.reward, self.decimal)
        reward_range = self.reward_range(reward, reward_range)
        action_names, action = self.actions()
        states = read_states(table, layout.state, layout.next_state, kind, self.decimal, self.letter_case)
        ended, cut = self.flags()
        steps, are_numbers = cells.times(table, layout.step, self.decimal) if layout.step else ([], False)
        rows, horizon = self.order(states, steps, ended, cut, horizon)
        counts = are_numbers and not names.is_one_of(layout.step or "", names.TIMES)
        first_step = episodes.first_count(rows, steps[0], layout.step or "", uneven) if counts else None
        if not layout.state and horizon > 1 and layout.unused and not layout.is_stateless:
            raise InputError(
                f"There is no state column among {names.listed(layout.unused)}. "
                "Name it with --state, or give --state none if decisions depend on nothing."
            )

        state, ended, cut = (x[rows.order] for x in (states.state, ended, cut))
        for column, flag in ((layout.terminated, ended), (layout.truncated, cut)):
            episodes.check_stops(rows, flag, column or "")
        next_state = np.where(rows.is_last, -1, np.roll(state, -1))
        if states.next_state is not None:
            next_state = np.where(states.next_state[rows.order] >= 0, states.next_state[rows.order], next_state)
        ended = ended | self.unmarked_endings(rows, horizon, short, ended | cut, state, next_state, reward_range[0])

        labels = Labels(action_names, layout.state, states.names, states.categories, layout.step, first_step)
        propensity = self.propensities()
        return Log(
            state,
            action[rows.order],
            reward[rows.order],
            np.where(ended, state, next_state),
            ended,
            rows.lengths,
            None if propensity is None else propensity[rows.order],
            states.size,
            states.vectors,
            horizon,
            reward_range,
            labels,
            tuple(self.notes),
            has_extra_state=bool((next_state[~ended] < 0).any()),
        )

    def reward_range(self, reward: np.ndarray, given: Any) -> tuple[float, float]:
        self.table.require(abs(reward) < 1e15, self.layout.reward, "Rewards must be below 1e15; use a larger unit.")
        if given is None:
            self.notes.append(f"Rewards run from {reward.min():g} to {reward.max():g}, as logged; more is better.")
            return float(reward.min()), float(reward.max())
        low, high = map(float, inputs.as_shape("reward_range", inputs.as_numbers("reward_range", given), (2,)))
        remedy = f"That is outside --reward-range {low:g} {high:g}. Correct it, or widen the range."
        self.table.require((reward >= low) & (reward <= high), self.layout.reward, remedy)
        return low, high

    def actions(self) -> tuple[list[str], np.ndarray]:
        column = self.layout.action
        are_doses = cells.kind_of(self.table, column) == "fractions"
        (distinct,) = self.table.one(f"SELECT count(DISTINCT {self.table.columns[column].sql}) FROM cells")
        if distinct > (min(_MOST_DOSES, len(self.table) / 2) if are_doses else _MOST_ACTIONS):
            raise InputError(
                f"Column {column!r} has {distinct:,} different actions in {len(self.table):,} rows. Actions must be "
                f"discrete, and at most {_MOST_ACTIONS:,}: round them to a few levels."
            )
        labels, (action,), _ = cells.filled_labels(self.table, [column], self.letter_case)
        return labels.tolist(), action

    def flags(self) -> tuple[np.ndarray, np.ndarray]:
        ended, cut = (
            cells.flags(self.table, column) if column else np.zeros(len(self.table), bool)
            for column in (self.layout.terminated, self.layout.truncated)
        )
        # By Gym's convention `done` is set for either way of stopping.
        return ended & ~cut if names.is_one_of(self.layout.terminated or "", "done dones") else ended, cut

    def propensities(self) -> np.ndarray | None:
        if self.layout.propensity is None:
            return None
        chance = cells.numbers(self.table, self.layout.propensity, self.decimal)
        remedy = "Give the logged action's probability, above 0 and at most 1; or give --propensity none."
        self.table.require((chance > 0) & (chance <= 1 + 1e-6), self.layout.propensity, remedy)
        return np.minimum(chance, 1)

    def order(
        self, states: States, steps: list[np.ndarray], ended: np.ndarray, cut: np.ndarray, horizon: int | None
    ) -> tuple[Ordered, int]:
        """Return the rows in order, and the horizon."""
        table, layout = self.table, self.layout
        if layout.episode:
            (episode,) = cells.filled_labels(table, [layout.episode], self.letter_case).codes
            rows = episodes.by_episode(table, episode, steps, (layout.episode, layout.step))
            if not steps:
                self.notes.append("With no step column, each episode's rows are taken in the table's order.")
        else:
            rows = self.order_without_episodes(states, steps, ended, cut, horizon)
        if horizon is None:
            horizon = int(rows.lengths.max())
            self.notes.append(f"The horizon is {horizon:,}, the length of the longest episode.")
        return rows, horizon

    def order_without_episodes(
        self, states: States, steps: list[np.ndarray], ended: np.ndarray, cut: np.ndarray, horizon: int | None
    ) -> Ordered:
        table, layout, stops = self.table, self.layout, ended | cut
        in_order, each_alone = np.arange(len(table)), np.ones(len(table), bool)
        is_time = names.is_one_of(layout.step or "", names.TIMES)
        restarts = bool(steps) and not is_time and len(np.unique(steps[0])) < len(table)
        has_links = bool(layout.terminated or layout.truncated or layout.next_state or restarts)
        if not has_links and (horizon == 1 or (horizon is None and (is_time or not steps or not layout.state))):
            self.notes.append("Nothing links the rows, so each is a decision of its own.")
            return Ordered(table, in_order, each_alone, None)

        order = in_order
        if steps and not restarts:
            order = episodes.by_episode(table, np.zeros(len(table), int), steps, ("", layout.step)).order
        is_first = np.append(True, stops[order][:-1])
        if restarts:
            is_first[1:] |= np.diff(steps[0]) <= 0
            remedy = "An episode must start at the first step. Sort the rows, or name the episodes with --episode."
            table.require(~is_first | (steps[0] == steps[0].min()), layout.step or "", remedy)
        is_loose = False
        if layout.next_state and states.next_state is not None:
            left, entered = states.next_state[order][:-1], states.state[order][1:]
            is_same = (
                left == entered if states.vectors is None else (states.vectors[left] == states.vectors[entered]).all(1)
            )
            is_loose = not restarts and not (is_same | (left < 0) | is_first[1:]).all()
        if horizon is None and not restarts and (is_loose or not stops.any()):
            raise InputError(
                "The rows do not say where episodes start and stop. Name the episodes with --episode, or give "
                "--horizon: the number of steps to plan for, which is 1 if each row is a decision of its own."
            )
        if is_loose:
            self.notes.append("The rows do not follow each other, so each is a transition from a possible start.")
            return Ordered(table, in_order, each_alone, None)
        self.notes.append(f"With no episode column, the order of the rows gives {is_first.sum():,} episodes.")
        return Ordered(table, order, is_first, None)

    def unmarked_endings(
        self,
        rows: Ordered,
        horizon: int,
        short: ShortEpisodes | None,
        is_marked: np.ndarray,
        state: np.ndarray,
        next_state: np.ndarray,
        least_reward: float,
    ) -> np.ndarray:
        """Return the last rows that end their episode although no flag says so."""
        if horizon == 1 and rows.is_first.all():
            return rows.is_last
        is_short = rows.is_last & ~is_marked & np.repeat(rows.lengths < horizon, rows.lengths)
        if not is_short.any():
            return is_short
        if short is None and not self.layout.terminated:
            # A final state in which no one ever acts is worth 0 if it is an end, but less if it is merely unknown.
            may_be_end = (
                least_reward < 0 and np.ptp(rows.lengths) > 0 and not np.isin(next_state[is_short], state).any()
            )
            if not self.layout.next_state or may_be_end:
                raise episodes.ask_about_short(rows, is_short, horizon)
        meaning = "as ended" if short == "ended" else "as cut off, not ended (see --short-episodes)"
        self.notes.append(f"Episodes that stop early with no flag ({is_short.sum():,}) count {meaning}.")
        return is_short & (short == "ended")
