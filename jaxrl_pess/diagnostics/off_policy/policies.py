"""A policy of any kind as off-policy estimates take it: checked, and all 0 where it has no advice."""

from typing import Any

from jaxtyping import Array, Float

from jaxrl_pess.core.acting import on_vectors
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.module import replace
from jaxrl_pess.core.policy import Policy, for_task
from jaxrl_pess.core.task import Task


def checked_policy(policy: Any, task: Task, data: Dataset) -> Any:
    """Check a log and a policy against a task, and return the policy as the functions here take it."""
    data.check(task)
    if task.is_continuous:
        return on_vectors(policy)
    stepped, status = for_task(policy, task)
    stepped = replace(stepped, advised=policy.advised if isinstance(policy, Policy) else None)
    return stepped if isinstance(status, int) and not status else _failed_unless(stepped, status == 0)


def _failed_unless(policy: Policy, ok: Any) -> Policy:
    return replace(policy.unless_failed(ok), advised=policy.advised)


def advised_table(policy: Policy) -> Float[Array, "... S A"]:
    return policy.table if policy.advised is None else policy.table * policy.advised[..., None]
