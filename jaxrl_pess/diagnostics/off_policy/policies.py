"""A policy of any kind, checked, as off-policy estimates take it."""

import jax.numpy as jnp

from jaxrl_pess.core import AbstractPolicy, ArrayOrList, Dataset, Policy, Rule, Task, for_task, on_vectors, replace

PolicyLike = AbstractPolicy | Rule | ArrayOrList


def checked_policy(policy: PolicyLike, task: Task, data: Dataset) -> AbstractPolicy:
    """Check a log and a policy against a task. A table gets a leading axis of steps, and is NaN if it is invalid."""
    data.check(task)
    if task.is_continuous:
        return on_vectors(policy)
    stepped, status = for_task(policy, task)
    stepped = stepped if isinstance(status, int) and not status else stepped.unless_failed(jnp.equal(status, 0))
    return replace(stepped, advised=policy.advised if isinstance(policy, Policy) else None)
