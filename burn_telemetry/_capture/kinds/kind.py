"""What a kind of value has to provide, and the parts that several kinds share."""

from __future__ import annotations

import base64
import io
import math
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from burn_telemetry._capture.arrays import check_size
from burn_telemetry._model.media_formats import FORMATS, MediaFile, recognise
from burn_telemetry._model.values import Value

#: Arrays up to this many bytes go into the journal itself.
INLINE = 2 << 10
MAX_FILE_BYTES = 1_000_000_000
_PIECE = 1 << 22

_Value = TypeVar("_Value")
#: A value as the JSON object that a journal holds of it.
Description = dict[str, Any]
#: The fields of a description that lead to an array.
Location = dict[str, Any]
Shrink = Callable[[Any], bytes]
#: A `Shown` of the report's `types.d.ts`, without its step. Its caption says what was cut.
Preview = dict[str, Any]


class Arrays(Protocol):
    """Where a run keeps its arrays. `_journal/media_files.py` describes the methods."""

    def put(self, array: Any) -> Location: ...
    def get(self, where: Location) -> Any: ...
    def put_raw(self, array: Any, shrink: Shrink) -> Location | None: ...
    def get_shrunk(
        self, where: Location, from_raw: Callable[[Any], Any], parse: Callable[[Any], Any]
    ) -> Any: ...
    def read(self, name: str) -> Any: ...


@dataclass(frozen=True)
class Capturing:
    """What a kind may need of the call in which a value is logged."""

    #: A stored value, or a text, without its secrets.
    redact: Callable[[Any], Any]
    redact_text: Callable[[str], str]
    #: Told which part of the value is left out, that part, and the error.
    leave_out: Callable[[str, Any, Exception], None]
    #: Told the kind, and why a value that is stored is hardly what the user meant.
    advise: Callable[[str, str], None]


class Kind(ABC, Generic[_Value]):
    """All that is done with one kind of value, from the user's call to a file or a page."""

    wrapper: ClassVar[type[Value]]

    @property
    def name(self) -> str:
        """What the journal calls it."""
        return self.wrapper.__name__.lower()

    @abstractmethod
    def capture(self, given: _Value, call: Capturing) -> _Value:
        """The stored form, which may share memory with `given`. Raises if there is none."""

    @abstractmethod
    def put(self, value: _Value, arrays: Arrays) -> Description:
        """Raises `OSError` if the value fits neither the disk nor a frame."""

    @abstractmethod
    def get(self, described: Description, arrays: Arrays) -> _Value:
        """Raises `ValueError` if the value is damaged or gone, and `OSError` if reading failed."""

    @abstractmethod
    def files(self, value: _Value, stem: str) -> dict[str, bytes]:
        """The ordinary files that `export` writes, by their names, which start with `stem`."""

    @abstractmethod
    def preview(self, value: _Value) -> Preview:
        """The value as a browser shows it, small enough to mail."""


def is_file(data: object) -> bool:
    """Whether a wrapper was given a file, by its path or its bytes."""
    return isinstance(data, str | os.PathLike | bytes | bytearray | io.BytesIO)


def file_of(given: Any, kind: str) -> MediaFile | None:
    """The file that an image, video or audio was given as, if it was."""
    source = given.data if given.file is None else given.file.content
    if not is_file(source):
        return None
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        label = f"the file {str(path)[:200]!r}"
        if not os.path.isfile(path):  # reading a pipe could wait for ever
            raise ValueError(f"{label} {'is no file' if os.path.exists(path) else 'is missing'}")
        check_size(path.stat().st_size, MAX_FILE_BYTES, "bytes")
        content = path.read_bytes()
    else:
        content = source.getvalue() if isinstance(source, io.BytesIO) else bytes(source)
        check_size(len(content), MAX_FILE_BYTES, "bytes")
        label = "the file"
    try:
        return recognise(kind, content)
    except ValueError as error:
        raise ValueError(f"{label} {error}") from None


def put_file(file: MediaFile, arrays: Arrays) -> Description:
    return {"encoded": file.suffix, "bytes": arrays.put(np.frombuffer(file.content, np.uint8))}


def get_file(described: Description, arrays: Arrays) -> MediaFile | None:
    if "encoded" not in described:
        return None
    # The suffix becomes part of a file's name, and the run may be someone else's.
    if described["encoded"] not in FORMATS[described["kind"]]:
        raise ValueError(f"unknown format {described['encoded']!r}")
    return MediaFile(described["encoded"], arrays.get(described["bytes"]).tobytes())


def put_deflated(array: Any, arrays: Arrays) -> Location:
    where = arrays.put(np.frombuffer(deflate(array), np.uint8))
    return {"deflated": where, "dtype": array.dtype.str, "shape": array.shape}


def get_deflated(where: Location, arrays: Arrays) -> Any:
    if "slot" in where:
        return arrays.get_shrunk(where, np.asarray, partial(_inflate, where))
    if "deflated" in where:
        return _inflate(where, arrays.get(where["deflated"]))
    return arrays.get(where)  # format 1


def deflate(array: Any) -> bytes:
    """Integers, as the difference of each frame or row from the one before, through zlib."""
    sample = np.diff(array[len(array) // 2 :][:2], axis=0).tobytes()[:_PIECE]
    # The thorough level is quick on simple pictures, and slow for little gain on noise.
    compressor = zlib.compressobj(6 if len(zlib.compress(sample, 1)) <= len(sample) / 4 else 1)
    parts, stride = [compressor.compress(array[0].tobytes())], 1 + _PIECE // array[0].nbytes
    for start in range(0, len(array) - 1, stride):
        parts.append(compressor.compress(np.diff(array[start:][: stride + 1], axis=0).tobytes()))
    return b"".join((*parts, compressor.flush()))


def _inflate(where: Location, data: Any) -> Any:
    dtype = np.dtype(where["dtype"])
    try:
        plain = zlib.decompressobj().decompress(
            data, math.prod(where["shape"]) * dtype.itemsize + 1
        )
    except zlib.error as error:
        raise ValueError(f"its compressed data is damaged: {error}") from None
    array = np.frombuffer(plain, dtype).reshape(where["shape"]).copy()
    for index in range(1, len(array)):
        array[index] += array[index - 1]
    return array


def npy(array: Any) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def data_url(kind: str, file: MediaFile) -> str:
    media_type = FORMATS[kind][file.suffix].media_type
    return f"data:{media_type};base64,{base64.b64encode(file.content).decode()}"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def the_first(most: int, count: int, things: str) -> str:
    """The note on a preview that shows only `most` of them."""
    return f"the first {most:,} of {count:,} {things}" if count > most else ""


def joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))
