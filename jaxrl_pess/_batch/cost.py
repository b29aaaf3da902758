"""Estimate from its jaxpr what one example of a batch costs."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

Atom = Var | Literal

_FACTORISATIONS = {"cholesky", "eig", "eigh", "lu", "qr", "svd", "triangular_solve"}
_FOREIGN = {"pure_callback", "io_callback", "ffi_call", "pallas_call"}
_FREE = {"broadcast_in_dim", "reshape", "squeeze", "convert_element_type", "stop_gradient", "optimization_barrier"}


class Cost(NamedTuple):
    input_bytes: int
    output_bytes: int
    largest_bytes: int
    """The size of the largest array that the example reads or makes for itself."""
    operations: int
    """Approximate: a `while` loop counts once, and every branch of a `cond` counts."""
    is_light: bool
    """Whether the work is a few passes over the inputs and outputs, which XLA itself spreads over cores."""


class _Work(NamedTuple):
    equation: JaxprEqn
    trips: int
    own_operands: int


def cost_of(body: Jaxpr, shared_inputs: int) -> Cost:
    """Return the cost of a jaxpr, leaving out what derives from its first `shared_inputs` alone."""
    steps = list(_own_equations(body, set(body.invars[:shared_inputs]), 1))
    own = body.invars[shared_inputs:]
    largest = max(1, *map(bytes_of, own), *(bytes_of(var) for step in steps for var in step.equation.outvars))
    operations = sum(step.trips * _operations(step.equation) for step in steps)
    read, written = sum(map(bytes_of, own)), sum(map(bytes_of, body.outvars))
    is_light = largest <= 4 * (read + written) and not any(_is_serial(step) for step in steps)
    return Cost(read, written, largest, operations, is_light)


def bytes_of(var: Atom) -> int:
    return math.prod(var.aval.shape) * var.aval.dtype.itemsize if isinstance(var.aval, ShapedArray) else 0


def _own_equations(jaxpr: Jaxpr, shared: set[Var], trips: int) -> Iterator[_Work]:
    """Yield every equation that is not derived from `shared` alone, inside loops too, and how often it runs."""
    for equation in jaxpr.eqns:
        is_own = [isinstance(var, Var) and var not in shared for var in equation.invars]
        if not any(is_own):
            shared.update(equation.outvars)
            continue
        yield _Work(equation, trips, sum(is_own))
        for inner in jaxprs_in_params(equation.params):
            aligned = zip(reversed(inner.invars), reversed(is_own), strict=False)
            inner_trips = trips * equation.params.get("length", 1)
            yield from _own_equations(inner, {var for var, own in aligned if not own}, inner_trips)


def _is_serial(work: _Work) -> bool:
    """Say whether XLA runs this on one core, however large the batch."""
    name = work.equation.primitive.name
    if name == "dot_general":
        return work.own_operands == 2
    return name in _FACTORISATIONS or name.startswith(("scan", "scatter", "sort", "cum", "while")) or name in _FOREIGN


def _operations(equation: JaxprEqn) -> int:
    name = equation.primitive.name
    results, operands = _shapes(equation.outvars), _shapes(equation.invars)
    if name.startswith(("scatter", "reduce")):
        return math.prod(operands[-1 if name.startswith("scatter") else 0])
    if name == "dot_general":
        summed = equation.params["dimension_numbers"][0][0]
        return 2 * math.prod(results[0]) * math.prod(operands[0][axis] for axis in summed)
    if name in _FACTORISATIONS:
        return math.prod(results[0]) * operands[0][-1]
    is_free = name in _FREE or not results or list(jaxprs_in_params(equation.params))
    return 0 if is_free else math.prod(results[0])


def _shapes(variables: Sequence[Atom]) -> list[tuple[int, ...]]:
    return [getattr(var.aval, "shape", ()) for var in variables]
