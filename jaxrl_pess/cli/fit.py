"""jaxrl-pess fit"""

import json
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from jaxrl_pess import fitting
from jaxrl_pess.cli import compiler
from jaxrl_pess.cli.errors import reporting_errors
from jaxrl_pess.cli.options import (
    AsJson,
    Columns,
    DecimalMark,
    Imports,
    Overwrite,
    TextEncoding,
    column,
    import_all,
    reading,
)
from jaxrl_pess.cli.terminal import inert
from jaxrl_pess.core import InputError
from jaxrl_pess.fitting.choices import Dynamics, EstimatorName
from jaxrl_pess.fitting.result import FILES
from jaxrl_pess.fitting.verdict.finding import BoundKind
from jaxrl_pess.fitting.verdict.wording import described_columns
from jaxrl_pess.io import read_log, read_mdp
from jaxrl_pess.io.reading.reader import KnownModelError, ShortEpisodes
from jaxrl_pess.io.reading.states import StateKind
from jaxrl_pess.io.reading.streams import ResetRows
from jaxrl_pess.io.reading.table import Lookalikes
from jaxrl_pess.io.saving.output import first_folder, new_folder
from jaxrl_pess.report.numbers import count, number


def fit(
    log: Annotated[Path, typer.Argument(help="CSV, TSV, Parquet, JSON Lines, HDF5, .npz, or a Minari folder.")],
    out: Annotated[Path | None, typer.Option(help="A new or empty folder; by default, fit-results.")] = None,
    algorithm: Annotated[str, typer.Option(help="Such as pspo, cppo or plug-in.", metavar="NAME")] = "pevi",
    horizon: Annotated[int | None, typer.Option(help="Steps to plan for; by default the longest episode's.")] = None,
    discount: Annotated[float, typer.Option(help="Step h counts discount**h.")] = 1.0,
    dynamics: Annotated[Dynamics, typer.Option(help="Whether all steps share their dynamics.")] = "auto",
    estimator: Annotated[EstimatorName, typer.Option(help="How to generalise over states.")] = "auto",
    beta: Annotated[str, typer.Option(help="The multiplier on PEVI's penalty, or auto.", metavar="NUMBER")] = "1",
    holdout: Annotated[
        float | None, typer.Option(help="The share of episodes kept for the bound; by default half.")
    ] = None,
    bound: Annotated[BoundKind, typer.Option(help="A proved one is far lower, and needs a range.")] = "approximate",
    seed: Annotated[int, typer.Option(help="Draws the split.")] = 0,
    overwrite: Overwrite = False,
    imports: Imports = None,
    as_json: AsJson = False,
    episode: Annotated[Columns, column("Whose decision it is.")] = None,
    copy: Annotated[Columns, column("Which of an environment's parallel copies wrote the row.")] = None,
    step: Annotated[Columns, column("A number or a date that orders an episode.")] = None,
    state: Annotated[Columns, column("What the advice may depend on: a column, a,b for several, or rest.")] = None,
    action: Annotated[Columns, column("What was done.")] = None,
    reward: Annotated[Columns, column("What it paid; more is better.")] = None,
    next_state: Annotated[Columns, column("One for each state column.")] = None,
    terminated: Annotated[Columns, column("Whether nothing follows the row.")] = None,
    truncated: Annotated[Columns, column("Whether only the logging stopped.")] = None,
    propensity: Annotated[Columns, column("The probability of the logged action.")] = None,
    probability: Annotated[Columns, column("In a known model, that of the transition.")] = None,
    adjust: Annotated[Columns, column("Also known before the decision, for the verdict alone: a,b or rest.")] = None,
    ignore: Annotated[Columns, column("To play no part, such as what came after the decision: a,b or rest.")] = None,
    unit: Annotated[Columns, column("What groups episodes that are not independent, such as a clinic.")] = None,
    short_episodes: Annotated[ShortEpisodes | None, reading("Why episodes stop early with no flag.")] = None,
    reset_rows: Annotated[ResetRows | None, reading("Rows after a flag that may only reset the environment.")] = None,
    uneven_steps: Annotated[bool, reading("Gaps in the steps hide no rows.", "--uneven-steps")] = False,
    states: Annotated[StateKind, reading("Whether numeric states are names or measurements.")] = "auto",
    reward_range: Annotated[tuple[float, float] | None, reading("The least and the most that a step can pay.")] = None,
    start: Annotated[str | None, reading("A known model's start state; by default the first.")] = None,
    lookalikes: Annotated[Lookalikes | None, reading("Labels that differ only in case or a final full stop.")] = None,
    decimal: DecimalMark = None,
    encoding: TextEncoding = "utf-8",
) -> None:
    """Learn what to do from a log of past decisions, how sure that is, and where the log cannot say."""
    reader: Any = dict(episode=episode, step=step, state=state, action=action, reward=reward, next_state=next_state)
    reader |= dict(terminated=terminated, truncated=truncated, propensity=propensity, probability=probability)
    reader |= dict(copy=copy, adjust=adjust, ignore=ignore, unit=unit)
    reader |= dict(horizon=horizon, decimal=decimal, lookalikes=lookalikes, encoding=encoding)
    of_logs: Any = dict(states=states, reward_range=reward_range, short_episodes=short_episodes)
    of_logs |= dict(reset_rows=reset_rows, uneven_steps=uneven_steps)
    settings: Any = dict(algorithm=algorithm, dynamics=dynamics, estimator=estimator, holdout=holdout, bound=bound)
    out = out or first_folder("fit-results", lambda folder: not folder.exists())
    with reporting_errors(as_json), new_folder(out, FILES if overwrite else ()) as folder:
        import_all(imports)
        settings |= dict(beta=_beta(beta), discount=discount, seed=seed)
        try:
            rows = read_log(log, **reader, **of_logs)
        except KnownModelError:
            fitted = _planned(log, discount=discount, start=start, **reader)
        else:
            if start is not None:
                raise InputError(
                    "--start is for a known model. A log's policy is valued from where its episodes start."
                )
            compiler.configure(is_brief=algorithm in ("pevi", "plug-in") and compiler.is_brief(len(rows), rows.horizon))
            fitted = fitting.fit(rows, **settings)
        fitted.write_into(folder)
    typer.echo(json.dumps(fitted.summary) if as_json else inert(_described(fitted.summary, out)))


def _planned(model: Path, horizon: int | None, **options: Any) -> fitting.Fitted:
    if horizon is None:
        raise InputError("The table is a known model. Give --horizon, the number of steps to plan for.") from None
    compiler.configure()
    with jax.enable_x64(True):
        return fitting.plan_known(read_mdp(model, horizon, **options))


def _beta(text: str) -> float | str:
    try:
        return "auto" if text.lower() == "auto" else float(text)
    except ValueError:
        raise InputError(f"--beta is {text!r}; give a number, or auto.") from None


def _described(summary: dict[str, Any], out: Path) -> str:
    lines = [*summary["inferred"], "", f"Verdict: {summary['verdict']}. {summary['reason']}", ""]
    has_cuts, kind = summary["logged_value"] != summary["logged_return"], summary["value_kind"]
    figures = {
        "gain over the logged behaviour, estimated": summary["gain"]["estimate"],
        f"gain, 95% lower bound ({summary['bound_kind']})": summary["gain"]["lower"],
        "value, held-out estimate": summary["held_out_estimate"],
        f"value, 95% lower bound ({summary['bound_kind']})": summary["lower_bound"],
        "logged return": summary["logged_return"],
        "logged return, with the rest of cut episodes": summary["logged_value"] if has_cuts else None,
        "value (exact)" if kind == "exact" else f"value on the fitting rows ({kind}, not a bound)": summary["value"],
    }
    lines += [f"{number(value):>12}  {name}" for name, value in figures.items() if value is not None]
    if summary["route"]:
        lines += ["", f"Route: {summary['route']}. It rests on {described_columns(summary['rests_on'])}, and assumes:"]
        lines += [f"- {assumption}" for assumption in summary["assumes"]]
    if usage := summary.get("on_the_log"):
        rows, departs, silent = map(count, usage.values())
        lines += ["", f"Of {rows} logged decisions, the policy changes {departs} and has no advice on {silent}."]
        lines[-1] += " There, do as before." * bool(usage["no_advice"])
    return "\n".join([*lines, f"The advice is in {out / 'policy.csv'}; open {out / 'report.html'}"])
