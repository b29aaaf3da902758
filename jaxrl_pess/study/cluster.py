"""Compute chunks on Dask workers. Trials go out and rows come back over the network, so no disk is shared."""

import importlib
import io
import pickle
import threading
from importlib.util import find_spec
from typing import Any, Self

import jax

from jaxrl_pess.core.status import InputError
from jaxrl_pess.study.plan import Group, Plan
from jaxrl_pess.study.schedule import Chunk, Done, compute
from jaxrl_pess.study.store import versions

_CONNECT_SECONDS = 15
# A worker keeps the groups that it last used, and with them their compiled programs.
_MOST_KEPT = 4
_kept: dict[bytes, Group] = {}
_unpacking = threading.Lock()


class OnCluster:
    def __init__(self, plan: Plan, client: Any) -> None:
        if find_spec("distributed") is None:
            raise InputError('A scheduler needs Dask. In the project\'s folder, run: pip install ".[dask]"')
        self._dask, self._plan, self._is_own = importlib.import_module("distributed"), plan, isinstance(client, str)
        try:
            options = {"timeout": _CONNECT_SECONDS, "set_as_default": False}
            self._client = self._dask.Client(client, **options) if self._is_own else client
        except (OSError, ValueError) as error:
            raise InputError(f"No scheduler answers at {client} ({error}). Start one with `dask scheduler`.") from None
        self._running, self._count = self._dask.as_completed(loop=self._client.loop), 0
        self._sent: tuple[int, Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._running.clear()  # Dask cancels what no one waits for
        if self._is_own:
            self._client.close()

    def has_room(self) -> bool:
        """Each thread has a chunk in hand and one waiting. Workers may come and go."""
        return self._count < 2 * max(sum(self._client.nthreads().values()), 1)

    def submit(self, chunk: Chunk, size: int) -> None:
        if self._sent is None or self._sent[0] != chunk.group:
            # As the result of a task, unlike scattered data, it outlives any worker.
            packed = _packed(self._plan.groups[chunk.group])
            self._sent = chunk.group, self._client.submit(bytes, packed)
        settings = self._plan.seed, tuple(chunk), size, jax.config.read("jax_enable_x64"), versions()
        self._running.add(self._client.submit(_on_worker, self._sent[1], *settings, pure=False))
        self._count += 1

    def collect(self) -> Done:
        self._count -= 1
        try:
            return next(self._running).result()
        except (self._dask.KilledWorker, self._dask.CancelledError) as error:
            raise OSError(f"The cluster lost its scheduler, or a chunk killed several workers ({error}).") from None


def _packed(group: Group) -> bytes:
    class Pickler(importlib.import_module("cloudpickle").Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, jax.tree_util.PyTreeDef):  # a module's structure holds markers that do not pickle
                return jax.tree.structure, (value.unflatten([0] * value.num_leaves),)
            return super().reducer_override(value)

    Pickler(buffer := io.BytesIO()).dump(group)
    return buffer.getvalue()


def _on_worker(packed: bytes, seed: int, chunk: Any, size: int, uses_x64: bool, expected: dict[str, str]) -> Done:
    if versions() != expected:
        raise InputError(f"A worker has {versions()}, and this process {expected}. Install the same on both.")
    with jax.enable_x64(uses_x64):
        with _unpacking:
            group = _kept[packed] = _kept.pop(packed, None) or pickle.loads(packed)
            if len(_kept) > _MOST_KEPT:
                del _kept[next(iter(_kept))]
        return compute(group, seed, Chunk(*chunk), size)
