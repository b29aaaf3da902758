"""What a log calls its states and actions."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Labels:
    """The way from a log's own words to the numbers that a policy works with."""

    actions: list[str]
    state_columns: list[str]
    """Empty for a bandit."""
    states: list[list[str]] | None
    """For each state column, every state's label. None if states are only vectors."""
    categories: list[list[str] | None] | None = None
    """If states are vectors: for each column, None if it gives one number, or else the labels of its indicators."""
    step_column: str | None = None
    first_step: int | None = None
    """What the step column calls step 0, if it counts steps."""

    def state_names(self) -> np.ndarray:
        """Return one label for each state, which joins those of several columns."""
        assert self.states is not None
        return np.array([" | ".join(parts) for parts in zip(*self.states, strict=True)] or ["all"], object)

    def vector_names(self) -> list[str]:
        """Return what each entry of a state's vector stands for."""
        assert self.categories is not None
        return [
            name
            for column, levels in zip(self.state_columns, self.categories, strict=True)
            for name in ([column] if levels is None else [f"{column} = {level}" for level in levels])
        ]
