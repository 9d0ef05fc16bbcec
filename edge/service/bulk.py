"""Protobuf's encoding for the few fields that hold megabytes, which its library would copy four times over.

A message is its fields end to end, in any order, and a message field that comes twice is merged. So these
pieces can follow whatever the library has written.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from google.protobuf.message import DecodeError

from edge.errors import InputError
from edge.service.v1 import swath_pb2 as pb

_DATA = pb.SendRequest.DATA_FIELD_NUMBER


def field(number: int, *pieces: bytes | memoryview) -> list[bytes | memoryview]:
    """A field of bytes, packed numbers or a message, as pieces to be joined."""
    return [_prefix(number, sum(map(len, pieces))), *pieces]


def samples(raster: np.ndarray) -> memoryview:
    return np.ascontiguousarray(raster, "<f4").data.cast("B")


def varints(numbers: np.ndarray) -> np.ndarray:
    """Numbers below 2**28 at seven bits a byte. Each takes four bytes here, and the library shortens it."""
    n = numbers.astype("<u4")
    return n & 0x7F | n << 1 & 0x7F00 | n << 2 & 0x7F0000 | n << 3 & 0x7F000000 | 0x808080


def data_requests(parts: Iterable[memoryview], size_bytes: int) -> Iterator[bytes]:
    """SendRequests that carry these parts end to end, with `size_bytes` of data in each but the last."""
    pieces, room_bytes = [], size_bytes
    for rest in parts:
        while rest:
            pieces.append(rest[:room_bytes])
            rest, room_bytes = rest[room_bytes:], room_bytes - len(pieces[-1])
            if not room_bytes:
                yield b"".join(field(_DATA, *pieces))
                pieces, room_bytes = [], size_bytes
    if pieces:
        yield b"".join(field(_DATA, *pieces))


def request_content(request: bytes) -> pb.Frame | memoryview | None:
    """What a SendRequest holds."""
    for size in range(max(0, len(request) - 5), len(request) - 1):
        if len(prefix := _prefix(_DATA, size)) + size == len(request) and request.startswith(prefix):
            return memoryview(request)[len(prefix) :]
    try:
        message = pb.SendRequest.FromString(request)
    except DecodeError as error:
        raise InputError("Send takes swath.v1.SendRequest messages, and this is not one.") from error
    if message.HasField("frame"):
        return message.frame
    return memoryview(message.data) if message.HasField("data") else None


def _prefix(number: int, size_bytes: int) -> bytes:
    """A field's key, for a `number` below 16, and then its size at seven bits a byte."""
    sevens = [size_bytes >> shift & 127 for shift in range(0, size_bytes.bit_length() or 1, 7)]
    return bytes([number << 3 | 2, *(128 | seven for seven in sevens[:-1]), sevens[-1]])
