"""How commands compile. Only they set anything global; the library leaves that to its caller."""

import contextlib
import os
import platform
import stat
import time
import warnings
from pathlib import Path

import jax
import platformdirs

from jaxrl_pess._backend.compiler import QUICK_TO_COMPILE

_MOST_BRIEF_WORK = 2**20
_MOST_CACHE_BYTES, _MOST_CACHE_SECONDS = 2**29, 30 * 24 * 3600


def is_brief(rows: int, horizon: int) -> bool:
    return rows * max(horizon, 32) <= _MOST_BRIEF_WORK


def configure(is_brief: bool = False) -> None:
    """Call this before the first computation. Optimising a brief job takes longer than running it."""
    if is_brief and "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = QUICK_TO_COMPILE
    is_free = jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir is None  # pyright: ignore
    if is_free and (folder := private_cache()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # An entry that a kill or a full disk cut short is just compiled again.
        warnings.filterwarnings("ignore", message="Error (reading|writing) persistent compilation cache entry")


def private_cache() -> Path | None:
    """Return a folder for compiled programs, unless someone else could put code in it."""
    root = platformdirs.user_cache_path("jaxrl-pess", appauthor=False)
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        root = root.resolve()
        if os.name == "posix" and not _is_private(root):
            return None
        _prune(root)
    except OSError:
        return None
    return root / (platform.node() or "here")  # machines that share a home may not share an instruction set


def _is_private(folder: Path) -> bool:
    """Whoever can write to a folder above it could swap it, unless that folder is sticky as /tmp is."""
    own, *above = (path.stat() for path in (folder, *folder.parents))

    def is_guarded(parent: os.stat_result) -> bool:
        return parent.st_uid in (0, os.getuid()) and bool(parent.st_mode & stat.S_ISVTX or not parent.st_mode & 0o022)

    return own.st_uid == os.getuid() and not own.st_mode & 0o077 and all(map(is_guarded, above))


def _prune(root: Path) -> None:
    kept = 0
    with contextlib.suppress(FileNotFoundError):  # another command is pruning too
        for about, path in sorted(((x.stat(), x) for x in root.glob("*/*-cache")), key=lambda x: -x[0].st_mtime):
            kept += about.st_size
            if kept > _MOST_CACHE_BYTES or time.time() - about.st_mtime > _MOST_CACHE_SECONDS:
                path.unlink()
