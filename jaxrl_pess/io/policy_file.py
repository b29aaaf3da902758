"""A policy as one `.npz` file, with its labels and a format version."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_pess.core import AbstractPolicy, InputError, Mixture, Module
from jaxrl_pess.io.advice import Advisor
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.saving import codec, migration
from jaxrl_pess.io.saving.form import Record
from jaxrl_pess.io.saving.output import new_file

FORMAT_VERSION = 2
_MOST_BYTES = 2**33


def save_policy(
    path: str | os.PathLike, policy: AbstractPolicy, labels: Labels | None = None, *, overwrite: bool = False
) -> None:
    """Write any policy to an `.npz` file. Of code that is your own, only the settings and arrays are kept."""
    if not isinstance(policy, Module) or not callable(policy):
        raise InputError(f"A {type(policy).__name__} is no policy. Give solution.policy, or Policy(probabilities).")
    arrays: dict[str, Any] = {}

    def set_aside(array: np.ndarray) -> dict[str, int]:
        arrays[f"array_{len(arrays)}"] = array
        return {"array": len(arrays) - 1}

    contents = {"policy": codec.encode(policy, []), "labels": labels and dataclasses.asdict(labels)}
    text = np.frombuffer(json.dumps(contents, default=set_aside).encode(), np.uint8)
    with new_file(Path(path), overwrite) as scratch, scratch.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, contents=text, **arrays)


def load_policy(path: str | os.PathLike, own: Sequence[object] = ()) -> Advisor:
    """Read what `save_policy` or `fit` wrote. Nothing in the file is run as code.

    Args:
        own: The parts of the policy that are your own code, in this order: the estimator or feature map, the kernel,
            the algorithm or penalty, the known rewards. Their settings and arrays are taken from the file.
            A class that was registered when it was saved, and is now, can be left out.
    """
    path = Path(path) / "policy.npz" if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"There is no policy file {str(path)!r}. Give the folder that `fit` wrote, or its policy.npz.")
    try:
        contents = _read_contents(path)
        record, labels = contents["policy"], contents["labels"] and Labels(**contents["labels"])
        if migration.names_classes(record):
            record = migration.migrate(record)
        policy = codec.decode(record, list(own), {})
        if not isinstance(policy, AbstractPolicy) and record["type"] != "own-function":
            raise ValueError("The record is only a part of a policy.")
        _check_fit(policy, labels)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a file that is not ours can raise nearly anything
        doubt = " Or `own` is not the code that it was saved with." if own else ""
        raise InputError(
            f"{path.name} is no policy file, or is damaged. Give the folder that `fit` wrote, or fit again.{doubt}"
        ) from error
    return Advisor(policy, labels)


def _read_contents(path: Path) -> Record:
    """Return a file's JSON, with its arrays in their places."""
    with np.load(path, allow_pickle=False) as file:
        if sum(entry.file_size for entry in file.zip.infolist()) > _MOST_BYTES:
            raise InputError(f"{path.name} unpacks to more than the limit of {_MOST_BYTES >> 30} GiB.")
        if (version := int(file["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"{path.name} has format {version}, and this version reads up to {FORMAT_VERSION}. Upgrade jaxrl-pess."
            )
        arrays = dict(file)

    def with_array(node: dict[str, object]) -> object:
        return arrays[f"array_{node['array']}"] if isinstance(node.get("array"), int) and len(node) == 1 else node

    return json.loads(arrays["contents"].tobytes(), object_hook=with_array)


def _check_fit(policy: AbstractPolicy, labels: Labels | None) -> None:
    """Raise `ValueError` unless the policy has an action for each label, and a row for each state."""
    if labels is None or isinstance(policy, Mixture):
        return
    state = len(labels.state_names()) - 1 if labels.categories is None else np.zeros(len(labels.vector_names()))
    try:
        shape = jax.eval_shape(lambda x: x(0, state), policy).shape
    except InputError:
        raise ValueError from None
    if shape != (len(labels.actions),):
        raise ValueError
