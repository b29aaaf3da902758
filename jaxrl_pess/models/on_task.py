"""Put what a class returns on the task being solved. A class knows dynamics; the task decides all that it states."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxrl_pess._backend import safe_divide
from jaxrl_pess.core import MDP, Dataset, InputError, Status, Task, replace, require
from jaxrl_pess.models.base import ConfidenceSet, Fit
from jaxrl_pess.ops import sum_by


def fit_on_task(task: Task, data: Dataset, fit: Fit) -> Fit:
    """Return the fit with this task. Its own supplies only the start and rewards that this one lacks, or the nodes."""
    own = fit.task
    if task.is_continuous:
        _check_sizes("(horizon, actions)", (own.horizon, own.num_actions), (task.horizon, task.num_actions))
        return replace(fit, task=replace(own, discount=task.discount))
    _check_sizes("(states, actions)", (own.num_states, own.num_actions), (task.num_states, task.num_actions))
    filled = {name: getattr(own, name) for name in ("initial", "rewards") if getattr(task, name) is None}
    return replace(fit, task=with_start(replace(task, **filled, status=task.status | own.status), data))


def model_on_task(task: Task, mdp: MDP) -> MDP:
    """Return the model with the task's horizon, discount, start and feasible actions, and its rewards if known."""
    _check_sizes("(states, actions)", (mdp.num_states, mdp.num_actions), (task.num_states, task.num_actions))
    if task.rewards is not None:
        mdp = replace(mdp, mean_rewards=task.rewards, outcome_rewards=None)
    if (steps := max(map(len, jax.tree.leaves((mdp.dynamics, mdp.mean_rewards))))) > 1:
        _check_sizes("horizon", steps, task.horizon)
    status = task.status | mdp.status
    if mdp.task.feasible is not None:
        status |= require(mdp.task.feasible | jnp.logical_not(task.allowed), Status.BAD_MODEL)
    return replace(mdp, task=replace(task, status=status))


def with_start(task: Task, data: Dataset) -> Task:
    """Give the task the log's start distribution, if it has none."""
    if task.initial is not None:
        return task
    starts = sum_by(jnp.clip(data.state[:, 0], 0, task.num_states - 1), data.row_weight[:, 0], task.num_states)
    return replace(task, initial=safe_divide(starts, starts.sum()))


class SetOnTask(NamedTuple):
    """A confidence set, and the task on which to put each of its models."""

    members: ConfidenceSet
    task: Task

    def model(self, parameters: Array) -> MDP:
        return model_on_task(self.task, self.members.model(parameters))

    def estimate(self) -> MDP:
        return self.model(self.members.centre())

    def relaxed(self) -> MDP:
        """Its rewards may be lower than the task's, as a way to bound the members' backups."""
        own = self.members.relaxed()
        mdp = model_on_task(self.task, own)
        return replace(mdp, mean_rewards=jnp.minimum(own.mean_rewards, mdp.mean_rewards))


def _check_sizes(what: str, own: object, wanted: object) -> None:
    if own != wanted:
        raise InputError(f"The class's model has {what} {own} and the task {wanted}. Build it from the task given.")
