"""Notice that a study's files have changed since they were written."""

import hashlib
import json
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_pess.core.status import InputError


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def record_checksum(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps({x: record[x] for x in record if x != "checksum"}).encode()).hexdigest()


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
