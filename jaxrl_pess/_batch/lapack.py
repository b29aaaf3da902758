"""Keep batched LAPACK calls from deadlocking a CPU.

jaxlib hands the matrices of a batch to XLA's thread pool and waits for them, on a thread of that same pool. Once every
thread waits, none is left to work. A call on a single matrix runs where it is, so each batched call becomes a loop.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.core
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params
from jax.lax import linalg

from jaxrl_pess._batch.cost import FACTORISATIONS

_LAPACK = {getattr(linalg, f"{name}_p") for name in FACTORISATIONS}


def one_matrix_at_a_time(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Return `function` with every batched factorisation and triangular solve in it turned into a loop."""

    def looped(*arguments: Any) -> list[Any]:
        closed = jax.make_jaxpr(function)(*arguments)
        return jax.core.eval_jaxpr(_rewrite(closed.jaxpr), closed.consts, *jax.tree.leaves(arguments))

    return looped


def _rewrite(value: Any) -> Any:
    if isinstance(value, Jaxpr):
        return value.replace(eqns=list(map(_rewrite_equation, value.eqns)))
    return value.replace(jaxpr=_rewrite(value.jaxpr)) if isinstance(value, ClosedJaxpr) else value


def _rewrite_equation(equation: JaxprEqn) -> JaxprEqn:
    if not _is_or_holds_batched_call(equation):
        return equation
    if equation.primitive not in _LAPACK:
        return equation.replace(params=jax.tree.map(_rewrite, equation.params))

    def loop(*operands: Any) -> Any:
        if operands[0].ndim == 2:
            return equation.primitive.bind(*operands, **equation.params)
        return jax.lax.map(lambda matrices: loop(*matrices), operands)

    (call,) = jax.make_jaxpr(jax.jit(loop))(*(var.aval for var in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _is_or_holds_batched_call(equation: JaxprEqn) -> bool:
    if equation.primitive in _LAPACK:
        return getattr(equation.invars[0].aval, "ndim", 0) > 2
    return any(_is_or_holds_batched_call(inner) for jaxpr in jaxprs_in_params(equation.params) for inner in jaxpr.eqns)
