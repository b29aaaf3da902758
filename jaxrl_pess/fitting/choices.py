"""Choose the estimator, whether steps share their dynamics, and β, from the log alone."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxrl_pess._backend import Numbers
from jaxrl_pess.core import Dataset, InputError, Task, replace
from jaxrl_pess.diagnostics.off_policy.episodes import Episodes
from jaxrl_pess.diagnostics.off_policy.selection import (
    LEAST_FOLDED_EPISODES,
    Errors,
    bellman_targets,
    cross_validated_values,
    prediction_errors,
)
from jaxrl_pess.estimators import Kernel, Linear, PolynomialFeatures, Table
from jaxrl_pess.estimators.protocol import Estimator
from jaxrl_pess.fitting.arrays import sample_of
from jaxrl_pess.fitting.origin import Origin, reward_origin
from jaxrl_pess.io import Log

Dynamics = Literal["auto", "stationary", "per-step"]
EstimatorName = Literal["auto", "table", "linear", "kernel"]
BETAS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)

_MOST_TABLE_ROWS, _MOST_VECTOR_ROWS = 2**22, 2**15
# A later, less general candidate has to predict this much better to win, so that ties do not go by rounding.
_MARGIN = 0.01
# In units of the squared reward range. Without noise, any estimator may predict all but perfectly.
_NEGLIGIBLE = 1e-4
# A kernel can predict the outcome a little better than a line, and yet rank the actions far worse.
_KERNEL_MARGIN = 0.03
_MOST_DRIFT = 3.0  # a z-score
# Beyond this, padding costs more than the compilation that it may save.
_MOST_ROUNDED_ROWS = 2**15


class Selection(NamedTuple):
    """An estimator, and how it sees the log."""

    name: str
    estimator: Estimator
    on_labels: bool
    stationary: bool = True
    drifts: bool = False
    """Whether dynamics vary slightly by step. That is no reason to starve a policy, but it biases a bound."""
    notes: tuple[str, ...] = ()
    has_time_limit: bool = False
    """Whether episodes end only at the horizon. Pooled with other steps, such endings would seem possible at any."""

    @property
    def bound_may_pool_steps(self) -> bool:
        return self.stationary and not self.drifts

    def view(self, log: Log) -> Log:
        log = _without_time_limit(log) if self.has_time_limit else log
        return log.as_labels() if self.on_labels else log


def _without_time_limit(log: Log) -> Log:
    """Count the episodes that end at the horizon as cut there."""
    is_cut = log.terminated & (log.step == log.horizon - 1)
    next_state = np.where(is_cut, -1, log.next_state)
    return dataclasses.replace(log, terminated=log.terminated & ~is_cut, next_state=next_state, has_extra_state=True)


def choose(log: Log, discount: float, estimator: EstimatorName | Estimator, dynamics: Dynamics) -> Selection:
    if log.horizon > 1 and log.terminated.any() and (log.step[log.terminated] == log.horizon - 1).all():
        return choose(_without_time_limit(log), discount, estimator, dynamics)._replace(has_time_limit=True)
    candidates, longest = _candidates(log, estimator), int(log.lengths.max())
    if dynamics == "per-step" and longest < log.horizon:
        raise InputError(
            f"No episode reaches the horizon of {log.horizon:,} steps, so later steps have no data of their own. "
            f"Give --dynamics stationary, or --horizon {longest}."
        )
    may_vary = dynamics != "stationary" and 1 < log.horizon <= longest and (log.fits_in_steps or dynamics != "auto")
    chooses_dynamics = may_vary and dynamics == "auto"
    candidates = [x._replace(stationary=chooses_dynamics or not may_vary) for x in candidates]
    first = candidates[0]
    if len(candidates) == 1 and not chooses_dynamics:
        return first
    if len(log.lengths) < LEAST_FOLDED_EPISODES:
        note = f"Too few episodes to cross-validate: using the {first.name} estimator and {_dynamics(first)}."
        return first._replace(notes=(note,))
    return _cross_validated(log, discount, candidates, chooses_dynamics)


def _cross_validated(log: Log, discount: float, candidates: list[Selection], chooses_dynamics: bool) -> Selection:
    """Return the candidate that predicts best."""
    sample = sample_of(log, _MOST_TABLE_ROWS if log.vectors is None else _MOST_VECTOR_ROWS, padded=True)
    best, least = candidates[0], np.inf
    for candidate, errors in zip(candidates, _errors(sample, discount, candidates), strict=True):
        if chooses_dynamics:
            varies = errors.per_step < (1 - _MARGIN) * errors.stationary
            candidate = candidate._replace(stationary=not varies, drifts=bool(errors.drift > _MOST_DRIFT))
        error = errors.stationary if candidate.stationary else errors.per_step
        if (best.name, candidate.name) == ("kernel", "linear"):
            # A line's many weights add about this share to its error, which a kernel hides by shrinking further.
            assert log.vectors is not None
            weights = len(log.labels.actions) * log.vectors.shape[1] * (1 if candidate.stationary else log.horizon)
            wins = error < (1 + _KERNEL_MARGIN + min(weights / len(sample), 0.25)) * least
        else:
            wins = error < (1 - _MARGIN) * least - _NEGLIGIBLE
        if wins:
            best, least = candidate, error
    chosen = [f"the {best.name} estimator"] * (len(candidates) > 1) + [_dynamics(best)] * chooses_dynamics
    return best._replace(notes=(f"Cross-validation chose {' and '.join(chosen)}.",))


def choose_beta(task: Task, episodes: Episodes, estimator: Estimator) -> tuple[float, str]:
    """Return the β of the best cross-validated value, of several the nearest to 1, and a note."""
    if len(episodes.weight) < LEAST_FOLDED_EPISODES:
        return 1.0, "Too few episodes to cross-validate β, so it is 1."
    values = np.nan_to_num(cross_validated_values(task, episodes, BETAS, estimator), nan=-np.inf)
    beta = min(np.array(BETAS)[values == values.max()].tolist(), key=lambda x: abs(x - 1))
    return beta, f"Cross-validation chose β = {beta:g}."


def _candidates(log: Log, estimator: EstimatorName | Estimator) -> list[Selection]:
    """Return the estimators to try, the most general first."""
    if isinstance(estimator, Estimator):
        on_labels = log.vectors is None or isinstance(estimator, Table)
        features = getattr(estimator, "features", None)
        if log.has_extra_state and isinstance(features, Numbers):
            estimator = replace(estimator, features=np.pad(features, [(0, 1), (0, 0), (0, 0)]))
        return [Selection(type(estimator).__name__.lower(), estimator, on_labels)]
    if log.vectors is None and estimator in ("linear", "kernel"):
        raise InputError(f"The {estimator} estimator needs states that are numbers. Give --states numbers.")
    # The rank grows with the log, until its table of features would outgrow memory, or take too long over the steps.
    rank = _rounded_up(int(np.clip(min(len(log) // 8, 2**26 // len(log), 2**30 // (len(log) * log.horizon)), 16, 256)))
    every = [
        Selection("table", Table(), True),
        Selection("kernel", Kernel(rank=rank), False),
        Selection("linear", Linear(PolynomialFeatures(1)), False),
    ]
    if estimator != "auto":
        return [choice for choice in every if choice.name == estimator]
    return [x for x in every if (log.labels.states is not None if x.on_labels else log.vectors is not None)]


def _errors(log: Log, discount: float, candidates: list[Selection]) -> list[Errors]:
    """Return each candidate's errors on the same targets, whose next values come from the first."""
    # The targets ignore a constant in the rewards, but float32 would lose their variation before that.
    log = Origin(reward_origin(log)).subtracted_from(log.completed(stationary=True))
    views = [(*_arrays(x.view(log), discount), _to_cross_validate(x, len(log))) for x in candidates]
    targets = bellman_targets(*views[0]) if len(candidates) > 1 else None
    return [prediction_errors(*view, targets) for view in views]


def _to_cross_validate(candidate: Selection, rows: int) -> Estimator:
    """Return the estimator to cross-validate. Few landmarks show whether a kernel beats a line, and far sooner."""
    estimator = candidate.estimator
    if not isinstance(estimator, Kernel) or estimator.rank is None:
        return estimator
    return replace(estimator, rank=min(estimator.rank, 64 if rows <= 4096 else 128))


def _arrays(log: Log, discount: float) -> tuple[Task, Dataset]:
    """Return the task with no starts, and the episodes with some empty ones, so that like logs share their shapes."""
    task, data, count = log.task(discount), log.arrays(by_step=True), len(log.lengths)
    spare = _rounded_up(count) - count if data.action.size <= _MOST_ROUNDED_ROWS else 0
    if spare:
        data = jax.tree.map(lambda x: np.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1)), data)
    return replace(task, starts=None), data


def _rounded_up(count: int) -> int:
    """Round up to 2ᵏ or 1.5·2ᵏ."""
    unit = 1 << max(count.bit_length() - 2, 0)
    return -(-count // unit) * unit


def _dynamics(selection: Selection) -> str:
    return "stationary dynamics" if selection.stationary else "dynamics that vary by step"
