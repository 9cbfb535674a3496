"""Records that any process may add to a run at any time, each in a small file of its own."""

from __future__ import annotations

import json

from burn_telemetry._journal import fetched
from burn_telemetry._journal.events import event_fields, parse_event
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import RunFolder, create_numbered, numbered
from burn_telemetry._model.records import Entry, Problem


def add_note(folder: RunFolder, record: Entry) -> None:
    """Raises `OSError` if it cannot be stored, or `FetchError` for a run at a URL."""
    fields, origin = event_fields(record), fetched.origin_of(folder.path)
    if not (origin and origin.add_note(folder.path, fields)):
        create_numbered(folder.notes, "json", fields)


def read_notes(folder: RunFolder) -> list[Entry]:
    """In the order added. One that is damaged or gone reads as a `Problem`."""
    notes = []
    for number in range(max(numbered(folder.notes, "json"), default=-1) + 1):
        try:
            stored = json.loads((folder.notes / f"{number}.json").read_bytes())
            notes.append(parse_event(stored, folder))
        except (*MALFORMED, FileNotFoundError):
            notes.append(Problem(0.0, f"journal/notes/{number}.json is missing or damaged"))
    return [note for note in notes if note is not None]
