"""Refuse a study that memory or the disk cannot hold, before it starts."""

import math
import shutil
from pathlib import Path

import jax
import psutil

from jaxrl_pess._batch.cores import core_count
from jaxrl_pess.core import InputError
from jaxrl_pess.study.run.plan import Plan

# Roughly how many arrays of a trial's largest size are alive at once, and the bytes to summarise a row.
_LIVE_ARRAYS, _SUMMARY_BYTES = 6, 40


def check_memory(plan: Plan, computes_here: bool) -> None:
    memory, device = psutil.virtual_memory().total, jax.local_devices()[0]
    if (needed := plan.rows * _SUMMARY_BYTES) > memory:
        raise InputError(
            f"Summarising {plan.rows:,} result rows needs about {_size(needed)} of memory, and there is "
            f"{_size(memory)}. Use fewer replications or cells."
        )
    on_cpu = device.platform == "cpu"
    room = memory if on_cpu else (device.memory_stats() or {}).get("bytes_limit") or math.inf
    for group in plan.groups if computes_here else []:
        at_once = min(core_count() if on_cpu else 1, plan.replications)
        if (needed := _LIVE_ARRAYS * group.footprint().largest_bytes * at_once) > room:
            raise InputError(
                f"The cell {group.cells[0]} needs about {_size(needed)} of memory for {at_once} replications at a "
                f"time, and there is {_size(room)}. Use fewer episodes, a smaller model, or fewer cores."
            )


def check_disk(plan: Plan, rows_left: int, folder: Path) -> None:
    row = max(sum(x.dtype.itemsize for x in group.measures.values()) for group in plan.groups)
    # Rows are held as chunks, as results.parquet, and for a while in between.
    needed, free = row * rows_left + 2 * (row + 8) * plan.rows, shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"The results need about {_size(needed)} of disk, and {folder} has {_size(free)} free. "
            "Free some, choose another --out, or use fewer replications."
        )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:.1f} MB"
