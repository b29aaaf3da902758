"""Compute chunks on Dask workers. Trials go out and rows come back over the network, so no disk is shared."""

import importlib
import io
import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import jax

from jaxrl_pess.core import InputError
from jaxrl_pess.registry import importing
from jaxrl_pess.study.run.plan import Group, Plan
from jaxrl_pess.study.run.schedule import Chunk, Done, Schedule, compute
from jaxrl_pess.study.run.store import versions

_CONNECT_SECONDS = 15
_unpacking = threading.Lock()


@contextmanager
def on_cluster(client: Any, plan: Plan, schedule: Schedule) -> Iterator[Iterator[Done]]:
    """Given a Dask `Client` or a scheduler's address, provide the schedule's chunks as they are finished."""
    if find_spec("distributed") is None:
        raise InputError('A scheduler needs Dask. In the project\'s folder, run: pip install ".[dask]"')
    dask = importlib.import_module("distributed")

    @lru_cache(maxsize=1)
    def sent(group: int) -> object:
        """As the result of a task, unlike scattered data, a group outlives any worker."""
        return client.submit(bytes, _packed(plan.groups[group]))

    def finished() -> Iterator[Done]:
        for chunk, size in schedule:
            settings = plan.seed, tuple(chunk), size, jax.config.read("jax_enable_x64"), versions()
            running.add(client.submit(_on_worker, sent(chunk.group), *settings, pure=False))
            # Each thread has a chunk in hand and one waiting. Workers may come and go.
            while running.count() >= 2 * max(sum(client.nthreads().values()), 1):
                yield next(running).result()
        yield from (future.result() for future in running)

    with ExitStack() as at_exit:
        if isinstance(client, str):
            try:
                client = dask.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                remedy = "Start one with `dask scheduler`."
                raise InputError(f"No scheduler answers at {client} ({error}). {remedy}") from None
            at_exit.callback(client.close)
        running = dask.as_completed(loop=client.loop)
        at_exit.callback(running.clear)  # Dask cancels what no one waits for
        try:
            yield finished()
        except (dask.KilledWorker, dask.CancelledError) as error:
            raise OSError(f"The cluster lost its scheduler, or a chunk killed several workers ({error}).") from None


def _packed(group: Group) -> bytes:
    class Pickler(importlib.import_module("cloudpickle").Pickler):
        def reducer_override(self, value: Any) -> object:
            if isinstance(value, jax.tree_util.PyTreeDef):  # a module's structure holds markers that do not pickle
                return jax.tree.structure, (value.unflatten([0] * value.num_leaves),)
            return super().reducer_override(value)

    Pickler(buffer := io.BytesIO()).dump(group)
    return pickle.dumps((list(importing.imported.values()), buffer.getvalue()))


# A worker keeps the groups that it last used, and with them their compiled programs.
@lru_cache(maxsize=4)
def _unpacked(packed: bytes) -> Group:
    sources, group = pickle.loads(packed)
    for source in sources:  # the group names their classes
        importing.run(source)
    return pickle.loads(group)


def _on_worker(
    packed: bytes, seed: int, chunk: tuple[int, int, int], size: int, uses_x64: bool, expected: dict[str, str]
) -> Done:
    if versions() != expected:
        raise InputError(f"A worker has {versions()}, and this process {expected}. Install the same on both.")
    with jax.enable_x64(uses_x64):
        with _unpacking:
            group = _unpacked(packed)
        return compute(group, seed, Chunk(*chunk), size)
