"""A frame's files, written so that they survive a power cut."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from isal import isal_zlib

from edge.survey.frames import IMAGE_SUFFIXES, Part

#: Holds, end to end, the parts that are no camera's files. A file for each of a cube's 448 bands is slow.
_ARRAYS = "parts.bin"

_writers = ThreadPoolExecutor(8, "disk")


class Stamp(NamedTuple):
    """What tells one part from another, and a sound part from a damaged one."""

    name: str
    size_bytes: int
    crc32: int


def stamps(parts: Iterable[Part]) -> tuple[Stamp, ...]:
    return tuple(Stamp(name, len(data), isal_zlib.crc32(data)) for name, data in parts)


class Writer:
    """Fills a new folder from other threads, so that one part goes to the disk while the next arrives."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self._writes: list[Future[None]] = []
        self._arrays: list[bytes] = []
        self.stamps: tuple[Stamp, ...] = ()

    def add(self, part: Part) -> Part:
        name, data = part
        if (file := _file(len(self.stamps), name)) == _ARRAYS:
            self._arrays.append(data)
        else:
            self.write(file, data)
        self.stamps += stamps([part])
        return part

    def write(self, file: str, *pieces: bytes) -> None:
        self._writes.append(_writers.submit(write, self.folder / file, *pieces))

    def finish(self) -> None:
        """Return once all is on the disk."""
        if self._arrays:
            self.write(_ARRAYS, *self._arrays)
            self._arrays = []
        for each in self._writes:
            each.result()
        sync(self.folder)

    def close(self) -> None:
        wait(self._writes)


def read_parts(folder: Path, stamps: Sequence[Stamp]) -> tuple[Part, ...]:
    files = [_file(position, stamp.name) for position, stamp in enumerate(stamps)]
    with ExitStack() as held:
        opened = {file: held.enter_context((folder / file).open("rb")) for file in set(files)}
        return tuple(
            (name, opened[file].read(size)) for file, (name, size, _) in zip(files, stamps, strict=True)
        )


def write(path: Path, *pieces: bytes) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file)


def uncache(folder: Path) -> None:
    """Let the system use these files' memory for the next ones, rather than take it from all else."""
    for path in folder.glob("*") if hasattr(os, "posix_fadvise") else ():
        with suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync(folder: Path) -> None:
    """Put a folder's list of names on the disk."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _file(position: int, name: str) -> str:
    """A camera's file keeps its suffix, so that the raw folder can be read as a card."""
    suffix = PurePath(name).suffix.lower()
    return f"{position}{suffix}" if suffix in IMAGE_SUFFIXES else _ARRAYS
