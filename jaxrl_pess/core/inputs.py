"""Convert arguments to arrays. Known values stay in NumPy until checked, so that errors arise even inside `jit`."""

import operator
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxrl_pess._backend import Numbers, Scalar
from jaxrl_pess.core.status import InputError, Status, require

ArrayOrList = ArrayLike | Sequence[object]
"""An array as a user may give it: from JAX or NumPy, or as nested lists."""

N = TypeVar("N", bound=Numbers)

# How far from 1 a distribution may sum: float32 rounding passes, a typo does not.
_SUM_TOLERANCE = 1e-5
LARGEST_INDEX = 2**31 - 1


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def as_numbers(name: str, x: object) -> Numbers:
    """Return a traced array if `x` holds tracers, and otherwise a NumPy array of numbers."""
    if isinstance(x, Array) and is_traced(x):
        return x
    try:
        array = np.asarray(x)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(x)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers ({error}).") from None
    if array.dtype.kind in "biuf":
        return array
    numbers = np.empty(array.shape)
    for index, entry in np.ndenumerate(array.astype(object)):
        try:
            numbers[index] = np.nan if entry is None else float(entry)
        except (TypeError, ValueError):
            raise InputError(f"{name} holds {entry!r} at index {index}; it must be a number.") from None
    return numbers


def as_floats(name: str, x: object) -> Numbers:
    """Like `as_numbers`, in JAX's default precision."""
    array = as_numbers(name, x)
    with np.errstate(over="ignore"):  # overflow gives inf, which the caller's checks refuse
        return array.astype(jnp.result_type(float), copy=False)


def as_indices(name: str, x: object) -> Numbers:
    """Like `as_numbers`, in int32. What is no index (a fraction, a NaN, a 64-bit id) becomes −1, never wraps."""
    array = as_numbers(name, x)
    if np.can_cast(array.dtype, np.int32):
        return array.astype(np.int32, copy=False)
    with np.errstate(invalid="ignore"):
        narrow = array.astype(np.int32)
    return array.__array_namespace__().where((narrow == array) & (narrow < LARGEST_INDEX), narrow, np.int32(-1))


def to_device(array: Numbers) -> Array:
    """Like `jnp.asarray`, which compiles a program for each new shape. It too copies, as the caller may write later."""
    return jnp.asarray(array) if is_traced(array) else jax.device_put(np.array(array))


def as_scalar(name: str, x: object) -> Scalar:
    """Return a real setting as a Python float, so that 1 and 1.5 share a compiled program; tracers pass through."""
    value = as_floats(name, x) if is_traced(x) else as_numbers(name, x)
    if value.ndim:
        raise InputError(f"{name} must be one number, not an array of shape {value.shape}. To sweep it, use jax.vmap.")
    return float(value) if isinstance(value, np.ndarray) else value


def as_positive(name: str, x: object) -> Scalar:
    """Like `as_scalar`, above 0. A traced value that is not becomes NaN, which ends as a flag."""
    return _within(name, x, lambda value: (value > 0) & (value < np.inf), "a finite number above 0")


def as_probability(name: str, x: object) -> Scalar:
    return _within(name, x, lambda value: (value > 0) & (value < 1), "a number between 0 and 1")


def as_share(name: str, x: object) -> Scalar:
    return _within(name, x, lambda value: (value >= 0) & (value <= 1), "a number from 0 to 1")


def _within(name: str, x: object, allows: Callable[[Scalar], ArrayLike], wanted: str) -> Scalar:
    value = as_scalar(name, x)
    status = require(allows(value), Status.BAD_SETTING, lambda: f"{name} is {x}; give {wanted}.")
    return jnp.where(status == 0, value, jnp.nan) if is_traced(value) else value


def as_count(name: str, x: object) -> int:
    if is_traced(x):
        raise InputError(f"{name} sets the shape of arrays, so it cannot be traced. Under jit, make it static.")
    if not isinstance(x, int | np.integer):
        raise InputError(f"{name} is {x!r}; give a plain integer of at least 1.")
    if x < 1:
        raise InputError(f"{name} is {x}; give at least 1.")
    return operator.index(x)


def check_choices(function: Callable[..., object], arguments: Mapping[str, object]) -> None:
    """Refuse an argument that is annotated with a few words, or None, and is none of them."""
    for name, kind in function.__annotations__.items():
        parts = [part for part in (kind, *typing.get_args(kind)) if typing.get_origin(part) is typing.Literal]
        choices = [word for part in parts for word in typing.get_args(part)]
        if choices and isinstance(arguments[name], str) and arguments[name] not in choices:
            raise InputError(f"{name} is {arguments[name]!r}; choose one of: {', '.join(choices)}.")


def as_step(step: object, horizon: int | None) -> tuple[Numbers, Numbers]:
    """Return the step at which a policy is asked, and whether it is in range."""
    index, last = as_indices("step", step), (horizon or LARGEST_INDEX) - 1
    if index.ndim:
        raise InputError(f"step has shape {index.shape}; give one step, or map over steps with jax.vmap.")
    is_in_range = (index >= 0) & (index <= last)
    require(is_in_range, Status.BAD_INDEX, lambda: f"step is {step}; steps are 0 to {last}.")
    return index, is_in_range


def as_query(step: object, state: object, horizon: int, dimension: int) -> tuple[Numbers, Numbers, Numbers]:
    """Return the step and the continuous states at which a policy is asked, and whether the step is in range."""
    states, (index, is_in_range) = as_floats("state", state), as_step(step, horizon)
    if states.shape[-1:] != (dimension,):
        raise InputError(f"state has shape {states.shape}; give one step, and states of {dimension} numbers.")
    return index, states, is_in_range


def with_step_axis(name: str, array: Numbers, horizon: int, shape: tuple[int, ...]) -> Numbers:
    """Return an array of `shape` or [H, *shape] with a leading axis of length 1 or H."""
    if array.shape not in (shape, (1, *shape), (horizon, *shape)):
        raise InputError(f"{name} has shape {array.shape}; it must be {shape}, or {(horizon, *shape)} to vary by step.")
    return array.reshape(-1, *shape)


def as_shape(name: str, array: N, shape: tuple[int, ...]) -> N:
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}; it must be {shape}.")
    return array


def as_mask(name: str, x: object, shape: tuple[int, ...]) -> Numbers:
    return as_shape(name, as_numbers(name, x), shape) != 0


def is_distribution(total: Numbers, least: Numbers | float) -> Numbers:
    """Say whether rows with these sums and least entries are distributions."""
    return (abs(total - 1) <= _SUM_TOLERANCE) & (least >= 0)


def place(steps: int, step: int, state: int, action: int | None = None) -> str:
    """Name a state or a pair in a message, with its step only if there are several."""
    return f"state {state}" + ("" if action is None else f", action {action}") + (f" at step {step}" * (steps > 1))
