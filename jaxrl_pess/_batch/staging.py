"""Split a traced function into the work that a whole batch shares and the work of one example.

A trial is written for one dataset, so it builds its sampling tables and plans in the true model every time.
`vmap` would repeat that for each chunk; after the split it happens once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.core
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jax.extend.core.primitives import broadcast_in_dim_p, iota_p, jit_p
from jax.interpreters.partial_eval import dce_jaxpr
from jax.typing import ArrayLike

from jaxrl_pess._backend.linalg import put_twins_in
from jaxrl_pess._batch.cost import Atom, Cost, bytes_of, cost_of


@dataclass(frozen=True, eq=False)
class Stages:
    """`example(prepare(constants, shared), mapped)` equals the original function."""

    constants: list[Array]
    prologue: Jaxpr
    body: Jaxpr
    cost: Cost
    example_types: list[ShapedArray]
    result_types: list[ShapedArray]

    def prepare(self, constants: Sequence[Array], shared: Sequence[ArrayLike]) -> list[Array]:
        return jax.core.eval_jaxpr(self.prologue, (), *constants, *shared)

    def example(self, prepared: Sequence[Array], mapped: Sequence[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(self.body, (), *prepared, *mapped)


def split(closed: ClosedJaxpr, is_mapped: Sequence[bool]) -> Stages:
    """Split a closed jaxpr by which of its arguments differ between examples."""
    arguments = [Var(var.aval) for var in closed.jaxpr.invars]
    constants: dict[Var, Array] = {}
    equations: list[JaxprEqn] = []
    # A user's own factorisations get the guard against deadlock that the library's have.
    results = _inline(put_twins_in(closed), arguments, equations, constants)
    mapped = [var for var, flag in zip(arguments, is_mapped, strict=True) if flag]
    shared = [var for var, flag in zip(arguments, is_mapped, strict=True) if not flag]

    varying, before, inside = set(mapped), [], []
    for equation in equations:
        if equation.effects or not varying.isdisjoint(_variables(equation.invars)):
            varying.update(equation.outvars)
            inside.append(equation)
            continue
        before.append(equation)
        if _free_to_repeat(equation):
            inside.append(equation)

    def assemble(
        inputs: list[Var], equations: list[JaxprEqn], outputs: Sequence[Atom], keep: list[bool]
    ) -> tuple[Jaxpr, list[bool]]:
        effects = frozenset(effect for equation in equations for effect in equation.effects)
        whole = Jaxpr((), inputs, outputs, equations, effects, closed.jaxpr.debug_info.with_unknown_names())
        return dce_jaxpr(whole, [True] * len(outputs), instantiate=keep)

    local = {var for equation in inside for var in equation.outvars}
    offered = [var for var in (*constants, *shared, *(v for e in before for v in e.outvars)) if var not in local]
    body, used = assemble(offered + mapped, inside, results, [False] * len(offered) + [True] * len(mapped))
    handed = [var for var, flag in zip(offered, used, strict=False) if flag]
    prologue, _ = assemble([*constants, *shared], before, handed, [True] * (len(constants) + len(shared)))
    return Stages(
        list(constants.values()), prologue, body, cost_of(body, len(handed)), _types(mapped), _types(body.outvars)
    )


def _inline(
    closed: ClosedJaxpr, arguments: Sequence[Atom], equations: list[JaxprEqn], constants: dict[Var, Array]
) -> list[Atom]:
    """Append the equations of `closed` under fresh names, opening nested `jit` calls, and return its results."""
    names: dict[Var, Atom] = dict(zip(closed.jaxpr.invars, arguments, strict=True))
    for var, value in zip(closed.jaxpr.constvars, closed.consts, strict=True):
        names[var] = fresh = Var(var.aval)
        constants[fresh] = value

    def rename(atoms: Sequence[Atom]) -> list[Atom]:
        return [atom if isinstance(atom, Literal) else names[atom] for atom in atoms]

    for equation in closed.jaxpr.eqns:
        if equation.primitive is jit_p:
            outputs = _inline(equation.params["jaxpr"], rename(equation.invars), equations, constants)
        else:
            outputs = [Var(var.aval) for var in equation.outvars]
            equations.append(equation.replace(invars=rename(equation.invars), outvars=outputs))
        names.update(zip(equation.outvars, outputs, strict=True))
    return rename(closed.jaxpr.outvars)


def _free_to_repeat(equation: JaxprEqn) -> bool:
    """The compiler folds fills and literal scalars into their users, so storing them would only cost memory."""
    is_literal = not _variables(equation.invars) and all(bytes_of(var) <= 8 for var in equation.outvars)
    return is_literal or equation.primitive in (broadcast_in_dim_p, iota_p)


def _types(atoms: Sequence[Atom]) -> list[ShapedArray]:
    return [atom.aval for atom in atoms if isinstance(atom.aval, ShapedArray)]


def _variables(atoms: Sequence[Atom]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]
