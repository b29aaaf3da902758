"""How often the verdict of `jp.fit` is right on logs of ordinary designs, whose truth comes from simulation."""

import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import jaxrl_pess as jp
from benchmarks import designs
from benchmarks.peers import doubly_robust
from jaxrl_pess.fitting import Fitted
from jaxrl_pess.io.rowwise import probabilities_at

Act = Callable[[int, np.ndarray], np.ndarray]
# A gain is measured with the same random numbers on both sides, so it needs far fewer episodes than a value.
_VALUE_EPISODES, _GAIN_EPISODES = 1_000_000, 40_000


class Outcome(NamedTuple):
    """Of one log. Where no bound is claimed, none is wrong."""

    is_bounded: bool
    holds: bool
    """Whether the bound on the value does."""
    gain_holds: bool
    is_shown: bool
    is_wrongly_shown: bool
    gain: float
    """The policy's true gain over the logger."""

    @staticmethod
    def of(summary: dict[str, Any], logged: float, gain: float) -> "Outcome":
        lower, gain_lower, is_shown = summary["lower_bound"], summary["gain"]["lower"], summary["shown_better"]
        holds = (True, True) if lower is None else (lower <= logged + gain + 1e-6, gain_lower <= gain + 1e-6)
        return Outcome(lower is not None, *holds, is_shown, is_shown and gain <= 1e-6, gain)


def outcome(name: str, number: int, seed: int) -> Outcome:
    """Fit one log, with the columns that `fit` asks for on this design."""
    fitted = jp.fit(_log(name, number, seed), **designs.ANSWERS.get(name, {}))
    return Outcome.of(fitted.summary, _logged_value(name, _VALUE_EPISODES), _gain(name, _acting(fitted)))


def is_shown_unasked(name: str, number: int, seed: int) -> bool:
    """Say whether `fit` claims a gain before it has been given the columns that it asks for."""
    try:
        return jp.fit(_log(name, number, seed)).summary["shown_better"]
    except jp.InputError:
        return False


def peer_outcome(name: str, number: int, seed: int) -> tuple[bool, float]:
    """Return whether scikit-learn shows a gain on the same log, and the true gain of its policy."""
    act, lower = doubly_robust.judge(_log(name, number, seed), np.random.default_rng(number))
    return lower > 0, _gain(name, act)


def _log(name: str, number: int, seed: int) -> dict[str, np.ndarray]:
    return designs.ALL[name](np.random.default_rng([seed, zlib.crc32(name.encode()), number]))


def _acting(fitted: Fitted) -> Act:
    policy, labels = fitted.advisor.policy, fitted.advisor.labels

    def act(step: int, states: np.ndarray) -> np.ndarray:
        is_known = True
        if labels.categories is None:
            number = np.full(max(states.max() + 1, 1), -1 if labels.state_columns else 0)
            for index, label in enumerate(labels.states[0] if labels.state_columns else []):
                number[int(label) : int(label) + 1] = index
            states, is_known = number[states], number[states] >= 0
        chances = probabilities_at(policy, np.full(len(states), step), states)
        return np.where(is_known & chances.any(axis=1), np.array(labels.actions, int)[chances.argmax(axis=1)], -1)

    return act


def _mean_return(name: str, episodes: int, act: Act) -> float:
    table = designs.ALL[name](np.random.default_rng(0), n=episodes, act=act)
    return float(table.get("reward", table.get("outcome")).sum() / episodes)


@cache
def _logged_value(name: str, episodes: int) -> float:
    return _mean_return(name, episodes, lambda _, states: np.full(len(states), -1))


def _gain(name: str, act: Act) -> float:
    return _mean_return(name, _GAIN_EPISODES, act) - _logged_value(name, _GAIN_EPISODES)
