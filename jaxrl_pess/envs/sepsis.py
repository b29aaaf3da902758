"""ICU-Sepsis (Choudhary, Gupta and Thomas, 2024): a model of sepsis care estimated from hospital records."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from jaxrl_pess.core import MDP, InputError, Outcomes, Policy

_STATES, _ACTIONS = 716, 25
_FIRST_END_STATE = 713  # death, survival, and the state that follows both


def icu_sepsis(horizon: int = 50) -> tuple[MDP, Policy]:
    """Return the model, whose value is the chance of survival within `horizon` steps, and the clinicians' policy."""
    with np.load(_assets() / "dynamics.npz") as arrays:
        transitions, rewards = arrays["tx_mat"], arrays["r_mat"]
        initial, clinicians = arrays["d_0"], arrays["expert_policy"]
    possible = transitions > 0
    next_state = np.argsort(~possible, axis=-1, kind="stable")[..., : possible.sum(axis=-1).max()]
    probability, reward = (np.take_along_axis(x, next_state, axis=-1) for x in (transitions, rewards))
    outcomes = Outcomes(probability, next_state, terminated=next_state >= _FIRST_END_STATE)
    clinicians[_FIRST_END_STATE:] = 1 / _ACTIONS  # never used, and left empty in the file
    return MDP(outcomes, None, initial, horizon, transition_rewards=reward), Policy(clinicians)


def icu_sepsis_admissible() -> np.ndarray:
    """Return the mask [S, A] of actions that the records cover well, for `task.restrict`.

    The model allows the others too, and gives them the average dynamics of the admissible ones.
    """
    mask = np.zeros((_STATES, _ACTIONS), bool)
    _, *lines = (_assets() / "admissible_actions.txt").read_text().splitlines()
    for row, line in zip(mask, lines, strict=True):
        row[list(map(int, line.split()))] = True
    return mask


def _assets() -> Path:
    # Importing the package would print a warning from a legacy dependency, and only its data files are needed.
    package = find_spec("icu_sepsis")
    if package is None or package.origin is None:
        raise InputError('ICU-Sepsis is not installed. In the project\'s folder, run: pip install ".[icu-sepsis]"')
    return Path(package.origin).parent / "envs" / "assets"
