"""The pytree base class. Fields marked `static` are part of the compiled program; all others are leaves."""

from typing import Any, TypeVar

from equinox import Module, field, tree_at

__all__ = ["Module", "field", "replace"]

M = TypeVar("M", bound=Module)


def replace(module: M, **leaves: Any) -> M:
    """Return a copy with some non-static fields changed, without running the constructor's checks."""
    return tree_at(
        lambda old: [getattr(old, name) for name in leaves], module, list(leaves.values()), is_leaf=lambda x: x is None
    )
