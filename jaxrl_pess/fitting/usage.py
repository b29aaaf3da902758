"""Lay a policy beside a log within its horizon: what was logged where, and where the policy would do otherwise."""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxrl_pess.core import AbstractPolicy
from jaxrl_pess.io import Log
from jaxrl_pess.io.rowwise import probabilities_in_blocks

_SHOWN_REGIONS, _SHOWN_ACTIONS, _SHOWN_DEPARTURES = 40, 25, 12
_BINS, _BINNED_ENTRIES = 5, 8


def likeliest_actions(policy: AbstractPolicy, log: Log) -> np.ndarray:
    """Return the policy's likeliest action in each row, or −1 where it has no advice."""
    return np.concatenate([likeliest(x) for x in probabilities_in_blocks(policy, log, np.arange(len(log)))])


def likeliest(chances: np.ndarray) -> np.ndarray:
    return np.where(chances.any(axis=1), chances.argmax(axis=1), -1).astype(np.int32)


def tally(action: np.ndarray, log: Log) -> dict[str, int]:
    return {"rows": len(log), "departs": int(_departs(action, log).sum()), "no_advice": int((action < 0).sum())}


def maps(action: np.ndarray, log: Log) -> dict[str, object]:
    """Return the coverage map and the largest departures, over states or else over bands of each of their numbers."""
    actions, departs, names, parts = log.labels.actions, _departs(action, log), [], []
    for labels, region in _regions(log):
        names += labels
        cells, size = region.astype(np.int64) * (len(actions) + 1), len(labels) * (len(actions) + 1)
        pairs = [np.bincount(cells + x + 1, minlength=size).reshape(len(labels), -1) for x in (log.action, action)]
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


def _departs(action: np.ndarray, log: Log) -> np.ndarray:
    return (action >= 0) & (action != log.action)


def _regions(log: Log) -> Iterator[tuple[list[str], np.ndarray]]:
    if log.vectors is None:
        yield log.labels.state_names().tolist(), log.state
        return
    for index, name in enumerate(log.labels.vector_names()[:_BINNED_ENTRIES]):
        values = log.vectors[log.state, index]
        sample = values[:: len(values) // 100_000 + 1]
        if len(levels := np.unique(sample)) <= _BINS:
            yield [f"{name}: {x:.4g}" for x in levels], np.searchsorted(levels[:-1], values)
            continue
        edges = np.unique([values.min(), *np.quantile(sample, np.arange(1, _BINS) / _BINS), values.max()])
        labels = [f"{name}: {low:.4g} to {high:.4g}" for low, high in itertools.pairwise(edges)]
        yield labels, np.searchsorted(edges[1:-1], values)
