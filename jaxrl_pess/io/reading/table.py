"""The cells of a table that are needed, held in DuckDB, and how to point at one in a message."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, NoReturn, SupportsIndex

import numpy as np

from jaxrl_pess.core import InputError
from jaxrl_pess.io.database import Database

Decimal = Literal["point", "comma"]
Lookalikes = Literal["merge", "keep"]

MOST_ROWS, MOST_SPARE_CELLS = 10**8, 2**29
_MOST_COLUMNS, _FEW_ROWS = 4096, 2000
_TOTAL = r"(?i)^\s*(grand |sub-?)?(totals?|sum|summe|gesamt|average|mean)\b"


class Column(NamedTuple):
    name: str
    sql: str
    is_text: bool


class Source(NamedTuple):
    """A table that has not been read yet."""

    database: Database
    relation: str
    columns: list[Column]
    first_row: int = 1
    """The number by which messages call the first row of data."""
    separator: str | None = None
    is_misshapen: str = "false"
    """SQL for whether a row has too few or too many cells."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


def check_width(columns: int) -> int:
    if columns > _MOST_COLUMNS:
        raise InputError(
            f"The table has at least {columns:,} columns; the limit is {_MOST_COLUMNS:,}. Keep those you need."
        )
    return columns


class Sheet:
    """The wanted columns of a source, loaded without its blank rows, and what the user said of their spelling."""

    def __init__(
        self,
        source: Source,
        wanted: Iterable[str],
        decimal: Decimal | None,
        lookalikes: Lookalikes | None = None,
        spare: Collection[str] = (),
    ) -> None:
        self.database, self.source = source.database, source
        self.decimal: Decimal | None = decimal
        self.lookalikes: Lookalikes | None = lookalikes
        wanted, most_rows = set(wanted), min(MOST_ROWS, MOST_SPARE_CELLS // max(len(spare), 1))
        loaded, cells = wanted.union(spare), ""
        self.columns: dict[str, Column] = {}
        for index, (name, cell, is_text) in enumerate(x for x in source.columns if x.name in loaded):
            while name in self.columns:  # spare columns may share a name, and neither is to be lost
                name = f"another {name}"
            self.columns[name] = Column(name, f"c{index}", is_text)
            cells += f", {cell} AS c{index}"
        self.spare = [name for name in self.columns if name not in wanted]
        first_filled = " ".join(
            f"WHEN trim({cell}) <> '' THEN {cell}" if is_text else f"WHEN {cell} IS NOT NULL THEN ''"
            for _, cell, is_text in source.columns
        )
        self.database.execute(f"""
            CREATE TABLE cells AS
            SELECT * EXCLUDE (first_cell), regexp_matches(first_cell, '{_TOTAL}') AS says_total FROM (
                SELECT (row_number() OVER () + {source.first_row - 1})::INTEGER AS line,
                       CASE {first_filled} END AS first_cell, {source.is_misshapen} AS is_misshapen {cells}
                FROM {source.relation} LIMIT {most_rows + 1}
            ) WHERE first_cell IS NOT NULL
        """)
        self._index()
        if self.lines[-1] - source.first_row >= most_rows:
            raise InputError(
                f"The table has more than {MOST_ROWS:,} rows, which is the limit. Give a sample of it."
                if most_rows == MOST_ROWS
                else f"The {len(spare):,} columns with no part hold more than {MOST_SPARE_CELLS:,} cells, which is the "
                "limit. Name those that matter with --state or --adjust, and give --ignore rest."
            )

    def __len__(self) -> int:
        return len(self.lines)

    def one(self, query: str) -> tuple[Any, ...]:
        return self.database.execute(query).fetchall()[0]

    def array(self, query: str) -> np.ndarray:
        """Return the one column of a query."""
        (column,) = self.database.execute(query).fetchnumpy().values()
        return np.asarray(column)

    def fetch(self, expression: str, join: str = "") -> np.ndarray:
        """Return an expression, which must not be NULL, for every row in order."""
        if not join:
            return self.array(f"SELECT {expression} FROM cells")
        found = self.database.execute(f"SELECT line, {expression} AS x FROM cells {join}").fetchnumpy()
        by_line = np.empty(self.lines[-1] + 1, np.asarray(found["x"]).dtype)
        by_line[found["line"]] = found["x"]
        return by_line[self.lines]

    @property
    def is_short(self) -> bool:
        """Whether planning a query takes longer than running it, so that columns are best read all at once."""
        return len(self) <= _FEW_ROWS

    def fetch_each(self, function: Callable[[str], str], cells: Sequence[str], rows: int) -> Iterator[np.ndarray]:
        """Yield a function's values on the first `rows` of each of `cells`, which are SQL of one type."""
        limit = f" LIMIT {rows}" * (rows < len(self))
        if self.is_short and cells:
            values = f"list_transform([{', '.join(cells)}], lambda cell: {function('cell')})"
            yield from self.array(f"SELECT unnest({values}) FROM (FROM cells{limit})").reshape(-1, len(cells)).T
        else:
            yield from (self.array(f"SELECT {function(cell)} FROM cells{limit}") for cell in cells)

    def text(self, column: str, row: SupportsIndex) -> str:
        cell = self.one(f"SELECT {self.columns[column].sql}::VARCHAR FROM cells WHERE line = {self.lines[row]}")[0]
        return (cell or "").strip()

    def place(self, row: SupportsIndex) -> str:
        return f"row {self.lines[row]}"

    def refuse(self, column: str, row: SupportsIndex, remedy: str) -> NoReturn:
        cell = self.text(column, row)
        found = f"is {cell[:60]!r}" if cell else "is empty"
        raise InputError(f"Column {column!r} {found} in {self.place(row)}. {remedy}")

    def require(self, holds: np.ndarray, column: str, remedy: str) -> None:
        if not holds.all():
            self.refuse(column, holds.argmin(), remedy)

    def drop_totals(self, action: str, reward: str) -> list[int]:
        """Remove rows that sum up others, and return their numbers.

        Such a row says so and has no action; or it comes last, with an action of its own and the others' total reward.
        """
        chosen, paid = f"trim({self.columns[action].sql}::VARCHAR)", f"{self.columns[reward].sql}::VARCHAR"
        paid, last = f"try_cast(replace({paid}, ',', '.') AS DOUBLE)", self.lines[-1]
        is_total = f"says_total AND coalesce({chosen}, '') = ''"
        final = f"(SELECT {chosen} FROM cells WHERE line = {last})"
        (repeats,) = self.one(f"SELECT count(*) FROM cells WHERE {chosen} IS NOT DISTINCT FROM {final}")
        if repeats == 1 and len(self) > 1:
            says_so, own, total, count = self.one(f"""
                SELECT any_value(says_total OR regexp_matches({chosen}, '{_TOTAL}')) FILTER (line = {last}),
                       any_value({paid}) FILTER (line = {last}), sum({paid}) FILTER (line < {last}),
                       count(*) FILTER (line < {last} AND {paid} <> 0)
                FROM cells WHERE NOT ({is_total})
            """)
            adds_up = None not in (own, total) and abs(own - total) <= 1e-6 * abs(total)
            if adds_up and (says_so or count > 3):
                is_total += f" OR line = {last}"
            elif says_so:
                raise InputError(f"Row {last} looks like a row of totals. Remove it; if it is a decision, move it up.")
        dropped = self.database.execute(f"DELETE FROM cells WHERE {is_total} RETURNING line").fetchall()
        if dropped:
            self._index()
        return sorted(line for (line,) in dropped)

    def drop(self, rows: np.ndarray) -> None:
        self.database.register("dropped", {"line": self.lines[rows]})
        self.database.execute("DELETE FROM cells WHERE line IN (FROM dropped)")
        self._index()

    def check_shape(self) -> None:
        (line,) = self.one("SELECT min(line) FROM cells WHERE is_misshapen")
        if line is not None:
            raise InputError(
                f"Row {line} does not have one cell for each of the header's {len(self.source.columns)} columns. "
                f"Complete or remove it, close its quotes, and quote any cell that holds {self.source.separator!r}."
            )

    def _index(self) -> None:
        self.lines = self.fetch("line")
        if not len(self):
            raise InputError("The table has no rows. Give at least one.")
