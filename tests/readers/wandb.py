"""Reads an offline W&B run with W&B's own `leet inspect`."""

import html
import io
import json
import re
import subprocess
import wave
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageSequence
from wandb.util import get_core_path

import burn_telemetry as bt
from burn_telemetry.testing import Readback

_CLOCKS = re.compile(r"_.*|step|epoch|counters/.*")


@dataclass
class WandbRun:
    """What W&B has of a run, in its own terms."""

    fields: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    files: dict = field(default_factory=dict)
    #: Each has `name`, `aliases` and `files`, a mapping to bytes.
    artifacts: list = field(default_factory=list)
    metrics: list = field(default_factory=list)
    alerts: list = field(default_factory=list)
    exit_code: int | None = None
    preempting: bool = False

    def readback(self):
        held = Readback(
            name=self.fields.get("display_name"),
            status=self.summary.get("run/status"),
            config=self.config,
        )
        for row in self.rows:
            for key, value in row.items():
                if _CLOCKS.fullmatch(key):
                    continue
                name = key.removeprefix("logged/")
                if isinstance(value, dict):
                    held.values.setdefault(name, []).append((row["step"], self._decode(value)))
                else:
                    number = float(value) if isinstance(value, str) else value
                    held.points.setdefault(name, []).append((row["step"], number))
        return held

    def _decode(self, shown):
        if shown["_type"] == "histogram":
            return bt.Histogram(counts=tuple(shown["values"]), edges=tuple(shown["bins"]))
        data = self.files[shown["path"]]
        match shown["_type"]:
            case "html-file":
                return bt.Text(html.unescape(re.sub("<[^>]*>", "", data.decode())))
            case "table-file":
                table = json.loads(data)
                return bt.Table(tuple(map(tuple, table["data"])), tuple(table["columns"]))
            case "image-file":
                pixels = np.atleast_3d(PIL.Image.open(io.BytesIO(data)))
                return bt.Image(pixels, caption=shown.get("caption"))
            case "video-file":
                frames = PIL.ImageSequence.Iterator(gif := PIL.Image.open(io.BytesIO(data)))
                fps = 1000 / gif.info["duration"]
                return bt.Video(np.stack([np.array(f.convert("RGB")) for f in frames]), fps)
            case "audio-file":
                with wave.open(io.BytesIO(data)) as file:
                    pcm = np.frombuffer(file.readframes(file.getnframes()), np.int16)
                    return bt.Audio(
                        pcm.reshape(-1, file.getnchannels()) / 32767, file.getframerate()
                    )
        raise ValueError(f"unknown media type {shown['_type']}")


def logs(run_dir):
    """The run's `.wandb` files, rank zero's first."""
    return sorted(Path(run_dir).glob("wandb/offline-run-*/*.wandb"), key=lambda log: len(log.name))


def load(log):
    command = [get_core_path(), "leet", "inspect", "--no-observability", "--json"]
    command += ["--run-file", str(log), str(log.parents[1])]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    run, files = WandbRun(), log.parent / "files"
    run.files = {
        p.relative_to(files).as_posix(): p.read_bytes() for p in files.rglob("*.*") if p.is_file()
    }
    for record in map(json.loads, lines):
        body = record.get(record["type"])
        match record["type"]:
            case "run":
                run.fields = body
                run.config.update(body["config"]["update"])
            case "config" | "summary":
                getattr(run, record["type"]).update(body.get("update", {}))
            case "history":
                run.rows.append(_nest_media(body["item"]))
            case "metric":
                run.metrics.append(body)
            case "artifact":
                entries = body["manifest"].get("contents", [])
                held = {e["path"]: Path(e["local_path"]).read_bytes() for e in entries}
                run.artifacts.append({**body, "files": held})
            case "preempting":
                run.preempting = True
            case "exit":
                run.exit_code = body["exit_code"]
    return run


def read(run_dir):
    """Rank zero's run. It must be there once: `wandb sync` would upload every copy."""
    (log,) = [log for log in logs(run_dir) if "-rank" not in log.name]
    return load(log).readback()


def _nest_media(row):
    """The reader prints nested keys joined with dots."""
    names = [key.removesuffix("._type") for key in row if key.endswith("._type")]
    for name in sorted(names, key=len):
        if parts := [key for key in row if key.startswith(f"{name}.")]:
            row[name] = {key.removeprefix(f"{name}."): row.pop(key) for key in parts}
    return row
