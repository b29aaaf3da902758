"""Run a user's file for the names that it registers. Only `--import` does so, never a spec or a data file."""

import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from jaxrl_pess.core import InputError


class Source(NamedTuple):
    path: Path
    code: bytes


imported: dict[str, Source] = {}
"""By module name, in order. A cluster's workers are sent these, as they need not share a disk."""


def import_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r} to import. Give the path of a Python file.")
    source = Source(path.resolve(), path.read_bytes())
    earlier = imported.get(path.stem)
    if earlier.path != source.path if earlier else path.stem in sys.modules:
        raise InputError(f"{path} has the name of a module that is in use, {path.stem!r}. Rename the file.")
    run(source)


def run(source: Source) -> None:
    """Run the code as the module that its file names, unless that very code has been run already."""
    name, path = source.path.stem, str(source.path)
    if imported.get(name) == source:
        return
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = path
    try:
        exec(compile(source.code, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"Importing {source.path.name} failed{place}. {type(error).__name__}: {error}") from error
    imported[name] = source
