"""A log arranged for Bellman backups: sums of y = reward + next value over the rows of each pair.

Every array has a leading axis of steps, of length 1 when the steps are pooled. `scan_steps` removes it, and the
methods that take values expect it gone.
"""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, ScalarLike

from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.module import Module, field
from jaxrl_pess.core.pairs import pair_index
from jaxrl_pess.core.status import InputError
from jaxrl_pess.core.task import Task
from jaxrl_pess.ops.arrays import lookup, lookup_or_zero, matmul
from jaxrl_pess.ops.induction import scan_steps
from jaxrl_pess.ops.tally import least_by, sum_by, tally

_MOST_POOLED_CELLS = 2**22
# A product visits about this many cells in the time that a scatter takes for one row.
_CELLS_PER_ROW = 16


class Targets(NamedTuple):
    """What a regression needs to know of its targets y, measured from an anchor m."""

    rows: Float[Array, " pairs"]
    total: Float[Array, " pairs"]
    """Σ (y − m) over each pair's rows."""
    squares: Float[Array, ""]
    """Σ (y − m)² over all rows."""


class Experience(Module):
    """The rows of one step, or of all steps pooled."""

    @abc.abstractmethod
    def counts(self) -> Float[Array, " pairs"]:
        """Return each pair's weighted number of rows."""

    @abc.abstractmethod
    def least(self, values: Float[Array, " S"]) -> Float[Array, ""]:
        """Return the least target, or inf if there is no row."""

    @abc.abstractmethod
    def targets(self, values: Float[Array, " S"], anchor: ScalarLike) -> Targets:
        """Sum the targets for these (already discounted) next values."""

    @abc.abstractmethod
    def pair_squares(self, values: Float[Array, " S"], anchor: ScalarLike) -> Float[Array, " pairs"]:
        """Return Σ (y − m)² over each pair's rows."""


class _Block(NamedTuple):
    pair: Array
    reward: Array
    successor: Array
    """The next state, or S after a termination."""
    weight: Array | None


class Rows(Experience):
    """The rows themselves, for logs with fewer rows than possible transitions.

    They are summed block by block, which keeps float32 sums accurate and lets blocks of padding be skipped.
    """

    blocks: _Block
    occupied: Bool[Array, "#H blocks"] | None
    num_pairs: int = field(static=True)
    can_end: bool = field(static=True)

    def counts(self) -> Array:
        return _over_blocks(self.blocks, self.occupied, lambda rows: sum_by(rows.pair, _weight(rows), self.num_pairs))

    def least(self, values: Array) -> Array:
        def least_in(rows: _Block) -> Array:
            targets = self._targets(rows, values)
            return jnp.min(targets if rows.weight is None else jnp.where(rows.weight > 0, targets, jnp.inf))

        return _over_blocks(self.blocks, self.occupied, least_in, jnp.minimum, jnp.inf)

    def targets(self, values: Array, anchor: ScalarLike) -> Targets:
        def sums_in(rows: _Block) -> Targets:
            targets = self._targets(rows, values) - anchor
            return Targets(
                *tally(rows.pair, _weight(rows), targets, self.num_pairs), jnp.sum(_weight(rows) * targets**2)
            )

        return _over_blocks(self.blocks, self.occupied, sums_in)

    def pair_squares(self, values: Array, anchor: ScalarLike) -> Array:
        def sums_in(rows: _Block) -> Array:
            return sum_by(rows.pair, _weight(rows) * (self._targets(rows, values) - anchor) ** 2, self.num_pairs)

        return _over_blocks(self.blocks, self.occupied, sums_in)

    def _targets(self, rows: _Block, values: Array) -> Array:
        return rows.reward + (lookup_or_zero if self.can_end else lookup)(values, rows.successor)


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

    def least(self, values: Array) -> Array:
        return jnp.min(self.successor_least + self._with_end(values))

    def targets(self, values: Array, anchor: ScalarLike) -> Targets:
        shift = self._with_end(values) + (self.base_reward - anchor)
        squares = self.excess_squares + jnp.sum(shift * (2 * self.successor_excess + shift * self.successor_count))
        return Targets(self.pair_count, self.pair_excess + matmul(shift, self.transitions), squares)

    def pair_squares(self, values: Array, anchor: ScalarLike) -> Array:
        shift = self._with_end(values) + (self.base_reward - anchor)
        return self.pair_excess_squares + 2 * matmul(shift, self.excess) + matmul(shift**2, self.transitions)

    def _with_end(self, values: Array) -> Array:
        return jnp.pad(values, (0, len(self.successor_count) - len(values)))


def arrange(task: Task, data: Dataset, *, pooled: bool, with_rewards: bool = True) -> Experience:
    """Arrange a log by step, or `pooled`, in whichever form makes backups cheapest.

    Invalid ids are clamped to keep lookups in bounds; `Dataset.check` is what reports them.
    """
    rows, steps = _read_rows(task, data, with_rewards), 1 if pooled else task.horizon
    count, can_end = rows.pair.size if pooled else len(rows.pair), data.terminated is not None
    successors = task.num_states + can_end
    cells, reuses = task.num_pairs * successors, min(task.horizon, _CELLS_PER_ROW) if pooled else 1
    if cells <= count or cells <= min(reuses * count, _MOST_POOLED_CELLS):
        return _count(rows, data, (steps, successors, task.num_pairs))

    if pooled:
        rows = jax.tree.map(lambda x: data.in_memory_order(x).reshape(1, -1), rows)
    else:
        rows = _pad(jax.tree.map(jnp.transpose, rows), 0, steps)
    return Rows(*_in_blocks(rows, task.num_pairs, compact=reuses > 1), task.num_pairs, can_end)


def count_transitions(task: Task, data: Dataset, *, pooled: bool) -> Counts:
    """Like `arrange`, always as counts."""
    shape = 1 if pooled else task.horizon, task.num_states + (data.terminated is not None), task.num_pairs
    return _count(_read_rows(task, data, with_rewards=True), data, shape)


def check_steps(task: Task, data: Dataset, pooled: bool) -> None:
    if not data.timed and not task.stationary and task.horizon > 1:
        raise InputError("Loose transitions have no step, but the task varies by step. Use Dataset.from_episodes.")
    if not pooled and data.action.shape[1] > task.horizon:
        raise InputError(
            f"The log has {data.action.shape[1]} steps an episode, but the horizon is {task.horizon}. "
            "Raise the horizon, or cut the episodes."
        )


def map_steps(function: Callable[[Any], Any], per_step: Any) -> Any:
    """Apply `function` to each step. A single step skips `vmap`, under which a `cond` would run both branches."""
    if len(jax.tree.leaves(per_step)[0]) > 1:
        return jax.vmap(function)(per_step)
    return jax.tree.map(lambda x: jnp.expand_dims(x, 0), function(jax.tree.map(lambda x: x[0], per_step)))


def _read_rows(task: Task, data: Dataset, with_rewards: bool) -> _Block:
    def index(ids: Array, size: int) -> Array:
        return jnp.minimum(ids.astype(jnp.uint32), size - 1)

    successor = index(data.next_state, task.num_states)
    reward = data.reward.astype(float) if with_rewards else jnp.zeros(successor.shape)
    return _Block(
        pair_index(index(data.state, task.num_states), index(data.action, task.num_actions), task.num_states),
        jnp.where(data.row_weight > 0, reward, 0) if data.is_padded else reward,
        successor if data.terminated is None else jnp.where(data.terminated, task.num_states, successor),
        data.row_weight if data.is_padded else None,
    )


def _count(rows: _Block, data: Dataset, shape: tuple[int, int, int]) -> Counts:
    """Tally rows [K, H] into cells [steps, successors, pairs], all steps in one pass."""
    steps, successors, pairs = shape
    base = jax.lax.stop_gradient(rows.reward[0, 0])
    squares = _weight(rows) * (rows.reward - base) ** 2
    squares = data.in_memory_order(squares).sum(axis=int(data.step_major))
    squares = squares.sum(keepdims=True) if steps == 1 else jnp.pad(squares, (0, steps - len(squares)))
    rows = jax.tree.map(lambda x: data.in_memory_order(x).reshape(1, -1), rows)
    if steps > 1:
        step = data.in_memory_order(jnp.indices(data.action.shape, jnp.uint32)[1]).reshape(1, -1)
        rows = rows._replace(successor=rows.successor + successors * step)
    blocks = jax.tree.map(lambda x: x[0], _in_blocks(rows, math.prod(shape), steps=steps)[0])

    def least_in(block: _Block) -> Array:
        rewards = block.reward if block.weight is None else jnp.where(block.weight > 0, block.reward, jnp.inf)
        return least_by(block.successor, rewards, steps * successors).reshape(steps, successors)

    def sums_in(block: _Block) -> tuple[Array, Array]:
        return tally(block.successor * pairs + block.pair, _weight(block), block.reward - base, math.prod(shape))

    def squares_in(block: _Block) -> Array:
        group = block.successor // successors * pairs + block.pair
        return sum_by(group, _weight(block) * (block.reward - base) ** 2, steps * pairs).reshape(steps, pairs)

    count, excess = (x.reshape(shape) for x in _over_blocks(blocks, None, sums_in))
    least = _over_blocks(blocks, None, least_in, jnp.minimum, jnp.inf)
    return Counts(
        count,
        count.sum(1),
        jnp.full(steps, base),
        excess.sum(1),
        squares,
        count.sum(2),
        excess.sum(2),
        least,
        excess,
        _over_blocks(blocks, None, squares_in),
    )


def _over_blocks(
    blocks: _Block,
    occupied: Array | None,
    summarise: Callable[[_Block], Any],
    combine: Any = jnp.add,
    neutral: float = 0.0,
) -> Any:
    """Combine the summaries of all occupied blocks."""

    def summary_of(index: Any) -> Any:
        return summarise(jax.tree.map(lambda x: x[index], blocks))

    if len(blocks.pair) == 1:
        return summary_of(0)

    def add(summary: Any, index: Array) -> tuple[Any, None]:
        def added() -> Any:
            return jax.tree.map(combine, summary, summary_of(index))

        return added() if occupied is None else jax.lax.cond(occupied[index], added, lambda: summary), None

    start = jax.tree.map(lambda x: jnp.full(x.shape, neutral, x.dtype), jax.eval_shape(summary_of, 0))
    return scan_steps(add, start, jnp.arange(len(blocks.pair)), len(blocks.pair))[0]


def _in_blocks(rows: _Block, sums: int, *, steps: int = 1, compact: bool = False) -> tuple[_Block, Array | None]:
    """Cut each step's rows into equal blocks, long enough to pay for adding up `sums` numbers after each."""
    groups, count = rows.pair.shape
    blocks = -(-count // max(min(2 * sums, 32_768), sums, 4096 * steps))
    skips = compact and blocks > 1 and rows.weight is not None
    rows = _pad(_real_rows_first(rows) if skips else rows, 1, blocks * -(-count // blocks))
    rows = jax.tree.map(lambda x: x.reshape(groups, blocks, -1), rows)
    return rows, _weight(rows)[:, :, 0] > 0 if skips else None


def _real_rows_first(rows: _Block) -> _Block:
    assert rows.weight is not None
    real = rows.weight[0] > 0
    rows_before, index = jnp.cumsum(real, dtype=jnp.int32) - 1, jnp.arange(len(real), dtype=jnp.int32)
    order = jnp.zeros_like(index).at[jnp.where(real, rows_before, len(real))].set(index, mode="drop")
    moved = jax.tree.map(lambda x: lookup(x[0], order)[None], rows)
    return moved._replace(weight=jnp.where(index[None] <= rows_before[-1], moved.weight, 0))


def _pad(rows: _Block, axis: int, length: int) -> _Block:
    """Lengthen an axis with rows of weight 0."""
    missing = length - rows.pair.shape[axis]
    if not missing:
        return rows
    rows = rows._replace(weight=_weight(rows))
    return jax.tree.map(lambda x: jnp.pad(x, [(0, missing * (axis == 0)), (0, missing * (axis == 1))]), rows)


def _weight(rows: _Block) -> Array:
    return jnp.ones_like(rows.reward) if rows.weight is None else rows.weight
