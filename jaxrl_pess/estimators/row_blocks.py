"""The rows of a log, cut into blocks. Summing block by block keeps float32 accurate, and can skip padding."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxrl_pess._backend import lookup, scan_steps
from jaxrl_pess._backend.layout import stored
from jaxrl_pess.core import Module, field

T = TypeVar("T")


class Block(NamedTuple):
    pair: Array
    reward: Array
    successor: Array
    """The next state, or S after a termination."""
    weight: Array | None

    @property
    def times(self) -> Array:
        return jnp.ones_like(self.reward) if self.weight is None else self.weight

    def or_inf(self, values: Array) -> Array:
        """Return `values` with inf at padding, ready for a minimum."""
        return values if self.weight is None else jnp.where(self.weight > 0, values, jnp.inf)

    def padded(self, axis: int, length: int) -> "Block":
        """Lengthen one of two axes with rows of weight 0."""
        missing = length - self.pair.shape[axis]
        if not missing:
            return self
        widths = [(0, missing * (axis == 0)), (0, missing * (axis == 1))]
        return jax.tree.map(lambda x: jnp.pad(x, widths), self._replace(weight=self.times))


class Blocks(Module):
    """Rows [groups, blocks, n], or [groups, ...] if each group is one block. `fold` expects the groups' axis gone."""

    rows: Block
    occupied: Bool[Array, "groups blocks"] | None
    count: int = field(static=True)

    @staticmethod
    def cut(rows: Block, sums: int, *, steps: int = 1, compact: bool = False) -> "Blocks":
        """Cut rows [groups, ...] into equal blocks, long enough to pay for adding up `sums` numbers after each."""
        groups, length = len(rows.pair), rows.pair.size // len(rows.pair)
        count = -(-length // max(min(2 * sums, 32_768), sums, 4096 * steps))
        if count == 1:  # under `vmap`, any reshape of a log that a loop wrote would transpose it
            return Blocks(rows, None, 1)
        rows = jax.tree.map(lambda x: x if x.ndim == 2 else stored(x).reshape(groups, -1), rows)
        skips = compact and rows.weight is not None
        rows = (_real_rows_first(rows) if skips else rows).padded(1, count * -(-length // count))
        rows = jax.tree.map(lambda x: x.reshape(groups, count, -1), rows)
        return Blocks(rows, rows.times[:, :, 0] > 0 if skips else None, count)

    def only(self) -> "Blocks":
        """Drop the axis of a single group."""
        return jax.tree.map(lambda x: x[0], self)

    def fold(
        self, summarise: Callable[[Block], T], combine: Callable[[Array, Array], Array] = jnp.add, neutral: float = 0.0
    ) -> T:
        """Combine the summaries of all occupied blocks."""
        if self.count == 1:
            return summarise(self.rows)

        def summary_of(index: Array | int) -> T:
            return summarise(jax.tree.map(lambda x: x[index], self.rows))

        def add(summary: T, index: Array) -> tuple[T, None]:
            def added() -> T:
                return jax.tree.map(combine, summary, summary_of(index))

            if self.occupied is None:
                return added(), None
            return jax.lax.cond(self.occupied[index], added, lambda: summary), None

        start = jax.tree.map(lambda x: jnp.full(x.shape, neutral, x.dtype), jax.eval_shape(summary_of, 0))
        return scan_steps(add, start, jnp.arange(self.count), self.count)[0]


def _real_rows_first(rows: Block) -> Block:
    real = rows.times[0] > 0
    rows_before, index = jnp.cumsum(real, dtype=jnp.int32) - 1, jnp.arange(len(real), dtype=jnp.int32)
    order = jnp.zeros_like(index).at[jnp.where(real, rows_before, len(real))].set(index, mode="drop")
    moved = jax.tree.map(lambda x: lookup(x[0], order)[None], rows)
    return moved._replace(weight=jnp.where(index[None] <= rows_before[-1], moved.weight, 0))
