"""A study's folder: its manifest, and the chunks of rows that are done. One process at a time writes to it."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io.saving.output import new_file, write_json
from jaxrl_pess.io.saving.scratch import remove, sole_writer
from jaxrl_pess.study.results.cells import Record
from jaxrl_pess.study.results.folder import (
    FORMAT_VERSION,
    MANIFEST,
    MEASURE,
    Columns,
    chunk_files,
    is_altered,
    read_arrays,
    read_manifest,
    record_checksum,
)
from jaxrl_pess.study.run.plan import Plan
from jaxrl_pess.study.run.schedule import Chunk

_LOCK = ".lock"


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("jaxrl-pess", "jax")}


def conflict(folder: Path, plan: Plan) -> str | None:
    """Say why the folder cannot hold this study, if it cannot."""
    if not (folder / MANIFEST).exists():
        is_free = not folder.exists() or (folder.is_dir() and all(map(_is_scratch, folder.iterdir())))
        return None if is_free else "exists and is not an empty folder"
    old, new = read_manifest(folder), json.loads(json.dumps(plan.identity))
    if changed := [name for name in old["identity"] | new if old["identity"].get(name) != new.get(name)]:
        hint = " (its code, its arrays, or the version of a package that it calls)" * (changed == ["trial"])
        return f"holds a study with other settings for: {', '.join(changed)}{hint}"
    if old["precision"] != str(jnp.result_type(float)):
        return f"holds this study in {old['precision']}, which JAX_ENABLE_X64 sets"
    # A chunk has no labels, so in another order its numbers would be given to other cells.
    cells, measures = [group.get("cells") for group in old.get("groups", [])], set(old.get("summarised", []))
    if not is_altered(old) and (cells != [group.cells for group in plan.groups] or measures != set(plan.summarised)):
        return f"holds this study with other columns, as {old['versions']} wrote it"
    return None


@contextmanager
def opened(folder: Path, plan: Plan) -> Iterator["Store"]:
    def check() -> None:
        if reason := conflict(folder, plan):
            raise InputError(f"{folder} {reason}. Nothing was changed; choose another --out.")

    check()
    folder.mkdir(parents=True, exist_ok=True)
    with sole_writer(folder / _LOCK, folder):
        check()
        for scratch in (*folder.glob(".*.partial"), *folder.glob("chunks/.*.partial")):  # what a kill left
            remove(scratch)
        yield Store(folder, plan)


def _is_scratch(path: Path) -> bool:
    return path.name == _LOCK or (path.name.startswith(f".{MANIFEST}") and path.suffix == ".partial")


class Store:
    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder, self.plan = folder, plan
        self._old = read_manifest(folder) if (folder / MANIFEST).exists() else {}
        self.record: Record = {
            "format_version": FORMAT_VERSION,
            "study": plan.name,
            "spec": plan.text,
            "identity": plan.identity,
            "seed": plan.seed,
            "replications": plan.replications,
            "versions": self._old.get("versions", versions()),
            "device": self._old.get("device", ""),
            "precision": str(jnp.result_type(float)),
            "complete": False,
            "main": plan.main,
            "better": plan.better,
            "summarised": plan.summarised,
            "compared": plan.compared,
            "groups": [{"cells": group.cells, **group.facts} for group in plan.groups],
        }

    def missing(self) -> list[Chunk]:
        """Return each run of replications still to do. Damaged chunks are set aside."""
        gaps = []
        for group in range(len(self.plan.groups)):
            reached = 0
            for start, stop, path in chunk_files(self.folder, group):
                if start < reached or not self._is_sound(path):
                    logging.getLogger("jaxrl_pess").warning(
                        "%r is damaged or foreign, and is computed again.", str(path)
                    )
                    path.replace(path.with_suffix(".damaged"))
                    continue
                gaps.append((group, reached, start))
                reached = stop
            if reached > self.plan.replications:
                raise InputError(
                    f"{self.folder} has reached {reached:,} replications already. "
                    "Ask for at least as many, or choose another --out."
                )
            gaps.append((group, reached, self.plan.replications))
        return [Chunk(group, start, stop) for group, start, stop in gaps if start < stop]

    def begin(self) -> None:
        """Call this before adding rows."""
        if self.record["versions"] != versions():
            raise InputError(
                f"{self.folder} was begun with {self.record['versions']}, and other versions may give other rows. "
                "Install those to go on, or choose another --out."
            )
        self.write_manifest()
        (self.folder / "chunks").mkdir(exist_ok=True)

    def save(self, chunk: Chunk, columns: Columns, device: str) -> None:
        if device not in (devices := self.record["device"].split("; ")):
            self.record["device"] = "; ".join(filter(None, [*devices, device]))
            self.write_manifest()
        path = self.folder / "chunks" / "{}-{}-{}.npz".format(*chunk)
        arrays: Any = {MEASURE + name: column for name, column in columns.items()}
        with new_file(path) as scratch, scratch.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, owner=self._owner(path, arrays), **arrays)

    def write_manifest(self) -> None:
        self.record["checksum"] = record_checksum(self.record)
        with new_file(self.folder / MANIFEST, overwrite=True) as scratch:
            write_json(scratch, self.record)

    def _owner(self, path: Path, measures: Iterable[str]) -> str:
        """Return what marks a chunk as this study's, under this name and with these measures."""
        marks = self.plan.identity, self.record["precision"], path.name, sorted(measures)
        return hashlib.sha256(json.dumps(marks, sort_keys=True).encode()).hexdigest()

    def _is_sound(self, path: Path) -> bool:
        arrays = read_arrays(path) or {}
        return str(arrays.get("owner")) == self._owner(path, [name for name in arrays if name.startswith(MEASURE)])
