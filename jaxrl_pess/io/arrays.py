"""Logs held as arrays: D4RL's flat layout, and Minari's episodes."""

import importlib
import zipfile
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_pess.core.status import InputError


def read(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays at the top of an HDF5 or NumPy archive."""
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return dict(archive)
        with _optional("h5py", "hdf5").File(path, "r") as archive:
            return {name: entry[()] for name, entry in archive.items() if hasattr(entry, "shape")}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path.name} cannot be read as an archive of arrays ({error}). Save it again.") from None


def flatten(arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return a column for each entry of each array's rows. Single numbers, such as a version, are left out."""
    columns = {}
    for name, given in arrays.items():
        if isinstance(given, Mapping):
            columns |= flatten({f"{name}[{key}]": part for key, part in given.items()})
        elif (array := np.asarray(given)).ndim and len(array):
            entries = array.reshape(len(array), -1).T
            columns |= {f"{name}[{i}]" if len(entries) > 1 else name: entry.copy() for i, entry in enumerate(entries)}
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) != 1:
        raise InputError(f"The arrays have lengths {lengths}; give each one entry for every row, and at least one row.")
    return _with_episodes(columns) if {"episode_terminals", "terminals"} <= columns.keys() else columns


def _with_episodes(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """d3rlpy's files mark the last row of every episode, and also flag the row before an ending as terminal."""
    last, flagged = (columns.pop(name) != 0 for name in ("episode_terminals", "terminals"))
    is_early = ~last & np.append((last & flagged)[1:], False)
    return columns | {"episode": np.cumsum(last) - last, "terminated": flagged & ~is_early}


def open_minari(folder: Path) -> Any:
    data = next((path for path in (folder / "data", folder) if (path / "metadata.json").is_file()), None)
    if data is None:
        raise InputError(f"{folder} is a folder, and holds no Minari dataset. Give the path of a file in it.")
    return _optional("minari", "minari").MinariDataset(data)


def from_minari(dataset: Any) -> dict[str, np.ndarray]:
    episodes = []
    for episode in dataset.iterate_episodes():
        given = episode.observations
        seen, steps = flatten({"state": dict(enumerate(given)) if isinstance(given, tuple) else given}), len(episode)
        if (count := len(next(iter(seen.values())))) != steps + 1:
            raise InputError(
                f"Minari episode {episode.id} has {count} observations and {steps} actions. "
                "It needs one more observation than actions: add the last."
            )
        columns = {
            "episode": np.full(steps, episode.id),
            "action": dict(enumerate(episode.actions)) if isinstance(episode.actions, tuple) else episode.actions,
            "reward": episode.rewards,
            "terminated": episode.terminations,
            "truncated": episode.truncations,
        }
        for name, column in seen.items():
            columns |= {name: column[:-1], f"next_{name}": column[1:]}
        episodes += [flatten(columns)] if steps else []
    if not episodes:
        raise InputError("The Minari dataset has no steps. Give one that has.")
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}


def _optional(package: str, extra: str) -> Any:
    if find_spec(package) is None:
        raise InputError(f'Reading this needs {package}. In the project\'s folder, run: pip install ".[{extra}]"')
    return importlib.import_module(package)
