"""A study: many replications of a trial in each cell, kept in a folder from which it can resume."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from jaxrl_pess.algorithms.protocol import Algorithm
from jaxrl_pess.core import InputError, inputs
from jaxrl_pess.study import spec
from jaxrl_pess.study.results import plot_settings
from jaxrl_pess.study.results.cells import Record, axes_of
from jaxrl_pess.study.results.loading import Results
from jaxrl_pess.study.results.plot_settings import Better
from jaxrl_pess.study.run import budget, outputs
from jaxrl_pess.study.run.cluster import on_cluster
from jaxrl_pess.study.run.plan import Plan
from jaxrl_pess.study.run.schedule import Schedule, compute
from jaxrl_pess.study.run.store import opened
from jaxrl_pess.study.spec.axes import Axes, plan_of
from jaxrl_pess.study.spec.environments import Problem
from jaxrl_pess.study.spec.logs import Logs
from jaxrl_pess.study.spec.objects import Diagnostic, plan_of_objects


class Study:
    """Run `trial(key, **cell)` many times for every combination of the axes' values.

    Replication i has the key `keys(seed, replications)[i]` in every cell, so cells are compared in pairs.

    Args:
        trial: A traceable function that returns a number, or a dict of numbers. A replication has failed if it returns
            a false `ok`, or a `status` other than 0, or with neither a NaN as its main measure.
        axes: A list of values for each argument, or a dict from labels to values such as algorithms. Floats and
            arrays are vmapped, so they share a compilation and all work that ignores them; the rest are static.
            Cells that differ only in the last axis are compared.
        main: The measure to summarise: by default `suboptimality`, or else the first in alphabetical order.
        better: Whether "higher" or "lower" values of it are. It may be left out for names such as `value`, `reward`,
            `suboptimality` and `loss`. For other names the summary then has both tails, and calls neither the worst.
        plot: What the report's first picture shows, as in a spec.
    """

    plan: Plan

    def __init__(
        self,
        trial: Callable[..., object],
        axes: Axes | None = None,
        *,
        replications: int,
        seed: int = 0,
        main: str | None = None,
        better: Better | None = None,
        plot: Record | None = None,
    ) -> None:
        self.plan = plan_of(trial, axes or {}, replications, seed, main, better, plot_settings.checked(plot))

    @staticmethod
    def from_toml(source: str | os.PathLike, replications: int | None = None) -> "Study":
        """Read the spec in a file, or the built-in one of this name, optionally with another number of replications."""
        study = object.__new__(Study)
        study.plan = spec.load(os.fspath(source), replications)
        return study

    @staticmethod
    def compare(
        problem: Problem,
        behaviour: object,
        algorithms: Mapping[str, Algorithm],
        episodes: int | Iterable[int],
        *,
        replications: int,
        seed: int = 0,
        diagnostics: Sequence[Diagnostic] = (),
        rollouts: int = 1000,
        logs: Logs = "auto",
        plot: Record | None = None,
    ) -> "Study":
        """Compare algorithms on the same logs, as a spec does, with the same columns and report.

        Args:
            problem: An `MDP`, or a `Simulator` that knows its optimal `value`.
            behaviour: A policy as `collect` takes it, or a spec's name or entry.
            algorithms: By their labels. Each is compared with the first.
            episodes: The sizes of the logs.
            diagnostics: A spec's names or entries; or functions of the problem, the log and the solution that return a
                number or a dict of numbers.
        """
        inputs.check_choices(Study.compare, locals())
        sizes = list(episodes) if isinstance(episodes, Iterable) else [episodes]
        diagnostics = [diagnostics] if isinstance(diagnostics, str) else diagnostics
        study = object.__new__(Study)
        study.plan = plan_of_objects(
            problem,
            behaviour,
            algorithms,
            sizes,
            diagnostics,
            replications=replications,
            seed=seed,
            rollouts=rollouts,
            logs=logs,
            plot=plot_settings.checked(plot),
        )
        return study

    def run(
        self,
        folder: str | os.PathLike | None = None,
        *,
        client: object = None,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> Results:
        """Compute whatever the folder lacks, and write the rows, summaries and report.

        Args:
            folder: A new or empty one, or that of an earlier run of this study; by default a temporary one.
            client: A Dask `Client` or a scheduler's address, to compute on its workers rather than here.
            on_progress: Told the rows that are done, and how many there are in all.
        """
        scratch = tempfile.TemporaryDirectory(prefix="jaxrl-pess-") if folder is None else None
        plan, path = self.plan, Path(scratch.name if scratch else folder or "")
        # A typo stops it before any work.
        plot_settings.resolved(plan.plot, axes_of(plan.cells), plan.summarised, plan.better)
        if taken := set(plan.measures) & set(axes_of(plan.cells)):
            raise InputError(f"{min(taken)!r} names both a setting that varies and a measure. Rename one of them.")
        budget.check_memory(plan, computes_here=client is None)
        with opened(path, plan) as store:
            schedule = Schedule(plan, store.missing())
            if schedule.rows_left:
                budget.check_disk(plan, schedule.rows_left, path)
                store.begin()
                here = (compute(plan.groups[chunk.group], plan.seed, chunk, size) for chunk, size in schedule)
                with nullcontext(here) if client is None else on_cluster(client, plan, schedule) as finished:
                    on_progress(plan.rows - schedule.rows_left, plan.rows)
                    for done in finished:
                        schedule.finish(done)
                        store.save(done.chunk, done.columns, done.device)
                        on_progress(plan.rows - schedule.rows_left, plan.rows)
            record = outputs.write_all(store)
        return Results(path, record, scratch)
