"""A hidden folder in which one process at a time prepares a file or folder. A killed process leaves it to the next."""

import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from jaxrl_pess.core import InputError


def is_scratch(path: Path) -> bool:
    return re.fullmatch(r"\..*-[0-9a-f]{8}\.partial", path.name, re.DOTALL) is not None


@contextmanager
def claimed(target: Path, inside: Path) -> Iterator[Path]:
    """Yield a free path in the scratch folder for `target`, and clear it afterwards. Refuse if the folder is in use."""
    # Every writer of the target comes to the same name, which is short enough for any file system.
    scratch = inside / f".{target.name[:40]}-{zlib.crc32(os.fsencode(target.name)):08x}.partial"
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with sole_writer(scratch / "lock", target):
            remove(draft := scratch / "draft")
            try:
                yield draft
            finally:
                remove(draft)
                with suppress(OSError):  # Windows cannot remove an open file
                    (scratch / "lock").unlink()
    finally:
        with suppress(OSError):  # it is not empty if another process has it
            scratch.rmdir()


def sole_writer(lock: Path, target: Path) -> filelock.AcquireReturnProxy:
    """Take a lock, which the system frees if the process dies."""
    try:
        return filelock.FileLock(lock, timeout=0).acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is writing to {target}. Wait for it, or choose another --out.") from None


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
