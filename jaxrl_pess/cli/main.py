"""The entry point."""

import gc
import signal
import sys
import warnings

import typer

from jaxrl_pess.cli.act import act
from jaxrl_pess.cli.collect import collect
from jaxrl_pess.cli.fit import fit
from jaxrl_pess.cli.study import study
from jaxrl_pess.cli.terminal import inert

_format_warning = warnings.formatwarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (fit, act, collect, study):
    app.command()(command)


@app.callback()
def main() -> None:
    """Pessimistic offline reinforcement learning in JAX."""
    gc.freeze()  # otherwise the collector walks every imported object again and again while JAX traces
    # A scheduler's request to stop then unwinds as Ctrl-C does, and leaves no scratch files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Matplotlib warns of each character that its font lacks, and quotes it.
    warnings.formatwarning = lambda *given, **named: inert(_format_warning(*given, **named))
