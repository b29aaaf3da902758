"""A Dask cluster on this machine's loopback, started as a user would start one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def local_cluster(workers: int, env: dict[str, str] | None = None) -> Iterator[tuple[str, list[subprocess.Popen]]]:
    """Yield the scheduler's address and the workers. Each has a folder of its own and, where it can, its own core."""
    from distributed import Client

    started = []

    def start(*arguments: str, folder: str) -> subprocess.Popen:
        quiet = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = sys.executable, "-m", "dask", *arguments, *quiet
        started.append(subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL))
        return started[-1]

    with tempfile.TemporaryDirectory() as scratch:
        try:
            file = Path(scratch, "scheduler.json")
            scheduler = start("scheduler", "--port", "0", "--scheduler-file", str(file), folder=scratch)
            while not (file.exists() and file.read_text().endswith("}")):
                assert scheduler.poll() is None, "The scheduler did not start."
                time.sleep(0.1)
            address = json.loads(file.read_text())["address"]
            for index in range(workers):
                worker = start("worker", address, "--nthreads", "1", "--no-nanny", folder=tempfile.mkdtemp(dir=scratch))
                if hasattr(os, "sched_setaffinity"):
                    cores = sorted(os.sched_getaffinity(0))
                    os.sched_setaffinity(worker.pid, {cores[index % len(cores)]})
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(workers, timeout=60)
            yield address, started[1:]
        finally:
            for process in started:
                process.kill()
                process.wait()
