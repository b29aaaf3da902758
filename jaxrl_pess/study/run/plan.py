"""What a study is to compute, however it was written down."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import Array

from jaxrl_pess._batch.batch import Footprint, footprint
from jaxrl_pess.core import InputError
from jaxrl_pess.ops import batch
from jaxrl_pess.ops.random.bits import key_of
from jaxrl_pess.study.results.cells import Cell, Record
from jaxrl_pess.study.results.folder import Columns
from jaxrl_pess.study.results.plot_settings import Better

FLAGS = ("ok", "status")
"""The measures that say whether a replication failed, and are neither summarised nor plotted."""
RESERVED = {"replication", "cell", "replications", "failures", "format_version", "measure", "mean"}
"""Columns of the results' own, which no axis or measure can be called."""
MOST_CELLS, MOST_REPLICATIONS = 10_000, 2**31 - 1


class Group(NamedTuple):
    """Cells that one call computes together."""

    cells: list[Cell]
    trial: Callable[[Array], dict[str, Array]]
    """A pytree that maps a key to measures, each with an entry for every cell. Trials of one shape compile once."""
    facts: Record
    """What is the same in every replication, such as the optimal value."""

    def footprint(self) -> Footprint:
        return footprint(_replicate, np.uint32(0), np.uint32(0), self.trial)

    @property
    def measures(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The shape and type of each measure. Tracing for them finds what cannot run, before anything has."""
        return self.footprint().traced.out_info

    def run(self, seed: int, start: int, count: int) -> Columns:
        # The chunk is fixed, so that no row's rounding depends on how many are computed with it.
        replications = batch(_replicate, (0, None, None), chunk=self.footprint().chunk)
        return jax.device_get(
            replications(np.arange(start, start + count, dtype=np.uint32), np.uint32(seed), self.trial)
        )


def _replicate(number: Array, seed: Array, trial: Callable[[Array], dict[str, Array]]) -> dict[str, Array]:
    return trial(key_of(seed, number))


@dataclass(frozen=True)
class Plan:
    name: str
    seed: int
    replications: int
    groups: list[Group]
    identity: Record
    """All that decides the rows, as JSON. Results are extended only if it is the same."""
    compared: list[str]
    """The axes that tell algorithms apart. Cells that differ in these alone are compared in pairs."""
    main: str
    """The measure that the summary is about."""
    text: str = ""
    plot: Record = field(default_factory=dict)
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


def check_size(seed: int, replications: int, cells: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"seed is {seed}; choose one from 0 to {2**32 - 1}.")
    if not 1 <= replications <= MOST_REPLICATIONS:
        raise InputError(f"replications is {replications:,}; give from 1 to the limit of {MOST_REPLICATIONS:,}.")
    if not 1 <= cells <= MOST_CELLS:
        raise InputError(f"the study has {cells:,} cells; give from 1 to the limit of {MOST_CELLS:,}.")


def digest(groups: list[Group]) -> str:
    """Hash what the trials compute and every array that they use, so that an edit to the code is noticed."""
    found = hashlib.sha256()
    for traced in (group.footprint().traced for group in groups):
        # Only the operations and their types: the text of a jaxpr also has addresses and paths.
        found.update(re.sub(r" at 0x\w+| at /\S+", "", str(traced.jaxpr)).encode())
        found.update(str(list(traced.out_info)).encode())
        for array in _constants(traced.jaxpr):
            found.update(_bytes_of(array))
    for array in jax.tree.leaves([group.trial for group in groups]):
        found.update(_bytes_of(array))
    return found.hexdigest()


def _constants(program: Jaxpr | ClosedJaxpr) -> Iterator[Array]:
    yield from getattr(program, "consts", ())
    for equation in program.eqns:
        yield from (atom.val for atom in equation.invars if isinstance(atom, Literal))
        for inner in jax.tree.leaves(dict(equation.params)):
            if isinstance(inner, Jaxpr | ClosedJaxpr):
                yield from _constants(inner)


def _bytes_of(array: Array) -> bytes:
    is_key = jnp.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
