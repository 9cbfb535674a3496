"""Rerun's archetypes as Arrow data, which any later SDK can log again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._capture.arrays import check_size
from burn_telemetry._capture.kinds.kind import Arrays, Capturing, Description, Kind, Preview
from burn_telemetry._model.values import Archetype

MAX_BYTES = 1_000_000_000


class Component(NamedTuple):
    """The three strings of a `rerun.ComponentDescriptor`, and the data as a `pyarrow.Array`."""

    component: str
    archetype: str | None
    component_type: str | None
    array: Any


class ArchetypeKind(Kind[Archetype]):
    wrapper = Archetype

    def capture(self, given: Any, call: Capturing) -> Archetype:
        """`given` is one of Rerun's own objects, or a list of them."""
        return _as_arrow(given, call.redact_text)

    def put(self, value: Archetype, arrays: Arrays) -> Description:
        return {"archetype": value.kind, "static": value.static, **arrays.put(value.data)}

    def get(self, described: Description, arrays: Arrays) -> Archetype:
        return Archetype(described["archetype"], arrays.get(described), described["static"])

    def files(self, value: Archetype, stem: str) -> dict[str, bytes]:
        return {f"{stem}.arrows": value.data.tobytes()}

    def preview(self, value: Archetype) -> Preview:
        return {"text": f"{value.kind}: only Rerun's viewer shows it.", "caption": ""}


def is_archetype(value: object) -> bool:
    """Whether Rerun's `log` takes `value`. It also takes a list of archetypes for one entity."""
    if isinstance(value, list | tuple):
        return bool(value) and all(hasattr(type(v), "as_component_batches") for v in value)
    return hasattr(type(value), "as_component_batches")


def _as_arrow(value: Any, redact: Callable[[str], str]) -> Archetype:
    import pyarrow as pa

    parts = value if isinstance(value, list | tuple) else [value]
    fields, columns = [], []
    for batch in (batch for part in parts for batch in part.as_component_batches()):
        described, array = batch.component_descriptor(), batch.as_arrow_array()
        if array is None:
            continue
        if pa.types.is_string(array.type):
            array = pa.array([text and redact(text) for text in array.to_pylist()], array.type)
        # Components differ in length, so each is the one cell of a column of lists.
        columns.append(pa.ListArray.from_arrays([0, len(array)], array))
        tags = {name: getattr(described, name) or "" for name in ("archetype", "component_type")}
        fields.append(pa.field(described.component, columns[-1].type, metadata=tags))
    if not columns:
        raise ValueError("it has no components; Rerun's warning above may say why")
    table = pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))
    check_size(table.nbytes, MAX_BYTES, "bytes")
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_batch(table)
    # A user's own bundle of components is shown as the archetype that it starts with.
    kind = fields[0].metadata[b"archetype"].decode().rpartition(".")[2]
    return Archetype(kind or type(parts[0]).__name__, np.frombuffer(sink.getvalue(), np.uint8))


def components(value: Archetype) -> list[Component]:
    import pyarrow as pa

    table = pa.ipc.open_stream(pa.py_buffer(value.data)).read_next_batch()
    table.validate(full=True)  # the run may be someone else's
    return [
        Component(
            field.name,
            field.metadata[b"archetype"].decode() or None,
            field.metadata[b"component_type"].decode() or None,
            column.values,
        )
        for field, column in zip(table.schema, table.columns, strict=True)
    ]
