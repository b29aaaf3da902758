"""Run the matrix of jobs, shapes, batch sizes and precisions; print it, save it, draw it, and compare two runs."""

import json
import statistics
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks import machine, timing
from benchmarks.jobs import GROUPS, JOBS
from benchmarks.jobs.base import SIZES
from benchmarks.timing import Row

FORMAT_VERSION = 1
_HEADER = (
    f"{'job':26}{'shape':36}{'bits':>4}{'datasets':>9}{'µs each':>11}{'compile':>8}{'MB':>6}{'of limit':>9}"
    f"{'':11}speed-up"
)


def chosen(names: list[str]) -> list[str]:
    if unknown := set(names) - JOBS.keys() - GROUPS.keys():
        raise SystemExit(f"There is no job {min(unknown)!r}. The groups and jobs are: {', '.join([*GROUPS, *JOBS])}.")
    return list(dict.fromkeys(job for name in names for job in GROUPS.get(name, [name])))


def shapes_of(name: str, sizes: list[str], drawn: int, seed: int) -> list[tuple[str, dict[str, int]]]:
    job, rng = JOBS[name], np.random.default_rng([seed, zlib.crc32(name.encode())])
    fixed = [(size, job.named(job.shapes[SIZES.index(size)])) for size in sizes]
    return fixed + [("drawn", job.drawn(rng)) for _ in range(drawn)]


def measured(
    jobs: list[str], sizes: list[str], drawn: int, seed: int, batches: list[int], bits: list[int]
) -> Iterator[Row]:
    for precision in bits:
        with jax.enable_x64(precision == 64):
            limits = machine.measure_limits()
            print(
                f"\nfloat{precision}: {limits.operations / 1e9:,.0f} GFLOP/s, {limits.bytes / 1e9:,.0f} GB/s\n{_HEADER}"
            )
            for name in jobs:
                for size, shape in shapes_of(name, sizes, drawn, seed):
                    for row in timing.rows(JOBS[name], shape, batches, limits):
                        yield {"job": name, "size": size, "shape": shape, "bits": precision} | row
                jax.clear_caches()


def run(out: Path | None, *options: Any) -> bool:
    """Return whether every answer agreed."""
    if out is not None and (out.exists() or out.with_suffix(".png").exists()):
        raise SystemExit(f"{out} or its plot exists. Choose another --out.")
    about, rows = machine.describe(), []
    print(", ".join(f"{name} {value}" for name, value in about.items()))
    try:
        for row in measured(*options):
            rows.append(row)
            print(_line(row), flush=True)
    finally:
        if out is not None and rows:
            out.write_text(json.dumps({"format_version": FORMAT_VERSION, "machine": about, "rows": rows}, indent=1))
            draw(rows, about).savefig(out.with_suffix(".png"), dpi=110)
    print("\nGeometric means, over the drawn shapes and over all")
    for job, peer in dict.fromkeys((row["job"], peer) for row in rows for peer in row["speedups"]):
        own = [row for row in rows if row["job"] == job and peer in row["speedups"]]
        means = (_mean([x["speedups"][peer] for x in part]) for part in ([x for x in own if x["size"] == "drawn"], own))
        print(f"{job:26}", *means, peer)
    slower = sum(min(row["speedups"].values()) < 1 for row in rows)
    print(
        f"{slower} of {len(rows)} rows are slower than a peer, and {sum(not row['agrees'] for row in rows)} disagree."
    )
    return all(row["agrees"] for row in rows)


def compare(before: Path, after: Path) -> None:
    runs = [json.loads(path.read_text()) for path in (before, after)]
    if any(run.get("format_version") != FORMAT_VERSION for run in runs):
        raise SystemExit(f"Both files must be written by --out, in format {FORMAT_VERSION}.")
    old, new = (
        {(x["job"], _shape(x), x["bits"], x["datasets"]): x["microseconds"] for x in run["rows"]} for run in runs
    )
    print(*(f"{path}: {run['machine']}" for path, run in zip((before, after), runs, strict=True)), sep="\n")
    print(f"{'job':26}{'shape':36}{'bits':>4}{'datasets':>9}{'µs before':>12}{'µs after':>12}  speed-up")
    # A row that one machine could afford at a larger batch is matched with the other's nearest.
    ratios = []
    for key, after_time in new.items():
        if alike := [other for other in old if other[:3] == key[:3]]:
            before_time = old[min(alike, key=lambda other: abs(np.log(other[3] / key[3])))]
            ratios.append(before_time / after_time)
            print(
                f"{key[0]:26}{key[1]:36}{key[2]:4}{key[3]:9,}{before_time:12,.2f}{after_time:12,.2f}{ratios[-1]:9.2f}×"
            )
    print(f"Geometric mean over {len(ratios)} rows in both: {_mean(ratios).strip()}")


def draw(rows: list[Row], about: dict[str, Any]) -> Any:
    from matplotlib.figure import Figure

    jobs = list(dict.fromkeys(row["job"] for row in rows))
    figure = Figure(figsize=(8, 1.4 + 0.19 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    for size, marker, colour in zip(
        (*SIZES, "drawn"), "vo^x", ("#56B4E9", "#0072B2", "#000000", "#D55E00"), strict=True
    ):
        if own := [(min(row["speedups"].values()), jobs.index(row["job"])) for row in rows if row["size"] == size]:
            axes.scatter(*zip(*own, strict=True), s=18, marker=marker, color=colour, label=size)
    axes.axvline(1, color="0.4", linewidth=1)
    axes.set(xscale="log", xlabel="speed-up over the fastest peer", ylim=(len(jobs) - 0.3, -0.7))
    axes.set_title(f"{about['device']}; peers on {about['cores']} cores of {about['processor']}", fontsize="small")
    axes.set_yticks(range(len(jobs)), jobs, fontsize="small")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _line(row: Row) -> str:
    speedups = ", ".join(f"{speedup:.2f}× {name}" for name, speedup in row["speedups"].items())
    return (
        f"{row['job']:26}{_shape(row):36}{row['bits']:4}{row['datasets']:9,}{row['microseconds']:11,.2f}"
        f"{row['compile_seconds']:7.1f}s{row['peak_megabytes']:6.0f}{row['share_of_limit']:9.1%} {row['limit']:10}"
        f"{speedups}{'' if row['agrees'] else '  ANSWERS DIFFER'}"
    )


def _shape(row: Row) -> str:
    return ", ".join(f"{name} {size}" for name, size in row["shape"].items())


def _mean(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios):7.2f}×" if ratios else f"{'–':>8}"
