"""CSV files as spreadsheets save them: any separator, a title above the header, decimal commas."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from edge.errors import InputError, LimitError

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 256 << 20
_TITLE_ROWS = 30
_NUMBER = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([ '\{group}]\d{{3}})+)(\{mark}\d*)?([eE][+-]?\d{{1,2}})?")
    for mark, group in (".,", ",.")
}


@dataclass(frozen=True)
class Sheet:
    """Cells as text, by their column's heading, and the line that each row is on."""

    path: Path
    columns: dict[str, list[str]]
    lines: list[int]
    #: The decimal mark that the file's separator suggests, if it does.
    mark: str | None

    def heading(self, *names: str) -> str | None:
        return heading(self.columns, *names)

    def numbers(self, name: str) -> np.ndarray:
        """A column in which every cell must be a number."""
        values = numbers(self.columns[name], f"{self.path}, column {name}", self.mark, self.lines)
        if np.isnan(values).any():
            raise InputError(f"{self.path}, line {self.lines[np.isnan(values).argmax()]}: {name} is empty.")
        return values


def key(text: object) -> str:
    """Text without its case, spacing or punctuation: `Other grass` and `other_grass` have one key."""
    return re.sub(r"[\s_\-./'\"()]+", "", str(text).casefold())


def heading(headings: Collection[str], *names: str) -> str | None:
    """The heading of the first of `names` that is there. A unit may follow it, as in `Easting (m)`."""
    found = {key(re.sub(r"[(\[].*|[%°]", "", text)): text for text in reversed(list(headings))}
    found |= {key(text): text for text in reversed(list(headings))}
    return next((found[key(name)] for name in names if key(name) in found), None)


def read(path: Path, is_header: Callable[[Sequence[str]], object], needs: str) -> Sheet:
    """The table under the first row that `is_header` accepts. `needs` says what that row must hold."""
    if path.stat().st_size > MAX_BYTES:
        raise LimitError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a table.")
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), "replace")
    try:
        for separator in ";\t,|":
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
            if header := next((row for row in islice(reader, _TITLE_ROWS) if is_header(row)), None):
                rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
                return _sheet(path, [cell.strip() for cell in header], rows, separator)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV: {error}.") from None
    raise InputError(f"{path} has no row of headings with {needs}.")


def _sheet(path: Path, header: list[str], rows: list[tuple[int, list[str]]], separator: str) -> Sheet:
    rows = [(line, row) for line, row in rows if any(row) and row != header]
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line} has {len(row)} cells under {len(header)} headings. With decimal "
                "commas, part the cells with semicolons."
            )
    named = [key(name) for name in header if name]
    if len(set(named)) < len(named):
        raise InputError(f"{path} has two columns headed {max(named, key=named.count)}.")
    columns = {name: [row[i] if row[i:] else "" for _, row in rows] for i, name in enumerate(header) if name}
    return Sheet(path, columns, [line for line, _ in rows], {";": ",", ",": "."}.get(separator))


def numbers(
    cells: Sequence[str], where: str, usual_mark: str | None = None, lines: Sequence[int] = ()
) -> np.ndarray:
    """A column's numbers, or NaN where a cell is empty. The whole column decides the decimal mark."""
    cells = [re.sub(r"\s", " ", cell).strip(" %°").replace("−", "-") for cell in cells]
    cells = ["" if cell.lower() in ("na", "n/a", "#n/a", "nan", "null", "-") else cell for cell in cells]
    misfits = {
        mark: [i for i, cell in enumerate(cells) if cell and not _is_number(cell, mark)] for mark in _NUMBER
    }

    def refusal(i: int, fault: str) -> InputError:
        return InputError(
            f"{where}, {f'line {lines[i]}' if lines else f'row {i + 1}'}: {cells[i]:.40} {fault}."
        )

    mark = min(misfits, key=lambda mark: len(misfits[mark]))
    if misfits[mark]:
        raise refusal(misfits[mark][0], "is not a number like the others in its column")
    if not any(misfits.values()):
        # Both readings fit, as with 1,234. A lone point is a decimal one; a comma needs the separator's word.
        commas = [i for i, cell in enumerate(cells) if "," in cell]
        if commas and usual_mark != ",":
            raise refusal(commas[0], "may hold decimals or thousands. Write it with a point or with no comma")
        mark = "," if commas else "."
    return np.array([float(re.sub(rf"[^\deE+\-{mark}]", "", c).replace(",", ".") or "nan") for c in cells])


def _is_number(cell: str, mark: str) -> bool:
    return bool(len(cell) < 40 and _NUMBER[mark].fullmatch(cell) and re.match(r"[+-]?[.,]?\d", cell))
