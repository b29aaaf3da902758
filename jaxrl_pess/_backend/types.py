"""Names for what may be known while tracing, or traced."""

from typing import TypeAlias

import jax
import numpy as np
from jax import Array

Scalar = float | Array
"""A real setting: a Python float if it is known, else an array with no axes."""

Flags = int | Array
"""Bits of `Status`: an int if they are known, else an array with no axes."""

Numbers = np.ndarray | Array
"""An array that stays in NumPy for as long as its values are known."""

# jaxlib has no stubs for these two classes, so a type checker would take JAX's names for variables.
Device: TypeAlias = jax.Device  # pyright: ignore[reportInvalidTypeForm]
PyTreeDef: TypeAlias = jax.tree_util.PyTreeDef  # pyright: ignore[reportInvalidTypeForm]
