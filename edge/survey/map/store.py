"""A map's one file. Each change is a transaction, so a kill leaves the map as it was before or after it.

Frames are kept as blocks of their own pixels. Tiles and plants are made from those, and can be made again
when a frame moves, so no frame can be counted twice.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edge.errors import InputError

# Without this, SQLite takes a NumPy integer for a blob, and a query finds nothing.
sqlite3.register_adapter(np.int64, int)

FORMAT = 1
#: A frame is `placed`, then perhaps `sketched`, then `whole`; or `withdrawn`, if it fails.
HAS_RESULTS = "state IN ('sketched', 'whole')"
#: Why a tile is stale, as the bits of its `need`. One that is INCOMPLETE may gain a sliver of ground.
BETTER_VIEW, MOVED, INCOMPLETE, NEW_GROUND = 1, 2, 4, 8

_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE outcomes (id TEXT PRIMARY KEY, status TEXT, message TEXT, is_mapped INTEGER, is_lesson INTEGER);
CREATE TABLE frames (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, about TEXT NOT NULL, stance BLOB, height_m REAL,
    error_m REAL, ties INTEGER NOT NULL DEFAULT 0, state TEXT NOT NULL DEFAULT 'placed', version INTEGER
);
CREATE INDEX frames_by_version ON frames (version);
CREATE TABLE looks (
    frame INTEGER PRIMARY KEY, rows INTEGER, grey BLOB, lens BLOB, corners BLOB, marks BLOB
);
CREATE TABLE ties (one INTEGER, other INTEGER, rays BLOB, error REAL, PRIMARY KEY (one, other));
CREATE TABLE blocks (frame INTEGER, row INTEGER, col INTEGER, pixels BLOB, PRIMARY KEY (frame, row, col));
CREATE TABLE sightings (frame INTEGER PRIMARY KEY, boxes BLOB);
CREATE TABLE stale (
    row INTEGER, col INTEGER, need INTEGER, frame INTEGER, PRIMARY KEY (row, col)
) WITHOUT ROWID;
CREATE TABLE tiles (
    row INTEGER, col INTEGER, version INTEGER, worst REAL, x0 INTEGER, y0 INTEGER, x1 INTEGER, y1 INTEGER,
    counts BLOB, small BLOB, pixels BLOB, PRIMARY KEY (row, col)
);
CREATE INDEX tiles_by_version ON tiles (version, row, col, x0, y0, x1, y1);
CREATE TABLE plants (
    east INTEGER, north INTEGER, version INTEGER, records BLOB, PRIMARY KEY (east, north)
);
CREATE INDEX plants_by_version ON plants (version);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Store:
    """A connection that threads may share. A reader never waits for the writer."""

    def __init__(self, path: Path, writes: bool) -> None:
        self.path, self._lock = path, threading.RLock()
        address = f"{path.absolute().as_uri()}?mode={'rwc' if writes else 'ro'}"
        self._db = sqlite3.connect(address, uri=True, check_same_thread=False, isolation_level=None)
        try:
            if (found := self.one("PRAGMA user_version")) not in (0, FORMAT):
                raise InputError(f"{path} is in format {found}; this Swath reads format {FORMAT}.")
            if writes:
                self._db.executescript("PRAGMA page_size=16384; PRAGMA journal_mode=WAL" if not found else "")
                self._db.executescript("PRAGMA secure_delete=OFF;" + ("" if found else _SCHEMA))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def all(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    def one(self, query: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        return next((row[0] for row in self.all(query, *values)), None)

    def each(self, query: str, rows: Iterable[Sequence[object]]) -> None:
        with self._lock:
            self._db.executemany(query, rows)

    def fact(self, name: str, default: Any = None) -> Any:
        value = self.one("SELECT value FROM facts WHERE name = ?", name)
        return default if value is None else json.loads(value)

    def note(self, **facts: Any) -> None:
        self.each("REPLACE INTO facts VALUES (?, ?)", [(name, json.dumps(v)) for name, v in facts.items()])

    def copy_finished(self, path: Path) -> None:
        """Copy what readers need, to a file that can be read where nothing can be written."""
        with closing(sqlite3.connect(path)) as copy:
            copy.executescript(_SCHEMA)
        self.all("ATTACH ? AS copy", path.absolute().as_uri())
        try:
            for table in ("facts", "outcomes", "frames", "tiles", "plants"):
                self.all(f"INSERT INTO copy.{table} SELECT * FROM main.{table}")
            self.all("REPLACE INTO copy.facts VALUES ('written', ?)", str(self.version))
        finally:
            self.all("DETACH copy")

    @property
    def version(self) -> int:
        return self.fact("version", 0)

    @contextmanager
    def change(self, durably: bool = False) -> Iterator[None]:
        """Make the map's next version. `durably` puts it, and all before it, beyond a power cut."""
        if self._db.in_transaction:
            yield
            return
        self.all(f"PRAGMA synchronous={'FULL' if durably else 'NORMAL'}")
        with self._db:
            self.all("BEGIN IMMEDIATE")
            self.note(version=self.version + 1)
            yield

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Read one version throughout."""
        with self._db:
            self.all("BEGIN")
            yield
