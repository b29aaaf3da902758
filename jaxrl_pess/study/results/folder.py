"""Read the files of a study's folder, and notice if they have changed since they were written."""

import hashlib
import json
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.study.results.cells import Record

FORMAT_VERSION = 1
MANIFEST, ROWS = "study.json", "results.parquet"
MEASURE = "measure "
"""In a chunk, the start of the name of each measure's array."""
Columns = dict[str, np.ndarray]
"""Each measure, by replication and cell."""


def read_manifest(folder: Path) -> Record:
    try:
        record = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} has format {record['format_version']}, which is newer. Upgrade jaxrl-pess.")
        return record | {name: record[name] for name in ("identity", "precision", "versions", "replications")}
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} holds no study: it has no {MANIFEST}.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / MANIFEST} is damaged. Restore it, or choose another --out.") from None


def read_chunks(folder: Path, group: int) -> Iterator[tuple[int, Columns]]:
    """Yield each undamaged chunk of a group in order, with its first replication."""
    for start, _, path in chunk_files(folder, group):
        if arrays := read_arrays(path):
            yield start, {x.removeprefix(MEASURE): arrays[x] for x in arrays if x.startswith(MEASURE)}


def chunk_files(folder: Path, group: int) -> list[tuple[int, int, Path]]:
    """Return the start, stop and path of each chunk of a group, in order."""
    named = [(path.stem.split("-")[1:], path) for path in folder.glob(f"chunks/{group}-*.npz")]
    return sorted((int(x[0]), int(x[1]), path) for x, path in named if len(x) == 2 and "".join(x).isdecimal())


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def record_checksum(record: Record) -> str:
    return hashlib.sha256(json.dumps({x: record[x] for x in record if x != "checksum"}).encode()).hexdigest()


def is_altered(record: Record) -> bool:
    return "checksum" in record and record["checksum"] != record_checksum(record)


def damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged or missing. Restore it, or run the study there again to rebuild it from its chunks."
    )


def read_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """Return the arrays of an .npz file, or None if it is damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            # NumPy reads only as far as an array's header says, and so may never reach its CRC.
            if archive.testzip() is not None:
                return None
        with np.load(path) as file:
            return dict(file)
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError):
        return None
