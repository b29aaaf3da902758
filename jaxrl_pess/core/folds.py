"""The reverse H-fold split of Jin et al., section 4.4.2."""

import dataclasses

import jax.numpy as jnp

from jaxrl_pess._backend import Flags
from jaxrl_pess.core.dataset import Dataset
from jaxrl_pess.core.status import InputError, Status, require


def split_folds(data: Dataset, horizon: int) -> tuple[Dataset, Flags]:
    """Give each step its own ⌊K/H⌋ episodes, and return them as a log with its status.

    The last step gets the first episodes, so each value function depends only on episodes older than the ones that
    it is applied to, even if the log was collected adaptively. The K mod H newest episodes are not used.
    """
    episodes, steps = data.action.shape
    if not data.timed and horizon > 1:
        raise InputError("Splitting into folds needs whole episodes. Use Dataset.from_episodes, or split=False.")
    if episodes < horizon:
        raise InputError(
            f"{episodes} episodes cannot fill {horizon} folds, one for each step. Log more, or use split=False."
        )
    step, place = jnp.arange(steps)[None], jnp.arange(episodes // horizon)[:, None]
    is_real = (data.row_weight > 0).any(axis=1)
    size = is_real.sum() // horizon if data.is_padded else episodes // horizon
    episode = (horizon - 1 - step) * size + place
    if data.is_padded:  # episodes that are all padding must not shift the folds
        episode = jnp.argsort(~is_real, stable=True)[episode]

    names = [
        name for name in ("state", "action", "reward", "next_state", "terminated") if getattr(data, name) is not None
    ]
    columns = {name: getattr(data, name)[episode, step] for name in names}
    weight = jnp.where(place < size, data.row_weight[episode, step], 0) if data.is_padded else None
    folded = dataclasses.replace(data, **columns, length=None, weight=weight, chained=False, step_major=False)
    return folded, require(size > 0, Status.BAD_EPISODE)
