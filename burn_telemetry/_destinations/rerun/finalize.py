"""Giving a finished file its index, without the steps that a resumed run has redone."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import rerun as rr
from rerun.chunk import Chunk, RrdReader

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.rerun import layout, rrd
from burn_telemetry._destinations.rerun.columns import STEP, WALL_TIME
from burn_telemetry._destinations.rerun.recording import new_stream


@contextlib.contextmanager
def _saving(
    run: RunInfo, application: str, blueprint: Any, draft: Path
) -> Iterator[rr.RecordingStream]:
    stream = new_stream(application, run)
    try:
        stream.save(draft)
        yield stream
        if blueprint is not None:
            layout.send(stream, blueprint)
    finally:
        stream.disconnect()
    if not rrd.is_indexed(draft):  # the SDK only logs a failure to write
        raise OSError("its copy was cut short, as on a full disk")


def add_index(
    run: RunInfo, application: str, file: rrd.RrdFile, blueprint: Any, draft: Path
) -> None:
    with _saving(run, application, blueprint, draft) as stream, file.path.open("rb") as source:
        for piece, _ in rrd.pieces(source, 0, file.size):
            stream.log_file_from_contents("piece.rrd", piece)
            stream.flush()
            run.progress()


def drop_redone(
    run: RunInfo,
    application: str,
    file: rrd.RrdFile,
    rewinds: Sequence[tuple[float, int]],
    blueprint: Any,
    draft: Path,
) -> None:
    """Each rewind is the time of a resume and the step that it went back to."""
    with _saving(run, application, blueprint, draft) as stream:
        for chunk in RrdReader(file.path).stream():
            stream.send_chunks(_still_valid(chunk, rewinds))
            run.progress()


def _still_valid(chunk: Chunk, rewinds: Sequence[tuple[float, int]]) -> list[Chunk]:
    if chunk.is_static:
        return [chunk]
    batch = chunk.to_record_batch()
    steps, times = (batch.column(name).cast(pa.int64()).to_numpy() for name in (STEP, WALL_TIME))
    void = np.any([(times < int(time * 1e9)) & (steps >= step) for time, step in rewinds], axis=0)
    if not void.any():
        return [chunk]
    return [] if void.all() else Chunk.from_record_batch(batch.filter(pa.array(~void)))
