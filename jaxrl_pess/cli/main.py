"""The entry point."""

import typer

from jaxrl_pess.cli.study import study

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(study)


@app.callback()
def main() -> None:
    """Pessimistic offline reinforcement learning in JAX."""
