"""Values other than numbers, as the descriptions that a journal holds of them."""

from __future__ import annotations

from burn_telemetry._capture.kinds import BY_NAME, kind_of
from burn_telemetry._capture.kinds.kind import Description
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media_files import MediaFiles
from burn_telemetry._model.values import Value


class MediaStore:
    """The media of one run.

    With `background`, large histograms and videos are stored raw, and some other thread is to call
    `compact`. Without it they are binned and compressed at once.
    """

    def __init__(self, folder: RunFolder, *, background: bool = True) -> None:
        self._files = MediaFiles(folder, background)
        self.id, self.compact = self._files.id, self._files.compact

    def put(self, value: Value) -> Description:
        """Stores a captured value. Raises `OSError` if it fits neither the disk nor a frame."""
        kind = kind_of(value)
        return {"kind": kind.name, **kind.put(value, self._files)}

    def get(self, described: Description) -> Value:
        """Raises `ValueError` if the value is damaged or gone, and `OSError` if reading failed."""
        if described["kind"] not in BY_NAME:
            raise ValueError(f"unknown kind of value {described['kind']!r}")
        value: Value = BY_NAME[described["kind"]].get(described, self._files)
        return value
