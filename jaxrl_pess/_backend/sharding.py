"""Run code that knows nothing of meshes on arrays that are sharded over one."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import jax
from jax.sharding import NamedSharding, PartitionSpec

Results = TypeVar("Results")


def on_any_mesh(function: Callable[..., Results]) -> Callable[..., Results]:
    """Leave the sharding inside `function` to the compiler, even if its arguments have explicit mesh axes.

    With explicit axes JAX refuses to gather from a shared table, or to scatter, under `vmap`.
    """

    @wraps(function)
    def run(*arguments: object, **keywords: object) -> Any:
        leaves, structure = jax.tree.flatten((arguments, keywords))
        explicit = {index: x for index, x in enumerate(leaves) if _has_explicit_axes(x)}

        def of_arrays(moved: dict[int, jax.Array]) -> Results:
            arguments, keywords = structure.unflatten([moved.get(index, x) for index, x in enumerate(leaves)])
            return function(*arguments, **keywords)

        if explicit:
            mesh = jax.typeof(explicit[min(explicit)]).sharding.mesh
            whole = NamedSharding(mesh, PartitionSpec())  # `vmap` adds its own axis to this
            try:
                return jax.sharding.auto_axes(of_arrays, axes=mesh.explicit_axes, out_sharding=whole)(explicit)
            except ValueError as error:
                # JAX refuses to change the mesh around a user's function that closes over an array with explicit axes.
                if "mesh" not in str(error).lower():
                    raise
        return function(*arguments, **keywords)

    return run


def _has_explicit_axes(x: object) -> bool:
    return isinstance(x, jax.Array) and bool(jax.typeof(x).sharding.mesh.explicit_axes)
