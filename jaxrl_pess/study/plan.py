"""What a study is to compute, however it was written down."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrl_pess._batch.batch import Footprint, batch, footprint
from jaxrl_pess.core.status import InputError
from jaxrl_pess.ops.random.bits import key_of
from jaxrl_pess.study.direction import Better

Cell = dict[str, Any]
"""The value of each axis, as text or a number. An axis that does not apply is left out."""
Columns = dict[str, np.ndarray]
"""Each measure, by replication and cell."""

FLAGS = ("ok", "status")
"""The measures that say whether a replication failed, and are neither summarised nor plotted."""
MOST_CELLS, MOST_REPLICATIONS = 10_000, 2**31 - 1


class Group(NamedTuple):
    """Cells that one call computes together."""

    cells: list[Cell]
    trial: Any
    """A pytree that maps a key to measures, each with an entry for every cell. Trials of one shape compile once."""
    facts: dict[str, Any]
    """What is the same in every replication, such as the optimal value."""

    def footprint(self) -> Footprint:
        return footprint(_replicate, np.uint32(0), np.uint32(0), self.trial)

    @property
    def measures(self) -> dict[str, Any]:
        """The shape and type of each measure. Tracing for them finds what cannot run, before anything has."""
        return self.footprint().traced.out_info

    def run(self, seed: int, start: int, count: int) -> Columns:
        # The chunk is fixed, so that no row's rounding depends on how many are computed with it.
        replications = batch(_replicate, (0, None, None), chunk=self.footprint().chunk)
        return jax.device_get(
            replications(np.arange(start, start + count, dtype=np.uint32), np.uint32(seed), self.trial)
        )


def _replicate(number: Array, seed: Array, trial: Any) -> dict[str, Array]:
    return trial(key_of(seed, number))


def side_by_side(parts: list[dict[str, Array]]) -> dict[str, Array]:
    """Join the measures of several sets of cells. One that a set lacks is NaN there."""
    blanks = [jnp.full(len(next(iter(part.values()))), jnp.nan) for part in parts]
    return {
        name: jnp.concatenate([part.get(name, blank) for part, blank in zip(parts, blanks, strict=True)])
        for name in dict.fromkeys(name for part in parts for name in part)
    }


@dataclass(frozen=True)
class Plan:
    name: str
    seed: int
    replications: int
    groups: list[Group]
    identity: dict[str, Any]
    """All that decides the rows, as JSON. Results are extended only if it is the same."""
    compared: list[str]
    """The axes that tell methods apart. Cells that differ in these alone are compared in pairs."""
    main: str
    """The measure that the summary is about."""
    text: str = ""
    plot: dict[str, Any] = field(default_factory=dict)
    better: Better | None = "lower"
    """Which values of the main measure are, if that is known."""

    @property
    def cells(self) -> list[Cell]:
        return [cell for group in self.groups for cell in group.cells]

    @property
    def rows(self) -> int:
        return self.replications * len(self.cells)

    @property
    def measures(self) -> list[str]:
        """The measures of any group, the main one first."""
        return sorted({name for group in self.groups for name in group.measures}, key=lambda x: (x != self.main, x))

    @property
    def summarised(self) -> list[str]:
        return [name for name in self.measures if name not in FLAGS]


def axes_of(cells: list[Cell]) -> list[str]:
    return list(dict.fromkeys(axis for cell in cells for axis in cell))


def check_size(seed: int, replications: int, cells: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"seed is {seed}; choose one from 0 to {2**32 - 1}.")
    if not 1 <= replications <= MOST_REPLICATIONS:
        raise InputError(f"replications is {replications:,}; give from 1 to the limit of {MOST_REPLICATIONS:,}.")
    if not 1 <= cells <= MOST_CELLS:
        raise InputError(f"the study has {cells:,} cells; give from 1 to the limit of {MOST_CELLS:,}.")
