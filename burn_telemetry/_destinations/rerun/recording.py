"""One rank's records as a Rerun recording in memory, which is read out piece by piece."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import rerun as rr
import rerun_bindings

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import markdown_block, markdown_yaml, utf8
from burn_telemetry._destinations.output_files import documents, metadata, staged
from burn_telemetry._destinations.rerun import columns, layout
from burn_telemetry._destinations.rerun.own_file import recording_id
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.records import Media
from burn_telemetry._model.values import Image, Video

_NUMBER = "Number"


def new_stream(application: str, run: RunInfo) -> rr.RecordingStream:
    """Never the global stream, which is the program's own. All ranks share one recording."""
    return rr.RecordingStream(application, recording_id=recording_id(run), send_properties=False)


class Recording:
    def __init__(self, run: RunInfo, application: str) -> None:
        self._run = run
        self._root = [f"rank{run.rank}"] if run.rank else []
        self._stream = new_stream(application, run)
        if not rr.is_enabled(self._stream):
            raise DeliveryError("the variable RERUN switches it off", retry_after=math.inf)
        self._sink = rr.binary_stream(self._stream)
        self._path = functools.lru_cache(1 << 14)(self._find_path)

    def read(self) -> bytes | None:
        """All that was sent since the last read, as a whole `.rrd`."""
        return self._sink.read()

    def close(self) -> None:
        self._path.cache_clear()
        self._stream.disconnect()
        del self._sink, self._stream
        # Until this call, each stream and blueprint that is no longer used keeps two threads.
        # It would also end the recording that the program has made with `rr.init`.
        if rerun_bindings.get_global_data_recording() is None:
            with contextlib.suppress(RuntimeError):  # about a stream of the program's own
                rerun_bindings.flush_and_cleanup_orphaned_recordings()

    def send_opening(self) -> None:
        run = self._run
        for name, data in documents(run).items():
            self._document(name, data)
        if not run.rank:
            self._stream.send_recording_name(utf8(run.name))
            self._stream.send_recording_start_time_nanos(int(run.started * 1e9))
            if run.sweep is not None:
                self._properties("sweep", {"id": run.sweep.id, "job": run.sweep.job})
                self._properties("swept", run.sweep.values)

    def send_status(self, status: str, error: str | None = None) -> None:
        self._static("status", f"{status}\n\n{markdown_block(error)}" if error else status)
        if not self._run.rank:
            self._properties("run", {"status": status})

    def send_params(self) -> None:
        self._document("params", self._run.params)

    def send_definitions(self) -> None:
        self._path.cache_clear()
        described = {name: metadata(found) for name, found in self._run.definitions.items()}
        self._document("metrics", {name: about for name, about in described.items() if about})

    def send_numbers(self, numbers: columns.Numbers) -> int:
        """Returns the number of series."""
        count = 0
        for name, times, values in numbers.series():
            self._send(self._path(name, _NUMBER), times, values)
            count += 1
        return count

    def send_media(self, record: Media) -> None:
        value, times = record.value, columns.timelines(columns.clocks([record]))
        if isinstance(value, Video):
            path = self._path(record.name, "Video")
            for index, frame in enumerate(value.data):
                at = rr.TimeColumn(columns.VIDEO_TIME, duration=np.array([index / value.fps]))
                self._send(path, [*times, at], columns.one_row(columns.image(frame)))
        elif (archetype := columns.archetype(value)) is not None:
            path = self._path(record.name, type(value).__name__)
            self._send(path, times, columns.one_row(archetype))
            if isinstance(value, Image) and value.caption:
                caption = columns.one_row(rr.TextDocument(utf8(value.caption)))
                self._send(f"{path}/caption", times, caption)
                if record.name in self._run.state["shown"]:
                    self._run.state["shown"][record.name] = layout.CAPTIONED

    def shown(self) -> list[layout.Shown]:
        """What the layout is to hold."""
        found = []
        for name, kind in self._run.state.get("shown", {}).items():
            title = staged(self._run, name)[1] if kind == _NUMBER else name
            unit = metadata(self._run.definitions.get(name)).get("unit")
            found.append(layout.Shown(self._path(name, kind), kind, utf8(title), unit))
        return found

    def send_blueprint(self, blueprint: Any) -> None:
        layout.send(self._stream, blueprint)

    def _find_path(self, name: str, kind: str) -> str:
        shown = self._run.state.setdefault("shown", {})
        most = layout.MOST_PLOTS if kind == _NUMBER else layout.MOST_MEDIA
        if sum((other == _NUMBER) == (kind == _NUMBER) for other in shown.values()) < most:
            shown.setdefault(name, kind)
        stage, rest = staged(self._run, name)
        return self._entity(*([stage] if stage else []), *rest.split("/"))

    def _entity(self, *parts: str) -> str:
        return rr.new_entity_path([*self._root, *(utf8(part) or "_" for part in parts)])

    def _send(self, path: str, times: list[Any], values: list[Any]) -> None:
        self._stream.send_columns(path, times, values, strict=True)

    def _document(self, name: str, data: Mapping[str, Any]) -> None:
        if data:
            self._static(name, markdown_yaml(data))

    def _static(self, name: str, text: str) -> None:
        self._stream.log(self._entity("_run", name), columns.markdown(text), static=True)

    def _properties(self, group: str, values: Mapping[str, Any]) -> None:
        # As text: a property must have one type in all recordings that are compared.
        batches: list[Any] = [
            columns.ComponentColumn(
                rr.ComponentDescriptor(utf8(name)), pa.array([utf8(str(value))])
            )
            for name, value in values.items()
        ]
        if batches:
            self._stream.send_property(group, batches)
