"""What `fit` returns, and the files that it becomes."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_pess.fitting.policy_table import Columns
from jaxrl_pess.fitting.verdict.wording import described_columns
from jaxrl_pess.io import Advisor, save_policy
from jaxrl_pess.io.saving.output import new_folder, write_json, write_table
from jaxrl_pess.report.page import write_page

FORMAT_VERSION = 1
FILES = ("summary.json", "report.html", "policy.csv", "policy.npz")


@dataclass(frozen=True)
class Fitted:
    advisor: Advisor
    """The policy with its labels: `advisor.act(table)` applies it, and `advisor.policy` takes numbered states."""
    summary: dict[str, Any]
    """What `summary.json` holds."""
    details: Callable[[], tuple[Columns, dict[str, object]]] = field(repr=False)
    """Computes the columns of `policy.csv`, and what only the report shows."""

    def save(self, folder: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Write `policy.csv`, `policy.npz`, `summary.json` and `report.html`: all of them, or none."""
        with new_folder(Path(folder), FILES if overwrite else ()) as scratch:
            self.write_into(scratch)

    def write_into(self, folder: Path) -> None:
        columns, shown = self.details()
        write_table(folder / "policy.csv", columns | {"format_version": np.full(len(columns["step"]), FORMAT_VERSION)})
        save_policy(folder / "policy.npz", self.advisor.policy, self.advisor.labels)
        write_json(folder / "summary.json", self.summary)
        shown["columns"] = described_columns(self.summary["rests_on"] or {})
        write_page(folder / "report.html", "fit.html", self.summary | shown)
