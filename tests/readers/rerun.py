"""An `.rrd` file, through Rerun's `RrdReader`."""

import io
import re
import warnings
import wave
from pathlib import Path

import numpy as np
import pyarrow as pa
import rerun_cli
from rerun.chunk import RrdReader

import burn_telemetry as bt
from burn_telemetry.testing import Readback
from tests.readers.tensorboard import document

RERUN = Path(rerun_cli.__file__).with_name("rerun")


def read(run_dir, rank=0):
    """Names are entity paths, so what was logged as `val/loss` is `valid/loss`."""
    return read_file(Path(run_dir, f"rerun.rank{rank}.rrd" if rank else "rerun.rrd"), rank)


def reader(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RRD file has no footer")  # the run is open, or killed
        return RrdReader(path)


def rows(path):
    """Each entity's rows, as dicts of timelines and components, in the order they were sent."""
    source = reader(path)
    found = {}
    for store in source.recordings():
        for chunk in source.stream(store=store):
            batch = chunk.to_record_batch()
            columns = {
                name: (c.cast(pa.int64()) if pa.types.is_temporal(c.type) else c).to_pylist()
                for name, c in zip(batch.schema.names, batch.columns, strict=True)
            }
            found.setdefault(_unescape(chunk.entity_path[1:]), []).extend(
                {name: cell for name, cell in zip(columns, cells, strict=True) if cell is not None}
                for cells in zip(*columns.values(), strict=True)
            )
    for logged in found.values():
        logged.sort(key=lambda row: row["rerun.controls.RowId"])
    return found


def layout(path):
    """Each view's name and contents, and the time panel, in the file's last blueprint."""
    source, versions = reader(path), []
    for store in source.blueprints():
        cells = {}
        for chunk in source.stream(store=store):
            entity = chunk.entity_path.removesuffix("/ViewContents")
            cells.setdefault(entity, {}).update(chunk.to_record_batch().to_pylist()[-1])
        versions.append(cells)
    cells = max(versions, key=lambda cells: cells["/viewport"]["rerun.controls.RowId"])
    views = {
        cell["ViewBlueprint:display_name"][0]: cell["ViewContents:query"]
        for cell in cells.values()
        if "ViewContents:query" in cell
    }
    panel = cells["/time_panel"]
    return views, {name: panel.get(f"TimePanelBlueprint:{name}") for name in ("timeline", "fps")}


def read_file(path, rank=0):
    prefix = f"rank{rank}/" if rank else ""
    entities = {name.removeprefix(prefix): logged for name, logged in rows(path).items()}
    texts = {
        name: entities[f"_run/{name}"][-1]["TextDocument:text"][0]
        for name in ("info", "config", "status")
        if f"_run/{name}" in entities
    }
    held = Readback(
        name=document(texts["info"])["name"] if "info" in texts else None,
        status=texts["status"].partition("\n")[0] if "status" in texts else None,
        config=document(texts["config"]) if "config" in texts else {},
    )
    for name, logged in entities.items():
        for row in (row for row in logged if "step" in row):
            if "Scalars:scalars" in row:
                held.points.setdefault(name, []).append((row["step"], row["Scalars:scalars"][0]))
            elif row.get("video_time"):
                step, video = held.values[name].pop()
                frames = np.concatenate([video.data, [_pixels(row)]])
                fps = len(video.data) * 1e9 / row["video_time"]
                held.values[name].append((step, bt.Video(frames, fps)))
            elif (value := _value(row)) is not None:
                held.values.setdefault(name, []).append((row["step"], value))
    return held


def _unescape(path):
    def character(match):
        return (
            chr(int(match[1], 16)) if match[1] else {"n": "\n", "t": "\t"}.get(match[2], match[2])
        )

    return re.sub(r"\\(?:u\{(\w+)\}|(.))", character, path)


def _pixels(row):
    shape = row["Image:format"][0]
    return np.array(row["Image:buffer"][0], np.uint8).reshape(shape["height"], shape["width"], -1)


def _value(row):
    if "Image:buffer" in row:
        return bt.Video(_pixels(row)[None]) if "video_time" in row else bt.Image(_pixels(row))
    if "Tensor:data" in row:
        tensor = row["Tensor:data"][0]
        return bt.Tensor(np.array(tensor["buffer"]).reshape(tensor["shape"]))
    if "BarChart:values" in row:
        counts, lefts = (row[f"BarChart:{part}"][0]["buffer"] for part in ("values", "abscissa"))
        edges = (*lefts, lefts[-1] + row.get("BarChart:widths", [0])[-1])
        return bt.Histogram(bins=len(counts), counts=tuple(counts), edges=edges)
    if "AssetAudio:blob" in row:
        with wave.open(io.BytesIO(bytes(row["AssetAudio:blob"][0]))) as file:
            pcm = np.frombuffer(file.readframes(file.getnframes()), "<i2")
            samples = pcm.reshape(-1, file.getnchannels()).astype(np.float32) / 32767
            return bt.Audio(samples, file.getframerate())
    text = row.get("TextLog:text") or row.get("TextDocument:text")
    return text and bt.Text(text[0])
