"""One rank's records as a Rerun recording in memory, which is read out piece by piece."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import rerun as rr

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import markdown_block, markdown_yaml, media_beside, utf8
from burn_telemetry._destinations.output_files import documents, metadata, staged
from burn_telemetry._destinations.rerun import columns, compat, layout, values, views
from burn_telemetry._destinations.rerun.entities import Entities
from burn_telemetry._destinations.rerun.own_file import recording_id
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.values import Image, Table, Video
from burn_telemetry.records import Alert, Archetype, Media

_MOST_SHOWN = {True: layout.MOST_PLOTS, False: layout.MOST_MEDIA}


def new_stream(application: str, run: RunInfo) -> rr.RecordingStream:
    """Never the global stream, which is the program's own. All ranks share one recording."""
    return rr.RecordingStream(
        compat.application_id(application),
        recording_id=recording_id(run),
        send_properties=False,
        # We flush it ourselves, so its thread need not wake five times a second.
        batcher_config=rr.ChunkBatcherConfig(flush_tick=3600.0),
    )


class Recording:
    def __init__(self, run: RunInfo, application: str) -> None:
        self._run = run
        self._stream = new_stream(application, run)
        if not rr.is_enabled(self._stream):
            raise DeliveryError("the variable RERUN switches it off", retry_after=math.inf)
        self._sink = rr.binary_stream(self._stream)

    @functools.cached_property
    def _entities(self) -> Entities:
        return Entities(self._run)  # not before the file is opened, which may clear `run.state`

    def read(self) -> bytes | None:
        """All that was sent since the last read, as a whole `.rrd`."""
        return self._sink.read()

    def close(self) -> None:
        self._stream.disconnect()
        del self._sink, self._stream
        compat.free_threads()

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
        described = {name: metadata(found) for name, found in self._run.definitions.items()}
        self._document("metrics", {name: about for name, about in described.items() if about})

    def send_numbers(self, numbers: columns.Numbers) -> int:
        """Returns the number of series."""
        count = 0
        for name, times, column in numbers.series():
            self._stream.send_columns(self._show(name, layout.NUMBER), times, column, strict=True)
            count += 1
        return count

    def send_media(self, record: Media) -> None:
        name, value = record.name, record.value
        times = columns.timelines(columns.clocks([record]))
        if isinstance(value, Video):
            path = self._show(name, "Video")
            for seconds, batches in values.frames(value):
                at = rr.TimeColumn(columns.VIDEO_TIME, duration=np.array([seconds]))
                self._send(path, [*times, at], batches)
        elif parts := values.parts(name, value):
            kind = value.kind if isinstance(value, Archetype) else type(value).__name__
            path = self._show(name, views.CAPTIONED if values.CAPTION in parts else kind)
            if isinstance(value, Image):
                self._clear_missing(name, parts)
            for below, batches in parts.items():
                if isinstance(value, Archetype) and value.static:
                    self._stream.log(path + below, batches, static=True, strict=True)
                else:
                    self._send(path + below, times, batches)
        for below, medium in media_beside(value) if isinstance(value, Table) else ():
            self.send_media(record._replace(name=f"{name}/{below}", value=medium))

    def send_alert(self, alert: Alert) -> None:
        clocks = {columns.STEP: alert.step or 0, columns.WALL_TIME: int(alert.time * 1e9)}
        times = columns.timelines({name: np.array([tick]) for name, tick in clocks.items()})
        line = values.log_line(f"{alert.kind}: {alert.text}", alert.level)
        self._send(self._entities.about_the_run("alerts"), times, line.as_component_batches())
        self._run.state["alerts"] = True

    def shown(self) -> list[views.Shown]:
        """What the layout is to hold."""
        run, found = self._run, []
        for name, kinds in run.state.get("shown", {}).items():
            unit = metadata(run.definitions.get(name)).get("unit")
            for kind in kinds:
                title = staged(run, name)[1] if kind == layout.NUMBER else name
                path = self._entities.of(name)
                found.append(views.Shown(path, kind, utf8(title), unit and utf8(unit)))
        if run.state.get("alerts"):
            found.append(views.Shown(self._entities.about_the_run("alerts"), "Text", "alerts"))
        return found

    def send_blueprint(self, blueprint: Any) -> None:
        layout.send(self._stream, blueprint)

    def _show(self, name: str, kind: str) -> str:
        """The path of `name`, which gets a place in the layout if there is room."""
        shown = self._run.state.setdefault("shown", {})
        if name not in shown:
            is_number = kind == layout.NUMBER
            alike = sum((layout.NUMBER in kinds) == is_number for kinds in shown.values())
            if alike < _MOST_SHOWN[is_number]:
                shown[name] = [kind]
        elif kind not in shown[name]:
            kinds = {*shown[name], kind}
            shown[name] = sorted(kinds - {"Image"} if views.CAPTIONED in kinds else kinds)
        return self._entities.of(name)

    def _clear_missing(self, name: str, parts: dict[str, list[Any]]) -> None:
        """The viewer would leave an earlier image's boxes, masks and caption on this one."""
        last = self._run.state.setdefault("overlays", {})
        gone = [below for below in last.pop(name, ()) if below not in parts]
        if len(parts) > 1:
            last[name] = [below for below in parts if below]
        parts.update(dict.fromkeys(gone, rr.Clear(recursive=False).as_component_batches()))

    def _send(self, path: str, times: list[Any], batches: Iterable[Any]) -> None:
        row: list[Any] = columns.one_row(batches)
        self._stream.send_columns(path, times, row, strict=True)

    def _document(self, name: str, data: Mapping[str, Any]) -> None:
        if data:
            self._static(name, markdown_yaml(data))

    def _static(self, name: str, text: str) -> None:
        self._stream.log(self._entities.about_the_run(name), values.markdown(text), static=True)

    def _properties(self, group: str, given: Mapping[str, Any]) -> None:
        # As text: a property must have one type in all recordings that are compared.
        batches: list[Any] = [
            columns.ReadyComponent(rr.ComponentDescriptor(utf8(name)), pa.array([utf8(str(value))]))
            for name, value in given.items()
        ]
        if batches:
            self._stream.send_property(group, batches)
