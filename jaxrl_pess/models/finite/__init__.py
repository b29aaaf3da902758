"""Model classes on finitely many states."""
