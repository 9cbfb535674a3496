"""Text."""

from __future__ import annotations

from burn_telemetry._capture.arrays import check_size
from burn_telemetry._capture.kinds.kind import (
    Arrays,
    Capturing,
    Description,
    Kind,
    Preview,
    the_first,
)
from burn_telemetry._capture.plain import MAX_CHARACTERS
from burn_telemetry._model.values import Text

LONGEST_PREVIEW = 4000


class TextKind(Kind[Text]):
    wrapper = Text

    def capture(self, given: Text, call: Capturing) -> Text:
        return Text(encodable(given))

    def put(self, value: Text, arrays: Arrays) -> Description:
        return {"text": str(value)}

    def get(self, described: Description, arrays: Arrays) -> Text:
        return Text(described["text"])

    def files(self, value: Text, stem: str) -> dict[str, bytes]:
        return {f"{stem}.txt": value.encode(errors="backslashreplace")}

    def preview(self, value: Text) -> Preview:
        cut = the_first(LONGEST_PREVIEW, len(value), "characters")
        return {"text": value[:LONGEST_PREVIEW], "caption": cut}


def encodable(text: str) -> str:
    """An exact `str` without lone surrogates, as from a file name, which no backend can write."""
    check_size(len(text), MAX_CHARACTERS, "characters")
    return str.__str__(text) if text.isascii() else text.encode(errors="backslashreplace").decode()
