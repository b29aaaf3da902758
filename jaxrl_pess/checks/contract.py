"""How a broken law is reported, and the laws that all extensions share."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxrl_pess.checks.problem import equivalent_logs
from jaxrl_pess.core import Dataset, InputError, Status, Task

T = TypeVar("T")
Given = TypeVar("Given")
Results = dict[str, Array]
Trial = tuple[Task, Dataset, Array]
"""What `solve` traces: a task, a log and a key."""

TOLERANCE = 1e-3
"""As a share of the numbers' size: well above float32's rounding, and well below what a mistake costs."""

_OWN_PROBLEM = "If it needs a particular problem, give the check task= and data=."
_NO_VALUES = (
    "Under jit, arrays and fields have no values yet: use jnp.where rather than `if`, and jax.numpy rather than NumPy. "
    "A field that sets a shape or a branch needs equinox.field(static=True)"
)


class ContractError(AssertionError):
    """A class breaks a law of its protocol. The message names the law and the remedy."""


class Contract(Generic[T]):
    """The laws of one object."""

    def __init__(self, subject: T, protocol: type) -> None:
        if not isinstance(subject, protocol):
            raise InputError(f"This check needs an instance of a subclass of {protocol.__name__}, not {subject!r}.")
        self.subject = subject

    def broken(self, law: str, remedy: str) -> ContractError:
        return ContractError(f'{type(self.subject).__name__} breaks the law "{law}". {remedy}')

    def require(self, holds: ArrayLike, law: str, remedy: str) -> None:
        if not np.all(holds):
            raise self.broken(law, remedy)

    def require_shape(self, name: str, array: object, *shapes: tuple[int, ...]) -> None:
        found, wanted = getattr(array, "shape", type(array).__name__), " or ".join(map(str, shapes))
        self.require(found in shapes, "shapes", f"{name} is {found}; return an array of shape {wanted}.")

    def require_ok(self, status: ArrayLike, law: str, hint: str = "") -> None:
        flags = Status(int(np.bitwise_or.reduce(np.ravel(status))))
        self.require(not flags, law, f"It is flagged {flags.name}. {flags.advice} {hint}".strip())

    @contextmanager
    def traced(self) -> Iterator[None]:
        """Name the law when compiling the subject's code fails. Any other error is best shown as it is."""
        try:
            yield
        except (TypeError, ValueError, IndexError) as error:
            if re.search("trace[rd]|abstract array", str(error), re.IGNORECASE):
                raise self.broken("traceable", self._how_to_trace()) from error
            if isinstance(error, InputError):
                raise self.broken("fits the task", f"{error} {_OWN_PROBLEM}") from error
            raise

    def run(self, compute: Callable[[T, Given], Results], *inputs: Given) -> list[Results]:
        """Return `compute(subject, input)` for each input under `jit`, if tracing it again under `vmap` agrees."""
        with self.traced():
            results = [jax.device_get(jax.jit(compute)(self.subject, given)) for given in inputs]

        def in_batch_of_one(subject: T, given: Given) -> Results:
            return jax.vmap(lambda one: compute(subject, one))(jax.tree.map(lambda x: x[None], given))

        try:
            again = jax.jit(in_batch_of_one)(self.subject, inputs[0])
        except NotImplementedError as error:
            raise self.broken("works under vmap", f"{error} Use JAX's own operations.") from error
        for name, first in results[0].items():
            remedy = f"Its {name} changed in a second run, under vmap. Keep no state, and draw only from the given key."
            self.require(is_close(first, again[name]), "pure", remedy)
        return results

    def learn(self, compute: Callable[[T, Trial], Results], task: Task, data: Dataset) -> Results:
        """Like `run`, for what is learned from a log with a key. It must respect weights and padding.

        The results must have a `status`, and say whether they are `approximate`.
        """
        weighted, repeated, junk = equivalent_logs(task, data)
        key, other_key = jax.random.key(0), jax.random.key(1)
        trials = (task, weighted, key), (task, junk, key), (task, repeated, key), (task, weighted, other_key)
        results, with_junk, with_copies, redrawn = self.run(compute, *trials)
        self.require_ok(results["status"], "succeeds on a valid log", _OWN_PROBLEM)
        for name, result in results.items():
            self.require(
                is_close(result, with_junk[name]),
                "padding is ignored",
                f"Its {name} changed with what padding holds, or with the next state of a terminated row. "
                "Start from data.without_junk(), count rows by data.row_weight, and heed data.terminated. "
                "In an estimator's `weights`, average with `smooth`.",
            )
            # A draw agrees only in distribution, and an approximation may pick other rows as its landmarks.
            is_exempt = results["approximate"] or not np.array_equal(result, redrawn[name])
            self.require(
                is_exempt or is_close(result, with_copies[name]),
                "a weight of 2 is a repeated row",
                f"Its {name} differs between the two. Multiply every sum over rows by their weights.",
            )
        return results

    def _how_to_trace(self) -> str:
        leaves = jax.tree.leaves_with_path(self.subject)
        fields = [jax.tree_util.keystr(path) for path, leaf in leaves if isinstance(leaf, int | str) or callable(leaf)]
        suspects = ", ".join(name[1:] for name in fields if not name.endswith(".status"))
        return _NO_VALUES + (f"; look at {suspects}." if suspects else ".")


def is_close(expected: ArrayLike, found: ArrayLike) -> bool:
    expected, found = np.asarray(expected, float), np.asarray(found, float)
    size = np.abs(expected).max(where=np.isfinite(expected), initial=0)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * size, equal_nan=True)
