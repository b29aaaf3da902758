"""Factorisations and triangular solves that cannot deadlock a CPU, under any transformation.

jaxlib hands the matrices of a batch to XLA's thread pool and waits for them, on a thread of that same pool. Once every
thread waits, none is left to work. A call on a single matrix runs where it is.

So each of JAX's primitives gets a twin, which differs only in how it is compiled for a CPU: as a loop over the batch.
A twin's rules for `vmap` and derivatives are JAX's own, with twins put in place of the primitives that they call.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, jaxprs_in_params
from jax.interpreters import ad, batching, mlir
from jax.lax import linalg
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float

from jaxrl_pess._backend import pivots
from jaxrl_pess._backend.sharding import on_any_mesh

Result = TypeVar("Result")


@partial(jax.jit, static_argnames="symmetrize_input")
def cholesky(matrix: Float[Array, "*batch d d"], *, symmetrize_input: bool = True) -> Float[Array, "*batch d d"]:
    """Return the lower factor, or NaN if the matrix is not positive definite."""
    return _with_twins(partial(jnp.linalg.cholesky, symmetrize_input=symmetrize_input), matrix)


@partial(jax.jit, static_argnames="transpose")
@on_any_mesh
def solve_lower(
    factor: Float[Array, "*batch d d"], right: Float[Array, "*batch d n"], *, transpose: bool = False
) -> Float[Array, "*batch d n"]:
    """Return L⁻¹·right, or L⁻ᵀ·right, for the lower triangular `factor` L."""
    solve = partial(linalg.triangular_solve, left_side=True, lower=True, transpose_a=transpose)
    return _with_twins(solve, factor, right)


@jax.jit
def eigh(matrix: Float[Array, "*batch d d"]) -> tuple[Float[Array, "*batch d"], Float[Array, "*batch d d"]]:
    """Return the eigenvalues of a symmetric matrix in rising order, and its eigenvectors as columns."""
    return _with_twins(jnp.linalg.eigh, matrix)


@jax.jit
def qr(matrix: Float[Array, "m n"]) -> tuple[Float[Array, "m k"], Float[Array, "k n"]]:
    """Return the thin factors Q and R. The compiler does not form a Q that is not used."""
    return _with_twins(jnp.linalg.qr, matrix)


@jax.jit
def svd(matrix: Float[Array, "m n"]) -> tuple[Float[Array, "m k"], Float[Array, " k"], Float[Array, "k n"]]:
    """Return the thin factors U and Vᵀ, with the singular values between them in falling order."""
    return _with_twins(partial(jnp.linalg.svd, full_matrices=False), matrix)


@jax.jit
def spectral_norm(matrix: Float[Array, "m n"]) -> Float[Array, ""]:
    """Return the largest singular value."""
    return _with_twins(partial(jnp.linalg.norm, ord=2), matrix)


def _with_twins(function: Callable[..., Result], *arguments: object) -> Result:
    """Call `function`, with a twin in place of each primitive that has one."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = jax.core.eval_jaxpr(put_twins_in(closed.jaxpr), closed.consts, *jax.tree.leaves(arguments))
    return jax.tree.structure(shapes).unflatten(results)


def put_twins_in(value: Any) -> Any:
    """Put twins into a jaxpr, or into any parameter of an equation that is one."""

    def swap(equation: JaxprEqn) -> JaxprEqn:
        primitive = _TWINS.get(equation.primitive, equation.primitive)
        return equation.replace(primitive=primitive, params=jax.tree.map(put_twins_in, equation.params))

    if not isinstance(value, Jaxpr | ClosedJaxpr) or not _needs_twins(value):
        return value  # not a copy, which JAX would lower again
    if isinstance(value, Jaxpr):
        return value.replace(eqns=list(map(swap, value.eqns)))
    return value.replace(jaxpr=put_twins_in(value.jaxpr))


def _needs_twins(jaxpr: Jaxpr | ClosedJaxpr) -> bool:
    return any(x.primitive in _TWINS or any(map(_needs_twins, jaxprs_in_params(x.params))) for x in jaxpr.eqns)


def _twin_of(original: Primitive) -> Primitive:
    def derivative(primals: Sequence[Array], tangents: Sequence[Array], **params: object) -> object:
        tangents = tuple(map(ad.instantiate_zeros, tangents))
        return _with_twins(partial(jax.jvp, partial(original.bind, **params)), tuple(primals), tangents)

    def batched(operands: Sequence[Array], axes: Sequence[int | None], **params: object) -> tuple[object, object]:
        results = _with_twins(jax.vmap(partial(original.bind, **params), tuple(axes)), *operands)
        return results, jax.tree.map(lambda _: 0, results)

    def looped(*operands: Array, **params: object) -> object:
        if operands[0].ndim == 2:
            return original.bind(*operands, **params)
        if _is_small_solve(operands, params):
            factors, rights = (jax.lax.collapse(x, 0, -2) for x in operands)
            return pivots.solve_lower(factors, rights, bool(params["transpose_a"])).reshape(operands[1].shape)
        return jax.lax.map(lambda matrices: looped(*matrices, **params), operands)

    def on_cpu(context: mlir.LoweringRuleContext, *operands: mlir.Value, **params: object) -> Any:
        # A loop cannot run along an axis that is sharded explicitly, so the compiler is left to place the operands.
        shapes = [x for x in context.avals_in if isinstance(x, jax.core.ShapedArray)]
        unsharded = [x.update(sharding=x.sharding.update(spec=PartitionSpec())) for x in shapes]
        return mlir.lower_fun(looped, twin.multiple_results)(context.replace(avals_in=unsharded), *operands, **params)

    twin = Primitive(original.name)
    twin.multiple_results = original.multiple_results
    twin.def_impl(looped)
    twin.def_effectful_abstract_eval(original.abstract_eval)
    ad.primitive_jvps[twin], batching.primitive_batchers[twin] = derivative, batched
    mlir.register_lowering(twin, mlir.lower_fun(original.bind, twin.multiple_results))
    mlir.register_lowering(twin, on_cpu, platform="cpu")
    return twin


def _is_small_solve(operands: Sequence[Array], params: dict[str, object]) -> bool:
    """Say whether this is `solve_lower`, on a batch that is better solved all at once than by a loop."""
    if not (params.get("left_side") and params["lower"]) or params["unit_diagonal"] or jnp.iscomplexobj(operands[0]):
        return False
    *batch, size, right_sides = operands[1].shape
    return 0 < right_sides <= size and pivots.suit(math.prod(batch), size)


def _transposed_solve(cotangent: Array, factor: Array, _: object, *, transpose_a: bool, **params: object) -> object:
    """A solve is linear in its right side. No other twin is ever applied to a tangent."""
    solve = partial(_TWINS[linalg.triangular_solve_p].bind, transpose_a=not transpose_a, **params)
    return None, solve(factor, ad.instantiate_zeros(cotangent))


_ORIGINALS = (
    linalg.cholesky_p,
    linalg.triangular_solve_p,
    linalg.eigh_p,
    linalg.qr_p,
    linalg.svd_p,
    linalg.lu_p,
    linalg.eig_p,
)
_TWINS = {original: _twin_of(original) for original in _ORIGINALS}
ad.primitive_transposes[_TWINS[linalg.triangular_solve_p]] = _transposed_solve
