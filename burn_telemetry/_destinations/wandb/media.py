"""Stored values as W&B's media types."""

from __future__ import annotations

import html
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import wandb
from wandb.sdk.data_types.utils import val_to_json

from burn_telemetry._capture.binning import bin_values
from burn_telemetry._destinations.encoding import gif, png, utf8, wav
from burn_telemetry._destinations.wandb import names
from burn_telemetry._model.records import Media
from burn_telemetry._model.values import Histogram, Image, Table, Tensor, Text, Value, Video


def show(sdk_run: Any, record: Media, row: int) -> object:
    """Hands the value's file to the run, and returns what stands for it in the history.

    The file's name follows from the arguments, so doing it again only repeats the upload.
    """
    with tempfile.TemporaryDirectory() as scratch:
        value = _convert(record.value, Path(scratch))
        return val_to_json(sdk_run, names.token(record.name), value, namespace=row)


def _convert(value: Value, scratch: Path) -> Any:
    if isinstance(value, Text):
        page = f'<meta charset="utf-8"><pre>{html.escape(utf8(value))}</pre>'
        return wandb.Html(page, inject=False, data_is_not_path=True)
    if isinstance(value, Histogram):
        return _histogram(value)
    if isinstance(value, Tensor):
        return _histogram(bin_values(value.data))
    if isinstance(value, Table):
        rows: list[Any] = [list(row) for row in value.rows]
        return wandb.Table(columns=list(value.columns), data=rows, allow_mixed_types=True)
    if isinstance(value, Video):
        return wandb.Video(io.BytesIO(gif(value.data, value.fps)), format="gif")
    # Given arrays, the SDK would rescale dark images, and need soundfile for audio.
    if isinstance(value, Image):
        (path := scratch / "image.png").write_bytes(png(value.data))
        return wandb.Image(path, caption=value.caption)
    (path := scratch / "audio.wav").write_bytes(wav(value.data, value.sample_rate))
    return wandb.Audio(path, sample_rate=value.sample_rate)


def _histogram(value: Histogram) -> Any:
    counts, edges = np.array(value.counts or [0]), np.array(value.edges or [0.0, 0.0])
    starts = np.arange(0, len(counts), -(-len(counts) // wandb.Histogram.MAX_LENGTH))
    merged = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    return wandb.Histogram(np_histogram=merged)
