"""Time jobs in turns with another checkout, so that a change can be told from the machine's own drift.

Run as a script in either checkout, this file is the worker that times that checkout's jobs.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

_ROUNDS, _ROUND_SECONDS = 11, 0.04
_MOST_DATASETS, _MOST_OPERATIONS, _MOST_BYTES = 4096, 2e9, 1e8


def report(other: Path, rows: list[tuple[str, dict[str, int]]]) -> Iterator[str]:
    """Yield, for each job and shape, this checkout's time over the other's."""
    with _worker(Path(__file__).parent.parent) as ours, _worker(other) as theirs:
        for name, shape in rows:
            count = min(_ask(side, "size", name, list(shape.values())) for side in (ours, theirs))
            first = [_ask(side, "build", name, list(shape.values()), count) for side in (ours, theirs)]
            rounds = [[_ask(side, "time") for side in (ours, theirs)] for _ in range(_ROUNDS)]
            ratio = statistics.median(mine / yours for mine, yours in rounds)
            yield f"{name} {shape}: {ratio:.2f}× the time; first call {first[0]:.1f} s against {first[1]:.1f} s"


def _worker(checkout: Path) -> subprocess.Popen[str]:
    command, env = [sys.executable, "-P", __file__], os.environ | {"PYTHONPATH": str(checkout.resolve())}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)


def _ask(worker: subprocess.Popen[str], *request: object) -> float:
    print(json.dumps(request), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def _serve() -> None:
    import jax
    import numpy as np

    import jaxrl_pess as jp
    from benchmarks import machine
    from benchmarks.jobs import JOBS

    for line in sys.stdin:
        match json.loads(line):
            case ["size", name, shape]:
                one = JOBS[name].build(np.random.default_rng(0), 1, *shape)
                work = machine.work_of(one.function, *jax.tree.map(lambda x: x[0], one.inputs))
                answer = max(4, int(min(_MOST_DATASETS, _MOST_OPERATIONS / work.operations, _MOST_BYTES / work.bytes)))
            case ["build", name, shape, count]:
                case = JOBS[name].build(np.random.default_rng(0), count, *shape)
                run = partial(jp.batch(case.function), *jax.block_until_ready(jax.device_put(case.inputs)))
                answer = machine.timed(run)[0]
            case _:
                until, times = time.perf_counter() + _ROUND_SECONDS, [machine.timed(run)[0]]
                while time.perf_counter() < until:
                    times.append(machine.timed(run)[0])
                answer = statistics.median(times)
        print(answer, flush=True)


if __name__ == "__main__":
    _serve()
