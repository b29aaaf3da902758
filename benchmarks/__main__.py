"""python -m benchmarks: time the product beside its peers on whatever device is present."""

import argparse
import os
import sys
import warnings
from pathlib import Path


def main() -> int:
    # Before NumPy loads: one BLAS thread for each of a peer's workers, with the kernels that suit this CPU.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    warnings.filterwarnings("ignore", message="infinite horizon solution methods")  # QuantEcon, at discount 1

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    groups = ["headline", "estimators", "ops", "model-based", "diagnostics"]
    add("--jobs", nargs="+", default=groups, metavar="NAME", help=f"jobs, or groups of them: {', '.join(groups)}")
    add("--sizes", nargs="*", choices=(sizes := ["small", "medium", "large"]), default=sizes, help="the fixed shapes")
    add("--drawn", type=int, default=1, help="random shapes for each job")
    add("--seed", type=int, default=0, help="draws the random shapes, or the logs")
    add("--batches", nargs="+", type=int, default=[1000], help="batch sizes, each cut to what takes seconds")
    add("--bits", nargs="+", type=int, choices=[32, 64], default=[32], help="the precisions")
    add("--short", action="store_true", help="one shape of the main jobs, at a batch that fills a GPU")
    add("--out", type=Path, metavar="FILE.json", help="write the rows here, and a plot beside them")
    other = parser.add_subparsers(dest="other", title="instead of the matrix").add_parser
    other("compare", help="compare two files from --out").add_argument("files", nargs=2, type=Path)
    other("against", help="time the jobs in turns with another checkout").add_argument("checkout", type=Path)
    other("commands", help="time start-up, `fit` and `study`").add_argument("parts", nargs="*", help="by default, all")
    other("scale", help="time long runs, with their peak memory")
    other("quality", help="score a default on six problems").add_argument(
        "algorithm", nargs="?", choices=["pevi", "pspo"]
    )
    other("classes", help="score every algorithm on every model class")
    bounds = other("bounds", help="count how often `fit`'s bound and verdict are right")
    bounds.add_argument("names", nargs="*", help="designs or problems; by default, all")
    bounds.add_argument("--logs", type=int, default=200)
    options = parser.parse_args()
    if min(options.batches) < 1:
        parser.error("a batch has at least 1 dataset")
    if options.short:
        options.jobs = [*groups[:2], "pspo-finite", "pspo-gp", "cppo-tabular", "tally", "log_gamma", "fitted_q_value"]
        options.sizes, options.drawn, options.batches = ["medium"], 0, [100_000]

    from benchmarks import matrix

    match options.other:
        case "compare":
            matrix.compare(*options.files)
        case "against":
            _against(options.checkout, options.jobs, options.sizes, options.drawn, options.seed)
        case "commands":
            _commands(options.parts)
        case "scale":
            _scale()
        case "quality":
            _quality(options.algorithm == "pspo")
        case "classes":
            _classes()
        case "bounds":
            _bounds(options.names, options.logs, options.seed)
        case _:
            shapes = options.sizes, options.drawn, options.seed
            return not matrix.run(options.out, matrix.chosen(options.jobs), *shapes, options.batches, options.bits)
    return 0


def _against(checkout: Path, jobs: list[str], sizes: list[str], drawn: int, seed: int) -> None:
    from benchmarks import against, matrix

    if not (checkout / "benchmarks" / "jobs").is_dir():
        raise SystemExit(f"{checkout} is no checkout of this project. Make one with `git worktree add`.")
    rows = [(name, shape) for name in matrix.chosen(jobs) for _, shape in matrix.shapes_of(name, sizes, drawn, seed)]
    for line in against.report(checkout, rows):
        print(line, flush=True)


def _commands(parts: list[str]) -> None:
    from benchmarks import commands

    if set(parts) - commands.PARTS.keys():
        raise SystemExit(f"The parts are: {', '.join(commands.PARTS)}.")
    for name, value, unit, megabytes in commands.figures(parts):
        print(f"{name}: {value:,.3g} {unit}" + (f", peak memory {megabytes:,.0f} MB" if megabytes else ""), flush=True)


def _bounds(names: list[str], logs: int, seed: int) -> None:
    from benchmarks import bounds

    for line in bounds.report(names, logs, seed):
        print(line, flush=True)


def _scale() -> None:
    from benchmarks import scale

    for name, seconds, megabytes, mean in scale.runs():
        print(
            f"{name}: {seconds:.1f} s, peak host memory {megabytes:,.0f} MB, mean suboptimality {mean:.4f}", flush=True
        )


def _quality(is_pspo: bool) -> None:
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


def _classes() -> None:
    import numpy as np

    from benchmarks import classes

    print("Mean suboptimality over the mean of the logger's, among solves that did not fail")
    print(f"{'class':16}{'episodes':>9}", *(f"{name:>16}" for name in classes.ALGORITHMS), "failures")
    for name, gaps in classes.table(replications=32):
        for episodes, each in zip(classes.EPISODES, gaps, strict=True):
            scores = np.nanmean(each[:, :-1], axis=0) / np.nanmean(each[:, -1])
            print(f"{name:16}{episodes:9}", *(f"{x:16.2f}" for x in scores), f"{np.isnan(each).sum():8}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
