"""python -m benchmarks: time the product beside its peers on whatever device is present."""

import argparse
import os
import statistics
import sys
import warnings


def main() -> int:
    # Before NumPy loads: one BLAS thread for each of a peer's workers, with the kernels that suit this CPU.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    warnings.filterwarnings("ignore", message="infinite horizon solution methods")  # QuantEcon, at discount 1

    names = ["tabular", "linear", "planning", "kernel", "continuous", "pspo", "cppo"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=names, default=names)
    parser.add_argument("--drawn", type=int, default=3, help="random shapes for each job, beside the fixed ones")
    parser.add_argument("--seed", type=int, default=0, help="draws the random shapes")
    parser.add_argument("--scale", action="store_true", help="instead, time the long runs and report their peak memory")
    parser.add_argument(
        "--quality", nargs="?", const="pevi", choices=["pevi", "pspo"], help="instead, score a default on six problems"
    )
    parser.add_argument("--classes", action="store_true", help="instead, score every algorithm on every model class")
    options = parser.parse_args()
    if options.classes:
        return _classes()
    if options.quality:
        return _quality(options.quality == "pspo")
    return _scale() if options.scale else _compare(options.jobs, options.seed, options.drawn)


def _compare(names: list[str], seed: int, drawn: int) -> int:
    import jax
    import numba

    from benchmarks import jobs, timing

    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}; peers on {numba.get_num_threads()} CPU cores.")
    print("Times are microseconds a dataset. A one-core peer's time is divided by the number of cores.\n")
    print(f"{'job':16}{'shape':33}{'datasets':>9}{'compile':>9}{'time':>9}   peers (our speed-up)")
    rows = []
    for job in jobs.jobs(names, seed, drawn):
        rows.append(row := timing.measure(job))
        shape = ", ".join(f"{name} {size}" for name, size in row.shape.items())
        peers = ", ".join(
            f"{name} {time:.1f} ({row.speedup(name):.2f}x)" for name, time in row.peer_microseconds.items()
        )
        print(
            f"{row.job:16}{shape:33}{row.datasets:9}{row.compile_seconds:8.1f}s{row.microseconds:9.1f}   {peers}",
            "" if row.agrees else "ANSWERS DIFFER",
            flush=True,
        )
    print("\nGeometric means")
    for job, peer in dict.fromkeys((row.job, peer) for row in rows for peer in row.peer_microseconds):
        speedups = [row.speedup(peer) for row in rows if row.job == job and peer in row.peer_microseconds]
        print(f"{job:16}{statistics.geometric_mean(speedups):7.2f}x {peer}")
    return 0 if all(row.agrees for row in rows) else 1


def _scale() -> int:
    from benchmarks import scale

    for name, seconds, megabytes, mean in scale.runs():
        print(
            f"{name}: {seconds:.1f} s, peak host memory {megabytes:,.0f} MB, mean suboptimality {mean:.4f}", flush=True
        )
    return 0


def _quality(is_pspo: bool) -> int:
    import numpy as np

    import jaxrl_pess as jp
    from benchmarks import quality

    def show(name: str, scores: list[np.ndarray]) -> None:
        print(f"{name:16}", *(f"{each.mean():14.2f} ({(each > 1).mean():5.1%})" for each in scores), flush=True)

    algorithms = {"PEVI": jp.PEVI(), "plug-in": jp.PlugIn(), "cloning": jp.BehaviourCloning()}
    algorithms, replications = ({"PS-PO": jp.PSPO()}, 8) if is_pspo else (algorithms, 100)
    print(f"Mean score (share of runs worse than the logger), over {replications} logs of each size")
    print(" " * 16, *(f"{name:>22}" for name in algorithms))
    everything = []
    for name, scores in quality.table(list(algorithms.values()), replications):
        show(name, list(scores.swapaxes(0, 1)))
        everything.append(scores)
    show("all six", list(np.concatenate(everything).swapaxes(0, 1)))
    return 0


def _classes() -> int:
    import numpy as np

    from benchmarks import classes

    print("Mean suboptimality over the mean of the logger's, among solves that did not fail")
    print(f"{'class':16}{'episodes':>9}", *(f"{name:>16}" for name in classes.ALGORITHMS), "failures")
    for name, gaps in classes.table(replications=32):
        for episodes, each in zip(classes.EPISODES, gaps, strict=True):
            scores = np.nanmean(each[:, :-1], axis=0) / np.nanmean(each[:, -1])
            print(f"{name:16}{episodes:9}", *(f"{x:16.2f}" for x in scores), f"{np.isnan(each).sum():8}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
