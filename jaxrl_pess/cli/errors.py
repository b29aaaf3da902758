"""How every command reports bad input: one message, status 2, no traceback."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import typer

from jaxrl_pess.cli.terminal import inert
from jaxrl_pess.core import InputError, SolveError


@contextmanager
def reporting_errors(as_json: bool) -> Iterator[None]:
    try:
        yield
    except (InputError, SolveError, OSError, MemoryError, jax.errors.JaxRuntimeError) as error:
        is_memory = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
        if isinstance(error, jax.errors.JaxRuntimeError) and not is_memory:
            raise
        message = "There is not enough memory. Use fewer episodes or a smaller model." if is_memory else str(error)
        typer.echo(f"error: {inert(message)}", err=True)
        if as_json:
            typer.echo(json.dumps({"error": message}))
        raise typer.Exit(2) from None
