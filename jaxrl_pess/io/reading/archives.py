"""Logs as other libraries store them: D4RL's flat arrays, d3rlpy's dumps and Minari's episodes."""

import importlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io.database import cause_of
from jaxrl_pess.io.reading.arrays import flatten


def read(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays at the top of an HDF5 or NumPy archive."""
    with _refusing(f"{path.name} cannot be read as an archive of arrays", "Save it again."):
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                arrays = dict(archive)
        else:
            with _optional("h5py", "hdf5").File(path, "r") as archive:
                arrays = {name: entry[()] for name, entry in archive.items() if hasattr(entry, "shape")}
        if not arrays:
            raise InputError(f"{path.name} has no arrays outside its groups. If it is Minari's, give its folder.")
        return _from_d3rlpy(arrays) if {"num_episodes", "rewards_0"} <= arrays.keys() else arrays


def with_episodes(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """d3rlpy 1 marks the last row of every episode, and also flags the row before an ending as terminal."""
    if not {"episode_terminals", "terminals"} <= columns.keys():
        return columns
    last, flagged = (columns.pop(name) != 0 for name in ("episode_terminals", "terminals"))
    is_early = ~last & np.append((last & flagged)[1:], False)
    return columns | {"episode": np.cumsum(last) - last, "terminated": flagged & ~is_early}


def _from_d3rlpy(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """d3rlpy 2 stores `rewards_0` and so on for each episode, and the parts of a tuple as `observations_0_0`, ..."""

    def stored(name: str) -> np.ndarray | dict[int, np.ndarray]:
        parts = itertools.takewhile(arrays.__contains__, (f"{name}_{index}" for index in itertools.count()))
        return dict(enumerate(arrays[part] for part in parts)) or arrays[name]

    episodes = []
    for index in range(int(arrays["num_episodes"])):
        columns = {name: stored(f"{name}_{index}") for name in ("observations", "actions", "rewards")}
        steps, has_ended = len(columns["rewards"]), bool(arrays[f"terminated_{index}"])
        is_last = np.arange(steps) == steps - 1
        stops = {"terminated": is_last & has_ended, "truncated": is_last & (not has_ended)}
        episodes += [flatten({"episode": np.full(steps, index), **columns, **stops})] if steps else []
    return _joined(episodes)


def read_minari(folder: Path) -> dict[str, np.ndarray]:
    data = next((path for path in (folder / "data", folder) if (path / "metadata.json").is_file()), None)
    if data is None:
        raise InputError(f"{folder} is a folder, and holds no Minari dataset. Give the path of a file in it.")
    remedy = "Open it with the Minari that wrote it, and pass the dataset or save its steps as a table."
    with _refusing(f"{folder} cannot be read as a Minari dataset", remedy):
        # Without these, Minari would import and run whatever the file names as its environment.
        if not {"observation_space", "action_space"} <= set(json.loads((data / "metadata.json").read_bytes())):
            raise InputError(f"The Minari dataset {folder} does not state its spaces. {remedy}")
        return from_minari(_optional("minari", "minari").MinariDataset(data))


def from_minari(dataset: Any) -> dict[str, np.ndarray]:
    episodes = []
    for episode in dataset.iterate_episodes():
        seen, steps = flatten({"state": _by_key(episode.observations)}), len(episode)
        if (count := len(next(iter(seen.values())))) != steps + 1:
            raise InputError(
                f"Minari episode {episode.id} has {count} observations and {steps} actions. "
                "It needs one more observation than actions: add the last."
            )
        columns = {
            "episode": np.full(steps, episode.id),
            "action": _by_key(episode.actions),
            "reward": episode.rewards,
            "terminated": episode.terminations,
            "truncated": episode.truncations,
        }
        for name, column in seen.items():
            columns |= {name: column[:-1], f"next_{name}": column[1:]}
        episodes += [flatten(columns)] if steps else []
    return _joined(episodes)


def _by_key(values: object) -> object:
    """Number the parts of every Tuple space, which would otherwise be taken for rows."""
    values = dict(enumerate(values)) if isinstance(values, tuple) else values
    return {key: _by_key(part) for key, part in values.items()} if isinstance(values, Mapping) else values


def _joined(episodes: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if not episodes:
        raise InputError("The dataset has no steps. Give one that has.")
    if any(episode.keys() != episodes[0].keys() for episode in episodes):
        raise InputError("The episodes' observations or actions differ in shape. Give them all one shape.")
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}


@contextmanager
def _refusing(complaint: str, remedy: str) -> Iterator[None]:
    """Make one message of the many exceptions that these libraries raise on a damaged or foreign file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else cause_of(error)
        raise InputError(f"{complaint} ({cause}). {remedy}") from None


def _optional(package: str, extra: str) -> ModuleType:
    if find_spec(package) is None:
        raise InputError(f'Reading this needs {package}. In the project\'s folder, run: pip install ".[{extra}]"')
    return importlib.import_module(package)
