"""A log arranged for Bellman backups: sums of y = reward + next value over the rows of each pair.

Every array has a leading axis of steps, of length 1 when the steps are pooled. `scan_steps` removes it, and the
methods that take values expect it gone.
"""

import abc
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxrl_pess._backend import Scalar, lookup, matmul, safe_divide
from jaxrl_pess._backend.layout import stored
from jaxrl_pess.core import Dataset, InputError, Module, Task, field, replace
from jaxrl_pess.estimators.pairs import pair_index
from jaxrl_pess.estimators.row_blocks import Block, Blocks
from jaxrl_pess.ops import sum_by, tally
from jaxrl_pess.ops.tally import least_by

_MOST_POOLED_CELLS = 2**22
# A product visits about this many cells in the time that a scatter takes for one row.
_CELLS_PER_ROW = 16
# Counts that serve one backup pay for themselves from this many rows.
_ROWS_PER_CELL = 4

T = TypeVar("T")
U = TypeVar("U")


class Targets(NamedTuple):
    """What a regression needs to know of its targets y, measured from an anchor m."""

    rows: Float[Array, " pairs"]
    total: Float[Array, " pairs"]
    """Σ (y − m) over each pair's rows."""
    squares: Float[Array, ""]
    """Σ (y − m)² over all rows."""

    def mean(self) -> Float[Array, ""]:
        return safe_divide(self.total.sum(), self.rows.sum())

    def less(self, shift: Float[Array, ""]) -> "Targets":
        """Return these targets measured from m + shift."""
        squares = self.squares - shift * (2 * self.total.sum() - shift * self.rows.sum())
        return Targets(self.rows, self.total - shift * self.rows, squares)


class Experience(Module):
    """The rows of one step, or of all steps pooled."""

    @abc.abstractmethod
    def counts(self) -> Float[Array, " pairs"]:
        """Return each pair's weighted number of rows."""

    @abc.abstractmethod
    def least(self, values: Float[Array, " S"], ended: Scalar = 0.0) -> Float[Array, ""]:
        """Return the least target, or inf if there is no row."""

    @abc.abstractmethod
    def targets(self, values: Float[Array, " S"], anchor: Scalar, ended: Scalar = 0.0) -> Targets:
        """Sum the targets for these (already discounted) next values, where an ended episode is worth `ended`."""

    @abc.abstractmethod
    def pair_squares(self, values: Float[Array, " S"], anchor: Scalar, ended: Scalar = 0.0) -> Float[Array, " pairs"]:
        """Return Σ (y − m)² over each pair's rows."""


class Listed(Experience):
    """The rows themselves, for logs with fewer rows than possible transitions."""

    blocks: Blocks
    num_pairs: int = field(static=True)
    can_end: bool = field(static=True)
    pair_count: Float[Array, "#H pairs"] | None = None
    """Kept where they are used again. Otherwise they come cheaper from the pass that sums the targets."""

    def counts(self) -> Array:
        if self.pair_count is not None:
            return self.pair_count
        return self.blocks.fold(lambda rows: sum_by(rows.pair, rows.times, self.num_pairs))

    def least(self, values: Array, ended: Scalar = 0.0) -> Array:
        return self.blocks.fold(
            lambda rows: rows.or_inf(self._targets(rows, values, ended)).min(), jnp.minimum, jnp.inf
        )

    def targets(self, values: Array, anchor: Scalar, ended: Scalar = 0.0) -> Targets:
        def sums_in(rows: Block) -> tuple[Array | None, Array, Array]:
            targets = self._targets(rows, values, ended) - anchor
            squares = stored(rows.times * targets**2).sum()
            if self.pair_count is None:
                return *tally(rows.pair, rows.times, targets, self.num_pairs), squares
            return None, sum_by(rows.pair, rows.times * targets, self.num_pairs), squares

        count, total, squares = self.blocks.fold(sums_in)
        return Targets(self.counts() if count is None else count, total, squares)

    def pair_squares(self, values: Array, anchor: Scalar, ended: Scalar = 0.0) -> Array:
        def sums_in(rows: Block) -> Array:
            return sum_by(rows.pair, rows.times * (self._targets(rows, values, ended) - anchor) ** 2, self.num_pairs)

        return self.blocks.fold(sums_in)

    def each_row(self, values: Array, ended: Scalar) -> tuple[Int[Array, " n"], Float[Array, " n"], Float[Array, " n"]]:
        """Return every row's pair, weight and target."""
        rows = jax.tree.map(jnp.ravel, self.blocks.rows)
        return rows.pair, rows.times, self._targets(rows, values, ended)

    def weighted(self, weights: Float[Array, " n"]) -> "Listed":
        """Return these rows, each counting this many times more."""
        rows = self.blocks.rows
        rows = rows._replace(weight=rows.times * weights.reshape(rows.pair.shape))
        return replace(self, blocks=replace(self.blocks, rows=rows), pair_count=None)

    def _targets(self, rows: Block, values: Array, ended: Scalar) -> Array:
        with_end = jnp.pad(values, (0, int(self.can_end)), constant_values=ended)
        return stored(rows.reward + lookup(with_end, rows.successor))


class Counts(Experience):
    """Counts of each transition, for logs with many rows: a backup is then one product, whatever their number."""

    transitions: Float[Array, "#H successors pairs"]
    pair_count: Float[Array, "#H pairs"]
    # Rewards are held as their excess over a logged one, so that a large common offset cannot cancel in float32.
    base_reward: Float[Array, " #H"]
    pair_excess: Float[Array, "#H pairs"]
    excess_squares: Float[Array, " #H"]
    successor_count: Float[Array, "#H successors"]
    successor_excess: Float[Array, "#H successors"]
    successor_least: Float[Array, "#H successors"]
    excess: Float[Array, "#H successors pairs"]
    pair_excess_squares: Float[Array, "#H pairs"]

    def counts(self) -> Array:
        return self.pair_count

    def least(self, values: Array, ended: Scalar = 0.0) -> Array:
        return stored(self.successor_least + self._with_end(values, ended)).min()

    def targets(self, values: Array, anchor: Scalar, ended: Scalar = 0.0) -> Targets:
        shift = self._with_end(values, ended) + (self.base_reward - anchor)
        squares = self.excess_squares + stored(shift * (2 * self.successor_excess + shift * self.successor_count)).sum()
        return Targets(self.pair_count, self.pair_excess + matmul(shift, self.transitions), squares)

    def pair_squares(self, values: Array, anchor: Scalar, ended: Scalar = 0.0) -> Array:
        shift = self._with_end(values, ended) + (self.base_reward - anchor)
        return self.pair_excess_squares + 2 * matmul(shift, self.excess) + matmul(shift**2, self.transitions)

    def _with_end(self, values: Array, ended: Scalar) -> Array:
        return jnp.pad(values, (0, len(self.successor_count) - len(values)), constant_values=ended)


def arrange(task: Task, data: Dataset, *, pooled: bool, counted: bool = False) -> Experience:
    """Arrange a log by step, or `pooled`, in whichever form makes backups cheapest.

    Invalid ids are clamped to keep lookups in bounds; `Dataset.check` is what reports them.

    Args:
        counted: Whether `counts` will be used as well as `targets`.
    """
    rows = data.action.size if pooled else len(data.action)
    cells = task.num_pairs * (task.num_states + (data.terminated is not None))
    reuses = min(task.horizon, _CELLS_PER_ROW)
    if cells <= (max(rows, min(reuses * rows, _MOST_POOLED_CELLS)) if pooled else rows // _ROWS_PER_CELL):
        return count_transitions(task, data, pooled=pooled)
    return list_rows(task, data, pooled=pooled, counted=counted)


def list_rows(task: Task, data: Dataset, *, pooled: bool, counted: bool = False) -> Listed:
    """Like `arrange`, always as rows."""
    rows, steps, is_reused = _read_rows(task, data), 1 if pooled else task.horizon, pooled and task.horizon > 1
    pair_count = _count_pairs(rows, data, steps, task.num_pairs) if counted or is_reused else None
    rows = _all_together(rows, data) if pooled else jax.tree.map(jnp.transpose, rows).padded(0, steps)
    blocks = Blocks.cut(rows, task.num_pairs, compact=is_reused)
    return Listed(blocks, task.num_pairs, data.terminated is not None, pair_count)


def count_transitions(task: Task, data: Dataset, *, pooled: bool) -> Counts:
    """Like `arrange`, always as counts."""
    shape = 1 if pooled else task.horizon, task.num_states + (data.terminated is not None), task.num_pairs
    return _count(_read_rows(task, data), data, shape)


def count_pairs(task: Task, data: Dataset) -> Float[Array, "H pairs"]:
    """Return each step's weighted number of rows of each pair."""
    return _count_pairs(_read_rows(task, data), data, task.horizon, task.num_pairs)


def is_pooled(task: Task, data: Dataset, by_step: bool = False) -> bool:
    """Say whether all steps share one estimate, and refuse a log whose steps do not fit the task.

    Args:
        by_step: Keep the steps of even a stationary task apart, if the log has them.
    """
    pooled = not data.timed or (task.stationary and not by_step)
    if not data.timed and not task.stationary and task.horizon > 1:
        raise InputError("Loose transitions have no step, but the task varies by step. Use Dataset.from_episodes.")
    if not pooled and data.action.shape[1] > task.horizon:
        raise InputError(
            f"The log has {data.action.shape[1]} steps an episode, but the horizon is {task.horizon}. "
            "Raise the horizon, or cut the episodes."
        )
    return pooled


def may_end_early(task: Task, data: Dataset, pooled: bool) -> Bool[Array, ""] | bool:
    """Say whether the log shows that an episode can end before the horizon. If not, 0 is no special reward."""
    if data.terminated is None or task.horizon == 1:
        return False
    ends = data.terminated & (data.row_weight > 0)
    return jnp.any(ends if pooled else ends[:, : task.horizon - 1])


def map_steps(function: Callable[[T], U], per_step: T) -> U:
    """Apply `function` to each step. A single step skips `vmap`, under which a `cond` would run both branches."""
    if len(jax.tree.leaves(per_step)[0]) > 1:
        return jax.vmap(function)(per_step)
    return jax.tree.map(lambda x: jnp.expand_dims(x, 0), function(jax.tree.map(lambda x: x[0], per_step)))


def _read_rows(task: Task, data: Dataset) -> Block:
    def index(ids: Array, size: int) -> Array:
        return jnp.minimum(ids.astype(jnp.uint32), size - 1)

    successor = index(data.next_state, task.num_states)
    reward = data.reward.astype(float)
    return Block(
        pair_index(index(data.state, task.num_states), index(data.action, task.num_actions), task.num_states),
        jnp.where(data.row_weight > 0, reward, 0) if data.is_padded else reward,
        successor if data.terminated is None else jnp.where(data.terminated, task.num_states, successor),
        data.row_weight if data.is_padded else None,
    )


def _all_together(rows: T, data: Dataset) -> T:
    """Make rows [K, H] one group, in the order in which they lie in memory."""
    return jax.tree.map(lambda x: data.for_one_pass(x)[None], rows)


def _step_of(data: Dataset, steps: int) -> Array | int:
    return _all_together(jnp.indices(data.action.shape, jnp.uint32)[1], data) if steps > 1 else 0


def _count_pairs(rows: Block, data: Dataset, steps: int, pairs: int) -> Float[Array, "steps pairs"]:
    """Count all steps in one pass over rows [K, H], before anything transposes them."""
    rows = _all_together(rows, data)
    blocks = Blocks.cut(rows._replace(pair=rows.pair + pairs * _step_of(data, steps)), steps * pairs, steps=steps)
    return blocks.only().fold(lambda block: sum_by(block.pair, block.times, steps * pairs)).reshape(steps, pairs)


def _count(rows: Block, data: Dataset, shape: tuple[int, int, int]) -> Counts:
    """Tally rows [K, H] into cells [steps, successors, pairs], all steps in one pass."""
    steps, successors, pairs = shape
    base = jax.lax.stop_gradient(rows.reward[0, 0])
    squares = data.in_memory_order(rows.times * (rows.reward - base) ** 2).sum(axis=int(data.step_major))
    squares = squares.sum(keepdims=True) if steps == 1 else jnp.pad(squares, (0, steps - len(squares)))
    rows = _all_together(rows, data)
    rows = rows._replace(successor=rows.successor + successors * _step_of(data, steps))
    blocks = Blocks.cut(rows, math.prod(shape), steps=steps).only()

    def least_in(block: Block) -> Array:
        return least_by(block.successor, block.or_inf(block.reward), steps * successors).reshape(steps, successors)

    def sums_in(block: Block) -> tuple[Array, Array]:
        return tally(block.successor * pairs + block.pair, block.times, block.reward - base, math.prod(shape))

    def squares_in(block: Block) -> Array:
        group = block.successor // successors * pairs + block.pair
        return sum_by(group, block.times * (block.reward - base) ** 2, steps * pairs).reshape(steps, pairs)

    count, excess = (x.reshape(shape) for x in blocks.fold(sums_in))
    return Counts(
        count,
        count.sum(1),
        jnp.full(steps, base),
        excess.sum(1),
        squares,
        count.sum(2),
        excess.sum(2),
        blocks.fold(least_in, jnp.minimum, jnp.inf),
        excess,
        blocks.fold(squares_in),
    )
