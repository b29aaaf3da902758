"""A log as it was read: ragged episodes in flat NumPy columns, with their labels."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from jaxrl_pess._backend import Scalar
from jaxrl_pess.core import ArrayOrList, Dataset, InputError, Task
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.reading.covariates import Covariate

MOST_PADDED_ROWS = 2**26
_MOST_NEIGHBOURS = 50_000
_ROW_COLUMNS = ("state", "action", "reward", "next_state", "terminated", "propensity")


@dataclass(frozen=True, eq=False)
class Log:
    """A log as people recorded it: with labels, in float64, on the host, and with episodes of any length.

    Its rows are flat NumPy columns, in the order of their episodes and steps. A `Dataset` is what compiled code takes
    instead: numbers alone, in arrays of fixed shape. `read_log` makes a log; `task` and `dataset` lead on to `solve`.
    """

    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    """−1 where the logging stopped before the next state was seen."""
    terminated: np.ndarray
    lengths: np.ndarray
    propensity: np.ndarray | None
    num_states: int
    vectors: np.ndarray | None
    """If states are continuous, each one's numbers."""
    horizon: int
    reward_range: tuple[float, float]
    labels: Labels
    notes: tuple[str, ...] = ()
    """What was inferred."""
    has_extra_state: bool = False
    """Whether a task has one state more than the labels name, which stands for any next state that was not seen."""
    adjusted: tuple[Covariate, ...] = ()
    """What was known before each decision besides its state: the `adjust` columns, and the time if there is one."""
    spare: tuple[Covariate, ...] = ()
    """The columns that vary, have no part and are not ignored."""
    unit: Covariate | None = None
    """Labels of the groups of episodes that are not independent of each other."""
    is_unit_given: bool = False
    """Whether the user named a unit, or said that there is none."""
    is_range_given: bool = False
    """Whether `reward_range` is what a step can pay, rather than what the log happened to hold."""
    propensity_column: str | None = None

    @staticmethod
    def from_dataset(task: Task, data: Dataset, propensity: ArrayOrList | None = None) -> "Log":
        """Wrap episodes that are arrays already, with the logged actions' probabilities [K, H] if they are known."""
        data.check(task)
        if data.weight is not None or not data.timed:
            raise InputError("This needs whole episodes with no weights. Read loose transitions with read_log.")
        rows = jax.tree.map(np.asarray, data)
        real = np.asarray(data.row_weight) > 0
        ended = np.zeros(real.sum(), bool) if rows.terminated is None else rows.terminated[real]
        state, next_state, vectors = rows.state[real], rows.next_state[real], None
        actions = list(map(str, range(task.num_actions)))
        if task.is_continuous:
            vectors, (state, next_state) = np.concatenate([state, next_state]), np.arange(2 * len(state)).reshape(2, -1)
            columns = [f"state_{index}" for index in range(vectors.shape[1])]
            labels = Labels(actions, columns, None, [None for _ in columns])
        else:
            labels = Labels(actions, ["state"], [list(map(str, range(task.num_states)))])
        reward, (low, high) = rows.reward[real].astype(float), task.reward_range
        return Log(
            state,
            rows.action[real],
            reward,
            np.where(ended, state, next_state),
            ended,
            real.sum(axis=1)[real[:, 0]],
            None if propensity is None else np.asarray(propensity, float)[real],
            task.num_states if vectors is None else len(vectors),
            vectors,
            task.horizon,
            (min(float(low), reward.min()), max(float(high), reward.max())),
            labels,
            is_range_given=True,
        )

    def __len__(self) -> int:
        return len(self.action)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each episode."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def episode(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths)

    @cached_property
    def step(self) -> np.ndarray:
        return (np.arange(len(self)) - np.repeat(self.starts, self.lengths)).astype(np.int32)

    @cached_property
    def goes_on(self) -> np.ndarray:
        """Whether the next row is of the same episode."""
        return np.append(self.step[1:] > 0, False)

    @property
    def padded_length(self) -> int:
        """The steps of the longest episode, within the horizon."""
        return min(self.horizon, int(self.lengths.max()))

    @property
    def fits_in_steps(self) -> bool:
        """Whether the episodes can be padded to one length within the limit."""
        return len(self.lengths) * self.padded_length <= MOST_PADDED_ROWS

    def returns(self, discount: Scalar = 1.0) -> np.ndarray:
        """Return each episode's discounted reward within the horizon."""
        return np.add.reduceat(self.reward * (self.step < self.horizon) * float(discount) ** self.step, self.starts)

    def only(self, episodes: np.ndarray) -> "Log":
        """Return the episodes that a mask keeps."""
        return self.rows(np.repeat(episodes, self.lengths), lengths=self.lengths[episodes])

    def within_horizon(self) -> "Log":
        """Return the episodes without their rows past the horizon."""
        if self.lengths.max() <= self.horizon:
            return self
        return self.rows(self.step < self.horizon, lengths=np.minimum(self.lengths, self.horizon))

    def as_labels(self) -> "Log":
        """Return this log with its states as labels alone."""
        if self.labels.states is None:
            raise InputError("A table needs states that recur. Give --states labels to treat these numbers as labels.")
        return dataclasses.replace(self, vectors=None, labels=dataclasses.replace(self.labels, categories=None))

    def task(self, discount: float = 1.0, stationary: bool = True) -> Task:
        """Return the task that starts where these episodes do."""
        first, states = self.state[self.starts], self.num_states + self.has_extra_state
        if self.vectors is None:
            initial = np.bincount(first, minlength=states) / len(first)
        else:
            initial, states = self.vectors[first], None
        sizes = self.horizon, states, len(self.labels.actions)
        return Task(*sizes, self.reward_range, discount=discount, stationary=stationary, initial=initial)

    def dataset(self, stationary: bool = True) -> Dataset:
        """Return loose transitions, or if dynamics vary by step, the episodes within the horizon."""
        return self.completed(stationary).arrays(by_step=not stationary)

    def completed(self, stationary: bool) -> "Log":
        """Give each row whose next state was not seen that of a like row, so that its reward is not lost.

        Like rows went on after the same action (and step, unless `stationary`), in the same state or the nearest.
        """
        unseen = np.flatnonzero(self.next_state < 0)
        seen = np.flatnonzero((self.next_state >= 0) & ~self.terminated)
        if not len(unseen) or not len(seen):
            return self
        group = self.action + (not stationary) * len(self.labels.actions) * self.step.astype(np.int64)
        rng, next_state = np.random.default_rng(0), self.next_state.copy()
        if self.vectors is None:
            group = group * self.num_states + self.state
            seen = seen[np.argsort(group[seen], kind="stable")]
            first, last = (np.searchsorted(group[seen], group[unseen], side) for side in ("left", "right"))
            like = seen[np.minimum(first + (rng.random(len(unseen)) * (last - first)).astype(int), len(seen) - 1)]
        else:
            from scipy.spatial import KDTree  # slow to import, and rarely needed

            seen = rng.permutation(seen)[:_MOST_NEIGHBOURS]
            scale = self.vectors[self.state[seen]].std(axis=0)

            def points(rows: np.ndarray) -> np.ndarray:
                assert self.vectors is not None
                return np.column_stack([self.vectors[self.state[rows]] / np.where(scale, scale, 1), 1e6 * group[rows]])

            like = seen[KDTree(points(seen)).query(points(unseen), eps=1)[1]]
        next_state[unseen] = np.where(group[like] == group[unseen], self.next_state[like], -1)
        return dataclasses.replace(self, next_state=next_state)

    def arrays(self, by_step: bool) -> Dataset:
        """Return the rows as they are, loose or in columns by step."""
        columns = self.states_of(self.state), self.action, self.reward, self.states_of(self.next_states())
        ended = self.terminated if self.terminated.any() else None
        if not by_step:
            return Dataset.from_transitions(*columns, terminated=ended)
        length = np.minimum(self.lengths, self.horizon)
        return Dataset.from_episodes(
            *map(self.padded, columns), terminated=None if ended is None else self.padded(ended), length=length
        )

    def next_states(self) -> np.ndarray:
        """Return the next states, where one that was not seen is the extra state, or with vectors the row's own."""
        return np.where(self.next_state < 0, self.num_states if self.vectors is None else self.state, self.next_state)

    def states_of(self, numbers: np.ndarray) -> np.ndarray:
        """Return numbered states as a policy takes them."""
        return numbers if self.vectors is None else self.vectors[numbers]

    def padded(self, column: np.ndarray) -> np.ndarray:
        """Return a column of the rows within the horizon as an array [episodes, steps], padded with 0."""
        if not self.fits_in_steps:
            raise InputError(
                f"Episodes × steps is above the limit of {MOST_PADDED_ROWS:,} for dynamics that vary by step. "
                "Give --dynamics stationary, or a shorter --horizon."
            )
        is_real = np.arange(self.padded_length) < self.lengths[:, None]
        grid = np.zeros((*is_real.shape, *column.shape[1:]), column.dtype)
        grid[is_real] = column[self.step < self.horizon]
        return grid

    def rows(self, rows: np.ndarray, lengths: np.ndarray | None = None) -> "Log":
        """Return these rows, which must make up episodes of these `lengths`, or by default of the same."""
        columns = {name: column[rows] for name in _ROW_COLUMNS if (column := getattr(self, name)) is not None}
        columns["adjusted"] = tuple(covariate.rows(rows) for covariate in self.adjusted)
        columns["spare"] = tuple(covariate.rows(rows) for covariate in self.spare)
        columns["unit"] = None if self.unit is None else self.unit.rows(rows)
        return dataclasses.replace(self, lengths=self.lengths if lengths is None else lengths, **columns)
