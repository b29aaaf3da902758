"""A policy as one `.npz` file, with its labels and a format version."""

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_pess.core.acting import Mixture
from jaxrl_pess.core.module import Module
from jaxrl_pess.core.status import InputError
from jaxrl_pess.io.advice import Advisor
from jaxrl_pess.io.labels import Labels
from jaxrl_pess.io.saving import trees
from jaxrl_pess.io.saving.output import new_file

FORMAT_VERSION = 2
_MOST_BYTES = 2**33
# What reading a file that is not ours can raise.
_DAMAGE = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    EOFError,
    OSError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def save_policy(path: str | os.PathLike, policy: Any, labels: Labels | None = None, *, overwrite: bool = False) -> None:
    """Write any policy to an `.npz` file. Of code that is your own, such as a feature map, only arrays are kept."""
    if not isinstance(policy, Module):
        raise InputError(f"A {type(policy).__name__} is no policy. Give solution.policy, or Policy(probabilities).")
    arrays: list[np.ndarray] = []
    contents = {"policy": trees.encode(policy, arrays, []), "labels": labels and dataclasses.asdict(labels)}
    named: Any = {f"array_{index}": array for index, array in enumerate(arrays)}
    text = np.frombuffer(json.dumps(contents).encode(), np.uint8)
    with new_file(Path(path), overwrite) as scratch, scratch.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, contents=text, **named)


def load_policy(path: str | os.PathLike, own: Sequence[Any] = ()) -> Advisor:
    """Read what `save_policy` or `fit` wrote. Nothing in the file is run as code.

    Args:
        own: The parts of the policy that are your own code, in order. Their arrays are taken from the file.
    """
    path = Path(path) / "policy.npz" if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"There is no policy file {str(path)!r}. Give the folder that `fit` wrote, or its policy.npz.")
    try:
        with np.load(path, allow_pickle=False) as file:
            if sum(entry.file_size for entry in file.zip.infolist()) > _MOST_BYTES:
                raise InputError(f"{path.name} unpacks to more than the limit of {_MOST_BYTES >> 30} GiB.")
            if (version := int(file["format_version"])) > FORMAT_VERSION:
                raise InputError(
                    f"{path.name} has format {version}, and this version reads up to {FORMAT_VERSION}. "
                    "Upgrade jaxrl-pess."
                )
            contents = json.loads(file["contents"].tobytes())
            policy = trees.decode(contents["policy"], file, own)
            labels = contents["labels"] and Labels(**contents["labels"])
            _check_fit(policy, labels)
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(
            f"{path.name} is no policy file, or is damaged. Give the folder that `fit` wrote, or fit again."
        ) from None
    return Advisor(policy, labels)


def _check_fit(policy: Any, labels: Labels | None) -> None:
    """Raise `ValueError` unless the policy has an action for each label, and a row for each state."""
    if labels is None or isinstance(policy, Mixture):
        return
    if labels.categories is None:
        *_, states, actions = jax.eval_shape(lambda x: x.table, policy).shape
        is_whole = states >= len(labels.state_names())
    else:
        (actions,), is_whole = jax.eval_shape(lambda x: x(0, np.zeros(len(labels.vector_names()))), policy).shape, True
    if actions != len(labels.actions) or not is_whole:
        raise ValueError
