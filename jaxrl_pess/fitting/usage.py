"""Lay a policy beside its log: what was logged where, and where the policy would do otherwise."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxrl_pess.io.reading.log import Log
from jaxrl_pess.io.rowwise import probabilities_in_blocks

_SHOWN_REGIONS, _SHOWN_ACTIONS, _SHOWN_DEPARTURES = 40, 25, 12
_BINS, _BINNED_ENTRIES = 5, 8


class Followed(NamedTuple):
    """For each logged row within the horizon."""

    rows: np.ndarray
    action: np.ndarray
    """The policy's likeliest action, or −1 where it has no advice."""


def follow(policy: Any, log: Log) -> Followed:
    rows = np.flatnonzero(log.step < log.horizon)
    return Followed(rows, np.concatenate([likeliest(x) for x in probabilities_in_blocks(policy, log, rows)]))


def likeliest(chances: np.ndarray) -> np.ndarray:
    return np.where(chances.any(axis=1), chances.argmax(axis=1), -1).astype(np.int32)


def tally(followed: Followed, log: Log) -> dict[str, int]:
    departs = (followed.action >= 0) & (followed.action != log.action[followed.rows])
    return {"rows": len(departs), "departs": int(departs.sum()), "no_advice": int((followed.action < 0).sum())}


def maps(followed: Followed, log: Log) -> dict[str, Any]:
    """Return the coverage map and the largest departures, over states or else over bands of each of their numbers."""
    actions, logged = log.labels.actions, log.action[followed.rows]
    departs, names, parts = (followed.action >= 0) & (followed.action != logged), [], []
    for labels, region in _regions(log, followed.rows):
        names += labels
        cells, size = region.astype(np.int64) * (len(actions) + 1), len(labels) * (len(actions) + 1)
        pairs = [np.bincount(cells + x + 1, minlength=size).reshape(len(labels), -1) for x in (logged, followed.action)]
        parts.append([pairs[0][:, 1:], pairs[1], np.bincount(region[departs], minlength=len(labels))])
    count, advised, departed = map(np.concatenate, zip(*parts, strict=True))
    advice, total = advised.argmax(axis=1) - 1, count.sum(axis=1)

    def largest(sizes: np.ndarray, most: int) -> list[int]:
        return [index for index in np.argsort(-sizes, kind="stable")[:most].tolist() if sizes[index]]

    shown = sorted(largest(total, _SHOWN_REGIONS))
    is_advised = np.isin(np.arange(len(actions)), advice[shown])
    columns = sorted(largest(count.sum(axis=0) + is_advised * count.sum(), _SHOWN_ACTIONS))
    return {
        "coverage": {
            "actions": [actions[a] for a in columns],
            "regions": [
                {"name": names[s], "counts": count[s, columns].tolist(), "advice": [a == advice[s] for a in columns]}
                for s in shown
            ],
            "hidden_regions": int(np.count_nonzero(total)) - len(shown),
            "hidden_actions": len(actions) - len(columns),
            "logged_share": float((count[total > 0] > 0).mean()),
        },
        "departures": [
            {
                "name": names[s],
                "rows": int(total[s]),
                "departs": int(departed[s]),
                "usual": actions[count[s].argmax()],
                "advice": actions[best := advised[s, 1:].argmax()],
                "support": int(count[s, best]),
            }
            for s in largest(departed, _SHOWN_DEPARTURES)
        ],
    }


def _regions(log: Log, rows: np.ndarray) -> Iterator[tuple[list[str], np.ndarray]]:
    if log.vectors is None:
        yield log.labels.state_names().tolist(), log.state[rows]
        return
    for index, name in enumerate(log.labels.vector_names()[:_BINNED_ENTRIES]):
        values = log.vectors[log.state[rows], index]
        sample = values[:: len(values) // 100_000 + 1]
        if len(levels := np.unique(sample)) <= _BINS:
            yield [f"{name}: {x:.4g}" for x in levels], np.searchsorted(levels[:-1], values)
            continue
        edges = np.unique([values.min(), *np.quantile(sample, np.arange(1, _BINS) / _BINS), values.max()])
        labels = [f"{name}: {low:.4g} to {high:.4g}" for low, high in itertools.pairwise(edges)]
        yield labels, np.searchsorted(edges[1:-1], values)
