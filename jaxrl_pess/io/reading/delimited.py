"""Describe a text file of separated cells."""

import codecs
import csv
import gzip
import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from jaxrl_pess.core import InputError
from jaxrl_pess.io import database as sql
from jaxrl_pess.io.reading.names import plain
from jaxrl_pess.io.reading.table import Column, Source, check_width

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES, _MOST_LINE_BYTES = 50, 2**21


def in_utf8(path: Path, encoding: str, scratch: Path) -> Path:
    """Return a text file as DuckDB reads it: itself, or a copy in `scratch`."""
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return path
    copy = scratch / (path.stem if _is_zipped(path) else path.name)
    with _open(path, encoding) as text, copy.open("w", encoding="utf-8") as recoded:
        shutil.copyfileobj(text, recoded)
    return copy


def describe(database: sql.Database, path: Path, expected: Sequence[str]) -> Source:
    """The expected names settle both the header and the separator. DuckDB's own guess can drop or split rows unseen."""
    with _open(path, "utf-8-sig") as text:
        lines = list(itertools.islice(iter(lambda: text.readline(_MOST_LINE_BYTES), ""), _MOST_TITLE_LINES))
    if lines and "\0" in lines[0]:
        raise UnicodeError
    if not "".join(lines).strip():
        raise InputError(f"{path.name} is empty. Give a header and at least one row.")

    known = set(map(plain, expected))

    def split(number: int, separator: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([lines[number]], delimiter=separator, skipinitialspace=True))]

    def likeness(choice: tuple[int, str]) -> tuple[int, int]:
        cells = set(split(*choice)) - {""}
        count = sum(plain(cell) in known for cell in cells)
        return count, 0 if count else len(cells)

    number, separator = max(itertools.product(range(len(lines)), _SEPARATORS), key=likeness)
    header = split(number, separator)
    while len(header) > 1 and not header[-1]:
        header.pop()
    # A missing cell reads as NULL and an empty one as text, and a spare column catches any cell too many.
    types = ", ".join(f"'t{index}': 'VARCHAR'" for index in range(check_width(len(header)) + 1))
    relation = f"""read_csv(
        {sql.file(path)}, auto_detect = false, header = false, skip = {number + 1}, sep = {sql.literal(separator)},
        quote = '"', escape = '"', columns = {{{types}}}, hive_partitioning = false,
        compression = '{"gzip" if _is_zipped(path) else "none"}', nullstr = chr(1),
        null_padding = true, strict_mode = false, parallel = false
    )"""
    columns = [Column(name, f"t{index}", True) for index, name in enumerate(header)]
    is_misshapen = f"t{len(header) - 1} IS NULL OR coalesce(trim(t{len(header)}), '') <> ''"
    # A quote that is never closed swallows the rows after it.
    whole_row = sql.literal(rf"\n([^\n{separator}]*[{separator}]){{{min(len(header) - 1, 999)}}}")
    has_break = " OR ".join(f"contains({column.sql}, chr(10))" for column in columns)
    has_row = f"list_transform([{', '.join(x.sql for x in columns)}], lambda cell: regexp_matches(cell, {whole_row}))"
    is_misshapen += f" OR CASE WHEN {has_break} THEN list_bool_or({has_row}) END"
    return Source(database, relation, columns, number + 2, separator, is_misshapen)


def _is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path, encoding: str) -> IO[str]:
    return gzip.open(path, "rt", encoding=encoding) if _is_zipped(path) else path.open(encoding=encoding)
