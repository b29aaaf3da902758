"""Read a log of decisions from a table, and say what was inferred on the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxrl_pess.core import InputError, inputs
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.reading import cells, episodes, names, streams
from jaxrl_pess.io.reading.covariates import Covariate, of_times, read_covariates
from jaxrl_pess.io.reading.episodes import Ordered, Steps
from jaxrl_pess.io.reading.layout import Layout, expected_names, find_layout
from jaxrl_pess.io.reading.levels import read_filled
from jaxrl_pess.io.reading.log import Log
from jaxrl_pess.io.reading.sources import Encoding, opened
from jaxrl_pess.io.reading.states import StateKind, read_states
from jaxrl_pess.io.reading.streams import ResetRows
from jaxrl_pess.io.reading.table import Decimal, Lookalikes, Sheet

ShortEpisodes = Literal["ended", "cut"]
_MOST_ACTIONS, _MOST_DOSES = 2**16, 256


class KnownModelError(InputError):
    """The table lists the transitions of a model rather than past decisions."""


def read_log(
    source: object,
    *,
    horizon: int | None = None,
    reward_range: tuple[float, float] | None = None,
    short_episodes: ShortEpisodes | None = None,
    reset_rows: ResetRows | None = None,
    uneven_steps: bool = False,
    states: StateKind = "auto",
    decimal: Decimal | None = None,
    lookalikes: Lookalikes | None = None,
    encoding: Encoding = "utf-8",
    **columns: str | Sequence[str] | None,
) -> Log:
    """Read a row for each decision. Each option does what the flag of `jaxrl-pess fit` with its name does.

    Args:
        source: The path of a CSV, TSV, Parquet, JSON Lines, HDF5 or `.npz` file, or of a Minari dataset; a pandas,
            Polars or Arrow frame; a dict of arrays; or a `MinariDataset`.
        columns: `episode`, `copy`, `step`, `state`, `action`, `reward`, `next_state`, `terminated`, `truncated` and
            `propensity`, where they do not have a usual name. "none" leaves a part out. `adjust` names what was known
            before a decision besides the state, `unit` the groups of episodes that are not independent, and `ignore`
            columns that are to play no part. `state`, `adjust` and `ignore` take a list, "a,b", or "rest".
    """
    inputs.check_choices(read_log, locals())
    horizon = None if horizon is None else inputs.as_count("horizon", horizon)
    with opened(source, expected_names(columns), encoding) as found:
        layout = find_layout(found.names, columns)
        if layout.is_model:
            raise KnownModelError("The table is a known model, with a probability in each row. Read it with read_mdp.")
        table, notes = Sheet(found, layout.used, decimal, lookalikes, layout.spare), [layout.describe()]
        if totals := table.drop_totals(layout.action, layout.reward):
            notes.append(f"Left out as totals: row {', '.join(map(str, totals[:10]))}.")
        table.check_shape()
        reading = _Reading(table, layout, short_episodes, reset_rows, uneven_steps, notes)
        return reading.log(horizon, reward_range, states)


@dataclass(frozen=True)
class _Reading:
    table: Sheet
    layout: Layout
    short_episodes: ShortEpisodes | None
    reset_rows: ResetRows | None
    uneven_steps: bool
    notes: list[str]

    def log(self, horizon: int | None, reward_range: tuple[float, float] | None, kind: StateKind) -> Log:
        table, layout = self.table, self.layout
        steps = self.steps(kind)
        copy = self.copies(steps)
        runs = self.runs(steps, copy)
        resets = streams.find_resets(runs, steps, self.reset_rows, has_episodes=bool(layout.episode))
        if len(resets):
            self.notes.append(
                f"Left out {len(resets):,} rows that only reset the environment after a flag, such as "
                f"{table.place(resets.min())} (see --reset-rows)."
            )
            table.drop(resets)
            steps = self.steps(kind)
            copy = self.copies(steps) if copy is None else np.delete(copy, resets)
            runs = self.runs(steps, copy)
        is_range_given, reward_range = reward_range is not None, self.reward_range(steps.reward, reward_range)
        rows = self.order(steps, copy, runs, horizon, had_resets=len(resets) > 0)
        first_step, time = self.timing(rows, steps)
        if horizon is None:
            horizon = int(rows.lengths.max())
            self.notes.append(f"The horizon is {horizon:,}, the length of the longest episode.")
        spare = read_covariates(table, table.spare, rows.order, is_strict=False)
        if horizon > 1 and copy is None and not (layout.episode or "copy" in layout.given):
            streams.check_one_copy(rows, steps, spare)
        self.check_state([covariate.name for covariate in spare], horizon)

        states = steps.states
        state, ended, cut = (x[rows.order] for x in (states.state, steps.ended, steps.cut))
        episodes.check_stops(rows, ended, layout.terminated)
        episodes.check_stops(rows, cut, layout.truncated)
        next_state = np.where(rows.is_last, -1, np.roll(state, -1))
        if states.next_state is not None:
            next_state = np.where(states.next_state[rows.order] >= 0, states.next_state[rows.order], next_state)
        ended = ended | self.unmarked_endings(rows, horizon, ended | cut, state, next_state, reward_range[0])
        return Log(
            state=state,
            action=steps.action[rows.order],
            reward=steps.reward[rows.order],
            next_state=np.where(ended, state, next_state),
            terminated=ended,
            lengths=rows.lengths,
            propensity=self.propensities(rows),
            num_states=states.size,
            vectors=states.vectors,
            horizon=horizon,
            reward_range=reward_range,
            labels=Labels(steps.action_names, layout.state, states.names, states.categories, layout.step, first_step),
            notes=tuple(self.notes),
            has_extra_state=bool((next_state[~ended] < 0).any()),
            adjusted=(*read_covariates(table, layout.adjust, rows.order, is_strict=True), *time),
            spare=tuple(spare),
            unit=self.units(rows),
            is_unit_given="unit" in layout.given,
            is_range_given=is_range_given,
            propensity_column=layout.propensity,
        )

    def steps(self, kind: StateKind) -> Steps:
        table, layout = self.table, self.layout
        reward = cells.numbers(table, layout.reward)
        action_names, action = self.actions()
        states = read_states(table, layout.state, layout.next_state, kind)
        ended, cut = cells.flags(table, layout.terminated), cells.flags(table, layout.truncated)
        if names.is_one_of(layout.terminated or "", "done dones"):  # Gym sets it for either way of stopping
            ended &= ~cut
        times, are_numbers = cells.times(table, layout.step) if layout.step else ([], False)
        return Steps(states, action, reward, ended, cut, action_names.tolist(), times, are_numbers)

    def runs(self, steps: Steps, copy: np.ndarray | None) -> Ordered:
        return episodes.by_copy(self.table, copy, steps.times[0] if steps.times and not self.layout.episode else None)

    def copies(self, steps: Steps) -> np.ndarray | None:
        """Return which copy of the environment wrote each row, if there may be several."""
        layout = self.layout
        if layout.copy:
            return read_filled(self.table, layout.copy)[1]
        if layout.episode or layout.step or "copy" in layout.given:
            return None
        if (count := streams.count_copies(steps)) == 1:
            return None
        self.notes.append(f"Each next state turns up {count} rows on, so the rows are from {count} copies in turn.")
        return np.arange(len(self.table)) % count

    def reward_range(self, reward: np.ndarray, given: tuple[float, float] | None) -> tuple[float, float]:
        self.table.require(abs(reward) < 1e15, self.layout.reward, "Rewards must be below 1e15; use a larger unit.")
        if given is None:
            self.notes.append(f"Rewards run from {reward.min():g} to {reward.max():g}, as logged; more is better.")
            return float(reward.min()), float(reward.max())
        low, high = map(float, inputs.as_shape("reward_range", inputs.as_numbers("reward_range", given), (2,)))
        if not -np.inf < low <= high < np.inf:
            raise InputError(f"--reward-range is {low:g} {high:g}; give two finite numbers, the least first.")
        remedy = f"That is outside --reward-range {low:g} {high:g}. Correct it, or widen the range."
        self.table.require((reward >= low) & (reward <= high), self.layout.reward, remedy)
        return low, high

    def actions(self) -> tuple[np.ndarray, np.ndarray]:
        column = self.layout.action
        are_doses = cells.kind_of(self.table, column) == "fractions"
        (distinct,) = self.table.one(f"SELECT count(DISTINCT {self.table.columns[column].sql}) FROM cells")
        if distinct > (min(_MOST_DOSES, len(self.table) / 2) if are_doses else _MOST_ACTIONS):
            raise InputError(
                f"Column {column!r} has {distinct:,} different actions in {len(self.table):,} rows. Actions must be "
                f"discrete, and at most {_MOST_ACTIONS:,}: round them to a few levels."
            )
        return read_filled(self.table, column)

    def propensities(self, rows: Ordered) -> np.ndarray | None:
        if self.layout.propensity is None:
            return None
        chance = cells.numbers(self.table, self.layout.propensity)
        remedy = "Give the logged action's probability, from 0 to 1; or give --propensity none."
        self.table.require((chance >= 0) & (chance <= 1 + 1e-6), self.layout.propensity, remedy)
        return np.minimum(chance, 1)[rows.order]

    def units(self, rows: Ordered) -> Covariate | None:
        if (column := self.layout.unit) is None:
            return None
        unit = read_filled(self.table, column)[1][rows.order]
        if (changes := (np.diff(unit) != 0) & ~rows.is_first[1:]).any():
            at = int(changes.argmax())
            raise InputError(
                f"{rows.episode(at)} has two values in column {column!r}: in {rows.place(at)} and "
                f"{rows.place(at + 1)}. --unit takes a column that groups whole episodes."
            )
        return Covariate(column, unit.astype(np.int32), True, False)

    def order(
        self, steps: Steps, copy: np.ndarray | None, runs: Ordered, horizon: int | None, had_resets: bool
    ) -> Ordered:
        table, layout = self.table, self.layout
        if not layout.episode:
            rows, note = episodes.by_row_order(runs, layout, steps, horizon, had_resets)
            self.notes.append(note)
            return rows
        _, episode = read_filled(table, layout.episode)
        if copy is not None:  # each copy may number its own episodes
            episode = episode.astype(np.int64) * (copy.max() + 1) + copy
        if not steps.times:
            self.notes.append("With no step column, each episode's rows are taken in the table's order.")
        return episodes.by_episode(table, layout, episode, steps.times)

    def timing(self, rows: Ordered, steps: Steps) -> tuple[int | None, list[Covariate]]:
        """Return the first step's number if steps are counted, and the time if it says more than a row's place."""
        layout, times = self.layout, steps.times
        if layout.step is None:
            return None, []
        is_count = steps.are_times_numbers and layout.counts_steps and not self.uneven_steps
        first_step = episodes.first_count(rows, times[0], layout.step) if is_count else None
        if first_step is not None or episodes.is_set_by_position(rows, times[0]):
            return first_step, []
        may_be_outcome = names.is_one_of(layout.step, "visit") and "step" not in layout.given
        if may_be_outcome and rows.is_first.all() and np.isin(times[0], (0, 1)).all():
            raise InputError(
                f"Column {layout.step!r} is 0 or 1, and orders nothing. Give --step {layout.step} if it says when the "
                f"decision was made; if it came after it, give --step none --ignore {layout.step}."
            )
        return None, [of_times(layout.step, times, steps.are_times_numbers).rows(rows.order)]

    def check_state(self, spare: list[str], horizon: int) -> None:
        """Refuse to take decisions as depending on nothing, while a column may be what they depended on."""
        layout = self.layout
        if horizon == 1:
            spare = [] if layout.propensity else [column for column in spare if not names.is_identifier(column)]
        if spare and not layout.state and "state" not in layout.given:
            raise InputError(
                f"There is no state column among {names.listed(spare)}. If they were known before each decision, give "
                "--state rest, or --state a,b for some of them; or --adjust those that the advice is not to depend on. "
                "Give --ignore for those that came after it, or --state none if decisions depend on nothing."
            )

    def unmarked_endings(
        self,
        rows: Ordered,
        horizon: int,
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
        if self.short_episodes is None and not self.layout.terminated:
            # A final state in which no one ever acts is worth 0 if it is an end, but less if it is merely unknown.
            may_be_end = (
                least_reward < 0 and np.ptp(rows.lengths) > 0 and not np.isin(next_state[is_short], state).any()
            )
            if not self.layout.next_state or may_be_end:
                is_by_steps = self.layout.counts_steps and not self.layout.episode
                raise InputError(
                    f"{rows.episode(int(is_short.argmax()))} stops before the horizon of {horizon} steps, and no "
                    "column says why. Give --short-episodes ended if nothing follows such episodes, or "
                    "--short-episodes cut if only their logging stopped."
                    + f" Or if {self.layout.step!r} does not count steps, give --step none."
                    * is_by_steps
                )
        have_ended = self.short_episodes == "ended"
        meaning = "as ended" if have_ended else "as cut off, not ended (see --short-episodes)"
        self.notes.append(f"Episodes that stop early with no flag ({is_short.sum():,}) count {meaning}.")
        return is_short & have_ended
