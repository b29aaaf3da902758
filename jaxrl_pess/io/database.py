"""A private DuckDB that downloads nothing, and spills to disk rather than run out of memory."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

Database = duckdb.DuckDBPyConnection


@contextmanager
def connect(memory: str = "1500MB", spill_in: Path | None = None) -> Iterator[Database]:
    options = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "memory_limit": memory}
    with (
        tempfile.TemporaryDirectory(prefix=".jaxrl-pess-", suffix=".partial", dir=spill_in) as spill,
        duckdb.connect(config={**options, "temp_directory": spill}) as database,
    ):
        try:
            yield database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        except duckdb.IOException as error:
            raise OSError(cause_of(error)) from error
        except duckdb.OutOfMemoryException as error:
            raise MemoryError from error


def cause_of(error: Exception) -> str:
    return (str(error) or type(error).__name__).splitlines()[0].rstrip(". ")


def name(text: str) -> str:
    """Quote a column's name."""
    return '"' + text.replace('"', '""') + '"'


def literal(text: str) -> str:
    """Quote a string. Binding it as a parameter would import pandas, which takes longer than reading a small log."""
    return "(" + " || chr(0) || ".join("'" + part.replace("'", "''") + "'" for part in text.split("\0")) + ")"


def values(items: Iterable[object]) -> str:
    """Quote a list of labels, numbers or None, as one JSON text: the parser is slow on many literals."""
    items = list(items)
    types = set(map(type, items)) - {type(None)}
    kinds = {"BOOLEAN": {bool}, "BIGINT": {int}, "DOUBLE": {int, float}}
    kind = next((kind for kind, allowed in kinds.items() if types and types <= allowed), "VARCHAR")
    return f"""from_json({literal(json.dumps(items))}, '["{kind}"]')"""


def file(path: Path) -> str:
    """Quote the path of one local file, which DuckDB would otherwise read as a pattern or an address."""
    return literal(re.sub(r"([*?\[])", r"[\1]", str(path.absolute())))
